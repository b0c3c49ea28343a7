"""Linear layers and matrix products, over whichever axes the source points them at.

F.linear(x.flatten(1), w)                   linear
F.linear(x.permute(0, 2, 3, 1), w)          conv: {kernel: 1}
a @ b, where both depend on the input       attention, or else einsum
"""

from archspec.importers.core.arranging import along, is_sequence
from archspec.importers.core.materialise import materialise_last
from archspec.importers.core.terms import Const, Term
from archspec.importers.core.views import CHANNELS, Value, View, as_stored, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.attention import attended
from archspec.importers.rules.axes import transposed, unsqueezed, without
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.products import product
from archspec.ops.conv import Conv
from archspec.ops.layout import Flatten
from archspec.ops.linear import Linear


def linear(x: Value, matrix: Value, bias: Value | None = None) -> View:
    """`F.linear`: it works over the last axis, and `matrix` is outputs by inputs."""
    x = lifted(x)
    if isinstance(matrix, View) or matrix.rank != 2:
        result = matmul(x, transposed(matrix) if matrix.rank > 1 else matrix)
        return result if bias is None else elementwise.add(result, bias)
    out, batch = matrix.shape[0], plain(x.term).axes[0]
    if bias is not None and (isinstance(bias, View) or bias.shape != (out,)):
        return elementwise.add(linear(x, matrix), bias)
    op: Conv | Linear = Linear(out=out, bias=bias is not None)
    is_flattened = x.axes[:-1] == (batch,) and not x.repeats and x.term.shape
    if is_flattened:
        weights = {"weight": _columns_as_stored(matrix, x), "bias": bias}
        flat = Term(Flatten(), [x.term]) if x.term.is_channels_last else x.term
        return plain(Term(op, [flat], weights))
    if is_sequence(x) and x.axes[-1] != plain(x.term).axes[1]:
        x = as_stored(materialise_last(x))
    term, back = along(x, [-1])
    has_positions = len(term.shape) > 1
    if term.is_channels_last or (has_positions and x.rank == 3 and x.axes[1]):
        op = op.model_copy(update={"per_position": True})
    elif has_positions:
        op = Conv(out=out, kernel=1, bias=bias is not None, round="floor")
        matrix = matrix.holding(matrix.tensor.reshape(op.weight_shape(term.type.shape)))
    return back(Term(op, [term], {"weight": matrix, "bias": bias}))


def matmul(a: Value, b: Value) -> View:
    """`a @ b`: a linear layer if one is a constant matrix, else attention or a plain product."""
    if b.rank == 1:
        return without(matmul(a, unsqueezed(b, -1)), [-1])
    if a.rank == 1:
        return without(matmul(unsqueezed(a, 0), b), [-2])
    if isinstance(b, Const) and set(b.shape[:-2]) <= {1} and b.rank <= a.rank:
        return linear(a, b.holding(b.tensor.reshape(b.shape[-2:]).T))
    if isinstance(a, Const) and set(a.shape[:-2]) <= {1} and a.rank <= b.rank:
        return matmul(transposed(b), transposed(a)).swapped(-1, -2)
    a, b = lifted(a), lifted(b)
    transposed_attention = attended(b.swapped(-1, -2), a.swapped(-1, -2))
    if transposed_attention:
        return transposed_attention.swapped(-1, -2)
    return attended(a, b) or product(a, b)


def _columns_as_stored(matrix: Const, x: View) -> Const:
    """The matrix with its columns in the order in which the view's term holds the features.

    So features that the source flattened in another order need no layout layer.
    """
    features = x.axes[-1]
    held = x.stored
    if x.term.is_channels_last:
        held.sort(key=lambda atom: atom.axis == CHANNELS)
    order = [1 + features.index(atom) for atom in held if atom in features]
    if order == sorted(order):
        return matrix
    columns = matrix.tensor.reshape(-1, *(int(atom.size) for atom in features))
    return matrix.holding(columns.permute(0, *order).flatten(1))
