"""Receptive fields: which of the input's positions can bear on one position of a value.

After upsampling, neighbouring positions see different amounts, so each axis keeps the interval
that every position of one period sees, on an input without edges. Attention and global pools give
all positions one interval, which is cut to the input.

    input 32    conv 3×3    tokens    attention    flatten, after the conv    linear, after that
    1           3           3         whole        not tracked                whole
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import ceil, gcd, lcm, prod
from typing import NamedTuple

from archspec.ir.graph import Graph, Node
from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.shapes import Shape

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


class Field:
    """What a value's positions see of the input `source`, along each of that input's `axes`.

    A value that no input with positions bears on, such as a learned tensor, has no `source`. Past
    the layer `end`, positions aren't tracked, and any `axes` are what they see between them. Tokens
    keep the axes of the map that they came from, whose sizes are their `grid`. Unless it
    `is_placed`, only the field's extents are known, and not where it lies.
    """

    __slots__ = ("axes", "end", "extents", "grid", "is_placed", "is_shared", "is_whole", "source")

    def __init__(
        self,
        source: Node | None,
        axes: Sequence[_Axis] = (),
        grid: Shape = (),
        end: Node | None = None,
        is_placed: bool = True,
    ) -> None:
        self.source, self.axes, self.grid = source, axes, grid
        self.end, self.is_placed = end, is_placed
        self.extents = () if end else tuple([axis.extent for axis in axes])
        self.is_shared = bool(self.extents) and not any(axis.shift for axis in axes)
        """All positions see the same part of the input."""
        self.is_whole = self.is_shared and source is not None and self.extents == source.shape[1:]

    def intervals(self, axis: int, positions: Iterable[int]) -> list[tuple[int, int]]:
        """Along an axis, the start and the end of what each of these positions sees."""
        assert self.source
        size, intervals = self.source.shape[axis + 1], []
        for position in positions:
            first, last = self.axes[axis].at(position) or (0, -1)
            start = min(max(int(first), 0), size)
            intervals.append((start, max(min(ceil(last) + 1, size), start)))
        return intervals

    def map_extents(self, value: Node) -> tuple[int, ...] | None:
        """The extents, if `value`, whose field this is, is a map with the input's axes."""
        is_pooled = self.is_shared and prod(value.shape[1:]) == 1
        is_map = len(self.extents) == len(value.shape) - 1 and not is_pooled
        return (self.extents or None) if is_map else None


_NOTHING = Field(None)


def fields_of(graph: Graph) -> dict[Node, Field]:
    """Each value's receptive field."""
    fields = {
        x: Field(x, (_Axis(((0, 0),), 1),) * (len(x.shape) - 1)) if x.shape[1:] else _NOTHING
        for x in graph.inputs
    }
    reaches: dict[int, list[Reach | None]] = {}
    for node in graph.layers:
        op, inputs = node.op, node.inputs
        if len(inputs) == 1 and type(op).reach is Op.reach and node.shape == inputs[0].shape:
            fields[node] = fields[inputs[0]]
            continue
        operands = [x for x in _operands(node) if fields[x].source]
        if not operands:
            fields[node] = _NOTHING
            continue
        # One inference stands for one operator on one set of shapes.
        if (key := id(node.inference)) not in reaches:
            reaches[key] = _reaches(node)
        fields[node] = _field_of(node, operands, fields, reaches[key])
    return fields


def receptive_fields(graph: Graph) -> dict[Node, tuple[int, ...] | None]:
    """Each map's extents, or None unless each of its positions sees a part of its own."""
    fields = fields_of(graph).items()
    return {node: None if field.is_shared else field.map_extents(node) for node, field in fields}


def widest(fields: Mapping[Node, Field], values: Iterable[Node]) -> Node | None:
    """The first of the values with the widest field, leaving out those that are pooled whole."""
    spread = [
        value
        for value in values
        if fields[value].extents and (prod(value.shape[1:]) > 1 or not fields[value].is_shared)
    ]
    return max(spread, key=lambda x: (fields[x].is_whole, prod(fields[x].extents)), default=None)


def tracking_ends(fields: Mapping[Node, Field], graph: Graph) -> list[Node]:
    """The layers past which the field of some weighted layer or of some output isn't known."""
    values = [node for node in graph.layers if node.tensors]
    values += [output.node for output in graph.outputs]
    return list(dict.fromkeys([end for value in values if (end := fields[value].end)]))


def _operands(node: Node) -> Sequence[Node]:
    """The inputs that make up its field."""
    inputs = node.inputs[: len(node.inputs) - node.op.measured_inputs]
    if node.op.family == "attention":
        return inputs[:-1] if getattr(node.op, "mask", None) else inputs
    return inputs and [inputs[index] for index in node.op.seen(len(inputs))]


def _reaches(node: Node) -> list[Reach | None]:
    """What it reads along each spatial axis. Where positions lose their meaning, that is None."""
    op, rank = node.op, len(node.shape) - 1
    if not rank or rank != len(node.inputs[0].shape) - 1:
        return [None]
    if op.family == "attention" and (getattr(op, "mask", None) or getattr(op, "causal", False)):
        return [None]
    if op.keyword == "rearrange":
        from archspec.analysis.positions import regrouping  # Most networks are spared the import.

        return [*reaches] if (reaches := regrouping(node)) else [None]
    shapes = node.input_shapes
    return [op.reach(shapes, axis + 1) for axis in range(rank)]


def _field_of(
    node: Node,
    operands: Sequence[Node],
    fields: Mapping[Node, Field],
    reaches: Sequence[Reach | None],
) -> Field:
    """A layer's field, from those of the `operands` that see some input."""
    first = operands[0]
    field = fields[first] if len(operands) == 1 else _together(node, operands, fields)
    if field.is_shared:
        return field
    known = [reach for reach in reaches if reach]
    if _reads_all_positions(node, known, len(reaches)):
        if len(operands) > 1:  # Queries and keys needn't have their positions in common.
            return _together(node, operands, {x: _pooled(fields[x], x) for x in operands})
        return _pooled(field, first)
    is_tracked = len(known) == len(reaches)
    if is_tracked and all(reach is POINTWISE for reach in known):
        return field
    if is_tracked and not (field.end or field.grid) and len(known) == len(field.axes):
        steps = list(zip(field.axes, known, strict=True))
        results = {step: _through(*step) for step in set(steps)}
        return _cut(field, [results[step] for step in steps])
    return _moved(node, field, first) or _ended(node, field, first)


def _reads_all_positions(node: Node, reaches: Sequence[Reach], count: int) -> bool:
    """Whether each of its positions reads all of its input's. It has `count` reaches at most."""
    op = node.op
    if len(reaches) == count:
        return not any(reach.step for reach in reaches)
    if getattr(op, "bidirectional", False):
        return True
    sums_up = op.family in ("pool", "linear", "recurrent") or op.keyword == "reduce"
    return sums_up and prod(node.shape[1:]) == 1


def _cut(field: Field, axes: list[_Axis]) -> Field:
    """The field with other axes. One that all positions share is cut to the input."""
    assert field.source
    for index, axis in enumerate(axes):
        if not axis.shift and (seen := _hull(list(axis.table))):
            last = field.source.shape[index + 1] - 1
            axes[index] = _Axis(((max(seen[0], 0), min(seen[1], last)),), 0)
    return Field(field.source, axes, is_placed=field.is_placed)


def _pooled(field: Field, value: Node) -> Field:
    """What all the positions of `value` see between them."""
    if field.end or field.is_shared:
        return Field(field.source, field.axes) if field.axes else field
    sizes = zip(field.axes, field.grid or value.shape[1:], strict=True)
    return _cut(field, [_through(axis, Reach.whole(size)) for axis, size in sizes])


def _moved(node: Node, field: Field, operand: Node) -> Field | None:
    """The field after a layer that turns a map into tokens, adds tokens, or makes a map of them."""
    if field.end or not (field.grid or len(node.shape) == 2):
        return None
    from archspec.analysis.positions import makes_tokens

    if makes_tokens(node):
        return Field(field.source, field.axes, operand.shape[1:], is_placed=field.is_placed)
    if node.op.keyword == "to_map" and node.shape[1:] == field.grid:
        return Field(field.source, field.axes, is_placed=field.is_placed)
    # Only the map's own tokens are tracked, so others may come and go.
    keeps_grid = field.grid and len(node.shape) == 2 and node.shape[1] >= prod(field.grid)
    return field if keeps_grid and node.op.keyword in ("class_token", "slice") else None


def _ended(node: Node, field: Field, operand: Node) -> Field:
    """The field after a layer that mixes up the positions, and may leave some out."""
    may_drop = node.op.family == "layout" and prod(node.shape) < prod(operand.shape)
    axes = () if may_drop else _pooled(field, operand).axes
    return Field(field.source, axes, end=field.end or node)


def _together(node: Node, operands: Sequence[Node], fields: Mapping[Node, Field]) -> Field:
    """What several operands see at one position."""
    seen = [fields[operand] for operand in operands]
    first = seen[0]
    for field in seen:
        if field.is_whole:
            return field
    if any(x.end or x.grid != first.grid or len(x.axes) != len(first.axes) for x in seen):
        return _ended_together(node, operands, fields)
    axes, is_placed = [], all(field.is_placed for field in seen)
    for index, along in enumerate(zip(*[field.axes for field in seen], strict=True), 1):
        sizes = {operand.shape[index : index + 1] for operand in (*operands, node)}
        is_aligned = len(sizes) == 1 or not any(axis.shift for axis in along)
        merged = _merged(along) if is_aligned else None
        axes.append(merged or max(along, key=lambda axis: axis.extent))
        is_placed = is_placed and merged is not None
    if first.grid and not is_placed:
        return _ended_together(node, operands, fields)
    return Field(first.source, axes, first.grid, is_placed=is_placed)


def _ended_together(node: Node, operands: Sequence[Node], fields: Mapping[Node, Field]) -> Field:
    """The field of operands whose positions don't correspond."""
    end = next((fields[operand].end for operand in operands if fields[operand].end), node)
    pooled = [_pooled(fields[operand], operand) for operand in operands]
    largest = max(pooled, key=lambda field: (field.is_whole, prod(field.extents)))
    return Field(largest.source, largest.axes if largest.is_whole else (), end=end)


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


def _merged(operands: Sequence[_Axis]) -> _Axis | None:
    """What several values see together along one axis, or None if they don't move in step."""
    first, period = operands[0], lcm(*[len(operand.table) for operand in operands])
    if period > _LONGEST_PERIOD:
        return None
    for operand in operands:
        if operand.shift * len(first.table) != first.shift * len(operand.table):
            return None
    table = [_hull([operand.at(position) for operand in operands]) for position in range(period)]
    return _Axis(tuple(table), first.shift * (period // len(first.table)))


def _hull(intervals: list[_Interval | None]) -> _Interval | None:
    seen = [interval for interval in intervals if interval]
    return (min(seen)[0], max([end for _, end in seen])) if seen else None
