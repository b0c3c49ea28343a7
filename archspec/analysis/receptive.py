"""Receptive fields: how many input positions can bear on one output position.

After upsampling, neighbouring positions see different amounts, so each axis keeps the interval
that every position of one period sees, on an input without edges.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, gcd, lcm
from typing import NamedTuple

from archspec.graph import Graph, Node
from archspec.ops.base import Op, Reach

_LONGEST_PERIOD = 1024

_Number = int | Fraction
_Interval = tuple[_Number, _Number]


class _Axis(NamedTuple):
    """Position `p` sees `table[p]`, and one whole table further on, `shift` inputs further on."""

    table: tuple[_Interval | None, ...]
    shift: _Number

    def at(self, position: int) -> _Interval | None:
        turns, phase = divmod(position, len(self.table))
        seen = self.table[phase]
        return seen and (seen[0] + turns * self.shift, seen[1] + turns * self.shift)

    @property
    def extent(self) -> int:
        return ceil(max([seen[1] - seen[0] + 1 for seen in self.table if seen], default=0))


_Field = tuple[_Axis, ...]


def receptive_fields(graph: Graph) -> dict[Node, tuple[int, ...] | None]:
    fields: dict[Node, _Field] = {}
    extents: dict[Node, tuple[int, ...] | None] = {}
    for node in graph.nodes:
        field = fields[node] = _field(node, fields)
        if node.inputs and field is fields[node.inputs[0]]:
            extents[node] = extents[node.inputs[0]]
        else:
            extents[node] = tuple([axis.extent for axis in field]) or None
    return extents


def _field(node: Node, known: dict[Node, _Field]) -> _Field:
    """Empty where positions have lost their meaning."""
    if not node.inputs:
        return (_Axis(((0, 0),), 1),) * (len(node.shape) - 1)
    field, op = known[node.inputs[0]], node.op
    if len(node.inputs) > 1:
        seen = [known[node.inputs[index]] for index in op.seen(len(node.inputs))]
        if len(seen) > 1:
            axes = enumerate(zip(*seen, strict=True), 1) if all(seen) else ()
            field = tuple([_merged(node, axis, operands) for axis, operands in axes])
    if type(op).reach is Op.reach:
        return field
    shapes, through = node.input_shapes, list[_Axis]()
    earlier: object = None
    for index, axis in enumerate(field, 1):
        if (reach := op.reach(shapes, index)) is None:
            return ()
        through.append(through[-1] if (axis, reach) == earlier else _through(axis, reach))
        earlier = axis, reach
    return tuple(through)


def _through(axis: _Axis, reach: Reach) -> _Axis:
    inner = len(axis.table)
    turns = inner // gcd(inner, reach.step)
    period, shift = reach.period * turns, axis.shift * (reach.step * turns // inner)
    table = []
    for position in range(min(period, _LONGEST_PERIOD)):
        reads = reach.reads(position)
        ends = [*reads[:inner], *reads[-inner:]] if len(reads) > 2 * inner else reads
        table.append(_hull([axis.at(each) for each in ends]))
    if period > _LONGEST_PERIOD:  # Take every position to be like the widest of those tried.
        widest = max(filter(None, table), key=lambda seen: seen[1] - seen[0], default=None)
        return _Axis((widest,), Fraction(shift, period))
    return _Axis(tuple(table), shift)


def _merged(node: Node, axis: int, operands: Sequence[_Axis]) -> _Axis:
    first, period = operands[0], lcm(*[len(operand.table) for operand in operands])
    aligned = all(
        source.shape[axis] == node.shape[axis]
        and operand.shift * len(first.table) == first.shift * len(operand.table)
        for source, operand in zip(node.inputs, operands, strict=True)
    )
    if not aligned or period > _LONGEST_PERIOD:
        return max(operands, key=lambda operand: operand.extent)
    table = [_hull([operand.at(position) for operand in operands]) for position in range(period)]
    return _Axis(tuple(table), first.shift * (period // len(first.table)))


def _hull(intervals: list[_Interval | None]) -> _Interval | None:
    seen = [interval for interval in intervals if interval]
    return (min(seen)[0], max([end for _, end in seen])) if seen else None
