"""Means, sums and the like, over any axes of a view."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from archspec.importers.core.materialise import MIXES_SAMPLES, materialise, reshaped
from archspec.importers.core.terms import Inexpressible, Term
from archspec.importers.core.views import BATCH, CHANNELS, Atom, View, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import slice_of, without
from archspec.ops.activation import Abs
from archspec.ops.adaptive import GlobalAvgPool, GlobalMaxPool
from archspec.ops.arithmetic import Reduce
from archspec.ops.layout import Slice
from archspec.ops.merge import Add
from archspec.ops.shapes import axis_names, replaced

Statistic = Literal["mean", "max", "sum"]

_MOST_ADDENDS = 4
"""A sum over this few groups of channels is an `add` of slices, which holds at any input size."""


def reduce(statistic: Statistic, x: View, axes: Sequence[int] | None, keep: bool) -> View:
    """Without `axes`, over all of them."""
    axes = sorted({axis % x.rank for axis in axes or range(x.rank)})
    if any(atom.axis == BATCH for axis in axes for atom in x.axes[axis]):
        raise Inexpressible(MIXES_SAMPLES)
    if x.repeats:
        x = plain(materialise(x))
    spatial = {atom for atom in x.atoms if atom.axis > CHANNELS}
    # At size 1 the spatial axes have no atoms, but the pool is needed at other input sizes.
    is_global = bool(spatial) or (x.is_plain and axes == list(range(2, x.rank)))
    if statistic != "sum" and is_global and spatial <= {a for axis in axes for a in x.axes[axis]}:
        pool = GlobalAvgPool() if statistic == "mean" else GlobalMaxPool()
        x = x.carried(Term(pool, [x.term]), dict.fromkeys(spatial, 1))
    for axis in axes:
        while x.axes[axis]:
            x = _reduced(statistic, x, x.axes[axis][0])
    return x if keep else without(x, axes)


def _reduced(statistic: Statistic, x: View, atom: Atom) -> View:
    term, size = x.term, x.term.shape[atom.axis - 1]
    if atom.size == size:
        term = Term(Reduce(op=statistic, axis=axis_names(term.shape)[atom.axis - 1]), [term])
    elif statistic == "sum" and atom.size <= _MOST_ADDENDS and atom.size * atom.step == size:
        name = axis_names(term.shape)[atom.axis - 1]
        cuts = [Slice(start=at, end=at + atom.step, axis=name) for at in range(0, size, atom.step)]
        term = Term(Add(), [slice_of(term, cut) for cut in cuts])
    else:
        inner = atom.step * prod(term.shape[atom.axis :])
        term = reshaped(term, (prod(term.shape) // atom.size // inner, atom.size, inner))
        term = Term(Reduce(op=statistic, axis="height"), [term])
        term = reshaped(term, replaced(x.term.shape, atom.axis - 1, size // atom.size))
    return x.carried(term, {atom: 1})


def least(x: View, axes: Sequence[int] | None, keep: bool) -> View:
    return elementwise.multiply(reduce("max", elementwise.multiply(x, -1), axes, keep), -1)


def variance(x: View, axes: Sequence[int] | None, correction: float, keep: bool) -> View:
    centred = elementwise.subtract(x, reduce("mean", x, axes, keep=True))
    mean = reduce("mean", elementwise.power(centred, 2), axes, keep)
    count = prod(x.shape) // prod(mean.shape)
    return elementwise.multiply(mean, count / (count - correction))


def vector_norm(x: View, order: float, axes: Sequence[int] | None, keep: bool) -> View:
    if order <= 0:
        raise Inexpressible(f"its order is {order}")
    sizes = x if order == 2 else elementwise.apply(Abs(), x)
    if order == float("inf"):
        return reduce("max", sizes, axes, keep)
    return elementwise.power(reduce("sum", elementwise.power(sizes, order), axes, keep), 1 / order)
