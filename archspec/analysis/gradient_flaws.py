"""The weights that no gradient can reach: a backward pass, repeated to a fixed point.

A step function passes no gradient, and neither does a ReLU whose input is zero. But a value that
starts at zero stays there only while the weights that make it get no gradient themselves:

    batchnorm (zeros) → relu                   stays: the ReLU passes nothing back
    batchnorm (zeros) → add → relu             moves with the first step

So all weights are first taken to stay. Those that a gradient reaches are then known to move, and
both passes run again.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from archspec.analysis.flaws import PROJECTIONS, Flaw, is_flat, operands, sole_reader
from archspec.ir.graph import Graph, Node, needed
from archspec.ops.base import Draw
from archspec.ops.initial import ZERO

_MOST_ROUNDS = 12
"""Each round frees one more of the zero layers that stand in a row."""


class _Start(NamedTuple):
    """A value that is the same for all inputs at the start, because of the zeros in `origin`.

    It is zero, negative, or each channel's random `bias`.
    """

    kind: Literal["zero", "negative", "bias"]
    origin: Node


def gradient_flaws(graph: Graph, constants: Sequence[Flaw]) -> Iterator[Flaw]:
    """`constants` are the flaws of the layers whose results ignore their inputs."""
    blocking = {flaw.node: flaw.node for flaw in constants}
    blocking |= {x: x for x in graph.layers if is_flat(x) or x.op.stops_gradient}
    moving: set[Node] = set()
    for _ in range(_MOST_ROUNDS):
        starts = _starts(graph, moving)
        causes = _zero_blocks(graph, starts, moving) | blocking
        reached = upstream(graph, [output.node for output in graph.outputs], causes)
        now_moving = {node.owner or node for node in reached if _gets_gradient(node, starts)}
        if now_moving <= moving:
            yield from _unreached(graph, causes, reached, moving)
            break
        moving |= now_moving
    for value, start in _starts(graph, ()).items():
        reader = sole_reader(graph, value)
        if start.kind == "bias" and reader and reader.op.rectifies and not start.origin.frozen:
            yield Flaw("zeros-before-relu", start.origin, [reader])


def _draw(node: Node, name: str) -> Draw | None:
    return next((weight.draw for weight in node.tensors if weight.name == name), None)


def _multiplies(node: Node) -> bool:
    """Whether it multiplies its input by its `weight`, and at most adds its `bias`."""
    is_product = node.op.family in (*PROJECTIONS, "norm", "math") and node.op.is_affine
    return is_product and _draw(node, "weight") is not None


def _has_zero_weight(node: Node, moving: Collection[Node]) -> bool:
    """A frozen layer's weights are meant to be loaded."""
    stays = (node.owner or node) not in moving and not node.frozen
    return stays and _multiplies(node) and _draw(node, "weight") == ZERO


def _starts(graph: Graph, moving: Collection[Node]) -> dict[Node, _Start]:
    """The values that stay as they start while only the weights of `moving` change."""
    starts: dict[Node, _Start] = {}
    for node in graph.layers:
        if _has_zero_weight(node, moving):
            start = _biased(node, node)
        else:
            start = _passed_on(node, [starts.get(x) for x in operands(node)], moving)
        if start:
            starts[node] = start
    return starts


def _biased(node: Node, origin: Node) -> _Start | None:
    """The result of a layer that adds its bias to zeros."""
    bias = _draw(node, "bias") or ZERO
    if bias.kind != "constant":
        return _Start("bias", origin)
    return None if bias.value > 0 else _Start("negative" if bias.value else "zero", origin)


def _passed_on(
    node: Node, given: Sequence[_Start | None], moving: Collection[Node]
) -> _Start | None:
    op, first = node.op, next(filter(None, given), None)
    if first is None:
        return None
    zero = first._replace(kind="zero")
    are_zero = [each is not None and each.kind == "zero" for each in given]
    if node.tensors:
        if (node.owner or node) in moving and _draw(node, "bias"):
            return None
        if op.cancels_bias(node.input_shape) and not node.frozen:
            return zero
        if all(are_zero) and (_multiplies(node) or op.family == "norm"):
            start = _biased(node, first.origin)
            return start if start and start.kind != "bias" else None
        return None
    if op.cancels_bias(node.input_shape):
        return zero
    if op.rectifies:
        return None if first.kind == "bias" else zero
    if op.value_rule == "multiplies":
        return zero if any(are_zero) else None
    moves = op.value_rule in ("selects", "averages") and op.family != "activation"
    keeps_zero = op.keeps_zero or op.is_sum or op.is_identity or moves
    return zero if keeps_zero and all(are_zero) else None


def _zero_blocks(
    graph: Graph, starts: dict[Node, _Start], moving: Collection[Node]
) -> dict[Node, Node]:
    """The layers that pass no gradient back because of zeros, each with the layer of the zeros."""
    blocks = {}
    for node in graph.layers:
        if _has_zero_weight(node, moving):
            blocks[node] = node
        elif node.op.rectifies and (start := starts.get(node.inputs[0])) and start.kind != "bias":
            blocks[node] = start.origin
    return blocks


def upstream(graph: Graph, results: Sequence[Node], blocking: Collection[Node] = ()) -> set[Node]:
    """The nodes at whose values a gradient from `results` arrives, if `blocking` pass none back."""
    reached = set(results)
    for node in reversed(graph.layers):
        if node in reached and node not in blocking:
            reached.update(operands(node))
    return reached


def _gets_gradient(node: Node, starts: dict[Node, _Start]) -> bool:
    """Whether a layer that is reached has a weight that moves, as a factor of zeros doesn't."""
    if not node.inference.params or node.frozen:
        return False
    start = starts.get(node.inputs[0]) if _multiplies(node) else None
    return start is None or start.kind != "zero" or _draw(node, "bias") is not None


def _unreached(
    graph: Graph, causes: dict[Node, Node], reached: set[Node], moving: set[Node]
) -> Iterator[Flaw]:
    """For each layer at which the gradient ends, the layers before it that never learn."""
    idle = {x for x in graph.layers if x.params and not x.frozen and x not in moving}
    for node in reversed(graph.layers):
        if not (idle and node in causes and node in reached):
            continue
        layers = [x for x in needed(graph.nodes[: node.index + 1], [node]) if x in idle]
        idle.difference_update(layers)
        if layers and node.op.stops_gradient:
            yield Flaw("detached-weights", node, layers)
        elif layers:
            yield Flaw("no-gradient", causes[node], [node, *layers])
