"""Joining views along an axis, and writing one into a part of another."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch

from archspec.importers.core import sizes
from archspec.importers.core.arranging import Samplewise, is_sequence, leader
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
    parts = [part for part in parts if 0 not in part.shape]
    lead = leader([part for part in parts if isinstance(part, View)])
    axis %= lead.rank
    if len(parts) == 1:
        return lead
    if lead.axes[axis] == plain(lead.term).axes[BATCH] != ():
        return _along_batch(parts, lead, axis)
    if lead.batch_axis == axis:
        raise Inexpressible(MIXES_SAMPLES)
    before, after = (part.shape[axis] if _is_zero(part) else 0 for part in (parts[0], parts[-1]))
    if (before or after) and not sizes.follows(lead.shape[axis]):
        middle = concat(parts[bool(before) : len(parts) - bool(after)], axis)
        return over_axis(Pad(channels=(before, after)), middle, axis)
    if _is_stack(parts, lead, axis):
        copies = Atom(CHANNELS, len(parts), lead.term.shape[0])
        joined = Term(Concat(), [constants.lifted(part).term for part in parts])
        return View(joined, replaced(lead.axes, axis, (copies,)))
    if axis == 1 and is_sequence(lead):
        lead = as_stored(materialise_last(lead))
    return _joined(parts, lead, axis)


def _is_zero(part: Value) -> bool:
    return isinstance(part, Const) and not part.learned and not part.tensor.any()


def _is_stack(parts: Sequence[Value], lead: View, axis: int) -> bool:
    """Whether they are arranged alike, and to be joined along a new axis."""
    alike = (
        isinstance(x, View) and (x.axes, x.term.shape) == (lead.axes, lead.term.shape)
        for x in parts
    )
    is_new = lead.shape[axis] == 1 and bool(lead.term.shape) and lead.permutation() is None
    return is_new and all(alike)


def _along_batch(parts: Sequence[Value], lead: View, axis: int) -> View:
    """Several batches one after another, as Siamese networks run them: a stack, merged."""
    if any(part.shape != lead.shape for part in parts):
        raise Inexpressible(MIXES_SAMPLES)
    return reshape(stack(parts, axis), replaced(lead.shape, axis, -1))


def _joined(parts: Sequence[Value], lead: View, axis: int) -> View:
    """In the order in which the leader's term has its axes, if the leader only permutes those."""
    views = [
        part
        if isinstance(part, View)
        else constants.lifted(constants.unrepeated(part, [lead.batch_axis or 0]))
        for part in parts
    ]
    shapes = [replaced(lead.shape, axis, part.shape[axis]) for part in parts]
    views = [view.expanded(shape) for view, shape in zip(views, shapes, strict=True)]
    if all(view.term.is_constant for view in views):
        idle = {a for a in range(lead.rank) if all(only_repeats(x.axes[a]) for x in views)} - {axis}
        lead, *views = (
            View(x.term, [() if a in idle else atoms for a, atoms in enumerate(x.axes)])
            for x in (lead, *views)
        )
    order = lead.permutation()
    if order is None or order[axis] == BATCH:
        samplewise = Samplewise(lead, [axis])
        arranged, index = [*map(samplewise, views)], samplewise.axis(axis)
        undone: Callable[[View], View] = samplewise.undone
    else:
        arranged = [view.permuted(map(order.index, range(view.rank))) for view in views]
        index, undone = order[axis], partial(View.permuted, order=order)
    terms = [materialise_like(view, lead.term) for view in arranged]
    name = axis_of(terms[0], index - 1)
    result = undone(plain(_wrapped(terms, name) or Term(Concat(axis=name), terms)))
    return result.expanded(replaced(shapes[0], axis, result.shape[axis]))


def _wrapped(parts: Sequence[Term], axis: Axis) -> Term | None:
    """Circular padding, which exporters write as a value between its own two ends."""
    whole = next((part for part in parts if any(part in p.inputs for p in parts)), None)
    if whole is None or axis == "channels" or len(whole.shape) > MAX_AXES:
        return None
    shape = whole.type.shape
    at, index = parts.index(whole), axis_index(axis, shape)
    size = shape[index]
    before, after = (
        sum(p.type.shape[index] for p in side) for side in (parts[:at], parts[at + 1 :])
    )
    ends = [range(size - before, size)] * bool(before) + [range(after)] * bool(after)
    cuts = [p.op for p in parts if p.inputs == (whole,) and acts_as(p.op, Slice)]
    if len(parts) != len(ends) + 1 or [c.kept(shape) for c in cuts if c.axis == axis] != ends:
        return None
    amounts = ((0, 0),) * (len(shape) - 1)
    pad = whole.op if acts_as(whole.op, Pad) and whole.op.pad_mode == "circular" else None
    if pad and not any(pad.channels + pad.amounts(shape)[index - 1]):
        amounts, whole = pad.amounts(shape), whole.inputs[0]
    padding = as_written(replaced(amounts, index - 1, (before, after)))
    return Term(Pad(padding=padding, pad_mode="circular"), [whole])


def overwritten(x: Value, part: Value, box: Mapping[int, range | slice]) -> Value:
    """With `part` in the place of these positions, by axis. The bounds count from the start."""
    if not box:
        return part
    (axis, kept), *others = box.items()
    cuts = (0, kept.start), (kept.start, kept.stop), (kept.stop, x.shape[axis])
    pieces = [_narrowed(x, axis, *cut) for cut in cuts if cut[0] < cut[1]]
    middle = int(kept.start > 0)
    pieces[middle] = overwritten(pieces[middle], part, dict(others))
    tables = [piece for piece in pieces if isinstance(piece, Const)]
    if len(tables) < len(pieces):
        return concat(pieces, axis)
    return Const.computed(torch.cat([each.tensor.float() for each in tables], axis), tables)


def _narrowed(x: Value, axis: int, start: int, end: int) -> Value:
    if isinstance(x, View):
        return sliced(x, axis, start, end)
    return x.holding(x.tensor.narrow(axis, start, end - start))
