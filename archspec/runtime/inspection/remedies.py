"""Edits to a spec whose network can't learn. Each is offered only if the edited network can."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from archspec.analysis.flaws import PROJECTIONS
from archspec.backends.pytorch.build import build_module
from archspec.diagnostics.record import Diagnostic, Fix
from archspec.frontend.draft import Draft
from archspec.frontend.expand.layer_edits import LayerEdits
from archspec.ir.graph import Graph, Node
from archspec.network import Network
from archspec.runtime.inspection.verdict import Failure, judge
from archspec.weights.tensors import Tensors

_MOST_FIXES, _MOST_TRIALS = 3, 6


def seeded_module(graph: Graph, tensors: Tensors) -> nn.Module:
    """The module with the same first weights each time. The program's random numbers stay."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build_module(graph, tensors)


def diagnostic_with_fixes(
    network: Network, failure: Failure, inputs: Sequence[Tensor] | None
) -> Diagnostic:
    """A failure at its layer of this network, with the fixes that work on these inputs, if any.

    It may have been found in a form of the network that has other layers at its ends.
    """
    graph, path = network.graph, failure.node.path
    failure = failure._replace(node=next((x for x in graph.layers if x.path == path), failure.node))
    fixes = _working_fixes(network, failure, inputs) if inputs else ()
    return replace(failure.diagnostic(graph), fixes=fixes)


def _working_fixes(network: Network, failure: Failure, inputs: Sequence[Tensor]) -> tuple[Fix, ...]:
    """The fixes for a failure in a network's own file, each tried on these inputs."""
    span = failure.node.span
    if network.record is None or span is None or span.source.is_bundled:
        return ()
    draft = network.record.draft()
    source, warned = draft.source, {each.code for each in draft.diagnostics}
    node = next((node for node in draft.nodes if node.path == failure.node.path), None)
    if node is None or source.text != span.source.text:
        return ()

    def works(fix: Fix) -> bool:
        after = draft.after_edits({source: fix.apply(source.text)})
        codes = {each.code for each in after.diagnostics if each.severity != "note"}
        if after.graph is None or not codes <= warned:
            return False
        graph = Network(after.graph).graph
        return judge(graph, seeded_module(graph, {}), inputs, is_trained=False)[1] is None

    fixes = _candidates(draft, failure._replace(node=node))
    candidates = islice((fix for fix in fixes if fix.edits), _MOST_TRIALS)
    return tuple(islice(filter(works, candidates), _MOST_FIXES))


def _candidates(draft: Draft, failure: Failure) -> Iterator[Fix]:
    """The usual cures, the smallest first. They change the layers in the failing one's file."""
    assert draft.graph and failure.node.span
    graph, edits, source = draft.graph, LayerEdits(draft.index), failure.node.span.source
    here = [node for node in graph.layers if node.span and node.span.source is source]
    weighted = [node for node in here if node.op.family in PROJECTIONS and not node.frozen]
    hidden = weighted[:-1]
    if failure.code == "not-finite":
        yield edits.removal(failure.node)
        return
    squashing = [node for node in here if _squashes(node) and _is_hidden(node, weighted)]
    start: dict[str, object] = {"init": "xavier" if squashing else "kaiming"}
    if any(getattr(node.op, "bias_init", None) for node in hidden):
        start["bias_init"] = 0
    drawn_otherwise = [x for x in hidden if getattr(x.op, "init", None) not in ("default", "zeros")]
    if failure.code.startswith("exploding") and drawn_otherwise:
        yield edits.setting(drawn_otherwise, {"init": "default"})
    elif any(getattr(x.op, name, None) != value for x in hidden for name, value in start.items()):
        yield edits.setting(hidden, start)
    bare = [x for x in hidden if not any(y.op.family == "norm" for y in graph.readers[x])]
    yield edits.setting(bare, {"norm": "batchnorm"})
    yield edits.residuals([node for node in hidden if node.type == node.inputs[0].type])
    if squashing:
        yield edits.replacements(squashing, "relu")
    yield edits.setting(hidden, start | {"norm": "batchnorm"})
    yield edits.setting(weighted, {"init": "default"})


def _squashes(node: Node) -> bool:
    """Whether it is an activation with a plateau on either side."""
    return node.op.keyword in ("sigmoid", "hardsigmoid", "tanh", "softsign")


def _is_hidden(node: Node, weighted: Sequence[Node]) -> bool:
    return bool(weighted) and node.index < weighted[-1].index
