"""Linear layers and other products, over whichever axes the source points them at."""

from collections.abc import Sequence
from string import ascii_uppercase

from archspec.importers.core.arranging import along, is_sequence
from archspec.importers.core.materialise import materialise_last, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import CHANNELS, Value, View, as_stored, plain
from archspec.importers.rules import elementwise
from archspec.importers.rules.attention import attended
from archspec.importers.rules.axes import permuted, reshaped_value, transposed, unsqueezed, without
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.products import product
from archspec.importers.rules.reductions import reduce
from archspec.ops.conv import Conv
from archspec.ops.layout import Flatten
from archspec.ops.linear import Linear


def linear(x: Value, matrix: Value, bias: Value | None = None) -> View:
    """Over the last axis; `matrix` is outputs by inputs. On a map it is a 1×1 conv."""
    x = lifted(x)
    if isinstance(matrix, View) or matrix.rank != 2:
        result = matmul(x, transposed(matrix) if matrix.rank > 1 else matrix)
        return result if bias is None else elementwise.add(result, bias)
    out, batch = matrix.shape[0], plain(x.term).axes[0]
    if bias is not None and (isinstance(bias, View) or bias.shape != (out,)):
        return elementwise.add(linear(x, matrix), bias)
    op: Conv | Linear = Linear(out=out, bias=bias is not None)
    if x.axes[:-1] == (batch,) and not x.repeats and x.term.shape:
        weights = {"weight": _columns_as_stored(matrix, x), "bias": bias}
        flat = Term(Flatten(), [x.term]) if x.term.is_channels_last else x.term
        return plain(Term(op, [flat], weights))
    if is_sequence(x) and x.axes[-1] != plain(x.term).axes[1]:
        x = as_stored(materialise_last(x))
    term, back = along(x, [-1])
    if term.is_channels_last or (term.shape[1:] and x.rank == 3 and x.axes[1]):
        op = op.model_copy(update={"per_position": True})
    elif term.shape[1:]:
        op = Conv(out=out, kernel=1, bias=bias is not None, round="floor")
        matrix = matrix.holding(matrix.tensor.reshape(op.weight_shape(term.type.shape)))
    return back(Term(op, [term], {"weight": matrix, "bias": bias}))


def matmul(a: Value, b: Value) -> View:
    if b.rank == 1:
        return without(matmul(a, unsqueezed(b, -1)), [-1])
    if a.rank == 1:
        return without(matmul(unsqueezed(a, 0), b), [-2])
    if isinstance(b, Const) and set(b.shape[:-2]) <= {1} and b.rank <= a.rank:
        return linear(a, b.holding(b.tensor.reshape(b.shape[-2:]).T))
    if isinstance(a, Const) and set(a.shape[:-2]) <= {1} and a.rank <= b.rank:
        return matmul(transposed(b), transposed(a)).swapped(-1, -2)
    a, b = lifted(a), lifted(b)
    if backwards := attended(b.swapped(-1, -2), a.swapped(-1, -2)):
        return backwards.swapped(-1, -2)
    return attended(a, b) or product(a, b)


def einsum(equation: str, operands: Sequence[Value]) -> View:
    """As a chain of matrix products, in which attention and linear layers show."""
    given, wanted = _letters(equation, [x.rank for x in operands])
    if any(len({*own}) < len(own) for own in given):
        raise Inexpressible(f"`{equation}` takes a diagonal")
    pairs = sorted(zip(given, operands, strict=True), key=lambda pair: type(pair[1]) is Const)
    (own, x), *others = pairs
    while others:
        (theirs, other), *others = others
        needed = wanted + "".join(letters for letters, _ in others)
        own, x = _multiplied(*_summed(own, x, theirs + needed), theirs, other, needed)
    own, x = _summed(own, x, wanted)
    return lifted(x).permuted(map(own.index, wanted))


def _letters(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with `...` spelled out."""
    left, arrow, wanted = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in ascii_uppercase if letter not in equation)
    counts = [rank - len(own) + 3 for own, rank in zip(left.split(","), ranks, strict=True)]
    counts = [n if "..." in own else 0 for own, n in zip(left.split(","), counts, strict=True)]
    dots = spare[: max(counts)]
    given = [
        own.replace("...", dots[len(dots) - count :])
        for own, count in zip(left.split(","), counts, strict=True)
    ]
    lone = "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return given, wanted.replace("...", dots) if arrow else dots + lone


def _summed(own: str, x: Value, needed: str) -> tuple[str, Value]:
    """Over the letters that nothing needs."""
    axes = [axis for axis, letter in enumerate(own) if letter not in needed]
    kept = "".join(letter for letter in own if letter in needed)
    return kept, reduce("sum", lifted(x), axes, keep=False) if axes else x


def _multiplied(own: str, a: Value, theirs: str, b: Value, needed: str) -> tuple[str, View]:
    theirs, b = _summed(theirs, b, own + needed)
    shared = [c for c in own if c in theirs and c in needed]
    inner = [c for c in own if c in theirs and c not in needed]
    rows, columns = [c for c in own if c not in theirs], [c for c in theirs if c not in own]
    a = permuted(a, [own.index(c) for c in shared + rows + inner])
    b = permuted(b, [theirs.index(c) for c in shared + inner + columns])
    lead, split = len(shared), len(shared) + len(rows)
    sizes = *a.shape[lead:split], *b.shape[lead + len(inner) :]
    result = matmul(_as_matrices(a, lead, split), _as_matrices(b, lead, lead + len(inner)))
    return "".join(shared + rows + columns), reshape(result, (*result.shape[:lead], *sizes))


def _as_matrices(x: Value, lead: int, split: int) -> Value:
    if isinstance(x, Const):
        return reshaped_value(x, (*x.shape[:lead], x.tensor.shape[lead:split].numel(), -1))
    return View(x.term, [*x.axes[:lead], sum(x.axes[lead:split], ()), sum(x.axes[split:], ())])


def _columns_as_stored(matrix: Const, x: View) -> Const:
    """Features that were flattened in another order need no layer: the columns move instead."""
    features = x.axes[-1]
    held = sorted(x.stored, key=lambda a: x.term.is_channels_last and a.axis == CHANNELS)
    order = [1 + features.index(atom) for atom in held if atom in features]
    if order == sorted(order):
        return matrix
    columns = matrix.tensor.reshape(-1, *(int(atom.size) for atom in features))
    return matrix.holding(columns.permute(0, *order).flatten(1))
