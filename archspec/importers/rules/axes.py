"""Slicing and joining along the axes of views."""

from collections.abc import Mapping, Sequence
from math import prod

import torch

from archspec.importers.core.materialise import MIXES_SAMPLES, along, materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import BATCH, CHANNELS, Atom, Value, View, plain
from archspec.importers.rules import elementwise
from archspec.ops.base import Op
from archspec.ops.layout import ChannelShuffle, Slice
from archspec.ops.merge import Concat
from archspec.ops.padding import Pad
from archspec.ops.shapes import Axis, axis_index, axis_names, replaced
from archspec.ops.window import as_written

_MOST_PIECES = 64


def over_axis(op: Op, x: View, axis: int) -> View:
    """A layer that works over the channels, applied to any axis."""
    term, back = along(x, [axis])
    return back(Term(op, [term]))


def sliced(x: View, axis: int, start: int | None, end: int | None, step: int = 1) -> View:
    size, atoms = x.shape[axis], x.axes[axis]
    kept = range(size)[start:end:step]
    if kept == range(size):
        return x
    if step < 0:
        return gathered(x, axis, kept)
    # Bounds that count from the end stay so, since they hold at any input size.
    start = start if start and -size < start < 0 else kept.start
    end = None if kept.stop == size else end
    if len(atoms) == 1 and (atom := atoms[0]).axis > BATCH:
        name = axis_names(x.term.shape)[atom.axis - 1]
        is_outermost = atom.size * atom.step == x.term.shape[atom.axis - 1]
        if is_outermost and 1 in (step, atom.step):
            op = Slice(start=start * atom.step, end=end and end * atom.step, step=step, axis=name)
            return x.carried(slice_of(x.term, op), {atom: len(kept)})
        if atom.step == len(kept) == 1:
            op = Slice(start=kept.start, step=size, axis=name)
            return x.carried(slice_of(x.term, op), {atom: 1})
    return over_axis(Slice(start=start, end=end, step=step), x, axis)


def slice_of(term: Term, op: Slice) -> Term:
    """A slice that undoes a concat is the part itself."""
    if isinstance(term.op, Concat) and term.op.axis == op.axis == "channels":
        offset = 0
        for part in term.inputs:
            if op.kept(term.shape) == range(offset, offset := offset + part.shape[0]):
                return part
    return Term(op, [term])


def selected(x: View, axis: int, index: int) -> View:
    return without(sliced(x, axis, index, index + 1 or None), [axis])


def split(x: View, axis: int, sizes: int | Sequence[int]) -> list[View]:
    """Into parts of these sizes, or of this size with a shorter one at the end."""
    if isinstance(sizes, int):
        sizes = [sizes] * -(-x.shape[axis] // sizes)
    parts, start = [], 0
    for size in sizes:
        parts.append(sliced(x, axis, start, start := start + size))
    return parts


def gathered(x: View, axis: int, indices: Sequence[int]) -> View:
    size = x.shape[axis]
    indices = [index % size for index in indices]
    if len(indices) == size > 2 and indices[1] > 1 and size % (width := indices[1]) == 0:
        shuffle = [first + offset for offset in range(width) for first in range(0, size, width)]
        if indices == shuffle:
            return over_axis(ChannelShuffle(groups=size // width), x, axis)
    runs: list[range] = []
    for index in indices:
        if (
            runs
            and index > (run := runs[-1])[-1]
            and (len(run) == 1 or index == run[-1] + run.step)
        ):
            runs[-1] = range(run.start, index + 1, index - run[-1])
        else:
            runs.append(range(index, index + 1))
    if len(runs) > _MOST_PIECES:
        raise Inexpressible(f"it would take more than {_MOST_PIECES} slices")
    return concat([sliced(x, axis, run.start, run.stop, run.step) for run in runs], axis)


def taken(x: View, axis: int, indices: torch.Tensor) -> View:
    """The axis gives way to the axes of `indices`; a mask keeps the positions where it is true."""
    if indices.dtype == torch.bool:
        indices = indices.flatten().nonzero().flatten()
    axis %= x.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshape(gathered(x, axis, indices.flatten().tolist()), shape)


def rolled(x: View, axis: int, shift: int) -> View:
    shift %= x.shape[axis]
    parts = [sliced(x, axis, -shift, None), sliced(x, axis, 0, -shift)] if shift else [x]
    return concat(parts, axis)


def tiled(x: View, counts: Sequence[int], *, interleave: bool = False) -> View:
    """Each axis repeated whole, or with `interleave` position by position."""
    x = x.expanded((1,) * (len(counts) - x.rank) + x.shape)
    counts = [1] * (x.rank - len(counts)) + list(counts)
    order = -1 if interleave else 1
    pairs = [(count, size)[::order] for count, size in zip(counts, x.shape, strict=True)]
    x = View(x.term, [part for atoms in x.axes for part in ((), atoms)[::order]])
    return reshape(x.expanded([size for pair in pairs for size in pair]), [*map(prod, pairs)])


def without(x: View, axes: Sequence[int]) -> View:
    """Without those of these axes that have size 1."""
    gone = {axis % x.rank for axis in axes}
    return View(x.term, [atoms for axis, atoms in enumerate(x.axes) if atoms or axis not in gone])


def with_axes(x: View, axes: Sequence[int]) -> View:
    """With new axes of size 1, counted as in the result."""
    rank, old = x.rank + len(axes), iter(x.axes)
    new = {axis % rank for axis in axes}
    return View(x.term, [() if axis in new else next(old) for axis in range(rank)])


def concat(parts: Sequence[Value], axis: int) -> View:
    parts = [part for part in parts if 0 not in part.shape]
    views = [part for part in parts if isinstance(part, View)]
    first, axis = views[0], axis % views[0].rank
    if len(parts) == 1:
        return first
    if any(atom.axis == BATCH for atom in first.axes[axis]):
        raise Inexpressible(MIXES_SAMPLES)
    if len(views) < len(parts):
        return _with_constants(parts, first, axis)
    order = first.permutation()
    is_stack = all((v.axes, v.term.shape) == (first.axes, first.term.shape) for v in views)
    if order is None and is_stack and first.shape[axis] == 1:
        copies = Atom(CHANNELS, len(views), first.term.shape[0])
        joined = Term(Concat(), [view.term for view in views])
        return View(joined, replaced(first.axes, axis, (copies,)))
    order = order or list(range(first.rank))
    if order[axis] == BATCH:  # A batch of 1 could be any axis of size 1.
        spare = [other for other, size in enumerate(first.shape) if size == 1 and other != axis]
        if not spare or first.term.batch > 1:
            raise Inexpressible(MIXES_SAMPLES)
        order[axis], order[spare[0]] = order[spare[0]], BATCH
    terms = [materialise(view.permuted(map(order.index, range(view.rank)))) for view in views]
    name = axis_names(terms[0].shape)[order[axis] - 1]
    return plain(_wrapped(terms, name) or Term(Concat(axis=name), terms)).permuted(order)


def _wrapped(parts: Sequence[Term], axis: Axis) -> Term | None:
    """Circular padding, which exporters write as a value between its own two ends."""
    whole = next((part for part in parts if any(part in p.inputs for p in parts)), None)
    if whole is None or axis == "channels":
        return None
    at, index = parts.index(whole), axis_index(axis, whole.shape)
    size = whole.shape[index]
    before, after = (sum(p.shape[index] for p in side) for side in (parts[:at], parts[at + 1 :]))
    ends = [range(size - before, size)] * bool(before) + [range(after)] * bool(after)
    cuts = [p.op for p in parts if p.inputs == (whole,) and isinstance(p.op, Slice)]
    if len(parts) != len(ends) + 1 or [c.kept(whole.shape) for c in cuts if c.axis == axis] != ends:
        return None
    amounts = ((0, 0),) * (len(whole.shape) - 1)
    pad = whole.op if isinstance(whole.op, Pad) and whole.op.pad_mode == "circular" else None
    if pad and not any(pad.channels + pad.amounts(whole.shape)[index - 1]):
        amounts, whole = pad.amounts(whole.shape), whole.inputs[0]
    padding = as_written(replaced(amounts, index - 1, (before, after)))
    return Term(Pad(padding=padding, pad_mode="circular"), [whole])


def overwritten(x: Value, part: Value, box: Mapping[int, range]) -> Value:
    """With `part` in the place of these positions, by axis."""
    if not box:
        return part
    (axis, kept), *others = box.items()
    cuts = (0, kept.start), (kept.start, kept.stop), (kept.stop, x.shape[axis])
    pieces = [_narrowed(x, axis, *cut) for cut in cuts if cut[0] < cut[1]]
    middle = int(kept.start > 0)
    pieces[middle] = overwritten(pieces[middle], part, dict(others))
    constants = [piece for piece in pieces if isinstance(piece, Const)]
    if len(constants) < len(pieces):
        return concat(pieces, axis)
    return Const.computed(torch.cat([each.tensor for each in constants], axis), constants)


def _narrowed(x: Value, axis: int, start: int, end: int) -> Value:
    if isinstance(x, View):
        return sliced(x, axis, start, end)
    return x.holding(x.tensor.narrow(axis, start, end - start))


def _with_constants(parts: Sequence[Value], like: View, axis: int) -> View:
    """Constant parts are zero padding, to which their values are then added."""

    def as_view(part: Value) -> View:
        if isinstance(part, View):
            return part
        zeros = elementwise.multiply(sliced(like, axis, 0, 1), 0).expanded(part.shape)
        return elementwise.add(zeros, part)

    def is_zero(part: Value) -> bool:
        return isinstance(part, Const) and not part.learned and not part.tensor.any()

    before, after = (part.shape[axis] if is_zero(part) else 0 for part in (parts[0], parts[-1]))
    middle = concat([*map(as_view, parts[bool(before) : len(parts) - bool(after)])], axis)
    return over_axis(Pad(channels=(before, after)), middle, axis) if before or after else middle
