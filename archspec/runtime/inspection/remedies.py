"""Edits to a spec whose network can't learn. Each is offered only if the edited network can."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from archspec.analysis.flaws import PROJECTIONS
from archspec.backends.pytorch.gradients import build_for_gradients
from archspec.diagnostics.record import Diagnostic, Fix
from archspec.frontend.draft import Draft
from archspec.frontend.expand.layer_edits import LayerEdits
from archspec.ir.graph import Graph, Node, needed
from archspec.network import Network
from archspec.runtime.inspection.signals import scores_of
from archspec.runtime.inspection.verdict import LEAST_SHARE, Failure, judge
from archspec.weights.tensors import Tensors

_MOST_FIXES, _MOST_TRIALS = 3, 8
_SIGNAL_MARGIN, _GAIN_MARGIN = 30, 3
"""A fix must clear the limits by these factors, or another draw of weights could pass for one."""


def seeded_module(graph: Graph, tensors: Tensors) -> nn.Module:
    """The module with the same first weights each time. The program's random numbers stay."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build_for_gradients(graph, tensors)


def diagnostic_with_fixes(
    network: Network, failure: Failure, inputs: Sequence[Tensor] | None
) -> Diagnostic:
    """A failure at its layer of this network, with the fixes that work on these inputs, if any.

    It may have been found in a form of the network that has other layers at its ends.
    """
    graph, path = network.graph, failure.node.path
    failure = failure._replace(node=next((x for x in graph.layers if x.path == path), failure.node))
    fixes = _working_fixes(network, failure, inputs) if inputs else ()
    if inputs and any(x.frozen and x.params for x in needed(graph.nodes, [failure.node])):
        hint = "; its frozen layers are random until --weights fills them"
        failure = failure._replace(message=failure.message + hint)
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
        return bool(after.graph and codes <= warned and _learns(Network(after.graph), inputs))

    candidates = (fix for fix in _candidates(draft, failure._replace(node=node)) if fix.edits)
    fixes: list[Fix] = []
    for fix in islice(candidates, _MOST_TRIALS):
        if len(fixes) == _MOST_FIXES or (fixes and fix.fallback):
            break
        if works(fix):
            fixes.append(fix)
    return tuple(fixes)


def _learns(network: Network, inputs: Sequence[Tensor]) -> bool:
    """Whether it passes with room to spare. A share of 0 is that of a last layer of zeros."""
    graph = network.graph
    module = seeded_module(graph, {})
    signals, failure = judge(graph, module, inputs, is_trained=False, gain_margin=_GAIN_MARGIN)
    scores = signals.get(scores_of(graph.training_outputs[0].node))
    return not failure and not (scores and 0 < scores.input_share < _SIGNAL_MARGIN * LEAST_SHARE)


def _candidates(draft: Draft, failure: Failure) -> Iterator[Fix]:
    """The usual cures, the smallest first. They change the layers in the failing one's file."""
    assert draft.graph and failure.node.span
    graph, edits, source = draft.graph, LayerEdits(draft.index), failure.node.span.source
    here = [node for node in graph.layers if node.span and node.span.source is source]
    weighted = [node for node in here if node.op.family in PROJECTIONS and not node.frozen]
    hidden = weighted[:-1]

    def setting(layers: Sequence[Node], **values: object) -> Fix:
        differing = [x for x in layers if any(getattr(x.op, k, None) != values[k] for k in values)]
        return edits.setting(differing, values)

    if failure.code != "not-finite":
        squashing = [node for node in here if _squashes(node) and _is_hidden(node, weighted)]
        init = "xavier" if squashing else "kaiming"
        yield setting([x for x in weighted if getattr(x.op, "bias_init", None)], bias_init=0)
        drawn = [x for x in weighted if getattr(x.op, "init", None) not in ("default", "zeros")]
        is_too_large = failure.code.startswith("exploding")
        yield setting(hidden, init=init)
        if is_too_large:
            yield setting(drawn, init="default")
        bare = [x for x in hidden if not any(y.op.family == "norm" for y in graph.readers[x])]
        yield edits.setting(bare, {"norm": "batchnorm"})
        mixers = [x for x in here if x in hidden or x.op.mixes_tokens]
        yield edits.residuals([node for node in mixers if node.type == node.inputs[0].type])
        yield edits.replacements(squashing, "relu")
        yield setting(hidden, init=init, norm="batchnorm")._replace(fallback=True)
        if not is_too_large:
            yield setting(drawn, init="default")._replace(fallback=True)
    if failure.node.op.elementwise and not failure.node.tensors:
        alike = [x for x in here if x.op.keyword == failure.node.op.keyword]
        yield edits.removal(failure.node)._replace(fallback=True)
        if failure.node.op.keyword != "relu":
            yield edits.replacements(alike, "relu")._replace(fallback=True)


def _squashes(node: Node) -> bool:
    """Whether it is an activation with a plateau on either side."""
    return node.op.keyword in ("sigmoid", "hardsigmoid", "tanh", "softsign")


def _is_hidden(node: Node, weighted: Sequence[Node]) -> bool:
    return bool(weighted) and node.index < weighted[-1].index
