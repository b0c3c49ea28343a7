"""The layout layers that turn a view into a term, for a layer that needs it as it is."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import prod

from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import (
    BATCH,
    CHANNELS,
    REPEAT,
    Atom,
    View,
    filled_in,
    plain,
    size_of,
)
from archspec.ops.layout import (
    ChannelShuffle,
    Flatten,
    Permute,
    PixelShuffle,
    PixelUnshuffle,
    Reshape,
)
from archspec.ops.merge import Concat
from archspec.ops.resize import Upsample
from archspec.ops.shapes import MAX_AXES, Shape, axis_names, compact, replaced

MIXES_SAMPLES = "it works across the batch, and a spec treats each sample alone"
_MOST_COPIES = 8


def materialise(x: View) -> Term:
    """A term with the view's own shape and values."""
    if x.axes[:1] != plain(x.term).axes[:1]:
        raise Inexpressible("the batch is no longer the first axis, alone")
    if not 1 <= x.rank - 1 <= MAX_AXES:
        raise Inexpressible(f"a value has 1 to {MAX_AXES} axes after the batch, not {x.rank - 1}")
    if x.is_plain:
        return x.term
    if x.axes not in x.term.materialised:
        made = _repeated(x) or _pixel_shuffled(x) or _pixel_unshuffled(x) or _reordered(x)
        x.term.materialised[x.axes] = made
    return x.term.materialised[x.axes]


def reshape(x: View, shape: Sequence[int]) -> View:
    shape = filled_in(shape, prod(x.shape))
    view = x.regrouped(shape)
    if view is None:
        flat = materialise(View(x.term, [x.axes[0], [a for atoms in x.axes[1:] for a in atoms]]))
        view = plain(flat).regrouped(shape)
    if view is None:
        raise Inexpressible(MIXES_SAMPLES)
    own = plain(x.term).axes
    if view.rank != len(own) or view.axes[0] != own[0] or view.repeats:
        return view
    # A shuffle that is complete becomes a layer at once, in the module that it belongs to.
    if view.axes[2:] == own[2:]:
        return plain(materialise(view))
    shuffled = _pixel_shuffled(view) or _pixel_unshuffled(view)
    return plain(shuffled) if shuffled else view


def reshaped(term: Term, shape: Shape) -> Term:
    if isinstance(term.op, Reshape | Flatten):
        term = term.inputs[0]
    if shape == term.shape:
        return term
    if len(shape) == 1:
        return Term(Flatten(), [term])
    positions = prod(term.shape[1:])
    if positions > 1 and shape[-1] % positions == 0:  # This then holds at any input size.
        shape = (*shape[:-1], -1)
    return Term(Reshape(shape=shape), [term])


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
    if View(x.term, [chosen]).axes[0] == own[CHANNELS]:
        rest = [list(atoms) for atoms in own[2:]]
    elif len(rest) == MAX_AXES:
        rest[:2] = [rest[0] + rest[1]]
    term = materialise(View(x.term, [own[BATCH], chosen, *rest]))

    def back(result: Term) -> View:
        # Stand-ins for the chosen axes, which may be of size 1 here and larger in the result.
        marks = {axis: Atom(len(own) + axis, 2) for axis in axes}
        sizes = [x.shape[axis] for axis in axes] if len(axes) > 1 else result.shape[:1]
        marked = View(x.term, [[marks[i]] if i in marks else a for i, a in enumerate(x.axes)])
        order = [*own[BATCH], *marks.values(), *others]
        return marked.carried(result, dict(zip(marks.values(), sizes, strict=True)), order)

    return term, back


def _repeated(x: View) -> Term | None:
    if not x.repeats:
        return None
    spatial = [atoms[:-1] if atoms and atoms[-1].axis == REPEAT else atoms for atoms in x.axes[2:]]
    if spatial != list(x.axes[2:]):
        small = materialise(View(x.term, [*x.axes[:2], *spatial]))
        return Term(Upsample(size=compact(x.shape[2:])), [small])
    axis, atoms = next((i, a) for i, a in enumerate(x.axes) if any(b.axis == REPEAT for b in a))
    index = [atom.axis for atom in atoms].index(REPEAT)
    once = materialise(View(x.term, replaced(x.axes, axis, atoms[:index] + atoms[index + 1 :])))
    copies = atoms[index].size
    if index == 0 and copies <= _MOST_COPIES:
        return Term(Concat(axis=axis_names(once.shape)[axis - 1]), [once] * copies)
    outer = prod(x.shape[1:axis]) * size_of(atoms[:index])
    column = reshaped(once, (outer, 1, prod(once.shape) // outer))
    return reshaped(Term(Upsample(scale=(copies, 1)), [column]), x.shape[1:])


def _pixel_shuffled(x: View) -> Term | None:
    own = plain(x.term).axes
    cells = [atoms[-1] for atoms in x.axes[2:] if atoms and atoms[-1].axis == CHANNELS]
    if len({cell.size for cell in cells}) != 1 or len(cells) != x.rank - 2:
        return None
    if tuple(atoms[:-1] for atoms in x.axes[2:]) != own[2:]:
        return None
    packed = materialise(View(x.term, [x.axes[0], [*x.axes[1], *cells], *own[2:]]))
    return Term(PixelShuffle(factor=cells[0].size), [packed])


def _pixel_unshuffled(x: View) -> Term | None:
    sizes = x.term.shape[1:]
    if not sizes or x.rank != len(sizes) + 2 or (factor := sizes[0] // x.shape[2]) < 2:
        return None
    coarse = [[Atom(axis, size // factor, factor)] for axis, size in enumerate(sizes, 2)]
    if any(size % factor for size in sizes) or x.axes[2:] != View(x.term, coarse).axes:
        return None
    term = Term(PixelUnshuffle(factor=factor), [x.term])
    # Each channel became a cell of channels, with the last spatial axis innermost.
    channels = [Atom(CHANNELS, a.size, a.step * factor ** (x.rank - 1 - a.axis)) for a in x.axes[1]]
    return materialise(View(term, [x.axes[0], channels, *plain(term).axes[2:]]))


def _reordered(x: View) -> Term:
    term, wanted, held = x.term, x.atoms[len(x.axes[0]) :], x.stored[len(x.axes[0]) :]
    if wanted != held and (order := x.permutation()) and order[0] == BATCH:
        return Term(Permute(order=tuple(axis - 1 for axis in order[1:])), [term])
    for first in range(len(wanted)):
        start = end = held.index(wanted[first])
        if start == first:
            continue
        while end < len(held) and held[end] == wanted[first + end - start]:
            end += 1
        runs = held[:first], held[first:start], held[start:end], held[end:]
        term = _middle_swapped(term, *map(size_of, runs))
        held = runs[0] + runs[2] + runs[1] + runs[3]
    return reshaped(term, x.shape[1:])


def _middle_swapped(term: Term, outer: int, left: int, right: int, inner: int) -> Term:
    if outer == 1 and left * right == term.shape[0]:
        return Term(ChannelShuffle(groups=left), [term])
    return Term(Permute(order=(0, 2, 1, 3)), [reshaped(term, (outer, left, right, inner))])
