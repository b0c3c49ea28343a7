"""Values that follow a rule from one repetition to the next, as a schedule of drop rates does.

    [0, 0.0125], [0.025, 0.0375, 0.05]          (start + i) / 80, with starts 0 and 2
    [32, 64, 128]                               32 * 2 ** i
    [0, 3, 0, 3]                                0 if i % 2 == 0 else 3

Each row holds the values of one call's repetitions.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import isclose, lcm
from typing import Any, NamedTuple

from archspec.ir.structure.columns import ABSENT, Column, is_constant, known, map_known

_LARGEST_DENOMINATOR = 1000


class Ramp(NamedTuple):
    """Arithmetic progressions `(start + step · i) / scale`, with a start for each row."""

    starts: list[Any]
    step: int
    scale: int

    def text(self, start: str, index: str) -> str:
        """The formula, with this text for the start and for `i`."""
        offset = index if abs(self.step) == 1 else f"{abs(self.step)} * {index}"
        if start == "0" and self.step > 0:
            return offset if self.scale == 1 else f"{offset} / {self.scale}"
        sign = "+" if self.step > 0 else "-"
        total = f"{start} {sign} {offset}"
        return total if self.scale == 1 else f"({total}) / {self.scale}"


def ramp_of(rows: Sequence[Column], noise: float = 0) -> Ramp | None:
    """The ramp that gives every value to within `noise`. With none, it is one of whole numbers."""
    types = {type(value) for row in rows for value in known(row)}
    if not types <= ({int, float} if noise else {int}):
        return None
    # Any two rates lie on some line, so a short row has to lie on a simple one.
    largest_denominator = max(_LARGEST_DENOMINATOR, 100 * max(map(len, rows)))

    def rounded(value: float) -> Fraction:
        return Fraction(value).limit_denominator(largest_denominator)

    points_of_rows = [_points(row) for row in rows]
    first_two = next((points[:2] for points in points_of_rows if len(points) > 1), None)
    if first_two is None:
        return None
    (i, first), (j, second) = first_two
    step = (rounded(second) - rounded(first)) / (j - i)
    if step == 0 or (step.denominator > 1 and float not in types):
        return None
    starts = []
    for points in points_of_rows:
        if not points:
            starts.append(ABSENT)
            continue
        i, first = points[0]
        start = rounded(first) - step * i
        if not all(isclose(start + step * i, x, rel_tol=0, abs_tol=noise) for i, x in points):
            return None
        starts.append(start)
    scale = lcm(step.denominator, *(start.denominator for start in known(starts)))
    return Ramp(map_known(lambda start: int(start * scale), starts), int(step * scale), scale)


def _points(row: Column) -> list[tuple[int, Any]]:
    return [(i, value) for i, value in enumerate(row) if value is not ABSENT]


def alternates(rows: Sequence[Column]) -> bool:
    """Whether each row has one value at all even places, and one at all odd ones."""
    return all(is_constant(row[0::2]) and is_constant(row[1::2]) for row in rows)


def doubles(rows: Sequence[Column]) -> bool:
    """Whether each value is twice the one before it."""
    return all(
        type(value) in (int, float) and value == row[0] * 2**i
        for row in rows
        for i, value in enumerate(row)
    )
