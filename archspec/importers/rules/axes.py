"""Slicing and picking along the axes of views."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from archspec.importers.core import sizes
from archspec.importers.core.arranging import Samplewise, along, as_map
from archspec.importers.core.materialise import axis_of, materialise, reshape
from archspec.importers.core.provenance import remembered
from archspec.importers.core.terms import Const, Inexpressible, Term, sized
from archspec.importers.core.views import (
    BATCH,
    CHANNELS,
    REPEAT,
    Atom,
    Value,
    View,
    only_repeats,
    plain,
    size_of,
)
from archspec.importers.rules import constants, elementwise
from archspec.ops.base import Op, acts_as
from archspec.ops.indexing import Cumsum, Flip, Gather, Roll
from archspec.ops.layout import ChannelShuffle, Select, Slice
from archspec.ops.merge import Concat
from archspec.ops.reduction import Softmax
from archspec.ops.shapes import MAX_AXES, replaced

_MOST_INDICES = 2**14


def over_axis(op: Op, x: View, axis: int) -> View:
    """A layer that works over the channels, applied to any axis."""
    term, back = along(x, [axis])
    return back(Term(op, [term]))


@remembered
def on_axis(kind: Callable[..., Op], x: View, axis: int, **fields: Any) -> View:
    """A layer with an `axis` field, applied to one of the view's axes."""
    x = as_map(x)
    atoms = x.axes[axis]
    if any(atom.axis == REPEAT for atom in atoms):
        samplewise = Samplewise(x)
        x = samplewise.undone(plain(materialise(samplewise(x))))
        atoms = x.axes[axis]
    if atoms and atoms in plain(x.term).axes[1:]:
        index = atoms[0].axis - 1
        term = sized(kind, [x.term], axis=axis_of(x.term, index), **fields)  # type: ignore[arg-type]
        return x.carried(term, {atoms[0]: term.shape[index]})
    term, back = along(x, [axis])
    return back(sized(kind, [term], axis=axis_of(term, 0), **fields))  # type: ignore[arg-type]


def softmax(x: View, axis: int) -> View:
    return on_axis(Softmax, x, axis)


def cumsum(x: View, axis: int) -> View:
    if x.axes[axis] and only_repeats(x.axes[axis]):
        counts = constants.lifted(constants.counting(1, x.shape[axis] + 1))
        counts = with_axes(counts, range(1, x.rank - axis % x.rank))
        return elementwise.multiply(constants.lowered(x), counts).expanded(x.shape)
    return on_axis(Cumsum, x, axis)


def sliced(x: View, axis: int, start: int | None, end: int | None, step: int = 1) -> View:
    axis %= x.rank
    size = x.shape[axis]
    if step < 0:
        first, last = (None if at is None else -1 - at for at in (start, end))
        return sliced(on_axis(Flip, x, axis) if size > 1 else x, axis, first, last, -step)
    start, end = _plainest(start or 0, size), _plainest(end, size)
    start = size if start is None else start
    if sizes.same((start, step), (0, 1)) and end is None:
        return x
    count, x = _count(size, start, end, step), as_map(x)
    atoms = x.axes[axis]
    if count <= 0:
        return Const(torch.empty(sizes.fixed(replaced(x.shape, axis, 0))))  # type: ignore[return-value]
    if atoms and only_repeats(atoms):
        return View(x.term, replaced(x.axes, axis, (Atom(REPEAT, count, 0),)))
    inner = size_of(atoms[1:])
    if atoms[1:] and step == 1 and sizes.same((start % inner, count % inner), (0, 0)):
        split = View(x.term, [*x.axes[:axis], atoms[:1], atoms[1:], *x.axes[axis + 1 :]])
        part = sliced(split, axis, start // inner, end and end // inner)
        return reshape(part, replaced(x.shape, axis, count))
    if len(atoms) == 1 and (atom := atoms[0]).axis > BATCH:
        whole, cut = x.term.shape[atom.axis - 1], partial(_slice_of, axis=atom.axis - 1)
        if atom.size * atom.step == whole and 1 in (step, atom.step):
            term = cut(x.term, start * atom.step, end and end * atom.step, step)
            return x.carried(term, {atom: count})
        if atom.step == count == 1:
            return x.carried(cut(x.term, start % size, None, size), {atom: 1})
        can_shuffle = not sizes.follows(whole) and len(x.term.shape) <= MAX_AXES
        if atom.axis == CHANNELS and step == 1 and can_shuffle:
            return sliced(_outermost(x, atom), axis, start, end)
    return on_axis(Slice, x, axis, start=start, end=end, step=step)


def _plainest(bound: int | None, size: int) -> int | None:
    """A bound that keeps its distance from the end counts from there. Past the end is None."""
    if bound is None or sizes.at_every_size(lambda at, whole: at >= whole, bound, size):
        return None
    if sizes.follows(bound) and bound >= 0 and not sizes.follows(bound - size):
        return bound - size
    return 0 if not sizes.follows(size) and bound <= -size else bound


def _count(size: int, start: int, end: int | None, step: int) -> int:
    def position(bound: int) -> Any:
        return sizes.maximum(size + bound, 0) if bound < 0 else sizes.minimum(bound, size)

    span = (size if end is None else position(end)) - position(start)
    return span if step == 1 else (span + step - 1) // step  # type: ignore[no-any-return]


def _outermost(x: View, atom: Atom) -> View:
    """The same view of a term whose channels are shuffled so that they start with this atom."""
    held = [each for each in x.stored if each.axis == CHANNELS]
    turned = held[held.index(atom) :] + held[: held.index(atom)]
    own = plain(x.term).axes
    shuffled = materialise(View(x.term, [own[BATCH], turned, *own[2:]]))
    return x.carried(
        shuffled, order=[*own[BATCH], *turned, *x.stored[len(own[BATCH] + tuple(held)) :]]
    )


def _slice_of(term: Term, start: int, end: int | None, step: int = 1, *, axis: int) -> Term:
    """A slice that undoes a concat is the part itself."""
    name = axis_of(term, axis)
    fields: dict[str, Any] = {"start": start, "end": end, "step": step, "axis": name}
    if acts_as(term.op, Concat) and term.op.axis == name and step == 1:
        offset, size = 0, term.shape[axis]
        bounds = start if start >= 0 else size + start, size if end is None else end % size
        for part in term.inputs:
            if sizes.same(bounds, (offset, offset := part.shape[axis] + offset)):
                return part if part.batch == term.batch else sized(Slice, [term], **fields)
    return sized(Slice, [term], **fields)


def selected(x: View, axis: int, index: int) -> View:
    atoms, term = x.axes[axis], x.term
    is_sequence = term.is_channels_last and len(term.shape) == 2
    if is_sequence and atoms and atoms == plain(term).axes[2] and not sizes.follows(index):
        return without(x.carried(Term(Select(index=index), [term]), {atoms[0]: 1}), [axis])
    return without(sliced(x, axis, index, index + 1 or None), [axis])


def split(x: View, axis: int, parts: int | Sequence[int]) -> list[View]:
    """Into parts of these sizes, or of this size with a shorter one at the end."""
    if isinstance(parts, int):
        parts = [parts] * int(-(-x.shape[axis] // parts))
    pieces, start = [], 0
    for index, size in enumerate(parts, 1):
        end = size + start
        pieces.append(sliced(x, axis, start, end if index < len(parts) else None))
        start = end
    return pieces


def gathered(x: View, axis: int, indices: Sequence[int]) -> View:
    size = int(x.shape[axis])
    indices = [index % size for index in indices]
    if len(indices) == size > 2 and indices[1] > 1 and size % (width := indices[1]) == 0:
        shuffle = [first + offset for offset in range(width) for first in range(0, size, width)]
        if indices == shuffle:
            return over_axis(ChannelShuffle(groups=size // width), x, axis)
    step = indices[1] - indices[0] if indices[1:] else 1
    if step > 0 and indices == [*range(indices[0], indices[-1] + 1, step)]:
        return sliced(x, axis, indices[0], indices[-1] + 1, step)
    if len(indices) > _MOST_INDICES:
        raise Inexpressible(f"it picks more than {_MOST_INDICES:,} positions, one by one")
    return on_axis(Gather, x, axis, indices=tuple(indices))


def taken(x: View, axis: int, indices: torch.Tensor) -> View:
    """The axis gives way to the axes of `indices`; a mask keeps the positions where it is true."""
    if indices.dtype == torch.bool:
        indices = indices.flatten().nonzero().flatten()
    axis %= x.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshape(gathered(x, axis, indices.flatten().tolist()), shape)


def rolled(x: View, axis: int, shift: int) -> View:
    if sizes.same(shift % x.shape[axis], 0):
        return x
    return on_axis(Roll, x, axis, shift=shift)


def tiled(x: View, counts: Sequence[int], *, interleave: bool = False) -> View:
    """Each axis repeated whole, or with `interleave` position by position."""
    x = x.expanded((1,) * (len(counts) - x.rank) + x.shape)
    counts = [1] * (x.rank - len(counts)) + list(counts)
    pairs = [([Atom(REPEAT, n, 0)], atoms) for n, atoms in zip(counts, x.axes, strict=True)]
    return View(x.term, [[*b, *a] if interleave else [*a, *b] for a, b in pairs])


def without(x: View, axes: Sequence[int]) -> View:
    """Without those of these axes that have size 1."""
    gone = {axis % x.rank for axis in axes}
    return View(x.term, [atoms for axis, atoms in enumerate(x.axes) if atoms or axis not in gone])


def with_axes(x: View, axes: Sequence[int]) -> View:
    """With new axes of size 1, counted as in the result."""
    rank, old = x.rank + len(axes), iter(x.axes)
    new = {axis % rank for axis in axes}
    return View(x.term, [() if axis in new else next(old) for axis in range(rank)])


def unsqueezed(x: Value, axis: int) -> Value:
    return with_axes(x, [axis]) if isinstance(x, View) else x.holding(x.tensor.unsqueeze(axis))


def permuted(x: Value, order: Sequence[int]) -> Value:
    return x.permuted(order) if isinstance(x, View) else x.holding(x.tensor.permute(*order))


def transposed(x: Value) -> Value:
    """With the last two axes swapped."""
    return permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def reshaped_value(x: Value, shape: Sequence[int]) -> Value:
    if isinstance(x, View):
        return reshape(x, shape)
    return x.holding(x.tensor.reshape(sizes.fixed(tuple(shape))))


def expanded(x: Value, shape: Sequence[int]) -> Value:
    if isinstance(x, View):
        return x.expanded(shape)
    return x.holding(x.tensor.expand(sizes.fixed(tuple(shape))))
