"""Reductions: means, sums and the like, over any axes of a view.

x.mean((2, 3))                          global_avgpool
x.permute(0, 2, 3, 1).amax(-1)          reduce: {op: max, axis: channels}
x.view(B, 2, C, H, W).sum(1)            two slices and an add
"""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from typing import Any, Literal

from archspec.importers.core.arranging import with_real_copies
from archspec.importers.core.materialise import MIXES_SAMPLES, axis_of, materialise
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.traced_sizes import follows, product
from archspec.importers.core.views import BATCH, CHANNELS, REPEAT, Atom, View, plain, size_of
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import selected, without
from archspec.ops.activation import Abs
from archspec.ops.adaptive import GlobalAvgPool, GlobalMaxPool
from archspec.ops.merge import Add
from archspec.ops.reduction import Reduce
from archspec.ops.shapes import MAX_AXES

Statistic = Literal["mean", "max", "min", "sum", "var", "std", "norm"]

_MOST_ADDENDS = 4
"""A sum over this few groups of channels is an `add` of slices."""
_POOLS = {"mean": GlobalAvgPool(), "max": GlobalMaxPool()}


def reduce(
    statistic: Statistic, x: View, axes: Sequence[int] | None, keep: bool, *, unbiased: bool = False
) -> View:
    """A statistic over these axes, or over all. With `keep` they stay, with size 1."""
    axes = sorted({axis % x.rank for axis in axes or range(x.rank)})
    if x.batch_axis in axes:
        raise Inexpressible(MIXES_SAMPLES)
    if any(atom.axis == REPEAT for axis in axes for atom in x.axes[axis]):
        x = with_real_copies(x)
    atoms = [atom for axis in axes for atom in x.axes[axis]]
    if statistic == "sum" and len(axes) == 1 and _is_few_groups(x, atoms) and not keep:
        parts = [selected(x, axes[0], index) for index in range(atoms[0].size)]
        return elementwise.merge(Add, parts)
    if x.is_plain:  # Axes of size 1 have no atoms, but may have at other input sizes.
        term_axes = [axis - 1 for axis in axes if axis != BATCH]
    else:
        term_axes = _axes_covered(x, atoms)
    term = x.term
    if product([term.shape[axis] for axis in term_axes]) != size_of(atoms):
        term, term_axes = _with_own_axes(x, atoms)
    leaves_single_values = statistic in ("mean", "max", "min", "sum")
    if term_axes or not leaves_single_values:
        term = _reduced(statistic, term, term_axes, keep, unbiased)
    x = x.carried(term, dict.fromkeys(atoms, 1))
    return x if keep else without(x, axes)


def _axes_covered(x: View, atoms: Sequence[Atom]) -> list[int]:
    """The axes of the term's shape that these atoms cover entirely."""
    coalesced = View(x.term, [[atom for atom in x.stored if atom in atoms]]).atoms
    own = plain(x.term).axes[1:]
    return [axis for axis, whole in enumerate(own) if whole and whole[0] in coalesced]


def _is_few_groups(x: View, atoms: Sequence[Atom]) -> bool:
    """Whether the atoms are one that steps through a few consecutive groups of the channels."""
    if len(atoms) != 1 or atoms[0].axis != CHANNELS or follows(atoms[0].size):
        return False
    _, groups, width = atoms[0]
    return groups <= _MOST_ADDENDS and width > 1 and groups * width == x.term.shape[0]


def _with_own_axes(x: View, atoms: Sequence[Atom]) -> tuple[Term, list[int]]:
    """The term in a shape in which whole axes hold these atoms, and those axes."""
    held = [atom for atom in x.stored if atom.axis != BATCH]
    axes: list[list[Atom]] = []
    reduced = []
    for key, run in groupby(held, lambda atom: "reduced" if atom in atoms else atom.axis):
        if key == "reduced":
            reduced.append(len(axes))
        axes.append(list(run))
    return materialise(View(x.term, [plain(x.term).axes[BATCH], *axes])), reduced


def _reduced(
    statistic: Statistic, x: Term, axes: Sequence[int], keep: bool, unbiased: bool
) -> Term:
    """The layer that reduces whole axes of a term."""
    if not axes:
        raise Inexpressible(f"it takes the `{statistic}` of single values")
    is_global = list(axes) == list(range(1, len(x.shape))) and len(x.shape) <= MAX_AXES
    if is_global and statistic in _POOLS and not x.is_channels_last:
        return Term(_POOLS[statistic], [x])
    named: Any
    if len(axes) == 1:
        named = axis_of(x, axes[0])
    elif is_global:
        named = "positions"
    else:
        named = tuple(axis_of(x, axis) for axis in axes)
    # Dropping only some axes would rename the others. The caller's view drops them instead.
    can_drop = is_global or len(axes) == len(x.shape)
    return Term(Reduce(op=statistic, axis=named, keep=keep or not can_drop, unbiased=unbiased), [x])


def variance(
    x: View, axes: Sequence[int] | None, correction: float, keep: bool, *, root: bool = False
) -> View:
    """The variance with Bessel's `correction`, or with `root` the standard deviation."""
    if correction in (0, 1):
        return reduce("std" if root else "var", x, axes, keep, unbiased=bool(correction))
    biased = reduce("var", x, axes, keep)
    count = product(x.shape) // product(biased.shape)
    corrected = elementwise.multiply(biased, count / (count - correction))
    return elementwise.power(corrected, 0.5) if root else corrected


def vector_norm(x: View, order: float, axes: Sequence[int] | None, keep: bool) -> View:
    """The p-norm of this `order`, over these axes or over all."""
    if order == 2:
        return reduce("norm", x, axes, keep)
    if not order:
        raise Inexpressible("its order is 0")
    magnitudes = elementwise.apply(Abs(), x)
    if abs(order) == inf:
        return reduce("max" if order > 0 else "min", magnitudes, axes, keep)
    total = reduce("sum", elementwise.power(magnitudes, order), axes, keep)
    return elementwise.power(total, 1 / order)
