"""Pooling and resizing: the operations that change a map's size, and treat each channel alone.

max_pool2d(pad(x, [1] * 4, value=-inf), 3)      maxpool: {kernel: 3, padding: 1}
avg_pool2d(x, x.shape[2:])                      global_avgpool
interpolate(x, scale_factor=2)                  upsample: 2
"""

from collections.abc import Sequence
from contextlib import suppress
from math import floor
from typing import Any, NamedTuple

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import apply_layer
from archspec.importers.core.constant_tables import LOWEST
from archspec.importers.core.materialise import materialise
from archspec.importers.core.terms import Inexpressible, Term, sized
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.reductions import reduce
from archspec.importers.rules.windows import SlidingWindow, on_each_channel
from archspec.ops.adaptive import AdaptiveAvgPool, AdaptiveMaxPool, GlobalAvgPool, GlobalMaxPool
from archspec.ops.base import acts_as
from archspec.ops.padding import Pad
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.shapes import Fault, compact
from archspec.ops.unpool import MaxUnpool
from archspec.ops.upsample import Upsample


class PoolIndices(NamedTuple):
    """The indices that a max pool gives, as its input and window. Only unpooling can use them."""

    pooled: View
    window: SlidingWindow


def max_pool(x: View, window: SlidingWindow) -> View:
    """A `maxpool` or a `global_maxpool`. It takes in a `pad` with −∞ before it, where it can."""

    def pool(term: Term) -> Term:
        if window.covers(term.shape):
            return Term(GlobalMaxPool(), [term])
        is_padded_with_lowest = acts_as(term.op, Pad) and term.op.value <= LOWEST
        padded = window.absorbing(term) if is_padded_with_lowest else None
        if padded and padded.always_meets_input:
            return sized(MaxPool, term.inputs, **padded.fields())
        return sized(MaxPool, [term], **window.fields())

    return on_each_channel(pool, x, len(window.kernel))


def avg_pool(x: View, window: SlidingWindow, counts_padding: bool) -> View:
    """An `avgpool` or a `global_avgpool`. It takes in a zero `pad` before it, where it can."""

    def pool(term: Term) -> Term:
        if window.covers(term.shape):
            return Term(GlobalAvgPool(), [term])
        is_zeros = acts_as(term.op, Pad) and term.op.pad_mode == "zeros" and not term.op.value
        padded = window.absorbing(term) if is_zeros and not window.ceil else None
        if padded and padded.always_meets_input:
            with suppress(Fault):  # A dilated window may still miss a small input.
                return _avg_pool_term(term.inputs[0], padded, counts_padding=True)
        return _avg_pool_term(term, window, counts_padding)

    return on_each_channel(pool, x, len(window.kernel))


def _avg_pool_term(x: Term, window: SlidingWindow, counts_padding: bool) -> Term:
    fields = window.fields()
    by_default = AvgPool(**traced_sizes.fixed(fields)).counts_padding
    if counts_padding != by_default and not window.is_unpadded:
        fields["count_pad"] = counts_padding
    return sized(AvgPool, [x], **fields)


def max_unpool(x: View, indices: object) -> View:
    """A `maxunpool`, which reads the input of the pool that gave these indices."""
    if not isinstance(indices, PoolIndices):
        raise Inexpressible("its indices aren't those of a max pool")
    pooled, window = indices
    is_tiling = list(window.kernel) == list(window.stride) and max(window.dilation) == 1
    if not (window.is_unpadded and is_tiling):
        raise Inexpressible("the windows of its pool don't lie side by side")
    op = MaxUnpool(of="of", kernel=compact(tuple(window.kernel)))
    return plain(Term(op, [materialise(x), materialise(pooled)]))


def adaptive_pool(x: View, size: Sequence[int], *, largest: bool) -> View:
    """Pool the last axes to this size, by their mean or their `largest` value."""
    if traced_sizes.same(tuple(size), (1,) * len(size)) and x.is_plain and x.rank == len(size) + 2:
        return apply_layer(GlobalMaxPool() if largest else GlobalAvgPool(), x)
    changed = [
        axis for axis in range(-len(size), 0) if not traced_sizes.same(size[axis], x.shape[axis])
    ]
    if not changed:
        return x
    if all(traced_sizes.same(size[axis], 1) for axis in changed):
        return reduce("max" if largest else "mean", x, changed, keep=True)
    kind = AdaptiveMaxPool if largest else AdaptiveAvgPool
    return on_each_channel(lambda term: sized(kind, [term], size=tuple(size)), x, len(size))


def resize(
    x: Value,
    size: Sequence[int] | None,
    scale: Sequence[float] | None,
    mode: Any,
    corners: bool,
    **fields: Any,
) -> View:
    """Interpolate to a `size`, or else by a `scale`. `fields` are further ones of `upsample`."""
    x = lifted(x)
    if not size and traced_sizes.follows(scale):
        pairs = zip(x.shape[2:], scale or (), strict=True)
        size = [floor(old * factor) for old, factor in pairs]
    if not size:
        fields["scale"] = compact(tuple(scale or ()))
    elif traced_sizes.same(tuple(size), x.shape[2:]):
        return x
    else:
        fields["size"] = tuple(size)

    def resized(term: Term) -> Term:
        return sized(Upsample, [term], mode=mode, align_corners=corners, **fields)

    return on_each_channel(resized, x, x.rank - 2)
