"""Bringing a view into the arrangement that a layer works on, and its result back."""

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
from archspec.ops.shapes import MAX_AXES, Shape


def along(x: View, axes: Sequence[int]) -> tuple[Term, Callable[[Term], View]]:
    """A term whose channels run through these axes, and a way back for a result made from it.

    With one axis, the result may have other channels.
    """
    axes = [axis % x.rank for axis in axes]
    chosen = [atom for axis in axes for atom in x.axes[axis]]
    if any(atom.axis == BATCH for atom in chosen):
        raise Inexpressible(MIXES_SAMPLES)
    own = plain(x.term).axes
    others = [atom for atom in x.stored if atom not in chosen and atom.axis != BATCH]
    rest = [list(atoms) for _, atoms in groupby(others, lambda atom: atom.axis)]
    if View(x.term, [chosen]).axes == own[1:2] and len(own) - 1 <= MAX_AXES:
        rest = [list(atoms) for atoms in own[2:]]
    while len(rest) >= MAX_AXES:
        rest[:2] = [rest[0] + rest[1]]
    term = materialise(View(x.term, [own[BATCH], chosen, *rest]))

    def back(result: Term) -> View:
        # Stand-ins for the chosen axes, which may be of size 1 here and larger in the result.
        marks = {axis: Atom(REPEAT - 1 - axis, 2) for axis in axes}
        sizes = [x.shape[axis] for axis in axes] if len(axes) > 1 else result.shape[:1]
        marked = View(x.term, [[marks[i]] if i in marks else a for i, a in enumerate(x.axes)])
        order = [*own[BATCH], *marks.values(), *others]
        return marked.carried(result, dict(zip(marks.values(), sizes, strict=True)), order)

    return term, back


class Samplewise:
    """Puts the batch first and alone in views that are arranged like `lead`, and back again.

    Sources fold windows or heads into the batch, or put the sequence before it. What shared an
    axis with the batch stays in that axis's place. A view without a batch gets one;
    a first axis of size 1 serves, unless it is among the `kept`.
    """

    def __init__(self, lead: View, kept: Sequence[int] = ()) -> None:
        self._at = lead.batch_axis
        self._split: Shape = ()
        if self._at is not None:
            atoms = lead.axes[self._at]
            index = [atom.axis for atom in atoms].index(BATCH)
            if atoms[1:]:
                self._split = size_of(atoms[:index]), lead.term.batch, size_of(atoms[index + 1 :])
        elif lead.shape[:1] == (1,) and 0 not in kept:
            self._at = 0

    def axis(self, axis: int) -> int:
        """Where one of the source's axes then lies."""
        if self._at is None or self._split or axis < self._at:
            return axis + 1
        if axis == self._at:
            raise Inexpressible(MIXES_SAMPLES)
        return axis

    def __call__(self, x: View) -> View:
        if (at := self._at) is None:
            return View(x.term, [(), *x.axes])
        if not self._split:
            return x.moved([at], [0])
        split = self._split if x.shape[at] > 1 else (1, 1, 1)
        axes = reshape(x, (*x.shape[:at], *split, *x.shape[at + 1 :]))
        before, batch, after = axes.axes[at : at + 3]
        return View(axes.term, [batch, *axes.axes[:at], before + after, *axes.axes[at + 3 :]])

    def undone(self, x: View) -> View:
        if (at := self._at) is None:
            return View(x.term, x.axes[1:])
        if not self._split:
            return x.moved([0], [at])
        split = reshape(x, (*x.shape[: at + 1], self._split[0], -1, *x.shape[at + 2 :]))
        batch, *axes = split.axes
        return View(split.term, [*axes[:at], axes[at] + batch + axes[at + 1], *axes[at + 2 :]])


def leader(views: Sequence[View]) -> View:
    """The view whose arrangement the others should take, which spares the most layout layers."""

    def merit(x: View) -> tuple[int, ...]:
        is_own = x.permutation() is not None
        return (
            not x.term.is_constant,
            is_own,
            x.term.is_channels_last,
            x.is_plain,
            len(x.term.shape),
        )

    return max(views, key=merit)


def is_sequence(x: View) -> bool:
    """Whether the source has it as a batch of sequences, with the features last."""
    own = plain(x.term).axes
    if x.rank != 3 or x.axes[0] != own[BATCH] or not x.axes[1] or x.repeats:
        return False
    return x.axes[2] == own[CHANNELS] or len(x.axes[2]) > 1


def as_map(x: View) -> View:
    """The same view of a map, where the source has cut a sequence into rows and columns."""
    lines = [atom for atom in x.stored if atom.axis > CHANNELS]
    if len(x.term.shape) != 2 or not 1 < len(lines) < MAX_AXES:
        return x
    if any((atom,) not in x.axes for atom in lines):
        return x
    whole = View(x.term, [*plain(x.term).axes[:2], *([atom] for atom in lines)])
    return x.carried(materialise(whole))
