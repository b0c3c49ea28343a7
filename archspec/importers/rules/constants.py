"""Constants as values of the graph: learned tokens, fixed tables, and what follows the size."""

from collections.abc import Sequence
from math import ceil

import torch

from archspec.importers.core import sizes
from archspec.importers.core.lowering import module_of
from archspec.importers.core.materialise import reshape
from archspec.importers.core.tables import filling, is_table, table
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest, sized
from archspec.importers.core.views import BATCH, REPEAT, Value, View, as_stored, only_repeats, plain
from archspec.ops.arithmetic import Affine
from archspec.ops.coordinates import Grid
from archspec.ops.shapes import Shape
from archspec.ops.types import Type


def as_constant(value: Const | float) -> Const:
    return value if isinstance(value, Const) else Const(torch.tensor(float(value)))


def scalar(value: Value | float) -> float:
    """The one number that a setting holds."""
    if isinstance(value, View):
        raise Inexpressible("one of its settings depends on the input")
    constant = as_constant(value)
    if not constant.is_uniform:
        raise Inexpressible("it takes one number here, not one for each position")
    return shortest(float(constant.tensor.flatten()[0]))


def known(value: Value) -> Const | None:
    """Its values at the imported size, if they don't depend on the input's."""
    return value if isinstance(value, Const) else value.constant


def lifted(value: Value) -> View:
    """A constant as a term, which holds only what doesn't repeat. A matrix is a sequence."""
    if isinstance(value, View):
        return value
    values = unrepeated(value)
    compact = values.tensor.reshape([size for size in values.shape if size > 1] or [1])
    is_matrix = compact.ndim == 2
    term = table(
        values.holding(compact.T if is_matrix else compact),
        "channels_last" if is_matrix else "channels_first",
    )
    view = reshape(as_stored(term), values.shape).expanded(value.shape)
    view.constant = value
    return view


def lowered(value: View) -> Value:
    """The constant itself, unless its layers learn or follow the input's size."""
    if not value.constant:
        return value
    is_needed = value.constant.learned or value.term.follows_size
    return value if is_needed and not is_table(value.term) else value.constant


def simplest(x: View, constant: Const) -> View:
    """A constant that follows the input's size, as a `grid` if it holds coordinates."""
    shape = [size for size in x.shape if size > 1]
    is_last = shape[-1:] == [2] and not sizes.follows(shape[-1])
    size = shape[:-1] if is_last else shape[1:]
    if len(shape) == 3 and sizes.follows(size) and not constant.learned and x.term.inputs:
        values = constant.tensor.reshape(sizes.fixed(shape)).movedim(-1 if is_last else 0, 0)
        op = Grid(offset=shortest(float(values.flatten()[0])))
        term = Term(op, [filling((1, *size), 0)])
        if term.shape == values.shape and torch.equal(_coordinates(op, size), values.float()):
            grid = plain(term).moved([1], [-1]) if is_last else plain(term)
            x = reshape(grid, x.shape)
    once = constant.tensor[tuple(slice(1 if only_repeats(atoms) else None) for atoms in x.axes)]
    view = View(x.term, x.axes)
    view.constant = constant.holding(once.expand(constant.shape))
    return view


def _coordinates(op: Grid, size: Sequence[int]) -> torch.Tensor:
    shape = (1, *sizes.fixed(size))
    return module_of(op, [Type(shape)])(torch.zeros(1, *shape))[0]  # type: ignore[no-any-return]


def unrepeated(constant: Const, also: Sequence[int] = ()) -> Const:
    """With size 1 along each axis that only repeats. Learned numbers may be equal by chance, so
    for those that is each expanded axis, and any of `also`."""
    values = constant.tensor
    for axis in range(values.ndim):
        if values.shape[axis] > 1 and (
            not constant.learned or axis in also or not values.stride(axis)
        ):
            first = values.narrow(axis, 0, 1)
            values = first if bool((values == first).all()) else values
    return constant.holding(values)


def in_layout_of(x: View, constant: Const) -> Const | None:
    """A constant that broadcasts against a view, rearranged to do so against its term, less the
    batch. There is none if it changes along only a part of one of the term's axes."""
    padded = constant.tensor[(None,) * (x.rank - constant.rank)]
    batch = [] if x.batch_axis is None else [x.batch_axis]
    values = unrepeated(constant.holding(padded), batch).tensor
    split = [
        atom.size if size > 1 else 1
        for atoms, size in zip(x.axes, values.shape, strict=True)
        for atom in atoms
    ]
    atoms = x.atoms
    outside = [i for i, atom in enumerate(atoms) if atom.axis in (BATCH, REPEAT)]
    values = unrepeated(constant.holding(values.reshape(split)), outside).tensor
    if any(values.shape[index] > 1 for index in outside):
        return None
    inside = [atoms.index(atom) for atom in x.stored if atom.axis != BATCH]
    shape = [1] * len(x.term.shape)
    for index in inside:
        shape[atoms[index].axis - 1] *= values.shape[index]
    values = values.permute(*inside, *outside) if atoms else values
    if all(size in (1, whole) for size, whole in zip(shape, x.term.shape, strict=True)):
        return constant.holding(values.reshape(shape))
    return None


def filled(shape: Shape, value: float) -> Value:
    """One number throughout a shape that may follow the input's size."""
    constant = Const(torch.tensor(float(value)).expand(sizes.fixed(tuple(shape))))
    if not sizes.follows(shape):
        return constant
    view = lifted(as_constant(value)).expanded(shape)
    view.constant = constant
    return view


def counting(start: float, stop: float, step: float = 1) -> Value:
    """`arange`, whose bounds may follow the input's size."""
    count = stop - start if step == 1 and isinstance(stop - start, int) else (stop - start) / step
    return evenly_spaced(start, step, ceil(count))


def evenly_spaced(start: float, step: float, count: int) -> Value:
    first, spacing, length = sizes.fixed((start, step, count))
    constant = Const(torch.arange(length) * spacing + first)
    if not sizes.follows((start, step, count)):
        return constant
    term = Term(Grid(), [filling((1, count), 0)])
    if not sizes.same((start, step), (0, 1)):
        term = sized(Affine, [term], mul=step, add=start)
    view = reshape(plain(term), (count,))
    view.constant = constant
    return view
