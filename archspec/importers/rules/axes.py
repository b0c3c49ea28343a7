"""Operations along one axis of a view: slicing, picking, rolling, and adding or dropping axes.

A view's axis may be any part of its term's. So each rule first looks for the same operation on the
term itself, and rearranges the term only if there is none:

    x.view(B, 3, C, H, W)[:, 1]             slice: {start: C, end: 2 * C}
    x.permute(0, 2, 3, 1)[:, 1:]            slice: {start: 1, axis: height}
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import along, as_map, with_real_copies
from archspec.importers.core.materialise import axis_of, materialise, reshape
from archspec.importers.core.rule_uses import remembered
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
    if any(atom.axis == REPEAT for atom in x.axes[axis]):
        x = with_real_copies(x)
    atoms = x.axes[axis]
    is_axis_of_term = atoms and atoms in plain(x.term).axes[1:]
    if is_axis_of_term:
        index = atoms[0].axis - 1
        term = sized(kind, [x.term], axis=axis_of(x.term, index), **fields)  # type: ignore[arg-type]
        return x.carried(term, {atoms[0]: term.shape[index]})
    term, back = along(x, [axis])
    return back(sized(kind, [term], axis=axis_of(term, 0), **fields))  # type: ignore[arg-type]


def softmax(x: View, axis: int) -> View:
    return on_axis(Softmax, x, axis)


def cumsum(x: View, axis: int) -> View:
    if x.axes[axis] and only_repeats(x.axes[axis]):  # The sum of n copies is n times the value.
        counts = constants.lifted(constants.counting(1, x.shape[axis] + 1))
        counts = with_axes(counts, range(1, x.rank - axis % x.rank))
        return elementwise.multiply(constants.lowered(x), counts).expanded(x.shape)
    return on_axis(Cumsum, x, axis)


def sliced(x: View, axis: int, start: int | None, end: int | None, step: int = 1) -> View:
    """`x[start:end:step]` along an axis. The bounds may follow the input's size."""
    axis %= x.rank
    size = x.shape[axis]
    if step < 0:
        backwards = on_axis(Flip, x, axis) if size > 1 else x
        first, last = (None if bound is None else -1 - bound for bound in (start, end))
        return sliced(backwards, axis, first, last, -step)
    start, end = _canonical_bound(start or 0, size), _canonical_bound(end, size)
    if start is None:
        start = size
    if traced_sizes.same((start, step), (0, 1)) and end is None:
        return x
    count = _slice_length(size, start, end, step)
    x = as_map(x)
    atoms = x.axes[axis]
    if count <= 0:
        return Const(torch.empty(traced_sizes.fixed(replaced(x.shape, axis, 0))))  # type: ignore[return-value]
    if atoms and only_repeats(atoms):
        return View(x.term, replaced(x.axes, axis, (Atom(REPEAT, count, 0),)))
    inner = size_of(atoms[1:])
    if len(atoms) > 1 and step == 1 and traced_sizes.same((start % inner, count % inner), (0, 0)):
        # It takes whole steps of the outermost atom, so only that one is sliced.
        split = View(x.term, [*x.axes[:axis], atoms[:1], atoms[1:], *x.axes[axis + 1 :]])
        part = sliced(split, axis, start // inner, end and end // inner)
        return reshape(part, replaced(x.shape, axis, count))
    if len(atoms) == 1 and atoms[0].axis > BATCH:
        (atom,) = atoms
        term_axis = atom.axis - 1
        whole = x.term.shape[term_axis]
        is_outermost = atom.size * atom.step == whole
        if is_outermost and 1 in (step, atom.step):
            term = _slice_term(x.term, term_axis, start * atom.step, end and end * atom.step, step)
            return x.carried(term, {atom: count})
        if atom.step == count == 1:  # One position of the innermost atom is a strided slice.
            return x.carried(_slice_term(x.term, term_axis, start % size, None, size), {atom: 1})
        can_shuffle = not traced_sizes.follows(whole) and len(x.term.shape) <= MAX_AXES
        if atom.axis == CHANNELS and step == 1 and can_shuffle:
            return sliced(_with_outermost(x, atom), axis, start, end)
    return on_axis(Slice, x, axis, start=start, end=end, step=step)


def _canonical_bound(bound: int | None, size: int) -> int | None:
    """A slice's bound in its simplest form: −2 for `size - 2`, and None at or past the end."""
    if bound is None or traced_sizes.at_every_size(lambda at, whole: at >= whole, bound, size):
        return None
    if traced_sizes.follows(bound) and bound >= 0 and not traced_sizes.follows(bound - size):
        return bound - size
    return 0 if not traced_sizes.follows(size) and bound <= -size else bound


def _slice_length(size: int, start: int, end: int | None, step: int) -> int:
    def position(bound: int) -> Any:
        return (
            traced_sizes.maximum(size + bound, 0)
            if bound < 0
            else traced_sizes.minimum(bound, size)
        )

    span = (size if end is None else position(end)) - position(start)
    return span if step == 1 else (span + step - 1) // step  # type: ignore[no-any-return]


def _with_outermost(x: View, atom: Atom) -> View:
    """The same tensor as a view of a term whose channels are shuffled to start with this atom."""
    channels = [each for each in x.stored if each.axis == CHANNELS]
    spatial = [each for each in x.stored if each.axis > CHANNELS]
    position = channels.index(atom)
    order = channels[position:] + channels[:position]
    own = plain(x.term).axes
    shuffled = materialise(View(x.term, [own[BATCH], order, *own[2:]]))
    return x.carried(shuffled, order=[*own[BATCH], *order, *spatial])


def _slice_term(term: Term, axis: int, start: int, end: int | None, step: int) -> Term:
    """A `slice` layer or, where it would only undo a concat, that concat's operand."""
    name = axis_of(term, axis)
    if acts_as(term.op, Concat) and term.op.axis == name and step == 1:
        size = term.shape[axis]
        bounds = (start if start >= 0 else size + start, size if end is None else end % size)
        part_start = 0
        for part in term.inputs:
            part_end = part.shape[axis] + part_start
            if traced_sizes.same(bounds, (part_start, part_end)) and part.batch == term.batch:
                return part
            part_start = part_end
    return sized(Slice, [term], start=start, end=end, step=step, axis=name)


def selected(x: View, axis: int, index: int) -> View:
    """One position along an axis, without that axis."""
    atoms, term = x.axes[axis], x.term
    is_sequence = term.is_channels_last and len(term.shape) == 2
    if is_sequence and atoms and atoms == plain(term).axes[2] and not traced_sizes.follows(index):
        return without(x.carried(Term(Select(index=index), [term]), {atoms[0]: 1}), [axis])
    return without(sliced(x, axis, index, index + 1 or None), [axis])


def split(x: View, axis: int, parts: int | Sequence[int]) -> list[View]:
    """Cut an axis into parts of these sizes, or of this size with a shorter one at the end."""
    if isinstance(parts, int):
        parts = [parts] * ceil(int(x.shape[axis]) / int(parts))
    pieces, start = [], 0
    for index, size in enumerate(parts, 1):
        end = size + start
        pieces.append(sliced(x, axis, start, end if index < len(parts) else None))
        start = end
    return pieces


def gathered(x: View, axis: int, indices: Sequence[int]) -> View:
    """These positions along an axis: a `channel_shuffle` or a `slice` if possible, or `gather`."""
    size = int(x.shape[axis])
    indices = [index % size for index in indices]
    groups = _shuffle_groups(indices, size)
    if groups:
        return over_axis(ChannelShuffle(groups=groups), x, axis)
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    if step > 0 and indices == list(range(indices[0], indices[-1] + 1, step)):
        return sliced(x, axis, indices[0], indices[-1] + 1, step)
    if len(indices) > _MOST_INDICES:
        raise Inexpressible(f"it picks more than {_MOST_INDICES:,} positions, one by one")
    return on_axis(Gather, x, axis, indices=tuple(indices))


def _shuffle_groups(indices: list[int], size: int) -> int | None:
    """The groups of the channel shuffle that has this order, if there is one."""
    if len(indices) != size or size <= 2:
        return None
    width = indices[1]
    if width <= 1 or size % width:
        return None
    shuffle = [first + offset for offset in range(width) for first in range(0, size, width)]
    return size // width if indices == shuffle else None


def taken(x: View, axis: int, indices: torch.Tensor) -> View:
    """Index an axis with a tensor, whose axes take its place. A mask picks where it is true."""
    if indices.dtype == torch.bool:
        indices = indices.flatten().nonzero().flatten()
    axis %= x.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshape(gathered(x, axis, indices.flatten().tolist()), shape)


def rolled(x: View, axis: int, shift: int) -> View:
    if traced_sizes.same(shift % x.shape[axis], 0):
        return x
    return on_axis(Roll, x, axis, shift=shift)


def flipped(x: View, axis: int) -> View:
    """The view with one axis reversed."""
    return sliced(x, axis, None, None, -1)


def rotated(x: View, turns: int, axes: Sequence[int]) -> View:
    """`torch.rot90`: quarter turns from the first of two axes toward the second."""
    first, second = axes
    turns %= 4
    if turns in (2, 3):
        x = flipped(x, first)
    if turns in (1, 2):
        x = flipped(x, second)
    return x.swapped(first, second) if turns % 2 else x


def tiled(x: View, counts: Sequence[int], *, interleave: bool = False) -> View:
    """The view with each axis repeated whole, or with `interleave` position by position."""
    x = x.expanded((1,) * (len(counts) - x.rank) + x.shape)
    counts = [1] * (x.rank - len(counts)) + list(counts)
    axes = []
    for count, atoms in zip(counts, x.axes, strict=True):
        copies = Atom(REPEAT, count, 0)
        axes.append([*atoms, copies] if interleave else [copies, *atoms])
    return View(x.term, axes)


def without(x: View, axes: Sequence[int]) -> View:
    """`squeeze`: the view without those of these axes that have size 1."""
    gone = {axis % x.rank for axis in axes}
    return View(x.term, [atoms for axis, atoms in enumerate(x.axes) if atoms or axis not in gone])


def with_axes(x: View, axes: Sequence[int]) -> View:
    """`unsqueeze`: the view with new axes of size 1, counted as in the result."""
    rank, old = x.rank + len(axes), iter(x.axes)
    new = {axis % rank for axis in axes}
    return View(x.term, [() if axis in new else next(old) for axis in range(rank)])


# For a view or a constant alike


def unsqueezed(x: Value, axis: int) -> Value:
    return with_axes(x, [axis]) if isinstance(x, View) else x.holding(x.tensor.unsqueeze(axis))


def permuted(x: Value, order: Sequence[int]) -> Value:
    return x.permuted(order) if isinstance(x, View) else x.holding(x.tensor.permute(*order))


def transposed(x: Value) -> Value:
    """The value with its last two axes swapped."""
    return permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def reshaped_value(x: Value, shape: Sequence[int]) -> Value:
    if isinstance(x, View):
        return reshape(x, shape)
    return x.holding(x.tensor.reshape(traced_sizes.fixed(tuple(shape))))


def expanded(x: Value, shape: Sequence[int]) -> Value:
    if isinstance(x, View):
        return x.expanded(shape)
    return x.holding(x.tensor.expand(traced_sizes.fixed(tuple(shape))))
