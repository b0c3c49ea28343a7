"""Convolutions, pools, padding and resizing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Provisional, Term
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import over_axis, sliced, split
from archspec.ops.adaptive import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    FixedPool,
    GlobalAvgPool,
    GlobalMaxPool,
)
from archspec.ops.arithmetic import Reduce
from archspec.ops.base import Op
from archspec.ops.conv import Conv, ConvTranspose, Linear
from archspec.ops.merge import Add
from archspec.ops.padding import Pad, PadMode
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.resize import Upsample
from archspec.ops.shapes import Fault, Shape, axis_names, compact
from archspec.ops.window import Geometry, Pair, as_written, padding_of

_LOWEST = -1e30
"""At or below this, padding stands for −∞."""
_LARGEST_FILL = 256
"""Other padding is zeros around a shifted value, and a large shift would round the value away."""
_MOST_EXPERTS = 32
_LIVE_WEIGHTS = "its weights depend on the input"
_NO_CHANNELS = "its input lacks the batch or the channels"


class IgnoredPad(Provisional):
    """Padding with −∞, which a max pool ignores."""

    pad: Pad

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.pad.output_shape(*inputs)


class Slide(NamedTuple):
    """A window as a source gives it, with an item for each axis. No `padding` means `same`."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[Pair] | None
    ceil: bool = False
    is_constant: bool = False

    def absorbing(self, term: Term, pad: Pad) -> "Slide":
        """With the padding of the layer before. That of a padding module is a constant."""
        labels = "".join(frame.label for frame in term.at.frames[-1:])
        is_constant = bool(re.fullmatch(r"[A-Z][a-z]+Pad[123]d", labels))
        return self._replace(padding=pad.amounts(term.shape), is_constant=is_constant)

    def same(self, x: Shape) -> tuple[Pair, ...]:
        sizes = tuple(self.kernel), tuple(self.stride), tuple(self.dilation)
        return padding_of(Geometry(*sizes, "same", "floor").windows(x))

    def fields(self, x: Shape) -> dict[str, Any]:
        """Uneven padding that comes to TensorFlow's was meant as that."""
        padding: object = "same"
        if self.padding is not None:
            is_even = all(before == after for before, after in self.padding)
            if is_even or self.ceil or self.is_constant or tuple(self.padding) != self.same(x):
                padding = as_written(self.padding)
        return {
            "kernel": compact(tuple(self.kernel)),
            "stride": compact(tuple(self.stride)),
            "padding": padding,
            "round": "ceil" if self.ceil else "floor",
        }

    def covers(self, x: Shape) -> bool:
        """As `avg_pool2d(x, x.shape[2:])` does, which means a global pool."""
        return self.is_unpadded and tuple(self.kernel) == x[1:] and max(self.kernel) > 1

    @property
    def is_unpadded(self) -> bool:
        return self.padding is not None and not any(map(any, self.padding))


def layer(op: Op, x: View) -> View:
    return plain(Term(op, [materialise(x)]))


def weight(value: Value | None) -> Const | None:
    if isinstance(value, View):
        raise Inexpressible(_LIVE_WEIGHTS)
    return value


def conv(x: View, filters: Value, bias: Value | None, slide: Slide, groups: int) -> View:
    if isinstance(filters, View):
        return _conv_of_experts(x, filters, bias, slide, groups)
    if (copies := x.shape[0] // x.term.batch) > 1:
        # Channels that were moved into the batch are groups that have the same filters.
        filters = filters.holding(torch.cat([filters.tensor] * copies))
        if isinstance(bias, Const):
            bias = bias.holding(bias.tensor.repeat(copies))
        grouped = conv(_per_sample(x), filters, bias, slide, groups * copies)
        return reshape(grouped, (x.shape[0], -1, *grouped.shape[2:]))
    term, weights = _spatial(x, slide), {"weight": weight(filters), "bias": weight(bias)}
    mode: PadMode = "zeros"
    if isinstance(term.op, Pad) and not any(term.op.channels) and slide.is_unpadded:
        slide, mode = slide.absorbing(term, term.op), term.op.pad_mode
        term = term.inputs[0]
    op = Conv(
        out=filters.shape[0],
        bias=bias is not None,
        dilation=compact(tuple(slide.dilation)),
        groups=groups,
        pad_mode=mode,
        **slide.fields(term.shape),
    )
    return plain(Term(op, [term], weights))


def _conv_of_experts(x: View, filters: View, bias: Value | None, slide: Slide, groups: int) -> View:
    """Filters that each sample mixes from a few fixed ones, as in CondConv, give the same mix of
    those filters' results. The source runs the batch as groups of one sample."""
    mixing, batch = filters.term, filters.term.batch
    if not isinstance(mixing.op, Linear) or mixing.op.bias or filters.atoms != filters.stored:
        raise Inexpressible(_LIVE_WEIGHTS)
    experts = mixing.weights["weight"].tensor.T
    if len(experts) > _MOST_EXPERTS or groups % batch:
        raise Inexpressible(_LIVE_WEIGHTS)
    x, by_channel = _per_sample(x), (batch, -1, *[1] * (x.rank - 2))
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
    x: View, filters: Value, bias: Value | None, slide: Slide, groups: int, extra: Sequence[int]
) -> View:
    op = ConvTranspose(
        out=filters.shape[1] * groups,
        bias=bias is not None,
        kernel=compact(tuple(slide.kernel)),
        stride=compact(tuple(slide.stride)),
        dilation=compact(tuple(slide.dilation)),
        padding="same" if slide.padding is None else as_written(slide.padding),
        output_padding=compact(tuple(extra)),
        groups=groups,
    )
    return plain(Term(op, [_spatial(x, slide)], {"weight": weight(filters), "bias": weight(bias)}))


def max_pool(x: View, slide: Slide) -> View:
    term = _pooled(x, slide)
    if slide.covers(term.shape) and not isinstance(term.op, IgnoredPad):
        return layer(GlobalMaxPool(), x)
    if isinstance(term.op, IgnoredPad) and slide.is_unpadded:
        source, padded = term.inputs[0], slide.absorbing(term, term.op.pad)
        return plain(Term(MaxPool(**padded.fields(source.shape)), [source]))
    return plain(Term(MaxPool(**slide.fields(term.shape)), [term]))


def avg_pool(x: View, slide: Slide, counts_padding: bool) -> View:
    def pool(source: Term, window: Slide, counts: bool) -> Term:
        op = AvgPool(**window.fields(source.shape))
        if counts != op.counts_padding and not window.is_unpadded:
            op = op.model_copy(update={"count_pad": counts})
        return Term(op, [source])

    term = _pooled(x, slide)
    if slide.covers(term.shape):
        return layer(GlobalAvgPool(), x)
    pad = term.op if isinstance(term.op, Pad) and slide.is_unpadded and not slide.ceil else None
    if pad and pad.pad_mode == "zeros" and not any(pad.channels):
        with suppress(Fault):  # A pool takes less padding than a `pad` does.
            return plain(pool(term.inputs[0], slide.absorbing(term, pad), True))
    return plain(pool(term, slide, counts_padding))


def with_own_window(made: Any, x: Any, module: object) -> Any:
    """A pool module's kernel is a constant, even where it happens to cover the traced input."""
    kind = re.fullmatch(r"(Max|Avg)Pool[123]d", type(module).__name__)
    if not (kind and isinstance(made, View) and isinstance(made.term.op, FixedPool)):
        return made
    sizes = {
        field: getattr(module, name)
        for field, name in (("kernel", "kernel_size"), ("stride", "stride"))
    }
    fields = {
        field: tuple(size) if isinstance(size, list) else size for field, size in sizes.items()
    }
    rounding = "ceil" if getattr(module, "ceil_mode", False) else "floor"
    return layer(
        (MaxPool if kind[1] == "Max" else AvgPool).model_validate(fields | {"round": rounding}), x
    )


def adaptive_pool(x: View, size: Sequence[int], *, largest: bool) -> View:
    if x.rank != len(size) + 2:
        raise Inexpressible(_NO_CHANNELS)
    if set(size) == {1}:
        return layer(GlobalMaxPool() if largest else GlobalAvgPool(), x)
    pooled = [axis for axis, bins in enumerate(size, 1) if bins != x.shape[axis + 1]]
    if 0 < len(pooled) < len(size) and all(size[axis - 1] == 1 for axis in pooled):
        # As for `(None, 1, 1)`: the other axes are kept, whatever their size.
        for axis in pooled:
            name = axis_names(x.shape[1:])[axis]
            x = layer(Reduce(op="max" if largest else "mean", axis=name), x)
        return x
    return layer((AdaptiveMaxPool if largest else AdaptiveAvgPool)(size=compact(tuple(size))), x)


def resize(
    x: View, size: Sequence[int] | None, scale: Sequence[float] | None, mode: Any, corners: bool
) -> View:
    target: dict[str, Any] = {"size" if size else "scale": compact(tuple(size or scale or ()))}
    return layer(Upsample(mode=mode, align_corners=corners, **target), x)


def pad(x: View, amounts: Sequence[Pair], mode: Any = "zeros", fill: float = 0) -> View:
    """`amounts` has a pair for each axis of `x`. A negative amount cuts."""
    for axis, (before, after) in enumerate(amounts):
        x = sliced(x, axis, max(-before, 0), min(after, 0) or None)
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if not any(map(any, amounts)):
        return x
    if any(amounts[0]):
        raise Inexpressible(MIXES_SAMPLES)
    if x.shape[0] != x.term.batch and x.permutation() is None and not any(amounts[1]):
        padded = pad(_per_sample(x), amounts, mode, fill)
        return reshape(padded, (*x.shape[:2], *padded.shape[2:]))
    if _LOWEST < fill != 0:
        if abs(fill) > _LARGEST_FILL:
            raise Inexpressible(f"it pads with {fill:g}")
        return elementwise.add(pad(elementwise.subtract(x, fill), amounts), fill)
    order = x.permutation() or list(range(x.rank))
    undo = [order.index(axis) for axis in range(x.rank)]
    _, channels, *spatial = (amounts[axis] for axis in undo)
    if any(channels) and (mode != "zeros" or fill):
        raise Inexpressible("channels can only be padded with zeros")
    if not any(map(any, spatial)):
        return over_axis(Pad(channels=channels), x, undo[1])
    op = Pad(padding=as_written(spatial), pad_mode=mode, channels=channels)
    return layer(IgnoredPad(pad=op) if fill else op, x.permuted(undo)).permuted(order)


def _per_sample(x: View) -> View:
    """With the batch alone in the first axis, where the source mixed it with the channels."""
    return reshape(x, (x.term.batch, -1, *x.shape[2:]))


def _spatial(x: View, slide: Slide) -> Term:
    if x.rank != len(slide.kernel) + 2:
        raise Inexpressible(_NO_CHANNELS)
    return materialise(x)


def _pooled(x: View, slide: Slide) -> Term:
    if set(slide.dilation) != {1}:
        raise Inexpressible("a pool has no dilation")
    return _spatial(x, slide)
