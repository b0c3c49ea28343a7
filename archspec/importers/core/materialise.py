"""The layout layers that turn a view into a term, for a layer that needs it as it is.

    x.view(B, 2, 4, H, W).transpose(1, 2).reshape(B, 8, H, W)    channel_shuffle: 2
    x.flatten(2).transpose(1, 2)                                 tokens
    x.permute(0, 1, 3, 2)                                        permute: [0, 2, 1]

What has no layer of its own becomes a `rearrange`.
"""

from collections.abc import Sequence
from string import ascii_lowercase

from archspec.importers.core.sizes import follows, product, same
from archspec.importers.core.tables import filling, is_table, rearranged_table
from archspec.importers.core.terms import Inexpressible, Term, sized
from archspec.importers.core.views import (
    BATCH,
    CHANNELS,
    REPEAT,
    Atom,
    View,
    as_stored,
    filled_in,
    only_repeats,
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
from archspec.ops.merge import Add, Concat
from archspec.ops.patterns import Rearrange
from archspec.ops.sequence import ChannelsFirst, ChannelsLast, Tokens, ToMap
from archspec.ops.shapes import MAX_AXES, MAX_NUMBERED_AXES, Axis, Shape, axis_names, replaced
from archspec.ops.types import Layout
from archspec.ops.upsample import Upsample

MIXES_SAMPLES = "it works across the batch, and a spec treats each sample alone"
_FOLDED_BATCH = "the batch is no longer the first axis, alone"
_MOST_COPIES = 8


def materialise(x: View) -> Term:
    """A term whose shape, counted with the channels first, and whose values are the view's."""
    x = _without_batch(x)
    if x.axes[:1] != plain(x.term).axes[:1]:
        raise Inexpressible(MIXES_SAMPLES if x.term.is_constant else _FOLDED_BATCH)
    if x.rank - 1 > MAX_NUMBERED_AXES:
        raise Inexpressible(f"a value has at most {MAX_NUMBERED_AXES} axes after the batch")
    if x.is_plain:
        return x.term
    if x.axes not in x.term.materialised:
        steps = (
            _as_table,
            _repeated,
            _pixel_shuffled,
            _pixel_unshuffled,
            _channels_shuffled,
            _mapped,
        )
        x.term.materialised[x.axes] = next(filter(None, (step(x) for step in steps)), None) or (
            _reordered(x)
        )
    return x.term.materialised[x.axes]


def materialise_last(x: View) -> Term:
    """A term that stores the view as it is, with its last axis as the channels."""
    x = _without_batch(x)
    if x.is_as_stored and x.term.is_channels_last:
        return x.term
    key = "last", x.axes
    if key not in x.term.materialised:
        first = x.moved([-1], [1])
        positions = [atom for atom in plain(x.term).atoms if atom.axis > CHANNELS]
        is_tokens = x.rank == 3 and positions[1:] and [*x.axes[1]] == positions
        if table := rearranged_table(first, "channels_last"):
            made = table
        elif is_tokens and len(x.term.shape) <= MAX_AXES:
            whole = View(x.term, [*first.axes[:2], *plain(x.term).axes[2:]])
            made = Term(Tokens(), [materialise(whole)])
        else:
            made = materialise(first)
            if (
                made is not x.term
                and made.op.storage == "raw"
                and made.inputs == (x.term,)
                and not x.repeats
            ):
                made = _rearranged(x, "channels_last")
        x.term.materialised[key] = made if made.is_channels_last else Term(ChannelsLast(), [made])
    return x.term.materialised[key]


def materialise_stored(x: View) -> Term:
    """A term whose tensor is the view, as an output's must be."""
    if x.is_as_stored:
        return x.term
    has_channels_last = x.axes[-1] and x.axes[-1:] == plain(x.term).axes[1:2]
    if (
        3 <= x.rank <= MAX_AXES + 1
        and has_channels_last
        and x.batch_axis in (0, None)
        and any(x.axes[1:-1])
    ):
        return materialise_last(x)
    return channels_first(materialise(x))


def channels_first(term: Term) -> Term:
    if not term.is_channels_last:
        return term
    if "first" not in term.materialised:
        term.materialised["first"] = Term(ChannelsFirst(), [term])
    return term.materialised["first"]


def materialise_like(x: View, neighbour: Term) -> Term:
    """As `materialise`, in the layout of the term that it is to meet, where there is a choice."""
    is_tokens = x.rank == 3 and len(x.term.shape) > 2
    is_parameter = x.rank > 2 and is_table(x.term) and bool(x.term.weights)
    has_choice = (is_tokens or is_parameter) and not _without_batch(x).repeats
    if has_choice and neighbour.is_channels_last:
        return materialise_last(x.moved([1], [-1]))
    return materialise(x)


def axis_of(term: Term, index: int) -> Axis:
    """An axis of a term's shape, as a layer's `axis` field names it."""
    return axis_names(term.shape)[index] if len(term.shape) <= MAX_AXES else index  # type: ignore[return-value]


def reshape(x: View, shape: Sequence[int]) -> View:
    shape = filled_in(shape, product(x.shape))
    view = x.regrouped(shape)
    if view is None:
        atoms = x.atoms
        start = next((i + 1 for i, atom in enumerate(atoms) if atom.axis == BATCH), 0)
        if start > 1:
            raise Inexpressible(MIXES_SAMPLES)
        view = plain(materialise(View(x.term, [atoms[:start], atoms[start:]]))).regrouped(shape)
    if view is None:
        raise Inexpressible(MIXES_SAMPLES)
    own = plain(x.term).axes
    if view.term is not x.term or view.rank != len(own) or view.axes[0] != own[0] or view.repeats:
        return view
    # A shuffle that is complete becomes a layer at once, in the module that it belongs to.
    if view.axes[2:] == own[2:]:
        return plain(materialise(view))
    shuffled = _pixel_shuffled(view) or _pixel_unshuffled(view)
    return plain(shuffled) if shuffled else view


def reshaped(term: Term, shape: Shape) -> Term:
    """The values in channels-first order, in another shape."""
    if term.op.only_reshapes and not term.inputs[0].is_channels_last:
        term = term.inputs[0]
    if same(shape, term.shape):
        return term
    if product(term.shape[1:]) > 1 and term.shape[0] > 1:
        term = channels_first(term)
    if len(shape) == 1 and term.shape:
        return Term(Flatten(), [term])
    free = [axis for axis, size in enumerate(shape) if follows(size)]
    return sized(Reshape, [term], shape=replaced(shape, free[-1], -1) if free else shape)


def _without_batch(x: View) -> View:
    """A constant is the same for every sample anyway."""
    is_repeated = x.term.is_constant and x.rank and only_repeats(x.axes[0])
    return View(x.term, [(), *x.axes[1:]]) if is_repeated else x


def _as_table(x: View) -> Term | None:
    return rearranged_table(x, "channels_first")


def _repeated(x: View) -> Term | None:
    if not x.repeats:
        return None
    spatial = [atoms[:-1] if atoms and atoms[-1].axis == REPEAT else atoms for atoms in x.axes[2:]]
    if spatial != list(x.axes[2:]) and x.rank - 1 <= MAX_AXES:
        small = materialise(View(x.term, [*x.axes[:2], *spatial]))
        return sized(Upsample, [small], size=x.shape[2:])
    axis, atoms = next((i, a) for i, a in enumerate(x.axes) if any(b.axis == REPEAT for b in a))
    index = [atom.axis for atom in atoms].index(REPEAT)
    once = materialise(View(x.term, replaced(x.axes, axis, atoms[:index] + atoms[index + 1 :])))
    copies = atoms[index].size
    if copies <= _MOST_COPIES and not follows(copies):
        joined = plain(Term(Concat(axis=axis_of(once, axis - 1)), [once] * copies))
        parts = copies, size_of(atoms[:index]), size_of(atoms[index + 1 :])
        split = reshape(joined, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))
        return materialise(reshape(split.swapped(axis, axis + 1), x.shape))
    if not (single := x.unexpanded()).repeats:
        return Term(Add(broadcast=True), [filling(x.shape[1:], 0), materialise(single)])
    outer = size_of(atoms[:index]) * product(x.shape[1:axis])
    inner = size_of(atoms[index + 1 :]) * product(x.shape[axis + 1 :])
    column = reshaped(once, (1, outer, 1, inner))
    return reshaped(sized(Upsample, [column], size=(outer, copies, inner)), x.shape[1:])


def _pixel_shuffled(x: View) -> Term | None:
    own = plain(x.term).axes
    cells = [atoms[-1] for atoms in x.axes[2:] if atoms and atoms[-1].axis == CHANNELS]
    if len({cell.size for cell in cells}) != 1 or len(cells) != x.rank - 2:
        return None
    if tuple(atoms[:-1] for atoms in x.axes[2:]) != own[2:] or x.rank - 1 > MAX_AXES:
        return None
    if follows([atom.size for atom in (*x.axes[1], *cells)]):
        return None
    packed = materialise(View(x.term, [x.axes[0], [*x.axes[1], *cells], *own[2:]]))
    return Term(PixelShuffle(factor=cells[0].size), [packed])


def _pixel_unshuffled(x: View) -> Term | None:
    sizes = x.term.type.shape[1:]
    if not 0 < len(sizes) == x.rank - 2 < MAX_AXES or follows(x.shape[1]):
        return None
    if (factor := sizes[0] // int(x.shape[2])) < 2 or x.shape[2:] == (1,):
        return None
    coarse = [[Atom(axis, size // factor, factor)] for axis, size in enumerate(sizes, 2)]
    if any(size % factor for size in sizes) or x.axes[2:] != View(x.term, coarse).axes:
        return None
    term = Term(PixelUnshuffle(factor=factor), [x.term])
    # Each channel became a cell of channels, with the last spatial axis innermost.
    channels = [Atom(CHANNELS, a.size, a.step * factor ** (x.rank - 1 - a.axis)) for a in x.axes[1]]
    return materialise(View(term, [x.axes[0], channels, *plain(term).axes[2:]]))


def _channels_shuffled(x: View) -> Term | None:
    """The channels in another order, before anything that is done to the positions."""
    held = [atom for atom in x.stored if atom.axis == CHANNELS]
    wanted = [*x.axes[1]] if x.rank > 1 else []
    if follows([atom.size for atom in held]) or len(x.term.shape) > MAX_AXES:
        return None
    for first in range(1, len(held)):
        if wanted == held[first:] + held[:first]:
            shuffled = Term(ChannelShuffle(groups=size_of(held[:first])), [x.term])
            order = [*x.axes[0], *wanted, *(atom for atom in x.stored if atom.axis > CHANNELS)]
            return materialise(x.carried(shuffled, order=order))
    return None


def _mapped(x: View) -> Term | None:
    """Tokens as the map that they were."""
    if not (len(x.term.shape) == 2 and 4 <= x.rank <= MAX_AXES + 1 and x.atoms == x.stored):
        return None
    keeps_channels = x.axes[1] == plain(x.term).axes[1]
    return sized(ToMap, [x.term], size=x.shape[2:]) if keeps_channels else None


def _reordered(x: View) -> Term:
    term = x.term
    if x.atoms == x.stored:
        return reshaped(term, x.shape[1:])
    if (order := x.permutation()) and order[0] == BATCH:
        shown = as_stored(term).permutation() or []
        return Term(Permute(order=tuple(shown.index(axis) - 1 for axis in order[1:])), [term])
    return _rearranged(x, "channels_first")


def _rearranged(x: View, layout: Layout) -> Term:
    term, stored = x.term, as_stored(x.term).axes[1:]
    held = [atom for atom in x.stored if atom.axis != BATCH]
    names = dict(zip(held, ascii_lowercase, strict=False))
    split = [[atom for atom in held if atoms and atom.axis == atoms[0].axis] for atoms in stored]
    sizes: dict[str, int] = {}
    for atoms in split:
        unsaid = max(atoms, key=lambda atom: follows(atom.size), default=None)
        sizes |= {names[atom]: atom.size for atom in atoms if atom is not unsaid}

    def side(axes: Sequence[Sequence[Atom]]) -> str:
        groups = [" ".join(names[atom] for atom in atoms) or "1" for atoms in axes]
        return " ".join(f"({group})" if " " in group else group for group in groups)

    pattern = f"{side(split)} -> {side(x.axes[1:])}"
    return sized(Rearrange, [term], pattern=pattern, sizes=sizes or None, layout=layout)
