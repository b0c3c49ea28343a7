"""Views: a source's tensor as an arrangement of a term's values.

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

from archspec.importers.core.terms import Const, Term
from archspec.importers.core.traced_sizes import follows, product
from archspec.ops.shapes import Shape
from archspec.ops.types import in_layout

REPEAT, BATCH, CHANNELS = -1, 0, 1
"""Values of an atom's `axis`. The spatial axes come after `CHANNELS`."""


class Atom(NamedTuple):
    """A factor of one of a term's axes: `size` positions along it, `step` apart.

    Axes are counted with the batch. The axis `REPEAT` stands for copies, as a stride of 0 does.
    """

    axis: int
    size: int
    step: int = 1


Atoms = tuple[Atom, ...]


class View:
    """A tensor whose values are those of `term`, arranged as `axes` say.

    Each of `axes` runs through its atoms, the outermost first. One of size 1 has none.
    A view of a constant term may know its values at the imported size, as `constant`.
    """

    __slots__ = ("axes", "constant", "shape", "term")

    def __init__(self, term: Term, axes: Iterable[Iterable[Atom]]) -> None:
        self.term = term
        self.axes = tuple(_with_own_sizes(term, _coalesced(atoms)) for atoms in axes)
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
        """Whether it holds any value more than once."""
        return any(atom.axis == REPEAT for atom in self.atoms)

    @property
    def is_plain(self) -> bool:
        """Whether it is the term itself, with the batch and then the channels first."""
        return self.axes == plain(self.term).axes

    @property
    def is_as_stored(self) -> bool:
        """Whether it is the term's own tensor, in the term's layout."""
        return self.axes == as_stored(self.term).axes

    @property
    def batch_axis(self) -> int | None:
        """The axis that runs through the batch. There is none for a batch of 1."""
        for axis, atoms in enumerate(self.axes):
            if any(atom.axis == BATCH for atom in atoms):
                return axis
        return None

    def permuted(self, order: Iterable[int]) -> "View":
        return View(self.term, [self.axes[axis] for axis in order])

    def swapped(self, first: int, second: int) -> "View":
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def moved(self, sources: Sequence[int], targets: Sequence[int]) -> "View":
        """The view after `torch.movedim`."""
        moves = {to % self.rank: at % self.rank for at, to in zip(sources, targets, strict=True)}
        others = (axis for axis in range(self.rank) if axis not in moves.values())
        return self.permuted(moves[to] if to in moves else next(others) for to in range(self.rank))

    def expanded(self, shape: Sequence[int]) -> "View":
        """The view broadcast to a shape."""
        padded = [()] * (len(shape) - self.rank) + list(self.axes)
        axes = []
        for atoms, size in zip(padded, shape, strict=True):
            # An axis that repeats already takes the new size's formula, if that has one.
            if not atoms or (follows(size) and only_repeats(atoms)):
                atoms = (Atom(REPEAT, size, 0),)
            axes.append(atoms)
        return View(self.term, axes)

    def unexpanded(self) -> "View":
        """The view with size 1 for the axes that only repeat."""
        kept = [() if only_repeats(atoms) else atoms for atoms in self.axes]
        return View(self.term, kept)

    def flattened(self, start: int, end: int) -> "View":
        """The view with the axes from `start` up to, and without, `end` as one."""
        joined = [atom for atoms in self.axes[start:end] for atom in atoms]
        return View(self.term, [*self.axes[:start], joined, *self.axes[end:]])

    def regrouped(self, shape: Sequence[int]) -> "View | None":
        """The view in another shape, or None if that takes a copy, as when `Tensor.view` fails."""
        axes = _regroup(self.atoms, shape)
        return None if axes is None else View(self.term, axes)

    def carried(
        self, term: Term, sizes: Mapping[Atom, int] = {}, order: Sequence[Atom] | None = None
    ) -> "View":
        """The same arrangement of another term, usually a layer's result on this view's term.

        That term holds the atoms in `order`, by default as `stored`. `sizes` has any new sizes.
        """
        order = self.stored if order is None else order
        parts = _regroup(plain(term).atoms, [sizes.get(atom, atom.size) for atom in order])
        assert parts is not None
        new_atoms = dict(zip(order, parts, strict=True))
        axes = []
        for atoms in self.axes:
            axes.append([new for atom in atoms for new in new_atoms.get(atom, [atom])])
        return View(term, axes)

    def permutation(self) -> list[int] | None:
        """For each axis, the term's axis that it is. None unless the view only permutes those."""
        own = plain(self.term).axes
        if sorted(self.axes) != sorted(own):
            return None
        axes_of_size_one = (axis for axis, atoms in enumerate(own) if not atoms)
        return [atoms[0].axis if atoms else next(axes_of_size_one) for atoms in self.axes]


Value = View | Const
"""A source's tensor, as rules get it."""


def plain(term: Term) -> View:
    """The view of a term with the batch and then the channels first, whatever its layout."""
    sizes = (term.batch, *term.shape)
    return View(term, [[Atom(axis, size)] for axis, size in enumerate(sizes)])


def as_stored(term: Term) -> View:
    """The view of a term with the axes in the order of the term's own tensor."""
    batch, *axes = plain(term).axes
    return View(term, [batch, *in_layout(tuple(axes), term.type.layout)])


def only_repeats(atoms: Iterable[Atom]) -> bool:
    return all(atom.axis == REPEAT for atom in atoms)


def size_of(atoms: Iterable[Atom]) -> int:
    return product([atom.size for atom in atoms])


def filled_in(shape: Sequence[int], count: int) -> Shape:
    """The shape with a −1 replaced by what is left of `count` values."""
    return tuple(count // -product(shape) if size < 0 else size for size in shape)


def _coalesced(atoms: Iterable[Atom]) -> Atoms:
    """The atoms with contiguous neighbours as one, and without those of size 1."""
    result: list[Atom] = []
    for atom in atoms:
        if result and (result[-1].axis, result[-1].step) == (atom.axis, atom.step * atom.size):
            result[-1] = atom._replace(size=result[-1].size * atom.size)
        elif atom.size > 1:
            result.append(atom)
    return tuple(result)


def _with_own_sizes(term: Term, atoms: Atoms) -> Atoms:
    """The atoms, with the term's own size for each whole axis, and not such as `H // 7 * 7`."""
    result = []
    for atom in atoms:
        if atom.axis > BATCH and atom.size == term.shape[atom.axis - 1]:
            atom = Atom(atom.axis, term.shape[atom.axis - 1])
        result.append(atom)
    return tuple(result)


def _regroup(atoms: Iterable[Atom], shape: Sequence[int]) -> list[Atoms] | None:
    """Deal the atoms out, in order, to axes of these sizes, splitting them where needed.

    None if an axis would end at a place that doesn't divide an atom.
    """
    stack = list(reversed(_coalesced(atoms)))
    remainder = None  # The inner part of the atom that was last split.
    axes = []
    for needed in shape:
        axis = []
        while needed > 1:
            atom = stack.pop()
            if atom is remainder and atom.size == needed:
                atom = atom._replace(size=needed)  # The source's formula for it is the better.
            elif int(needed) % int(atom.size):
                if int(atom.size) % int(needed):
                    return None
                remainder = atom._replace(size=atom.size // needed)
                stack.append(remainder)
                atom = Atom(atom.axis, needed, atom.step * remainder.size)
            axis.append(atom)
            needed = 1 if needed == atom.size else needed // atom.size
        axes.append(tuple(axis))
    return axes
