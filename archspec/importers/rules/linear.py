"""Linear layers and norms, which work over whichever axes the source points them at."""

from collections.abc import Sequence
from math import prod

import torch

from archspec.importers.core.materialise import along, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest
from archspec.importers.core.views import CHANNELS, Atom, Value, View, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import with_axes
from archspec.importers.rules.reductions import reduce
from archspec.importers.rules.windows import weight
from archspec.ops.conv import Conv, Linear
from archspec.ops.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm


def linear(x: Value, matrix: Value, bias: Value | None = None) -> View:
    """Over the last axis; `matrix` is outputs by inputs. At each position it is a 1×1 conv."""
    if isinstance(matrix, View) or isinstance(x, Const):
        raise Inexpressible("only its first operand may depend on the input")
    if len(matrix.shape) != 2:
        raise Inexpressible("its weights aren't one matrix")
    out, batch = matrix.shape[0], plain(x.term).axes[0]
    if bias is not None and (isinstance(bias, View) or bias.shape != (out,)):
        return elementwise.add(linear(x, matrix), bias)
    flat = Linear(out=out, bias=bias is not None)
    if x.axes[:-1] == (batch,) and not x.repeats:
        weights = {"weight": _columns_as_stored(matrix, x), "bias": bias}
        return plain(Term(flat, [x.term], weights))
    term, back = along(x, [-1])
    pointwise = Conv(out=out, kernel=1, bias=bias is not None, round="floor")
    op = pointwise if term.shape[1:] else flat
    filters = matrix.holding(matrix.tensor.reshape(op.weight_shape(term.shape)))
    return back(Term(op, [term], {"weight": filters, "bias": bias}))


def matmul(a: Value, b: Value) -> View:
    if isinstance(a, View) and isinstance(b, View):
        if min(a.rank, b.rank) < 3 or 1 not in (a.shape[-2], b.shape[-1]):
            raise Inexpressible("both of its operands depend on the input")
        # A weighted sum, as in attention pooling.
        product = elementwise.multiply(with_axes(a, [-1]), with_axes(b, [-3]))
        return reduce("sum", product, [-2], keep=False)
    if isinstance(a, Const) and isinstance(b, View):
        return linear(b.swapped(-1, -2), a).swapped(-1, -2)
    assert isinstance(b, Const)
    return linear(a, b.holding(b.tensor.transpose(0, -1)))


def einsum(equation: str, operands: Sequence[Value]) -> View:
    """Of a value and a weight, whose letters are each either summed over or new."""
    given, _, wanted = equation.replace(" ", "").partition("->")
    pairs = sorted(zip(given.split(","), operands, strict=True), key=lambda p: type(p[1]) is Const)
    (own, x), (theirs, matrix) = pairs[0], pairs[-1]
    kept, summed = [c for c in own if c not in theirs], [c for c in own if c in theirs]
    new = [letter for letter in theirs if letter not in own]
    is_linear = len(pairs) == 2 and "." not in equation and sorted(wanted) == sorted(kept + new)
    if not (is_linear and isinstance(x, View) and isinstance(matrix, Const)):
        raise Inexpressible(f"`{equation}` isn't a linear layer")
    x = x.permuted(map(own.index, kept + summed))
    x = reshape(x, (*x.shape[: len(kept)], -1))
    rows = matrix.tensor.permute(*map(theirs.index, new + summed))
    x = linear(x, matrix.holding(rows.reshape(-1, x.shape[-1])))
    x = reshape(x, (*x.shape[:-1], *rows.shape[: len(new)]))
    return x.permuted(map((kept + new).index, wanted))


def _columns_as_stored(matrix: Const, x: View) -> Const:
    """Features that were flattened in another order need no layer: the columns move instead."""
    features = x.axes[-1]
    order = [1 + features.index(atom) for atom in x.stored if atom in features]
    if order == sorted(order):
        return matrix
    columns = matrix.tensor.reshape(-1, *(atom.size for atom in features))
    return matrix.holding(columns.permute(0, *order).flatten(1))


def batch_norm(x: View, weights: dict[str, Value | None], eps: float, momentum: float) -> View:
    """`weights` are by their names in a `state_dict`."""
    given = {name: weight(value) for name, value in weights.items() if value is not None}
    if affine := bool(given.keys() & {"weight", "bias"}):
        ones = torch.ones(x.shape[1])
        given = {"weight": Const(ones), "bias": Const(ones * 0)} | given
    term, back = along(x, [1])
    op = BatchNorm(eps=shortest(eps), momentum=round(momentum, 7), affine=affine)
    return back(Term(op, [term], given))


def normalised(x: View, axes: Sequence[int], eps: float) -> View:
    """To mean 0 and variance 1 over these axes. Idioms add the learned scale and shift."""
    chosen = [atom for axis in axes for atom in x.axes[axis]]
    atoms = View(x.term, [sorted(chosen, key=lambda atom: (atom.axis, -atom.step))]).axes[0]
    channels, eps = x.term.shape[0], shortest(eps)
    spatial = tuple(atom for atom in plain(x.term).atoms if atom.axis > CHANNELS)
    width = prod(atom.size for atom in atoms if atom.axis == CHANNELS)
    is_groups = atoms == (*[Atom(CHANNELS, width)] * (width > 1), *spatial)
    if is_groups and spatial and width == 1:
        return elementwise.apply(InstanceNorm(eps=eps), x)
    if is_groups and (spatial or width < channels):
        return elementwise.apply(GroupNorm(groups=channels // width, eps=eps, affine=False), x)
    term, back = along(x, axes)
    return back(Term(LayerNorm(eps=eps, affine=False), [term]))


def group_norm(x: View, groups: int, eps: float) -> View:
    if x.is_plain:
        return elementwise.apply(GroupNorm(groups=groups, eps=shortest(eps), affine=False), x)
    grouped = reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    return reshape(normalised(grouped, range(2, grouped.rank), eps), x.shape)


def rms_norm(x: View, axes: Sequence[int], scale: Value | None, eps: float) -> View:
    mean_square = reduce("mean", elementwise.power(x, 2), axes, keep=True)
    x = elementwise.multiply(x, elementwise.power(elementwise.add(mean_square, eps), -0.5))
    return rescaled(x, scale, None, by_channel=False)


def rescaled(x: View, scale: Value | None, shift: Value | None, *, by_channel: bool) -> View:
    """A norm's last step. The weights run along the channels, or else along the last axes."""
    for step, value in (elementwise.multiply, scale), (elementwise.add, shift):
        if (constant := weight(value)) is not None:
            x = step(x, per_channel(constant, x) if by_channel else constant)
    return x


def per_channel(constant: Const, x: View) -> Const:
    return constant.holding(constant.tensor.reshape(-1, *[1] * (x.rank - 2)))
