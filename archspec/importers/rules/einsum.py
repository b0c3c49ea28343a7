"""`einsum` as a chain of matrix products, in which attention and linear layers are recognised.

einsum("bhid,bhjd->bhij", q, k)         q @ k.mT
einsum("bchw,oc->bohw", x, weight)      conv: {kernel: 1}
"""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules.axes import permuted, reshaped_value
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.linear import matmul
from archspec.importers.rules.reductions import reduce


class _Factor(NamedTuple):
    """An operand, with a letter for each of its axes."""

    letters: str
    value: Value

    def in_order(self, letters: Sequence[str]) -> Value:
        return permuted(self.value, [self.letters.index(letter) for letter in letters])


def einsum(equation: str, operands: Sequence[Value]) -> View:
    """`torch.einsum`: the operands are multiplied pair by pair, and spare letters summed over."""
    subscripts, wanted = _parse(equation, [x.rank for x in operands])
    if any(len(set(letters)) < len(letters) for letters in subscripts):
        raise Inexpressible(f"`{equation}` takes a diagonal")
    factors = [_Factor(*pair) for pair in zip(subscripts, operands, strict=True)]
    factors.sort(key=lambda factor: isinstance(factor.value, Const))  # Weights come last.
    result = factors.pop(0)
    while factors:
        factor = factors.pop(0)
        needed = wanted + "".join(later.letters for later in factors)
        result = _multiplied(result, factor, needed)
    result = _summed(result, wanted)
    return lifted(result.value).permuted(map(result.letters.index, wanted))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelled out."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    dotted_ranks = [
        rank - len(letters.replace("...", "")) if "..." in letters else 0
        for letters, rank in zip(written, ranks, strict=True)
    ]
    unused = "".join(letter for letter in ascii_uppercase if letter not in equation)
    dots = unused[: max(dotted_ranks)]
    subscripts = [
        letters.replace("...", dots[len(dots) - rank :])
        for letters, rank in zip(written, dotted_ranks, strict=True)
    ]
    if arrow:
        return subscripts, right.replace("...", dots)
    used_once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    return subscripts, dots + "".join(used_once)


def _summed(factor: _Factor, needed: str) -> _Factor:
    """The factor summed over the letters that aren't needed."""
    axes = [axis for axis, letter in enumerate(factor.letters) if letter not in needed]
    if not axes:
        return factor
    kept = "".join(letter for letter in factor.letters if letter in needed)
    return _Factor(kept, reduce("sum", lifted(factor.value), axes, keep=False))


def _multiplied(left: _Factor, right: _Factor, needed: str) -> _Factor:
    """The product of two factors as one batched `matmul`. Only the `needed` letters stay."""
    left = _summed(left, right.letters + needed)
    right = _summed(right, left.letters + needed)
    common = [letter for letter in left.letters if letter in right.letters]
    batch = [letter for letter in common if letter in needed]
    inner = [letter for letter in common if letter not in needed]
    rows = [letter for letter in left.letters if letter not in common]
    columns = [letter for letter in right.letters if letter not in common]
    a = left.in_order(batch + rows + inner)
    b = right.in_order(batch + inner + columns)
    start = len(batch)
    rows_end, inner_end = start + len(rows), start + len(inner)
    product = matmul(_as_matrices(a, start, rows_end), _as_matrices(b, start, inner_end))
    shape = (*product.shape[:start], *a.shape[start:rows_end], *b.shape[inner_end:])
    return _Factor("".join(batch + rows + columns), reshape(product, shape))


def _as_matrices(x: Value, start: int, split: int) -> Value:
    """`x` with the axes from `start` to `split` as rows, and those after them as columns."""
    if isinstance(x, Const):
        return reshaped_value(x, (*x.shape[:start], x.tensor.shape[start:split].numel(), -1))
    return x.flattened(split, x.rank).flattened(start, split)
