"""Constants as values of the graph: learned tokens, fixed tables, and what follows the size."""

from collections.abc import Sequence
from math import ceil

import torch

from archspec.importers.core import sizes
from archspec.importers.core.materialise import materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest, sized
from archspec.importers.core.views import BATCH, REPEAT, Value, View, plain
from archspec.ops.arithmetic import Affine
from archspec.ops.coordinates import Grid
from archspec.ops.learned import Parameter
from archspec.ops.shapes import Shape
from archspec.ops.types import Layout, in_layout

LOWEST = -1e30
"""At or below this, a number stands for −∞, which neither a spec nor its weights can hold."""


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
    """A constant as a `parameter`, which holds only what doesn't repeat."""
    if isinstance(value, View):
        return value
    values = unrepeated(value)
    shape = tuple(size for size in values.shape if size > 1) or (1,)
    term = parameter(values.holding(values.tensor.reshape(shape)))
    view = reshape(plain(term), values.shape).expanded(value.shape)
    view.constant = value
    return view


def lowered(value: View) -> Value:
    """The constant itself, where a view only arranges one."""
    is_table = value.term.is_constant and not value.term.inputs and value.term.weights
    repeats = [atom.size for atom in value.atoms if atom.axis != REPEAT]
    return value.constant if is_table and value.constant and not sizes.follows(repeats) else value


def parameter(values: Const, layout: Layout = "channels_first") -> Term:
    """`values` have the channels first."""
    order = in_layout(tuple(range(values.rank)), layout)
    stored = values.tensor.permute(order).float().clamp(LOWEST, -LOWEST)
    op = Parameter(shape=tuple(stored.shape), layout=layout)
    return Term(op, [], {"weight": values.holding(stored)})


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
    term = Term(Grid(), [materialise(lifted(as_constant(0)).expanded((1, 1, count)))])
    if not sizes.same((start, step), (0, 1)):
        term = sized(Affine, [term], mul=step, add=start)
    view = reshape(plain(term), (count,))
    view.constant = constant
    return view
