"""Attention as ONNX nodes, from opset 13 on.

With windows or a dilation, the groups have an axis of their own after the batch, over which the
biases broadcast.
"""

from collections.abc import Iterator, Sequence
from math import inf, log
from typing import TYPE_CHECKING

from archspec.ops.attention.plan import AttentionPlan
from archspec.ops.linear import onnx_linear
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import END, FLOAT32, Extent, OnnxSite, Size, product
from archspec.ops.shapes import replaced

if TYPE_CHECKING:
    from archspec.ops.attention.layer import Attention


def attention_nodes(op: "Attention", plan: AttentionPlan, site: OnnxSite) -> str:
    groups = [_Groups(site, plan, operand) for operand in range(len(plan.sources))]
    ours, theirs = groups[0], groups[min(1, len(groups) - 1)]
    lead = [0, 1] if plan.cell else [0]
    positions, heads, width = range(len(lead), len(lead) + 3)

    def projected(name: str, x: str) -> str:
        if not plan.project:
            return x
        return onnx_linear(site, x, f"{name}.", plan.projections[name], op.has_bias(name))

    def by_head(part: str, *order: int) -> str:
        x, kept = parts[part], [0] * heads
        size = plan.value_dim if part == "v" else plan.key_dim
        if part != "q" and plan.sharing > 1:
            x = site.op("Reshape", x, site.ints([*kept, plan.kv_heads, 1, size]))
            x = site.op("Concat", *[x] * plan.sharing, axis=heads + 1)
        split = site.op("Reshape", x, site.ints([*kept, plan.heads, size]))
        return site.op("Transpose", split, perm=[*lead, *order])

    parts: dict[str, str] = {}
    for role, group, x in zip(plan.roles, groups, site.inputs, strict=False):
        values = (projected(role, group.partitioned(x)),) * len(role)
        if plan.project and len(role) > 1:
            widths = site.ints([plan.widths[part] for part in role])
            values = site.multi_op("Split", len(role), values[0], widths, axis=-1)
        parts.update(zip(role, values, strict=True))
    q, v = by_head("q", heads, positions, width), by_head("v", heads, positions, width)
    if op.rotary:
        q = _rotated(site, op, plan, q, ours.size)
        k = _rotated(site, op, plan, by_head("k", heads, positions, width), theirs.size)
        k = site.op("Transpose", k, perm=[*lead, positions, width, heads])
    else:
        k = by_head("k", heads, width, positions)
    scores = site.op("MatMul", site.op("Mul", q, site.number(op.scale or plan.key_dim**-0.5)), k)
    biases = list(_biases(site, op, plan, ours, theirs))
    x = _weighted_values(site, op, scores, biases, v)
    x = site.op("Transpose", x, perm=[*lead, heads, positions, width])
    x = site.op("Reshape", x, site.ints([*[0] * heads, plan.heads * plan.value_dim]))
    return ours.unpartitioned(projected("proj", x))


def _weighted_values(
    site: OnnxSite, op: "Attention", scores: str, biases: Sequence[str], values: str
) -> str:
    """`softmax(scores + biases) @ values`.

    Only a `mask` can leave a query no key. Its row never reaches `Softmax`, which would give NaN.
    """

    def attended(logits: str) -> str:
        return site.op("MatMul", site.op("Softmax", logits, axis=-1), values)

    if not biases:
        return attended(scores)
    bias = site.fold("Add", biases)
    if not op.mask:
        return attended(site.op("Add", scores, bias))
    zero = site.number(0)
    is_open = site.cast(site.op("Less", site.number(-inf), bias), site.real)
    open_keys = site.op("ReduceSum", is_open, site.ints([-1]), keepdims=1)
    has_keys = site.op("Less", zero, open_keys)
    bias, factor = site.op("Where", has_keys, bias, zero), site.cast(has_keys, site.real)
    if op.all_masked == "mean":
        return attended(site.op("Add", site.op("Mul", scores, factor), bias))
    return site.op("Mul", attended(site.op("Add", scores, bias)), factor)


class _Groups:
    """How one input's positions fall into groups: `count` of them, each of `size`."""

    def __init__(self, site: OnnxSite, plan: AttentionPlan, operand: int) -> None:
        self._site, self._plan, self._channels = site, plan, plan.sources[operand][0]
        self._sizes = self.padded = self.size = site.extents(operand)
        if not plan.cell:
            return
        axes = list(zip(self._sizes, plan.cell, strict=True))
        self._cells = [(size + cell - 1) // cell for size, cell in axes]
        self.padded = [count * cell for count, cell in zip(self._cells, plan.cell, strict=True)]
        self.count, self.size = self._cells, list(plan.cell)
        rank = plan.rank
        order = [*range(1, 2 * rank, 2)], [*range(2, 2 * rank + 1, 2)]
        if plan.dilation:
            self.count, self.size, order = self.size, self.count, order[::-1]
        self._order = [0, *order[0], *order[1], 2 * rank + 1]
        self.shift = [
            shift and _at_most_one(count - 1) * shift
            for count, shift in zip(self._cells, plan.shift, strict=True)
        ]

    def partitioned(self, x: str) -> str:
        """To batch × positions × channels, with the groups before the positions."""
        site = self._site
        if not self._plan.cell:
            return site.reshape(x, [-1, self._channels]) if len(self._sizes) > 1 else x
        extra = [padded - size for padded, size in zip(self.padded, self._sizes, strict=True)]
        if any(extra):
            x = site.op("Pad", x, site.ints([*[0] * (len(extra) + 2), 0, *extra, 0]))
        return self.grouped(self._rolled(x, self.shift), self._channels)

    def grouped(self, x: str, channels: int) -> str:
        site = self._site
        cells = [part for axis in zip(self._cells, self._plan.cell, strict=True) for part in axis]
        x = site.op("Transpose", site.reshape(x, [*cells, channels]), perm=self._order)
        return site.reshape(x, [product(self.count), product(self.size), channels])

    def unpartitioned(self, x: str) -> str:
        site, out = self._site, self._plan.out
        if not self._plan.cell:
            return site.reshape(x, [*self._sizes, out]) if len(self._sizes) > 1 else x
        x = site.reshape(x, [*self.count, *self.size, out])
        x = site.op("Transpose", x, perm=sorted(self._order, key=self._order.__getitem__))
        back = [shift and size - shift for size, shift in zip(self.padded, self.shift, strict=True)]
        x = self._rolled(site.reshape(x, [*self.padded, out]), back)
        if self.padded == self._sizes:
            return x
        axes = range(1, len(self._sizes) + 1)
        starts = site.ints([0 for _ in axes])
        return site.op("Slice", x, starts, site.ints(self._sizes), site.ints(axes))

    def _rolled(self, x: str, starts: Sequence[Extent]) -> str:
        """Each axis begins at its start, and what came before follows its end."""
        site = self._site
        for axis, start in enumerate(starts, 1):
            if start:
                parts = site.slice(x, axis, start, END), site.slice(x, axis, 0, start)
                x = site.op("Concat", *parts, axis=axis)
        return x


def _at_most_one(count: Extent) -> Extent:
    return count.apply("Min", 1) if isinstance(count, Size) else min(count, 1)


def _along(site: OnnxSite, size: Extent, axis: int, axes: int) -> Floats:
    """The positions of one axis, shaped to broadcast over the others."""
    return Floats.count_to(site, size).reshaped(replaced((1,) * axes, axis, -1))


def _biases(
    site: OnnxSite, op: "Attention", plan: AttentionPlan, ours: _Groups, theirs: _Groups
) -> Iterator[str]:
    """Each term that is added to the scores."""
    rank = plan.rank
    if plan.table:
        row = Floats.of(site, 0)
        for axis, reach in enumerate(plan.table):
            offset = _along(site, ours.size[axis], axis, 2 * rank)
            offset -= _along(site, theirs.size[axis], rank + axis, 2 * rank)
            row = row * (2 * reach - 1) + (offset + (reach - 1)).apply("Max", 0).apply(
                "Min", 2 * reach - 2
            )
        rows = site.op("Reshape", row.as_ints(), site.ints([product(ours.size), -1]))
        entries = site.op("Gather", site.weight("relative_position_bias_table"), rows)
        yield site.op("Transpose", entries, perm=[2, 0, 1])
    if plan.cell and any(ours.shift):
        region = Floats.of(site, 0)
        for axis, (size, shift) in enumerate(zip(ours.padded, ours.shift, strict=True), 1):
            region = region * 2 + _along(site, size, axis, rank + 2).where_less(size - shift, 0, 1)
        regions = Floats(site, ours.grouped(region.value, 1))
        of_keys = regions.reshaped((0, 0, 1, 1, -1))
        yield regions.reshaped((0, 0, 1, -1, 1)).where_equal(of_keys, 0, -inf).as_real()
    if plan.mask is not None:
        mask = site.inputs[-1]
        if op.mask_keeps:
            is_zero = Floats(site, site.cast(mask, FLOAT32)).apply("Equal", 0)
            mask = is_zero.apply("Where", -inf, 0).as_real()
        score_axes = 4 if plan.cell else 3
        missing = range(1, 1 + score_axes - len(plan.mask))
        yield site.op("Unsqueeze", mask, site.ints(missing)) if missing else mask
    if op.causal:
        queries = _along(site, product(ours.size), 0, 2)
        yield queries.where_less(_along(site, product(theirs.size), 1, 2), -inf, 0).as_real()


def _rotated(
    site: OnnxSite, op: "Attention", plan: AttentionPlan, x: str, sizes: Sequence[Extent]
) -> str:
    pairs, half = plan.key_dim // (2 * plan.rank), plan.key_dim // 2
    speeds = (Floats.count_to(site, pairs) * (-log(op.rotary_base) / pairs)).apply("Exp")
    turns = [_along(site, size, axis, plan.rank + 1) * speeds for axis, size in enumerate(sizes)]
    spread = [site.op("Expand", each.value, site.ints([*sizes, pairs])) for each in turns]
    angles = Floats(site, site.op("Concat", *spread, axis=-1)).reshaped((-1, half))
    cos, sin = angles.apply("Cos").as_real(), angles.apply("Sin").as_real()
    bounds = (
        [(0, END, 2), (1, END, 2)] if op.rotary == "interleaved" else [(0, half, 1), (half, END, 1)]
    )
    a, b = (
        site.op("Slice", x, *(site.ints([each]) for each in (start, end, -1, step)))
        for start, end, step in bounds
    )
    first = site.op("Sub", site.op("Mul", a, cos), site.op("Mul", b, sin))
    second = site.op("Add", site.op("Mul", a, sin), site.op("Mul", b, cos))
    return site.op("Concat", first, second, axis=-1)
