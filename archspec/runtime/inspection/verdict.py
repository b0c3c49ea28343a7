"""Whether a network's signal and gradient get through it, and if not, where they are lost.

Only the two ends are judged: the scores, and the gradient at the first weights. Between them a
branch may well be tiny on purpose. benchmarks/trainability.py holds the limits to real training.
"""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import NamedTuple

from torch import Tensor, nn

from archspec.analysis.flaws import PROJECTIONS, is_flat, operands, unmoved
from archspec.analysis.gradient_flaws import upstream
from archspec.diagnostics.codes import Code
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.frontend.problems import Problem, Reporter
from archspec.ir.graph import Graph, Node, needed
from archspec.runtime.inspection.signals import (
    Signals,
    after_first_steps,
    measure,
    scores_of,
    zero_weights,
)

LEAST_SHARE = 3e-5
"""Of the scores, the least part that has to depend on the input."""
_LEAST_VARIATION, _LARGEST_SIZE = 1e-9, 1e6
_LEAST_GRADIENT = 1e-9
_LARGEST_GAIN, _LARGEST_GAIN_WITH_SHORTCUTS = 3e4, 1e9
"""Branches that shortcuts go round can be turned down in training, and their gain with them."""


class Failure(NamedTuple):
    """What goes wrong from `node` on, or for a gradient, from there back."""

    code: Code
    node: Node
    message: str

    def diagnostic(self, graph: Graph) -> Diagnostic:
        node, reporter = self.node, Reporter(0)
        problem = Problem(self.code, self.message, node.span or Span(Source(graph.name, ""), 0, 0))
        reporter.add(problem, node.scope, node.name, "warning")
        return reporter.diagnostics[0]


def judge(
    graph: Graph,
    module: nn.Module,
    inputs: Sequence[Tensor],
    *,
    is_trained: bool,
    gain_margin: float = 1,
) -> tuple[Signals, Failure | None]:
    """A module's signals, and what keeps it from learning, if anything does.

    A weight that starts near zero may let nothing through only until it has moved. The
    gradient's gain must stay `gain_margin` times below its limit.
    """
    signals = measure(graph, module, inputs, batch_statistics=not is_trained)
    failure = failure_of(graph, signals, is_trained=is_trained, gain_margin=gain_margin)
    if failure and not is_trained and zero_weights(module):
        with after_first_steps(graph, module, inputs):
            later = measure(graph, module, inputs, batch_statistics=True)
        failure = failure_of(graph, later, is_trained=False, gain_margin=gain_margin)
    return signals, failure


def failure_of(
    graph: Graph, signals: Signals, *, is_trained: bool, gain_margin: float = 1
) -> Failure | None:
    """The first thing that is wrong. A trained network's scale is whatever it has learned."""
    outputs = _judged_scores(graph, signals)
    for scores in outputs:
        if failure := _signal_failure(graph, signals, scores, is_trained):
            return failure
    if is_trained or not outputs:
        return None
    if failure := _all_detached(graph, outputs):
        return failure
    return _gradient_failure(graph, signals, outputs[0], gain_margin)


def _judged_scores(graph: Graph, signals: Signals) -> list[Node]:
    """Beside other outputs, a learned tensor or a yes or no may be the same for all samples."""
    outputs = [scores_of(output.node) for output in graph.training_outputs]
    outputs = [node for node in outputs if node in signals and not node.is_input]
    responsive = []
    for node in outputs:
        last = unmoved(node)
        is_decision = bool(last.inputs) and is_flat(last)
        if not is_decision and not upstream(graph, [node]).isdisjoint(graph.inputs):
            responsive.append(node)
    return responsive or outputs


def _attached(graph: Graph, outputs: Sequence[Node]) -> list[Node]:
    """The nodes that no `detach` keeps from these outputs' gradient, in order."""
    reached = upstream(graph, outputs, {node for node in graph.layers if node.op.stops_gradient})
    return [node for node in graph.nodes if node in reached]


def _learns(node: Node) -> bool:
    return not node.is_input and node.inference.params > 0 and not node.frozen


def _all_detached(graph: Graph, outputs: Sequence[Node]) -> Failure | None:
    attached = _attached(graph, outputs)
    stops = [node for node in attached if node.op.stops_gradient]
    if not stops or any(map(_learns, attached)) or not any(map(_learns, graph.layers)):
        return None
    message = "it passes no gradient back, and no weights follow it, so nothing can learn"
    return Failure("vanishing-gradient", stops[-1], message)


def _signal_failure(
    graph: Graph, signals: Signals, scores: Node, is_trained: bool
) -> Failure | None:
    path = [node for node in needed(graph.nodes, [scores]) if node in signals]
    if not isfinite(signals[scores].size):
        first = next(node for node in path if not isfinite(signals[node].size))
        if all(signals[x].size < _LARGEST_SIZE for x in first.inputs if x in signals):
            message = f"`{first.op.keyword}` gives NaN or infinity for some of what it receives"
            return Failure("not-finite", first, message)
    elif failure := _vanishing_signal(graph, signals, scores):
        return failure
    if is_trained and isfinite(signals[scores].size):
        return None
    return _exploding_signal(signals, scores)


def _origin(
    start: Node, neighbours: Callable[[Node], list[Node]], is_wrong: Callable[[Node], bool]
) -> Node:
    """Walk against the flow for as long as what comes in is wrong already."""
    node = start
    while (sources := neighbours(node)) and is_wrong(sources[0]) and not sources[0].is_input:
        node = sources[0]
    return node


def _vanishing_signal(graph: Graph, signals: Signals, scores: Node) -> Failure | None:
    def is_lost(node: Node) -> bool:
        signal = signals[node]
        return signal.input_share < LEAST_SHARE or signal.variation < _LEAST_VARIATION

    def strongest_first(node: Node) -> list[Node]:
        sources = [x for x in operands(node) if x in signals and x.inputs]
        return sorted(sources, key=lambda x: -signals[x].input_share)

    if not is_lost(scores):
        return None
    read = [x for x in needed(graph.nodes, [scores]) if x.is_input]
    if all(x in signals and is_lost(x) for x in read):  # There was no signal to lose.
        return None
    node = _origin(scores, strongest_first, is_lost)
    signal, end = signals[node], signals[scores]
    if signal.dead and signal.dead > 0.9:
        message = f"{signal.dead:.0%} of its channels are off for every sample"
    elif signal.saturated and signal.saturated > 0.9:
        message = f"{signal.saturated:.0%} of its values are saturated"
    elif signal.input_share < LEAST_SHARE:
        message = f"by here the input's share of the values is down to {signal.input_share:.0e}"
        if not signal.variation:
            message = "from here on the values don't depend on the input"
    else:
        message = f"by here the values have shrunk to {signal.size:.0e}"
    outcome = "all but the same" if end.variation else "the same"
    return Failure(
        "vanishing-signal", node, f"{message}, so the output is {outcome} for all samples"
    )


def _exploding_signal(signals: Signals, scores: Node) -> Failure | None:
    def is_large(node: Node) -> bool:
        return not signals[node].size <= _LARGEST_SIZE

    def largest_first(node: Node) -> list[Node]:
        sources = [x for x in operands(node) if x in signals]
        return sorted(sources, key=lambda x: not is_large(x))

    if not is_large(scores):
        return None
    node, end = _origin(scores, largest_first, is_large), signals[scores].size
    ending = f"{end:.0e}" if isfinite(end) else "NaN or infinity"
    message = f"by here the values have grown to {signals[node].size:.0e}, and they end at {ending}"
    return Failure("exploding-signal", node, message)


def _gradient_failure(
    graph: Graph, signals: Signals, scores: Node, gain_margin: float
) -> Failure | None:
    """Judges the strongest gradient among the learning layers that no other one precedes."""
    path = [node for node in _attached(graph, [scores]) if node in signals]
    behind_weights, firsts = set[Node](), []
    for node in path:
        if not behind_weights.isdisjoint(node.inputs):
            behind_weights.add(node)
        elif _learns(node) and node.inputs:
            behind_weights.add(node)
            firsts.append(node)
    if not firsts:
        return None

    def strongest_first(node: Node) -> list[Node]:
        readers = [x for x in graph.readers[node] if x in signals]
        return sorted(readers, key=lambda x: -signals[x].gradient)

    first = max(firsts, key=lambda node: signals[node].gradient)
    gradient = signals[first].gradient
    if gradient < _LEAST_GRADIENT:
        last = _origin(first, strongest_first, lambda x: signals[x].gradient < _LEAST_GRADIENT)
        message = (
            f"the gradient that this layer passes back is {signals[last].gradient:.0e} of the "
            f"output's, and at `{first.path}` {gradient:.0e}, so the layers before it can't learn"
        )
        if not signals[last].gradient:
            message = f"it passes no gradient back, so `{first.path}` can't learn"
        return Failure("vanishing-gradient", strongest_first(last)[0], message)
    # The gain is the relative change in the scores for one in the first layer's values.
    scale = signals[first].size / (signals[scores].size or 1)
    limit = _LARGEST_GAIN_WITH_SHORTCUTS if _has_shortcuts(path) else _LARGEST_GAIN

    def is_large(node: Node) -> bool:
        return not signals[node].gradient * scale <= limit / gain_margin

    if not is_large(first):
        return None
    node = _origin(first, strongest_first, is_large)
    if not isfinite(gradient):
        last = _origin(first, strongest_first, lambda x: not isfinite(signals[x].gradient))
        message = "the gradient that this layer passes back is NaN or infinite"
        return Failure("not-finite", next(iter(strongest_first(last)), last), message)
    message = (
        f"the gradient has grown to {signals[node].gradient:.0e} of the output's by here, and to "
        f"{gradient:.0e} at `{first.path}`, so the least step there changes everything after it"
    )
    return Failure("exploding-gradient", node, message)


def _has_shortcuts(path: Sequence[Node]) -> bool:
    """Whether some way from an input to the path's end avoids most convs and linear layers."""
    depths: dict[Node, tuple[int, int]] = {}
    for node in path:
        before = [depths[x] for x in operands(node) if x in depths]
        fewest, most = zip(*before or [(0, 0)], strict=True)
        own = int(node.op.family in PROJECTIONS)
        depths[node] = min(fewest) + own, max(most) + own
    shortest, longest = depths[path[-1]]
    return 2 * shortest < longest
