"""Whether a network is hopeless, for those who are about to train it."""

from collections.abc import Sequence

from torch import Tensor

from archspec.diagnostics.record import Diagnostic
from archspec.network import Network
from archspec.runtime.inspection.remedies import seeded_module
from archspec.runtime.inspection.samples import batch_of
from archspec.runtime.inspection.verdict import judge

_PROVED_FAILURES = "constant-output", "constant-softmax", "no-gradient"


def proved_failure(network: Network) -> Diagnostic | None:
    """A warning of `check` that already says where the signal or the gradient ends."""
    return next((each for each in network.diagnostics if each.code in _PROVED_FAILURES), None)


def why_hopeless(network: Network, inputs: Sequence[Tensor] | None = None) -> Diagnostic | None:
    """Why a network won't learn from its first weights, or None if nothing speaks against it.

    It is tried on a batch for each input, or on noise. The program's random numbers stay.
    """
    if proved := proved_failure(network):
        return proved
    graph, batch = network.graph, inputs or batch_of(network, []).inputs
    _, failure = judge(graph, seeded_module(graph, {}), batch, is_trained=False)
    return failure.diagnostic(graph) if failure else None
