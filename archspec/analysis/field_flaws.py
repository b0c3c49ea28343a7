"""Receptive fields that don't suit the input's size: too large too soon, or too small at the end.

Each map has a least and a largest field, along its shortest and its longest path from the input.
After a residual block of two 3×3 convs they are 1 and 5.
"""

from collections.abc import Iterator
from math import inf, prod

from archspec.analysis.flaws import Flaw, operands
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op

_SLIVER, _SMALLEST_SIDE = 12, 64
"""A field is a sliver if it is at most one part in so many of each side, of an input that large."""

_Axis = tuple[float, float, float]
"""Along one axis: the least field, the largest field, and the distance between positions."""
_Bounds = tuple[_Axis, ...]


def field_flaws(graph: Graph, restores: bool) -> Iterator[Flaw]:
    """A network that `restores` its input needs only each position's neighbourhood."""
    x, output = graph.inputs[0], graph.eval_outputs[0].node
    sides = x.shape[1:]
    if not sides or len(graph.inputs) > 1:
        return
    bounds, late = _bounds(graph)
    # A decoder's layers have positions to fill in, whatever they see.
    if late and prod(output.shape[1:]) <= prod(late[-1].shape[1:]):
        seen = [int(least) for least, _, _ in bounds[late[0].inputs[0]]]
        yield Flaw("field-exceeds-input", late[0], late, seen)
    features = _last_map(output)
    keeps_channels = features is output and output.shape[0] == x.shape[0]
    if restores or keeps_channels or features not in bounds or min(sides) < _SMALLEST_SIDE:
        return
    largest = [most for _, most, _ in bounds[features]]
    is_sliver = all(most * _SLIVER <= side for most, side in zip(largest, sides, strict=True))
    if is_sliver and sum(node.op.family in ("conv", "linear") for node in graph.layers) > 1:
        place = next((y for y in reversed(graph.layers[: features.index]) if y.macs), features)
        yield Flaw("small-field", place, [features, output], [int(most) for most in largest])


def _last_map(output: Node) -> Node | None:
    """The output if it is a map, or else the map that it pools or takes one position of."""
    node = output
    while prod(node.shape[1:]) == 1:
        if len(node.inputs) != 1:
            return None
        sees_all = bool(node.tensors) or prod(node.shape) >= prod(node.inputs[0].shape)
        node = node.inputs[0]
        if sees_all and prod(node.shape[1:]) > 1:
            return None
    return node


def _bounds(graph: Graph) -> tuple[dict[Node, _Bounds], list[Node]]:
    """The bounds where they are known, and the convs whose windows add nothing to the least."""
    x = graph.inputs[0]
    sides = x.shape[1:]
    bounds: dict[Node, _Bounds] = {x: ((1, 1, 1),) * len(sides)}
    windows: dict[int, list[tuple[float, float]] | None] = {}
    late = []
    for node in graph.layers:
        op, inputs = node.op, node.inputs
        given = bounds.get(inputs[0]) if len(inputs) == 1 else _merged(node, bounds)
        if given is None or len(node.shape) != len(x.shape):
            continue
        if op.spans_positions:
            given = tuple([(least, inf, step) for least, _, step in given])
        if type(op).reach is Op.reach:
            bounds[node] = given
            continue
        if (key := id(node.inference)) not in windows:
            windows[key] = _windows(node)
        if (spans := windows[key]) is None:
            continue
        bounds[node] = tuple(
            [
                (least + more * step, most + more * step, step * stride)
                for (least, most, step), (more, stride) in zip(given, spans, strict=True)
            ]
        )
        is_late = given[0][0] >= sides[0] and op.family == "conv" and bounds[node] != given
        if is_late and _sees_all(given, sides) and _keeps_size(node):
            late.append(node)
    return bounds, late


def _sees_all(bounds: _Bounds, sides: tuple[int, ...]) -> bool:
    return all(side <= axis[0] for axis, side in zip(bounds, sides, strict=True))


def _keeps_size(node: Node) -> bool:
    """An unpadded conv that turns the last map into a vector is a linear layer."""
    return prod(node.shape[1:]) > 1 or prod(node.inputs[0].shape[1:]) == 1


def _windows(node: Node) -> list[tuple[float, float]] | None:
    """For each axis, how many positions it reads besides one, and its stride."""
    if len(node.shape) != len(node.inputs[0].shape):
        return None
    windows, shapes = [], node.input_shapes
    for axis in range(1, len(node.shape)):
        reach = node.op.reach(shapes, axis)
        if reach is None or not reach.step or reach.period > 1 or not (reads := reach.reads(0)):
            return None
        windows.append((abs(reads[-1] - reads[0]), abs(reach.step)))
    return [*windows]


def _merged(node: Node, bounds: dict[Node, _Bounds]) -> _Bounds | None:
    """What several operands see together. One that is pooled, as a gate is, has no upper bound."""
    maps = [x for x in operands(node) if x.shape[1:] == node.shape[1:]]
    if not maps or any(x not in bounds for x in maps):
        return None
    extra = 0 if len(maps) == len(operands(node)) else inf
    merged = []
    for axes in zip(*[bounds[x] for x in maps], strict=True):
        least, most, steps = zip(*axes, strict=True)
        merged.append((min(least), max(most) + extra, steps[0]))
    return tuple(merged)
