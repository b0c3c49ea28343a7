"""Padding along any axes of a view.

pad(x, [1, 1, 1, 1])                        pad: 1
pad(x.permute(0, 2, 3, 1), [0, 8])          pad: {channels: [0, 8]}
pad(x, [0, -1])                             slice
"""

from collections.abc import Sequence
from typing import Any

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import BatchFirst, as_map
from archspec.importers.core.constant_tables import LOWEST
from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshape
from archspec.importers.core.terms import Inexpressible, Term, shortest, sized
from archspec.importers.core.views import BATCH, CHANNELS, Value, View, plain
from archspec.importers.rules.axes import over_axis, sliced
from archspec.importers.rules.constants import lifted
from archspec.ops.padding import Pad
from archspec.ops.shapes import MAX_AXES
from archspec.ops.window import Pair, as_written


def pad(x: Value, amounts: Sequence[Pair], mode: Any = "zeros", fill: float = 0) -> View:
    """Pad by a pair of amounts for each axis of `x`. A negative amount cuts."""
    x = lifted(x)
    for axis, (before, after) in enumerate(amounts):
        x = sliced(x, axis, _at_least_zero(-before), _end_of_cut(x.shape[axis], after))
    amounts = [(_at_least_zero(before), _at_least_zero(after)) for before, after in amounts]
    padded = {
        axis: pair for axis, pair in enumerate(amounts) if not traced_sizes.same(pair, (0, 0))
    }
    if not padded:
        return x
    if x.batch_axis in padded:
        raise Inexpressible(MIXES_SAMPLES)
    fields = {"pad_mode": mode, "value": max(shortest(fill), LOWEST) if mode == "zeros" else 0}
    x = as_map(x)
    order = x.permutation()
    if order is None or x.rank - 1 > MAX_AXES or BATCH in (order[axis] for axis in padded):
        return _pad_as_spatial(x, padded, fields)
    # The view only permutes its term's axes, so the term itself can be padded.
    _, channels, *spatial = (amounts[order.index(axis)] for axis in range(x.rank))
    channel_axis = order.index(CHANNELS)
    if channel_axis in padded:
        if mode != "zeros" or fill or traced_sizes.follows(channels):  # `channels` can't say that.
            return _pad_as_spatial(x, padded, fields)
        if len(padded) == 1:
            return over_axis(Pad(channels=channels), x, channel_axis)
    return plain(_pad_term(x.term, spatial, channels=channels, **fields)).permuted(order)


def _at_least_zero(amount: int) -> int:
    """With a formula only as complex as the amount's sign makes it, over all sizes."""
    if traced_sizes.at_every_size(lambda each: each <= 0, amount):
        return 0
    if traced_sizes.at_every_size(lambda each: each >= 0, amount):
        return amount
    larger: int = traced_sizes.maximum(amount, 0)
    return larger


def _end_of_cut(length: int, after: int) -> int | None:
    """Where an axis ends that is padded by `after`, if that is negative at any size."""
    if traced_sizes.at_every_size(lambda each: each >= 0, after):
        return None
    if traced_sizes.at_every_size(lambda each: each < 0, after):
        return after
    return length - _at_least_zero(-after)


def _pad_as_spatial(x: View, amounts: dict[int, Pair], fields: dict[str, Any]) -> View:
    """The general case: the padded axes become a term's spatial ones, and the rest its channels."""
    batch_first = BatchFirst(x, list(amounts))
    padded = [batch_first.axis(axis) for axis in amounts]
    x = batch_first(x)
    unpadded = [axis for axis in range(x.rank) if axis not in padded]
    order = unpadded + padded
    x = x.permuted(order)
    term = _pad_term(materialise(x.flattened(1, len(unpadded))), list(amounts.values()), **fields)
    result = reshape(plain(term), (*x.shape[: len(unpadded)], *term.shape[1:]))
    return batch_first.restore(result.permuted(map(order.index, range(x.rank))))


def _pad_term(x: Term, amounts: Sequence[Pair], **fields: Any) -> Term:
    padding = tuple(amounts) if traced_sizes.follows(amounts) else as_written(amounts)
    return sized(Pad, [x], padding=padding, **fields)
