"""Joining views along an axis, and writing one into a part of another.

cat([a, b], 1)                              concat
cat([zeros, a], 1)                          pad: {channels: [n, 0]}
cat([a[..., -1:], a, a[..., :1]], -1)       pad: {pad_mode: circular}
a[:, :4] = b                                slice, concat
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import BatchFirst, is_sequence, lead_operand
from archspec.importers.core.materialise import (
    MIXES_SAMPLES,
    axis_of,
    materialise_last,
    materialise_like,
    reshape,
)
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import (
    BATCH,
    CHANNELS,
    Atom,
    Value,
    View,
    as_stored,
    only_repeats,
    plain,
)
from archspec.importers.rules import constants
from archspec.importers.rules.axes import over_axis, sliced, unsqueezed
from archspec.ops.base import acts_as
from archspec.ops.layout import Slice
from archspec.ops.merge import Concat
from archspec.ops.padding import Pad
from archspec.ops.shapes import MAX_AXES, Axis, axis_index, replaced
from archspec.ops.window import as_written


def stack(parts: Sequence[Value], axis: int) -> View:
    return concat([unsqueezed(part, axis) for part in parts], axis)


def concat(parts: Sequence[Value], axis: int) -> View:
    """`torch.cat`: a `concat` layer, or a `pad` where the outer parts are zeros or wrap around."""
    parts = [part for part in parts if 0 not in part.shape]
    lead = lead_operand([part for part in parts if isinstance(part, View)])
    axis %= lead.rank
    if len(parts) == 1:
        return lead
    if lead.axes[axis] and lead.axes[axis] == plain(lead.term).axes[BATCH]:
        return _along_batch(parts, lead, axis)
    if lead.batch_axis == axis:
        raise Inexpressible(MIXES_SAMPLES)
    before = parts[0].shape[axis] if _is_zero(parts[0]) else 0
    after = parts[-1].shape[axis] if _is_zero(parts[-1]) else 0
    if (before or after) and not traced_sizes.follows(lead.shape[axis]):
        middle = parts[1:] if before else parts
        middle = middle[:-1] if after else middle
        return over_axis(Pad(channels=(before, after)), concat(middle, axis), axis)
    if _is_stack(parts, lead, axis):
        new_axis = Atom(CHANNELS, len(parts), lead.term.shape[0])
        joined = Term(Concat(), [constants.lifted(part).term for part in parts])
        return View(joined, replaced(lead.axes, axis, (new_axis,)))
    if axis == 1 and is_sequence(lead):
        lead = as_stored(materialise_last(lead))
    return _joined(parts, lead, axis)


def _is_zero(part: Value) -> bool:
    return isinstance(part, Const) and not part.learned and not part.tensor.any()


def _is_stack(parts: Sequence[Value], lead: View, axis: int) -> bool:
    """Whether the parts are arranged alike, and to be joined along an axis that no term has."""
    if lead.shape[axis] != 1 or not lead.term.shape or lead.permutation() is not None:
        return False
    return all(
        isinstance(part, View) and part.axes == lead.axes and part.term.shape == lead.term.shape
        for part in parts
    )


def _along_batch(parts: Sequence[Value], lead: View, axis: int) -> View:
    """Several batches one after another, as Siamese networks run them: a stack, merged."""
    if any(part.shape != lead.shape for part in parts):
        raise Inexpressible(MIXES_SAMPLES)
    return reshape(stack(parts, axis), replaced(lead.shape, axis, -1))


def _joined(parts: Sequence[Value], lead: View, axis: int) -> View:
    """The general case: a `concat` layer, on the axes of `lead`'s term if it only permutes them."""
    shape = lead.shape
    views = []
    for part in parts:
        if isinstance(part, Const):
            view = constants.lifted(constants.unrepeated(part, [lead.batch_axis or 0]))
        else:
            view = part
        views.append(view.expanded(replaced(shape, axis, part.shape[axis])))
    if all(view.term.is_constant for view in views):  # Join one copy, and expand the result.
        for other in range(lead.rank):
            if other != axis and all(only_repeats(view.axes[other]) for view in views):
                lead, *views = (View(x.term, replaced(x.axes, other, ())) for x in (lead, *views))
    restore: Callable[[View], View]
    order = lead.permutation()
    if order is None or order[axis] == BATCH:
        batch_first = BatchFirst(lead, [axis])
        arranged = [batch_first(view) for view in views]
        term_axis, restore = batch_first.axis(axis), batch_first.restore
    else:
        arranged = [view.permuted(map(order.index, range(view.rank))) for view in views]
        term_axis, restore = order[axis], partial(View.permuted, order=order)
    terms = [materialise_like(view, lead.term) for view in arranged]
    name = axis_of(terms[0], term_axis - 1)
    result = restore(plain(_as_circular_pad(terms, name) or Term(Concat(axis=name), terms)))
    return result.expanded(replaced(shape, axis, result.shape[axis]))


def _as_circular_pad(parts: Sequence[Term], axis: Axis) -> Term | None:
    """Circular padding, which exporters write as a value between its own two ends."""
    whole = next((part for part in parts if any(part in other.inputs for other in parts)), None)
    if whole is None or axis == "channels" or len(whole.shape) > MAX_AXES:
        return None
    shape = whole.type.shape
    position, index = parts.index(whole), axis_index(axis, shape)
    before = sum(part.type.shape[index] for part in parts[:position])
    after = sum(part.type.shape[index] for part in parts[position + 1 :])
    ends = []
    if before:
        ends.append(range(shape[index] - before, shape[index]))
    if after:
        ends.append(range(after))
    slices = [part.op for part in parts if part.inputs == (whole,) and acts_as(part.op, Slice)]
    sliced_out = [op.kept(shape) for op in slices if op.axis == axis]
    if len(parts) != len(ends) + 1 or sliced_out != ends:
        return None
    amounts = ((0, 0),) * (len(shape) - 1)
    pad = whole.op
    if acts_as(pad, Pad) and pad.pad_mode == "circular":
        pads_only_other_axes = not any(pad.channels) and not any(pad.amounts(shape)[index - 1])
        if pads_only_other_axes:  # One layer does both.
            amounts, whole = pad.amounts(shape), whole.inputs[0]
    padding = as_written(replaced(amounts, index - 1, (before, after)))
    return Term(Pad(padding=padding, pad_mode="circular"), [whole])


def overwritten(x: Value, part: Value, box: Mapping[int, range | slice]) -> Value:
    """`x` after `x[box] = part`. `box` has the positions by axis, counted from the start."""
    if not box:
        return part
    (axis, written), *others = box.items()
    bounds = pairwise([0, written.start, written.stop, x.shape[axis]])
    pieces = [_narrowed(x, axis, start, end) for start, end in bounds if start < end]
    middle = 1 if written.start > 0 else 0
    pieces[middle] = overwritten(pieces[middle], part, dict(others))
    tables = [piece for piece in pieces if isinstance(piece, Const)]
    if len(tables) < len(pieces):
        return concat(pieces, axis)
    return Const.computed(torch.cat([each.tensor.float() for each in tables], axis), tables)


def _narrowed(x: Value, axis: int, start: int, end: int) -> Value:
    if isinstance(x, View):
        return sliced(x, axis, start, end)
    return x.holding(x.tensor.narrow(axis, start, end - start))
