"""What the rules for convolutions and pools have in common: the sliding window."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import BatchFirst
from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshape
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import View, plain
from archspec.ops.base import acts_as
from archspec.ops.padding import Pad
from archspec.ops.shapes import Shape, compact
from archspec.ops.window import Geometry, Pair, as_written, padding_of, span_of


class SlidingWindow(NamedTuple):
    """A window as a source gives it, with an item for each axis. No `padding` means `same`."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[Pair] | None
    ceil: bool = False

    @property
    def is_unpadded(self) -> bool:
        return self.padding is not None and not any(map(any, self.padding))

    @property
    def always_meets_input(self) -> bool:
        """Whether no window holds only padding, at any size. A pool refuses one that does."""
        spans = map(span_of, self.kernel, self.dilation)
        return all(max(pair) < span for pair, span in zip(self.padding or (), spans, strict=False))

    def same(self, x: Shape) -> tuple[Pair, ...]:
        """TensorFlow's `same` padding for this input."""
        window = traced_sizes.fixed((tuple(self.kernel), tuple(self.stride), tuple(self.dilation)))
        return padding_of(Geometry(*window, "same", "floor").windows(traced_sizes.fixed(x)))

    def absorbing(self, padded: Term) -> "SlidingWindow | None":
        """This window with the padding of the `pad` before it, if that is constant or `same`."""
        if not (acts_as(padded.op, Pad) and self.is_unpadded) or any(padded.op.channels):
            return None
        if not padded.following:
            return self._replace(padding=padded.op.amounts(padded.type.shape))
        amounts, x = padded.field("padding"), padded.inputs[0].shape
        is_same = traced_sizes.at_every_size(lambda own, shape: own == self.same(shape), amounts, x)
        return self._replace(padding=None) if is_same and not self.ceil else None

    def fields(self) -> dict[str, Any]:
        """The window as a layer's fields."""
        per_axis = {"kernel": self.kernel, "stride": self.stride, "dilation": self.dilation}
        fields: dict[str, Any] = {}
        for name, values in per_axis.items():
            fields[name] = tuple(values) if traced_sizes.follows(values) else compact(tuple(values))
        padding = self.padding
        fields["padding"] = "same" if padding is None else as_written(traced_sizes.fixed(padding))
        fields["round"] = "ceil" if self.ceil else "floor"
        return fields

    def covers(self, x: Shape) -> bool:
        """Whether it is the whole input at every size, as in `avg_pool2d(x, x.shape[2:])`."""
        kernel = tuple(self.kernel)
        return (
            self.is_unpadded and traced_sizes.follows(kernel) and traced_sizes.same(kernel, x[1:])
        )

    def with_leading_axis(self) -> "SlidingWindow":
        """This window with one more axis in front, along which it has size 1."""
        padding = self.padding and [(0, 0), *self.padding]
        return SlidingWindow(
            [1, *self.kernel], [1, *self.stride], [1, *self.dilation], padding, self.ceil
        )


def has_folded_batch(x: View) -> bool:
    """Whether the first axis runs through more than the batch, such as a video's frames."""
    return not x.term.is_constant and x.shape[0] > x.term.batch


def on_each_channel(layer: Callable[[Term], Term], x: View, rank: int) -> View:
    """Apply a layer that works on the last `rank` axes, and treats all before them as channels."""
    if x.rank == rank + 2 and not has_folded_batch(x):
        return plain(layer(materialise(x)))
    batch_first = BatchFirst(x, range(x.rank - rank, x.rank))
    if x.batch_axis is not None and x.batch_axis >= x.rank - rank:
        raise Inexpressible(MIXES_SAMPLES)
    x = batch_first(x)
    term = layer(materialise(x.flattened(1, x.rank - rank)))
    return batch_first.restore(reshape(plain(term), (*x.shape[:-rank], *term.shape[1:])))
