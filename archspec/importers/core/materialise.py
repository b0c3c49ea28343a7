"""Materialising: the layout layers that turn a view into a term, for a layer that needs one.

    x.view(B, 2, 4, H, W).transpose(1, 2).reshape(B, 8, H, W)    channel_shuffle: 2
    x.flatten(2).transpose(1, 2)                                 tokens
    x.permute(0, 1, 3, 2)                                        permute: [0, 2, 1]

What has no layer of its own becomes a `rearrange`.
"""

from collections.abc import Sequence
from string import ascii_lowercase

from archspec.importers.core.constant_tables import filling, is_table, rearranged_table
from archspec.importers.core.terms import Inexpressible, Term, sized
from archspec.importers.core.traced_sizes import follows, product, same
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
from archspec.ops.resize import Broadcast
from archspec.ops.sequence import ChannelsFirst, ChannelsLast, Tokens, ToMap
from archspec.ops.shapes import MAX_AXES, MAX_NUMBERED_AXES, Axis, Shape, axis_names, replaced
from archspec.ops.types import Layout
from archspec.ops.upsample import Upsample

MIXES_SAMPLES = "it works across the batch, and a spec treats each sample alone"
FOLDED_BATCH = "the batch is no longer the first axis, alone"
_MOST_COPIES = 8


def materialise(x: View) -> Term:
    """A term that has a view's values, with axis 1 as its channels, in either layout."""
    x = _without_batch(x)
    if x.axes[:1] != plain(x.term).axes[:1]:
        raise Inexpressible(MIXES_SAMPLES if x.term.is_constant else FOLDED_BATCH)
    if x.rank - 1 > MAX_NUMBERED_AXES:
        raise Inexpressible(f"a value has at most {MAX_NUMBERED_AXES} axes after the batch")
    if x.is_plain:
        return x.term
    if x.axes not in x.term.materialised:
        x.term.materialised[x.axes] = (
            rearranged_table(x, "channels_first")
            or _with_copies(x)
            or _as_pixel_shuffle(x)
            or _as_pixel_unshuffle(x)
            or _as_channel_shuffle(x)
            or _as_to_map(x)
            or _reordered(x)
        )
    return x.term.materialised[x.axes]


def materialise_last(x: View) -> Term:
    """A channels-last term whose tensor is the view, so that its last axis is the channels."""
    x = _without_batch(x)
    if x.is_as_stored and x.term.is_channels_last:
        return x.term
    key = "last", x.axes
    if key not in x.term.materialised:
        term = _with_last_axis_as_channels(x)
        x.term.materialised[key] = term if term.is_channels_last else Term(ChannelsLast(), [term])
    return x.term.materialised[key]


def _with_last_axis_as_channels(x: View) -> Term:
    """A term for `materialise_last`. It is channels-last if that takes no more layers."""
    channels_second = x.moved([-1], [1])
    table = rearranged_table(channels_second, "channels_last")
    if table:
        return table
    spatial = [atom for atom in plain(x.term).atoms if atom.axis > CHANNELS]
    is_tokens = x.rank == 3 and len(spatial) > 1 and list(x.axes[1]) == spatial
    if is_tokens and len(x.term.shape) <= MAX_AXES:
        unflattened = View(x.term, [*channels_second.axes[:2], *plain(x.term).axes[2:]])
        return Term(Tokens(), [materialise(unflattened)])
    term = materialise(channels_second)
    is_one_rearrangement = term.op.storage == "raw" and term.inputs == (x.term,)
    if is_one_rearrangement and not x.repeats:
        return _rearranged(x, "channels_last")
    return term


def materialise_stored(x: View) -> Term:
    """A term whose tensor is the view, as an output's must be, in whichever layout takes less."""
    if x.is_as_stored:
        return x.term
    ends_in_channels = x.axes[-1] and x.axes[-1:] == plain(x.term).axes[1:2]
    has_positions = 3 <= x.rank <= MAX_AXES + 1 and any(x.axes[1:-1])
    if ends_in_channels and has_positions and x.batch_axis in (0, None):
        return materialise_last(x)
    return channels_first(materialise(x))


def channels_first(term: Term) -> Term:
    """The same value, stored with the channels first."""
    if not term.is_channels_last:
        return term
    if "first" not in term.materialised:
        term.materialised["first"] = Term(ChannelsFirst(), [term])
    return term.materialised["first"]


def materialise_like(x: View, neighbour: Term) -> Term:
    """`materialise`, in the layout of the term that it is to meet, where there is a choice."""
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
    """`Tensor.reshape`: another view of the same term if there is one, and else of a copy."""
    shape = filled_in(shape, product(x.shape))
    view = x.regrouped(shape) or _flattened_copy(x).regrouped(shape)
    if view is None:
        raise Inexpressible(MIXES_SAMPLES)
    own = plain(x.term).axes
    if view.term is not x.term or view.rank != len(own) or view.axes[0] != own[0] or view.repeats:
        return view
    # A shuffle that is complete becomes a layer at once, in the module that it belongs to.
    if view.axes[2:] == own[2:]:
        return plain(materialise(view))
    shuffled = _as_pixel_shuffle(view) or _as_pixel_unshuffle(view)
    return plain(shuffled) if shuffled else view


def _flattened_copy(x: View) -> View:
    """The view's values as one vector for each sample, which any reshape can regroup."""
    atoms = x.atoms
    if x.batch_axis is None:
        return plain(materialise(View(x.term, [(), atoms])))
    if atoms[0].axis != BATCH:
        raise Inexpressible(MIXES_SAMPLES)
    return plain(materialise(View(x.term, [atoms[:1], atoms[1:]])))


def reshaped(term: Term, shape: Shape) -> Term:
    """A `flatten` or `reshape` of a term, whose values count in channels-first order."""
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
    """A constant's view without its copies along the batch: all samples have the same anyway."""
    is_repeated = x.term.is_constant and x.rank and only_repeats(x.axes[0])
    return View(x.term, [(), *x.axes[1:]]) if is_repeated else x


# The cases of `materialise`. Each gives None for a view that isn't its own.


def _with_copies(x: View) -> Term | None:
    """A view that repeats values: a `broadcast`, an `upsample`, a `concat` or a sum."""
    if not x.repeats:
        return None
    spatial = [atoms[:-1] if atoms and atoms[-1].axis == REPEAT else atoms for atoms in x.axes[2:]]
    repeats_each_position = spatial != list(x.axes[2:])
    if repeats_each_position and x.rank - 1 <= MAX_AXES:
        small = materialise(View(x.term, [*x.axes[:2], *spatial]))
        only_spreads = all(
            old in (1, new) for old, new in zip(small.shape, x.shape[1:], strict=True)
        )
        kind = Broadcast if only_spreads and not small.is_constant else Upsample
        return sized(kind, [small], size=x.shape[2:])
    axis, index = _first_repeat(x)
    atoms = x.axes[axis]
    outer, copies, inner = atoms[:index], atoms[index].size, atoms[index + 1 :]
    once = materialise(View(x.term, replaced(x.axes, axis, outer + inner)))
    if copies <= _MOST_COPIES and not follows(copies):
        joined = plain(Term(Concat(axis=axis_of(once, axis - 1)), [once] * copies))
        factors = copies, size_of(outer), size_of(inner)
        split = reshape(joined, (*x.shape[:axis], *factors, *x.shape[axis + 1 :]))
        return materialise(reshape(split.swapped(axis, axis + 1), x.shape))
    unexpanded = x.unexpanded()
    if not unexpanded.repeats:
        return Term(Add(broadcast=True), [filling(x.shape[1:], 0), materialise(unexpanded)])
    # Otherwise the copies get an axis of their own, which is upsampled from size 1.
    before = size_of(outer) * product(x.shape[1:axis])
    after = size_of(inner) * product(x.shape[axis + 1 :])
    column = reshaped(once, (1, before, 1, after))
    return reshaped(sized(Upsample, [column], size=(before, copies, after)), x.shape[1:])


def _first_repeat(x: View) -> tuple[int, int]:
    """The axis of the first atom that stands for copies, and that atom's place in it."""
    return next(
        (axis, index)
        for axis, atoms in enumerate(x.axes)
        for index, atom in enumerate(atoms)
        if atom.axis == REPEAT
    )


def _as_pixel_shuffle(x: View) -> Term | None:
    """A view in which each spatial axis is the term's own, with an equal part of the channels."""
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


def _as_pixel_unshuffle(x: View) -> Term | None:
    """A view in which an equal part of each spatial axis has moved into the channels."""
    sizes = x.term.type.shape[1:]
    if not sizes or len(sizes) != x.rank - 2 or len(sizes) >= MAX_AXES or follows(x.shape[1]):
        return None
    factor = sizes[0] // int(x.shape[2])
    if factor < 2 or x.shape[2:] == (1,) or any(size % factor for size in sizes):
        return None
    coarse = [[Atom(axis, size // factor, factor)] for axis, size in enumerate(sizes, 2)]
    if x.axes[2:] != View(x.term, coarse).axes:
        return None
    term = Term(PixelUnshuffle(factor=factor), [x.term])
    # Each channel became a cell of channels, with the last spatial axis innermost.
    channels = []
    for atom in x.axes[1]:
        later_axes = x.rank - 1 - atom.axis
        channels.append(Atom(CHANNELS, atom.size, atom.step * factor**later_axes))
    return materialise(View(term, [x.axes[0], channels, *plain(term).axes[2:]]))


def _as_channel_shuffle(x: View) -> Term | None:
    """A view whose channel atoms are the term's, rotated. The positions are dealt with after."""
    held = [atom for atom in x.stored if atom.axis == CHANNELS]
    wanted = list(x.axes[1]) if x.rank > 1 else []
    if follows([atom.size for atom in held]) or len(x.term.shape) > MAX_AXES:
        return None
    for first in range(1, len(held)):
        if wanted == held[first:] + held[:first]:
            shuffled = Term(ChannelShuffle(groups=size_of(held[:first])), [x.term])
            spatial = [atom for atom in x.stored if atom.axis > CHANNELS]
            return materialise(x.carried(shuffled, order=[*x.axes[0], *wanted, *spatial]))
    return None


def _as_to_map(x: View) -> Term | None:
    """A view of tokens as the map that they were."""
    if not (len(x.term.shape) == 2 and 4 <= x.rank <= MAX_AXES + 1 and x.atoms == x.stored):
        return None
    keeps_channels = x.axes[1] == plain(x.term).axes[1]
    return sized(ToMap, [x.term], size=x.shape[2:]) if keeps_channels else None


def _reordered(x: View) -> Term:
    """Any other view: a `reshape`, a `permute` or a `rearrange`."""
    term = x.term
    if x.atoms == x.stored:
        return reshaped(term, x.shape[1:])
    order = x.permutation()
    if order and order[0] == BATCH:
        stored = as_stored(term).permutation() or []
        return Term(Permute(order=tuple(stored.index(axis) - 1 for axis in order[1:])), [term])
    return _rearranged(x, "channels_first")


def _rearranged(x: View, layout: Layout) -> Term:
    """A `rearrange` with a letter for each atom, as in `(a b) c -> b (c a)`."""
    held = [atom for atom in x.stored if atom.axis != BATCH]
    letters = dict(zip(held, ascii_lowercase, strict=False))
    input_axes = []
    sizes: dict[str, int] = {}
    for whole in as_stored(x.term).axes[1:]:
        atoms = [atom for atom in held if whole and atom.axis == whole[0].axis]
        input_axes.append(atoms)
        # One size of each axis can be left out. Best is one that follows the input's.
        implied = max(atoms, key=lambda atom: follows(atom.size), default=None)
        sizes |= {letters[atom]: atom.size for atom in atoms if atom is not implied}

    def side(axes: Sequence[Sequence[Atom]]) -> str:
        groups = [" ".join(letters[atom] for atom in atoms) or "1" for atoms in axes]
        return " ".join(f"({group})" if " " in group else group for group in groups)

    pattern = f"{side(input_axes)} -> {side(x.axes[1:])}"
    return sized(Rearrange, [x.term], pattern=pattern, sizes=sizes or None, layout=layout)
