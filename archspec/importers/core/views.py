"""A source's tensor as an arrangement of a term's values.

Sources permute, reshape and expand all the time, mostly to undo it soon after. A view follows
that without making any layer, much as strides do. For a term of 8×6×10, with axes counted from
the batch:

    x                           [batch] [1: 8]  [2: 6] [3: 10]
    x.view(B, 2, 4, 60)         [batch] [1: 2, step 4] [1: 4] [2: 6, 3: 10]
    ... .transpose(1, 3)        [batch] [2: 6, 3: 10]  [1: 4] [1: 2, step 4]

A rule then asks for the layer that it needs, such as a norm of the atoms in the last axis, and
only an arrangement that lasts becomes layers (see `materialise`).
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from archspec.importers.core.sizes import follows, product
from archspec.importers.core.terms import Const, Term
from archspec.ops.shapes import Shape
from archspec.ops.types import in_layout

REPEAT, BATCH, CHANNELS = -1, 0, 1


class Atom(NamedTuple):
    """`size` positions, `step` apart, along one of a term's axes, counted with the batch.

    The axis `REPEAT` stands for copies.
    """

    axis: int
    size: int
    step: int = 1


Atoms = tuple[Atom, ...]


class View:
    """Each of `axes` runs through its atoms, the outermost first. One of size 1 has none.

    A view of a constant term may know its values at the imported size, as `constant`.
    """

    __slots__ = ("axes", "constant", "shape", "term")

    def __init__(self, term: Term, axes: Iterable[Iterable[Atom]]) -> None:
        self.term = term
        self.axes = tuple(_whole(term, _joined(atoms)) for atoms in axes)
        self.constant: Const | None = None
        self.shape = tuple(size_of(atoms) for atoms in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def atoms(self) -> list[Atom]:
        return [atom for atoms in self.axes for atom in atoms]

    @property
    def stored(self) -> list[Atom]:
        """The atoms in the order in which the term holds them."""
        real = [atom for atom in self.atoms if atom.axis != REPEAT]
        return sorted(real, key=lambda atom: (atom.axis, -atom.step))

    @property
    def repeats(self) -> bool:
        return any(atom.axis == REPEAT for atom in self.atoms)

    @property
    def is_plain(self) -> bool:
        return self.axes == plain(self.term).axes

    @property
    def is_as_stored(self) -> bool:
        return self.axes == as_stored(self.term).axes

    @property
    def batch_axis(self) -> int | None:
        """The axis that runs through the batch. There is none for a batch of 1."""
        found = (i for i, atoms in enumerate(self.axes) if any(a.axis == BATCH for a in atoms))
        return next(found, None)

    def permuted(self, order: Iterable[int]) -> "View":
        return View(self.term, [self.axes[axis] for axis in order])

    def swapped(self, first: int, second: int) -> "View":
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def moved(self, sources: Sequence[int], targets: Sequence[int]) -> "View":
        moves = {to % self.rank: at % self.rank for at, to in zip(sources, targets, strict=True)}
        others = (axis for axis in range(self.rank) if axis not in moves.values())
        return self.permuted(moves[to] if to in moves else next(others) for to in range(self.rank))

    def expanded(self, shape: Sequence[int]) -> "View":
        axes = [()] * (len(shape) - self.rank) + list(self.axes)
        stretched = [
            [Atom(REPEAT, size, 0)]
            if not atoms or (follows(size) and only_repeats(atoms))
            else atoms
            for atoms, size in zip(axes, shape, strict=True)
        ]
        return View(self.term, stretched)

    def unexpanded(self) -> "View":
        """With size 1 for the axes that only repeat."""
        kept = [() if only_repeats(atoms) else atoms for atoms in self.axes]
        return View(self.term, kept)

    def regrouped(self, shape: Sequence[int]) -> "View | None":
        """Reshaped, unless the new axes would begin in the middle of its own."""
        axes = _cut(self.atoms, shape)
        return None if axes is None else View(self.term, axes)

    def carried(
        self, term: Term, sizes: Mapping[Atom, int] = {}, order: Sequence[Atom] | None = None
    ) -> "View":
        """The same arrangement of another term, which holds the atoms in `order`, some resized."""
        order = self.stored if order is None else order
        parts = _cut(plain(term).atoms, [sizes.get(atom, atom.size) for atom in order])
        assert parts is not None
        new = dict(zip(order, parts, strict=True))
        return View(term, [[p for a in atoms for p in new.get(a, [a])] for atoms in self.axes])

    def permutation(self) -> list[int] | None:
        """For each axis, the term's axis that it is, if that is all there is to this view."""
        own = plain(self.term).axes
        units = iter(axis for axis, atoms in enumerate(own) if not atoms)
        if sorted(self.axes) != sorted(own):
            return None
        return [atoms[0].axis if atoms else next(units) for atoms in self.axes]


Value = View | Const


def plain(term: Term) -> View:
    sizes = (term.batch, *term.shape)
    return View(term, [[Atom(axis, size)] for axis, size in enumerate(sizes)])


def as_stored(term: Term) -> View:
    """With the axes in the order of the term's own tensor."""
    batch, *axes = plain(term).axes
    return View(term, [batch, *in_layout(tuple(axes), term.type.layout)])


def only_repeats(atoms: Iterable[Atom]) -> bool:
    return all(atom.axis == REPEAT for atom in atoms)


def size_of(atoms: Iterable[Atom]) -> int:
    return product([atom.size for atom in atoms])


def filled_in(shape: Sequence[int], count: int) -> Shape:
    """With a −1 replaced by what is left of `count` values."""
    return tuple(count // -product(shape) if size < 0 else size for size in shape)


def _joined(atoms: Iterable[Atom]) -> Atoms:
    joined: list[Atom] = []
    for atom in atoms:
        if joined and (joined[-1].axis, joined[-1].step) == (atom.axis, atom.step * atom.size):
            joined[-1] = atom._replace(size=joined[-1].size * atom.size)
        elif atom.size > 1:
            joined.append(atom)
    return tuple(joined)


def _whole(term: Term, atoms: Atoms) -> Atoms:
    """An axis that was split and joined again has its own size, and not `H // 7 * 7`."""
    return tuple(
        Atom(atom.axis, term.shape[atom.axis - 1])
        if atom.axis > BATCH and atom.size == term.shape[atom.axis - 1]
        else atom
        for atom in atoms
    )


def _cut(atoms: Iterable[Atom], shape: Sequence[int]) -> list[Atoms] | None:
    left, axes = list(_joined(atoms))[::-1], []
    rest = None
    for wanted in shape:
        taken = []
        while wanted > 1:
            atom = left.pop()
            if atom is rest and atom.size == wanted:  # The source's formula for it is the better.
                atom = atom._replace(size=wanted)
            elif int(wanted) % int(atom.size):
                if int(atom.size) % int(wanted):
                    return None
                left.append(rest := atom._replace(size=atom.size // wanted))
                atom = Atom(atom.axis, wanted, atom.step * rest.size)
            taken.append(atom)
            wanted = 1 if wanted == atom.size else wanted // atom.size
        axes.append(tuple(taken))
    return axes
