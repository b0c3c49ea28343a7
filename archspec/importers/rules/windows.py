"""Convolutions, pools, padding and resizing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from archspec.importers.core import sizes
from archspec.importers.core.arranging import Samplewise, as_map
from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshape
from archspec.importers.core.tables import LOWEST
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest, sized
from archspec.importers.core.views import BATCH, Value, View, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import over_axis, sliced, split
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.reductions import reduce
from archspec.ops.adaptive import AdaptiveAvgPool, AdaptiveMaxPool, GlobalAvgPool, GlobalMaxPool
from archspec.ops.base import Op, acts_as
from archspec.ops.conv import Conv, ConvTranspose
from archspec.ops.linear import Linear
from archspec.ops.merge import Add
from archspec.ops.padding import Pad, PadMode
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.shapes import MAX_AXES, Fault, Shape, compact
from archspec.ops.unpool import MaxUnpool
from archspec.ops.upsample import Upsample
from archspec.ops.window import Geometry, Pair, as_written, padding_of

_MOST_EXPERTS = 32
_LIVE_WEIGHTS = "its weights depend on the input"
_NO_CHANNELS = "its input lacks the batch or the channels"


class Slide(NamedTuple):
    """A window as a source gives it, with an item for each axis. No `padding` means `same`."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[Pair] | None
    ceil: bool = False

    def same(self, x: Shape) -> tuple[Pair, ...]:
        """TensorFlow's padding for this input."""
        window = sizes.fixed((tuple(self.kernel), tuple(self.stride), tuple(self.dilation)))
        return padding_of(Geometry(*window, "same", "floor").windows(sizes.fixed(x)))

    def absorbing(self, padded: Term) -> "Slide | None":
        """With the padding of the layer before, if that is constant or `same`."""
        if not (acts_as(padded.op, Pad) and self.is_unpadded) or any(padded.op.channels):
            return None
        if not padded.following:
            return self._replace(padding=padded.op.amounts(padded.type.shape))
        amounts, x = padded.field("padding"), padded.inputs[0].shape
        is_same = sizes.at_every_size(lambda own, at: own == self.same(at), amounts, x)
        return self._replace(padding=None) if is_same and not self.ceil else None

    def fields(self) -> dict[str, Any]:
        named = {"kernel": self.kernel, "stride": self.stride, "dilation": self.dilation}
        return {
            **{k: tuple(v) if sizes.follows(v) else compact(tuple(v)) for k, v in named.items()},
            "padding": "same" if self.padding is None else as_written(sizes.fixed(self.padding)),
            "round": "ceil" if self.ceil else "floor",
        }

    def covers(self, x: Shape) -> bool:
        """As `avg_pool2d(x, x.shape[2:])` does, which means a global pool."""
        kernel = tuple(self.kernel)
        return self.is_unpadded and sizes.follows(kernel) and sizes.same(kernel, x[1:])

    def deepened(self) -> "Slide":
        """With one more axis in front, along which it doesn't reach."""
        padding = self.padding and [(0, 0), *self.padding]
        return Slide([1, *self.kernel], [1, *self.stride], [1, *self.dilation], padding, self.ceil)

    @property
    def is_unpadded(self) -> bool:
        return self.padding is not None and not any(map(any, self.padding))


class Maxima(NamedTuple):
    """The indices that a max pool gives, which only unpooling can use."""

    pooled: View
    slide: Slide


def layer(op: Op, x: View) -> View:
    return plain(Term(op, [materialise(x)]))


def weight(value: Value | None) -> Const | None:
    if isinstance(value, View):
        if value.constant is None:
            raise Inexpressible(_LIVE_WEIGHTS)
        return value.constant
    return value


def conv(x: Value, filters: Value, bias: Value | None, slide: Slide, groups: int) -> View:
    x = lifted(x)
    if isinstance(filters, View) and not filters.constant:
        return _conv_of_experts(x, filters, bias, slide, groups)
    if x.rank != len(slide.kernel) + 2:
        raise Inexpressible(_NO_CHANNELS)
    weights = {"weight": weight(filters), "bias": weight(bias)}
    if _has_folded_batch(x):
        return _conv_of_copies(x, weights["weight"], weights["bias"], slide, groups)
    if sizes.follows(slide.padding):
        x = pad(x, [(0, 0), (0, 0), *(slide.padding or ())])
        slide = slide._replace(padding=[(0, 0)] * len(slide.kernel))
    term = materialise(x)
    mode: PadMode = "zeros"
    if acts_as(term.op, Pad) and not term.op.value and (padded := slide.absorbing(term)):
        slide, mode, term = padded, term.op.pad_mode, term.inputs[0]
    fields: Any = sizes.fixed(slide.fields() | {"groups": groups})
    op = Conv(out=filters.shape[0], bias=bias is not None, pad_mode=mode, **fields)
    return plain(Term(op, [term], weights))


def _conv_of_copies(x: View, filters: Any, bias: Const | None, slide: Slide, groups: int) -> View:
    """Frames or patches that were moved into the batch become one more axis. Channels that were,
    for a fixed filter, are groups that have the same filters."""
    samplewise = Samplewise(x)
    x = samplewise(x)
    if (filters.learned or sizes.follows(x.shape[1])) and x.rank - 1 <= MAX_AXES:
        deep = filters.holding(filters.tensor.unsqueeze(2))
        result = conv(x.swapped(1, 2), deep, bias, slide.deepened(), groups).swapped(1, 2)
        return samplewise.undone(result)
    batch, copies = x.shape[:2]
    filters = filters.holding(torch.cat([filters.tensor] * copies))
    bias = bias and bias.holding(bias.tensor.repeat(copies))
    result = conv(reshape(x, (batch, -1, *x.shape[3:])), filters, bias, slide, groups * copies)
    return samplewise.undone(reshape(result, (batch, copies, -1, *result.shape[2:])))


def _conv_of_experts(x: View, filters: View, bias: Value | None, slide: Slide, groups: int) -> View:
    """Filters that each sample mixes from a few fixed ones, as in CondConv, give the same mix of
    those filters' results. The source runs the batch as groups of one sample."""
    mixing, batch = filters.term, filters.term.batch
    if not acts_as(mixing.op, Linear) or mixing.op.bias or filters.atoms != filters.stored:
        raise Inexpressible(_LIVE_WEIGHTS)
    experts = mixing.weights["weight"].tensor.T
    if len(experts) > _MOST_EXPERTS or groups % batch:
        raise Inexpressible(_LIVE_WEIGHTS)
    x, by_channel = reshape(x, (batch, -1, *x.shape[2:])), (batch, -1, *[1] * (x.rank - 2))
    shares = split(reshape(plain(mixing.inputs[0]), by_channel), 1, 1)
    parts = []
    for expert, share in zip(experts, shares, strict=True):
        own = Const(expert.reshape(-1, *filters.shape[1:]), learned=True)
        parts.append(elementwise.multiply(conv(x, own, None, slide, groups // batch), share))
    mixed = elementwise.merge(Add, parts) if parts[1:] else parts[0]
    if isinstance(bias, Const):
        raise Inexpressible("its filters depend on the input, but not its bias")
    mixed = elementwise.add(mixed, reshape(bias, by_channel)) if bias else mixed
    return reshape(mixed, (1, -1, *mixed.shape[2:]))


def conv_transpose(
    x: Value, filters: Value, bias: Value | None, slide: Slide, groups: int, extra: Sequence[int]
) -> View:
    x = lifted(x)
    if x.rank != len(slide.kernel) + 2:
        raise Inexpressible(_NO_CHANNELS)
    fields = {k: v for k, v in sizes.fixed(slide.fields()).items() if k != "round"}
    op = ConvTranspose(
        out=filters.shape[1] * groups,
        bias=bias is not None,
        output_padding=compact(sizes.fixed(tuple(extra))),
        groups=groups,
        **fields,
    )
    return plain(Term(op, [materialise(x)], {"weight": weight(filters), "bias": weight(bias)}))


def patches(x: View, slide: Slide) -> View:
    """Each window's values as channels: a conv whose filters pick one value each."""
    return conv(x, _pickers(slide, x.shape[1]), None, slide, x.shape[1])


def overlaid(x: View, slide: Slide, size: Sequence[int]) -> View:
    """The reverse of `patches`, with the sum where windows overlap."""
    channels, rank = x.shape[1] // sizes.product(slide.kernel), len(slide.kernel)
    whole = slide._replace(padding=[(0, 0)] * rank)
    x = conv_transpose(x, _pickers(slide, channels), None, whole, channels, [0] * rank)
    edges = zip(slide.padding or (), x.shape[2:], size, strict=True)
    return pad(x, [(0, 0), (0, 0), *((-b, b + new - old) for (b, _), old, new in edges)])


def _pickers(slide: Slide, channels: int) -> Const:
    count = int(sizes.product(slide.kernel))
    return Const(torch.eye(count).repeat(channels, 1).reshape(-1, 1, *slide.kernel))


def max_pool(x: View, slide: Slide) -> View:
    def pool(term: Term) -> Term:
        if slide.covers(term.shape):
            return Term(GlobalMaxPool(), [term])
        if acts_as(term.op, Pad) and term.op.value <= LOWEST and (padded := slide.absorbing(term)):
            return sized(MaxPool, term.inputs, **padded.fields())
        return sized(MaxPool, [term], **slide.fields())

    return _on_each_channel(pool, x, len(slide.kernel))


def avg_pool(x: View, slide: Slide, counts_padding: bool) -> View:
    def averaged(source: Term, window: Slide, counts: bool) -> Term:
        fields = window.fields()
        if counts != AvgPool(**sizes.fixed(fields)).counts_padding and not window.is_unpadded:
            fields["count_pad"] = counts
        return sized(AvgPool, [source], **fields)

    def pool(term: Term) -> Term:
        if slide.covers(term.shape):
            return Term(GlobalAvgPool(), [term])
        is_zeros = acts_as(term.op, Pad) and term.op.pad_mode == "zeros" and not term.op.value
        if is_zeros and not slide.ceil and (padded := slide.absorbing(term)):
            with suppress(Fault):  # A pool takes less padding than a `pad` does.
                return averaged(term.inputs[0], padded, True)
        return averaged(term, slide, counts_padding)

    return _on_each_channel(pool, x, len(slide.kernel))


def max_unpool(x: View, maxima: object) -> View:
    if not isinstance(maxima, Maxima):
        raise Inexpressible("its indices aren't those of a max pool")
    pooled, slide = maxima
    if not slide.is_unpadded or [*slide.kernel] != [*slide.stride] or max(slide.dilation) > 1:
        raise Inexpressible("the windows of its pool don't lie side by side")
    op = MaxUnpool(of="of", kernel=compact(tuple(slide.kernel)))
    return plain(Term(op, [materialise(x), materialise(pooled)]))


def adaptive_pool(x: View, size: Sequence[int], *, largest: bool) -> View:
    if sizes.same(tuple(size), (1,) * len(size)):
        op = GlobalMaxPool() if largest else GlobalAvgPool()
        if x.is_plain and x.rank == len(size) + 2:
            return layer(op, x)
    pooled = [at for at in range(-len(size), 0) if not sizes.same(size[at], x.shape[at])]
    if all(sizes.same(size[axis], 1) for axis in pooled):
        return reduce("max" if largest else "mean", x, pooled, keep=True) if pooled else x
    kind = AdaptiveMaxPool if largest else AdaptiveAvgPool
    return _on_each_channel(lambda term: sized(kind, [term], size=tuple(size)), x, len(size))


def resize(
    x: Value,
    size: Sequence[int] | None,
    scale: Sequence[float] | None,
    mode: Any,
    corners: bool,
    **fields: Any,
) -> View:
    """`fields` are further ones of `upsample`."""
    x = lifted(x)
    if not size and sizes.follows(scale):
        pairs = zip(x.shape[2:], scale or (), strict=True)
        size = [(old * factor).__floor__() for old, factor in pairs]
    fields |= {"size": tuple(size)} if size else {"scale": compact(tuple(scale or ()))}
    if size and sizes.same(tuple(size), x.shape[2:]):
        return x

    def resized(term: Term) -> Term:
        return sized(Upsample, [term], mode=mode, align_corners=corners, **fields)

    return _on_each_channel(resized, x, x.rank - 2)


def pad(x: Value, amounts: Sequence[Pair], mode: Any = "zeros", fill: float = 0) -> View:
    """`amounts` has a pair for each axis of `x`. A negative amount cuts."""
    x = lifted(x)
    for axis, (before, after) in enumerate(amounts):
        x = sliced(x, axis, -before if before < 0 else 0, after if after < 0 else None)
    amounts = [tuple(n if n >= 0 else 0 for n in pair) for pair in amounts]  # type: ignore[misc]
    padded = [axis for axis, pair in enumerate(amounts) if not sizes.same(pair, (0, 0))]
    if not padded:
        return x
    if x.batch_axis in padded:
        raise Inexpressible(MIXES_SAMPLES)
    fields = {"pad_mode": mode, "value": max(shortest(fill), LOWEST) if mode == "zeros" else 0}
    x = as_map(x)
    order = x.permutation()
    if order is None or x.rank - 1 > MAX_AXES or BATCH in (order[axis] for axis in padded):
        return _padded_apart(x, {axis: amounts[axis] for axis in padded}, fields)
    undo = [order.index(axis) for axis in range(x.rank)]
    _, channels, *spatial = (amounts[axis] for axis in undo)
    if undo[1] in padded and (mode != "zeros" or fill or sizes.follows(channels)):
        return _padded_apart(x, {axis: amounts[axis] for axis in padded}, fields)
    if padded == [undo[1]]:
        return over_axis(Pad(channels=channels), x, undo[1])
    return plain(_pad_term(x.term, spatial, channels=channels, **fields)).permuted(order)


def _padded_apart(x: View, amounts: dict[int, Pair], fields: dict[str, Any]) -> View:
    """With all the axes that aren't padded as the channels."""
    samplewise = Samplewise(x, [*amounts])
    padded = [samplewise.axis(axis) for axis in amounts]
    x = samplewise(x)
    order = [axis for axis in range(x.rank) if axis not in padded] + padded
    x, kept = x.permuted(order), len(order) - len(padded)
    joined = View(x.term, [x.axes[0], sum(x.axes[1:kept], ()), *x.axes[kept:]])
    term = _pad_term(materialise(joined), [*amounts.values()], **fields)
    result = reshape(plain(term), (*x.shape[:kept], *term.shape[1:]))
    return samplewise.undone(result.permuted(map(order.index, range(x.rank))))


def _pad_term(x: Term, amounts: Sequence[Pair], **fields: Any) -> Term:
    padding = tuple(amounts) if sizes.follows(amounts) else as_written(amounts)
    return sized(Pad, [x], padding=padding, **fields)


def _has_folded_batch(x: View) -> bool:
    """Whether the first axis runs through more than the batch."""
    return not x.term.is_constant and x.shape[0] > x.term.batch


def _on_each_channel(make: Callable[[Term], Term], x: View, rank: int) -> View:
    """A layer that works on the last axes, and treats those before them alike."""
    if x.rank == rank + 2 and not _has_folded_batch(x):
        return plain(make(materialise(x)))
    samplewise = Samplewise(x, range(x.rank - rank, x.rank))
    if x.batch_axis is not None and x.batch_axis >= x.rank - rank:
        raise Inexpressible(MIXES_SAMPLES)
    x = samplewise(x)
    term = make(materialise(View(x.term, [x.axes[0], sum(x.axes[1:-rank], ()), *x.axes[-rank:]])))
    return samplewise.undone(reshape(plain(term), (*x.shape[:-rank], *term.shape[1:])))
