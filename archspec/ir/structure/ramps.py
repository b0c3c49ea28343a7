"""Values that follow a rule from one repetition to the next, as a schedule of drop rates does.

    [0, 0.0125], [0.025, 0.0375, 0.05]          (start + i) / 80, with starts 0 and 2
    [32, 64, 128]                               32 * 2 ** i
    [0, 3, 0, 3]                                0 if i % 2 == 0 else 3

Each row holds the values of one call's repetitions.
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from math import isclose, lcm
from typing import Any, NamedTuple

from archspec.ir.structure.columns import ABSENT, Column, is_constant, known

_FINEST = 1000


class Ramp(NamedTuple):
    """Rows that are `(start + step · i) / scale`, each with a start of its own."""

    starts: list[Any]
    step: int
    scale: int

    def text(self, start: str, index: str) -> str:
        moved = index if abs(self.step) == 1 else f"{abs(self.step)} * {index}"
        if start == "0" and self.step > 0:
            return moved if self.scale == 1 else f"{moved} / {self.scale}"
        total = f"{start} {'+' if self.step > 0 else '-'} {moved}"
        return total if self.scale == 1 else f"({total}) / {self.scale}"


def ramp_of(rows: Sequence[Column], noise: float = 0) -> Ramp | None:
    """The ramp that gives every value to within `noise`. With none, it is one of whole numbers."""
    points = [[(i, value) for i, value in enumerate(row) if value is not ABSENT] for row in rows]
    types = {type(value) for row in points for _, value in row}
    if not types <= ({int, float} if noise else {int}):
        return None
    # Any two rates lie on some line, so a short row has to lie on a simple one.
    finest = max(_FINEST, 100 * max(map(len, rows)))
    heads = [[(i, Fraction(x).limit_denominator(finest)) for i, x in row[:2]] for row in points]
    step = next(((b - a) / (j - i) for row in heads for (i, a), (j, b) in pairwise(row)), None)
    if not step or (step.denominator > 1 and float not in types):
        return None
    starts = [row[0][1] - step * row[0][0] if row else ABSENT for row in heads]
    for start, row in zip(starts, points, strict=True):
        if not all(isclose(start + step * i, value, rel_tol=0, abs_tol=noise) for i, value in row):
            return None
    scale = lcm(step.denominator, *(start.denominator for start in known(starts)))
    return Ramp([x if x is ABSENT else int(x * scale) for x in starts], int(step * scale), scale)


def alternates(rows: Sequence[Column]) -> bool:
    return all(is_constant(row[0::2]) and is_constant(row[1::2]) for row in rows)


def doubles(rows: Sequence[Column]) -> bool:
    return all(
        type(value) in (int, float) and value == row[0] * 2**i
        for row in rows
        for i, value in enumerate(row)
    )
