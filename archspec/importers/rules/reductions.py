"""Means, sums and the like, over any axes of a view."""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from typing import Any, Literal

from archspec.importers.core.arranging import Samplewise
from archspec.importers.core.materialise import MIXES_SAMPLES, axis_of, materialise
from archspec.importers.core.sizes import follows, product
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import BATCH, CHANNELS, REPEAT, Atom, View, plain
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
    """Without `axes`, over all of them."""
    axes = sorted({axis % x.rank for axis in axes or range(x.rank)})
    if x.batch_axis in axes:
        raise Inexpressible(MIXES_SAMPLES)
    if any(atom.axis == REPEAT for axis in axes for atom in x.axes[axis]):
        samplewise = Samplewise(x)
        x = samplewise.undone(plain(materialise(samplewise(x))))
    atoms = [atom for axis in axes for atom in x.axes[axis]]
    if statistic == "sum" and len(axes) == 1 and _is_few_groups(x, atoms) and not keep:
        parts = [selected(x, axes[0], index) for index in range(atoms[0].size)]
        return elementwise.merge(Add, parts)
    own = plain(x.term).axes
    if x.is_plain:  # Axes of size 1 have no atoms, but may have at other input sizes.
        whole = [axis - 1 for axis in axes if axis]
    else:
        whole = [axis for axis, held in enumerate(own[1:]) if held and {*held} <= _joined(x, atoms)]
    term = x.term
    if product([term.shape[axis] for axis in whole]) != product([atom.size for atom in atoms]):
        term, whole = _with_own_axes(x, atoms)
    if whole or statistic not in ("mean", "max", "min", "sum"):
        term = _reduced(statistic, term, whole, keep, unbiased)
    x = x.carried(term, dict.fromkeys(atoms, 1))
    return x if keep else without(x, axes)


def _joined(x: View, atoms: Sequence[Atom]) -> set[Atom]:
    return {*View(x.term, [[atom for atom in x.stored if atom in atoms]]).atoms}


def _is_few_groups(x: View, atoms: Sequence[Atom]) -> bool:
    if len(atoms) != 1 or atoms[0].axis != CHANNELS or follows(atoms[0].size):
        return False
    return (
        atoms[0].size <= _MOST_ADDENDS
        and atoms[0].size < atoms[0].size * atoms[0].step == x.term.shape[0]
    )


def _with_own_axes(x: View, atoms: Sequence[Atom]) -> tuple[Term, list[int]]:
    """The term in a shape in which whole axes hold these atoms, and those axes."""
    held = [atom for atom in x.stored if atom.axis != BATCH]
    runs = [
        (key is None, [*run])
        for key, run in groupby(held, lambda a: None if a in atoms else a.axis)
    ]
    term = materialise(View(x.term, [plain(x.term).axes[BATCH], *(run for _, run in runs)]))
    return term, [axis for axis, (is_reduced, _) in enumerate(runs) if is_reduced]


def _reduced(
    statistic: Statistic, x: Term, axes: Sequence[int], keep: bool, unbiased: bool
) -> Term:
    if not axes:
        raise Inexpressible(f"it takes the `{statistic}` of single values")
    is_global = [*axes] == [*range(1, len(x.shape))] and len(x.shape) <= MAX_AXES
    if is_global and statistic in _POOLS and not x.is_channels_last:
        return Term(_POOLS[statistic], [x])
    names: Any = tuple(axis_of(x, axis) for axis in axes)
    axis: Any = names[0] if len(axes) == 1 else "positions" if is_global else names
    keep = keep or not (is_global or len(axes) == len(x.shape))
    return Term(Reduce(op=statistic, axis=axis, keep=keep, unbiased=unbiased), [x])


def variance(
    x: View, axes: Sequence[int] | None, correction: float, keep: bool, *, root: bool = False
) -> View:
    """With `root`, the standard deviation."""
    if correction in (0, 1):
        return reduce("std" if root else "var", x, axes, keep, unbiased=bool(correction))
    biased = reduce("var", x, axes, keep)
    count = product(x.shape) // product(biased.shape)
    return elementwise.power(
        elementwise.multiply(biased, count / (count - correction)), 1 - root / 2
    )


def vector_norm(x: View, order: float, axes: Sequence[int] | None, keep: bool) -> View:
    if order == 2:
        return reduce("norm", x, axes, keep)
    if not order:
        raise Inexpressible("its order is 0")
    sizes = elementwise.apply(Abs(), x)
    if abs(order) == inf:
        return reduce("max" if order > 0 else "min", sizes, axes, keep)
    return elementwise.power(reduce("sum", elementwise.power(sizes, order), axes, keep), 1 / order)
