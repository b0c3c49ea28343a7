"""Sequence alignment, by dynamic programming.

    conv  norm  relu  -
    conv  -     relu  pool

Items that stand above each other are paired, and a dash marks a gap.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def aligned(
    ours: Sequence[T], theirs: Sequence[T], likeness: Callable[[T, T], float]
) -> list[tuple[T | None, T | None]]:
    """The pairing in order with the greatest sum of likeness. Items of no likeness stay single."""
    best = [[0.0] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for i in reversed(range(len(ours))):
        for j in reversed(range(len(theirs))):
            paired = best[i + 1][j + 1] + likeness(ours[i], theirs[j])
            best[i][j] = max(paired, best[i + 1][j], best[i][j + 1])
    pairs: list[tuple[T | None, T | None]] = []
    i = j = 0
    while i < len(ours) and j < len(theirs):
        score = likeness(ours[i], theirs[j])
        if score and best[i][j] == best[i + 1][j + 1] + score:
            pairs.append((ours[i], theirs[j]))
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            pairs.append((ours[i], None))
            i += 1
        else:
            pairs.append((None, theirs[j]))
            j += 1
    return [*pairs, *((our, None) for our in ours[i:]), *((None, their) for their in theirs[j:])]
