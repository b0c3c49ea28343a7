"""Constants as values of the graph: learned tokens, fixed tables, and what follows the size.

A constant usually becomes a layer's weight. It is *lifted* to a view of a term where it must be a
value of its own, or where its shape follows the input's size:

    cls_token.expand(B, -1, -1)             parameter
    torch.zeros(B, 8, H, W)                 fill
    torch.arange(W)                         grid

Such a view keeps its numbers at the imported size in `constant`.
"""

from collections.abc import Sequence
from math import ceil

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.constant_tables import filling, is_table, table
from archspec.importers.core.materialise import reshape
from archspec.importers.core.operator_modules import module_of
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest, sized
from archspec.importers.core.views import BATCH, REPEAT, Value, View, as_stored, only_repeats, plain
from archspec.ops.arithmetic import Affine
from archspec.ops.coordinates import Grid
from archspec.ops.shapes import Shape
from archspec.ops.types import Type

WEIGHTS_FROM_INPUT = "its weights depend on the input"


def as_weight(value: Value | None) -> Const | None:
    """An operand as a layer's weight, which must not depend on the input."""
    if not isinstance(value, View):
        return value
    if value.constant is None:
        raise Inexpressible(WEIGHTS_FROM_INPUT)
    return value.constant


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
    """A tensor's numbers at the imported size, or None if they depend on the input's."""
    return value if isinstance(value, Const) else value.constant


def lifted(value: Value) -> View:
    """Any value as a view. A constant becomes a table, which holds only what doesn't repeat."""
    if isinstance(value, View):
        return value
    values = unrepeated(value)
    compact = values.tensor.reshape([size for size in values.shape if size > 1] or [1])
    if compact.ndim == 2:  # A matrix is most likely a sequence of tokens.
        term = table(values.holding(compact.T), "channels_last")
    else:
        term = table(values.holding(compact))
    view = reshape(as_stored(term), values.shape).expanded(value.shape)
    view.constant = value
    return view


def lowered(value: View) -> Value:
    """A lifted view folded back to its `Const`, unless its layers learn or follow the size."""
    if not value.constant:
        return value
    is_needed = value.constant.learned or value.term.follows_size
    return value if is_needed and not is_table(value.term) else value.constant


def simplest(x: View, constant: Const) -> View:
    """A lifted view that knows its numbers, `constant`. Coordinates become a `grid`."""
    x = _as_grid(x, constant) or x
    first_copy = tuple(slice(1) if only_repeats(atoms) else slice(None) for atoms in x.axes)
    view = View(x.term, x.axes)
    view.constant = constant.holding(constant.tensor[first_copy].expand(constant.shape))
    return view


def _as_grid(x: View, constant: Const) -> View | None:
    """The view as a `grid` layer, if it holds the two coordinates of each position of a map."""
    shape = [size for size in x.shape if size > 1]
    has_pairs_last = shape[-1:] == [2] and not traced_sizes.follows(shape[-1])
    size = shape[:-1] if has_pairs_last else shape[1:]
    if len(shape) != 3 or not traced_sizes.follows(size) or constant.learned or not x.term.inputs:
        return None
    values = constant.tensor.reshape(traced_sizes.fixed(shape))
    if has_pairs_last:
        values = values.movedim(-1, 0)
    op = Grid(offset=shortest(float(values.flatten()[0])))
    term = Term(op, [filling((1, *size), 0)])
    if term.shape != values.shape or not torch.equal(_coordinates(op, size), values.float()):
        return None
    grid = plain(term).moved([1], [-1]) if has_pairs_last else plain(term)
    return reshape(grid, x.shape)


def _coordinates(op: Grid, size: Sequence[int]) -> torch.Tensor:
    shape = (1, *traced_sizes.fixed(size))
    return module_of(op, [Type(shape)])(torch.zeros(1, *shape))[0]  # type: ignore[no-any-return]


def unrepeated(constant: Const, also: Sequence[int] = ()) -> Const:
    """The constant with size 1 along each axis that only repeats.

    Learned numbers may be equal by chance. So for those, only expanded axes and `also` count.
    """
    values = constant.tensor
    for axis in range(values.ndim):
        may_shrink = not constant.learned or axis in also or values.stride(axis) == 0
        if may_shrink and values.shape[axis] > 1:
            first = values.narrow(axis, 0, 1)
            if (values == first).all():
                values = first
    return constant.holding(values)


def in_layout_of(x: View, constant: Const) -> Const | None:
    """A constant that broadcasts against a view, rearranged to broadcast against the view's term.

    The result has no batch axis. It is None if the constant changes along the batch, along copies,
    or along only a part of one of the term's axes.
    """
    padded = constant.tensor[(None,) * (x.rank - constant.rank)]
    batch = [] if x.batch_axis is None else [x.batch_axis]
    values = unrepeated(constant.holding(padded), batch).tensor
    # Give each atom an axis of its own.
    split = []
    for atoms_of_axis, size in zip(x.axes, values.shape, strict=True):
        split += [atom.size if size > 1 else 1 for atom in atoms_of_axis]
    atoms = x.atoms
    outside = [index for index, atom in enumerate(atoms) if atom.axis in (BATCH, REPEAT)]
    values = unrepeated(constant.holding(values.reshape(split)), outside).tensor
    if any(values.shape[index] > 1 for index in outside):
        return None
    # Put those axes in the term's order, and join them as the term does.
    inside = [atoms.index(atom) for atom in x.stored if atom.axis != BATCH]
    shape = [1] * len(x.term.shape)
    for index in inside:
        shape[atoms[index].axis - 1] *= values.shape[index]
    if any(size not in (1, whole) for size, whole in zip(shape, x.term.shape, strict=True)):
        return None
    if atoms:
        values = values.permute(*inside, *outside)
    return constant.holding(values.reshape(shape))


def filled(shape: Shape, value: float) -> Value:
    """One number throughout a shape that may follow the input's size."""
    constant = Const(torch.tensor(float(value)).expand(traced_sizes.fixed(tuple(shape))))
    if not traced_sizes.follows(shape):
        return constant
    view = lifted(as_constant(value)).expanded(shape)
    view.constant = constant
    return view


def counting(start: float, stop: float, step: float = 1) -> Value:
    """`arange`, whose bounds may follow the input's size."""
    span = stop - start
    count = span if step == 1 and isinstance(span, int) else span / step
    return evenly_spaced(start, step, ceil(count))


def evenly_spaced(start: float, step: float, count: int) -> Value:
    """`count` numbers from `start` on. Any of the three may follow the input's size."""
    first, spacing, length = traced_sizes.fixed((start, step, count))
    constant = Const(torch.arange(length) * spacing + first)
    if not traced_sizes.follows((start, step, count)):
        return constant
    term = Term(Grid(), [filling((1, count), 0)])
    if not traced_sizes.same((start, step), (0, 1)):
        term = sized(Affine, [term], mul=step, add=start)
    view = reshape(plain(term), (count,))
    view.constant = constant
    return view
