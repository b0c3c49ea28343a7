"""Receptive fields: how many input positions can bear on one output position.

After upsampling, neighbouring positions see different amounts, so each axis keeps the interval
that every position of one period sees, on an input without edges.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, gcd, lcm
from typing import NamedTuple

from archspec.ir.graph import Graph, Node
from archspec.ops.base import POINTWISE, Op, Reach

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
"""Empty where positions have lost their meaning."""


def receptive_fields(graph: Graph) -> dict[Node, tuple[int, ...] | None]:
    """Each value's extent along each axis, or None where positions have lost their meaning."""
    fields = {x: (_Axis(((0, 0),), 1),) * (len(x.shape) - 1) for x in graph.inputs}
    extents = {x: (1,) * (len(x.shape) - 1) or None for x in graph.inputs}
    reaches: dict[int, list[Reach | None]] = {}
    for node in graph.layers:
        if not node.inputs:  # A learned tensor sees nothing of the input.
            fields[node], extents[node] = (), None
            continue
        first = node.inputs[0]
        field = _entering(node, fields)
        if field and type(node.op).reach is not Op.reach:
            # One inference stands for one operator on one set of shapes.
            if (key := id(node.inference)) not in reaches:
                reaches[key] = [node.op.reach(node.input_shapes, a + 1) for a in range(len(field))]
            field = _leaving(field, reaches[key])
        fields[node] = field
        is_same = field is fields[first]
        extents[node] = extents[first] if is_same else tuple([a.extent for a in field]) or None
    return extents


def _entering(node: Node, known: dict[Node, _Field]) -> _Field:
    """What a layer's operands see together. Axes correspond only between values of one rank."""
    seen = [known[node.inputs[index]] for index in node.op.seen(len(node.inputs))]
    rank = len(node.shape) - 1
    for field in seen:
        if len(field) != rank:
            return ()
    if len(seen) == 1:
        return seen[0]
    return tuple([_merged(node, a, axes) for a, axes in enumerate(zip(*seen, strict=True), 1)])


def _leaving(field: _Field, reaches: Sequence[Reach | None]) -> _Field:
    if None in reaches:
        return ()
    if all(reach is POINTWISE for reach in reaches):
        return field
    steps = list(zip(field, reaches, strict=True))
    results = {step: _through(step[0], step[1]) for step in set(steps) if step[1]}
    return tuple([results[step] for step in steps])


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
