"""Bringing a view into the arrangement that a layer works on, and its result back.

A layer works over the channels and treats each sample alone, but a source may point an operation
at any axis, and may fold other axes into the batch:

    layer_norm(x.permute(0, 2, 3, 1))       `along` the last axis: the term of x, as it is
    softmax(x.view(B * heads, L, L))        `BatchFirst`: B × heads × L × L
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshape
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import (
    BATCH,
    CHANNELS,
    REPEAT,
    Atom,
    View,
    plain,
    size_of,
)
from archspec.ops.base import Op
from archspec.ops.shapes import MAX_AXES, Shape


def apply_layer(op: Op, x: View) -> View:
    """Apply a weightless layer to a view, with axis 1 as the channels."""
    return plain(Term(op, [materialise(x)]))


def along(x: View, axes: Sequence[int]) -> tuple[Term, Callable[[Term], View]]:
    """A term whose channels run through these axes of a view, and a function for the way back.

    That function takes a layer's result on the term, and arranges it as `x` is. With one axis, the
    result may have another number of channels.
    """
    axes = [axis % x.rank for axis in axes]
    chosen = [atom for axis in axes for atom in x.axes[axis]]
    if any(atom.axis == BATCH for atom in chosen):
        raise Inexpressible(MIXES_SAMPLES)
    own = plain(x.term).axes
    others = [atom for atom in x.stored if atom not in chosen and atom.axis != BATCH]
    are_the_channels = View(x.term, [chosen]).axes == own[1:2]
    if are_the_channels and len(x.term.shape) <= MAX_AXES:
        spatial = [list(atoms) for atoms in own[2:]]
    else:
        spatial = [list(atoms) for _, atoms in groupby(others, lambda atom: atom.axis)]
    while len(spatial) >= MAX_AXES:
        spatial[:2] = [spatial[0] + spatial[1]]
    term = materialise(View(x.term, [own[BATCH], chosen, *spatial]))

    def back(result: Term) -> View:
        # A chosen axis of size 1 has no atom, but may be larger in the result. So each gets a
        # placeholder, on a made-up axis below `REPEAT`.
        placeholders = {axis: Atom(REPEAT - 1 - axis, 2) for axis in axes}
        marked = list(x.axes)
        for axis, placeholder in placeholders.items():
            marked[axis] = (placeholder,)
        sizes = [x.shape[axis] for axis in axes] if len(axes) > 1 else result.shape[:1]
        new_sizes = dict(zip(placeholders.values(), sizes, strict=True))
        order = [*own[BATCH], *placeholders.values(), *others]
        return View(x.term, marked).carried(result, new_sizes, order)

    return term, back


class BatchFirst:
    """A function that puts the batch first and alone, in views that are arranged like `lead`.

    Sources fold windows or heads into the batch, or put the sequence before it. What shared an
    axis with the batch stays in that axis's place. A view without a batch gets one; a first axis
    of size 1 serves, unless it is among the `kept`. `restore` is the inverse.
    """

    def __init__(self, lead: View, kept: Sequence[int] = ()) -> None:
        self._batch_axis = lead.batch_axis
        # If the batch shares its axis: the sizes of what lies outside it, of it, and inside it.
        self._factors: Shape = ()
        if self._batch_axis is not None:
            atoms = lead.axes[self._batch_axis]
            if len(atoms) > 1:
                at = [atom.axis for atom in atoms].index(BATCH)
                self._factors = size_of(atoms[:at]), lead.term.batch, size_of(atoms[at + 1 :])
        elif lead.shape[:1] == (1,) and 0 not in kept:
            self._batch_axis = 0

    def axis(self, axis: int) -> int:
        """Where one of the source's axes lies once the batch is first."""
        if self._batch_axis is None or self._factors or axis < self._batch_axis:
            return axis + 1
        if axis == self._batch_axis:
            raise Inexpressible(MIXES_SAMPLES)
        return axis

    def __call__(self, x: View) -> View:
        at = self._batch_axis
        if at is None:
            return View(x.term, [(), *x.axes])
        if not self._factors:
            return x.moved([at], [0])
        factors = self._factors if x.shape[at] > 1 else (1, 1, 1)
        split = reshape(x, (*x.shape[:at], *factors, *x.shape[at + 1 :]))
        outer, batch, inner = split.axes[at : at + 3]
        return View(split.term, [batch, *split.axes[:at], outer + inner, *split.axes[at + 3 :]])

    def restore(self, x: View) -> View:
        """A result with the batch back where the source has it."""
        at = self._batch_axis
        if at is None:
            return View(x.term, x.axes[1:])
        if not self._factors:
            return x.moved([0], [at])
        split = reshape(x, (*x.shape[: at + 1], self._factors[0], -1, *x.shape[at + 2 :]))
        batch, *axes = split.axes
        outer, inner = axes[at : at + 2]
        return View(split.term, [*axes[:at], outer + batch + inner, *axes[at + 2 :]])


def with_real_copies(x: View) -> View:
    """The same tensor as a view that repeats nothing, of a term that holds the copies."""
    batch_first = BatchFirst(x)
    return batch_first.restore(plain(materialise(batch_first(x))))


def lead_operand(views: Sequence[View]) -> View:
    """The operand whose arrangement the others should take, which spares most layout layers."""

    def priority(x: View) -> tuple[int, ...]:
        only_permutes = x.permutation() is not None
        return (
            not x.term.is_constant,
            only_permutes,
            x.term.is_channels_last,
            x.is_plain,
            len(x.term.shape),
        )

    return max(views, key=priority)


def is_sequence(x: View) -> bool:
    """Whether the source has it as a batch of sequences, with the features last."""
    own = plain(x.term).axes
    if x.rank != 3 or x.axes[0] != own[BATCH] or not x.axes[1] or x.repeats:
        return False
    return x.axes[2] == own[CHANNELS] or len(x.axes[2]) > 1


def as_map(x: View) -> View:
    """The same tensor as a view of a map, if the source cut a sequence into rows and columns."""
    spatial = [atom for atom in x.stored if atom.axis > CHANNELS]
    if len(x.term.shape) != 2 or not 1 < len(spatial) < MAX_AXES:
        return x
    if any((atom,) not in x.axes for atom in spatial):
        return x
    whole = View(x.term, [*plain(x.term).axes[:2], *([atom] for atom in spatial)])
    return x.carried(materialise(whole))
