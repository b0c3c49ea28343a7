"""Successive halving: all candidates get a short run, and the best of them a longer one.

Each run is whole, with a learning rate that falls to 0. Scores taken in the middle of a long run
swing by several points, and would rank the candidates by luck.
"""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Literal, NamedTuple, TypeVar, get_args

Finish = Literal["best", "front", "all"]
"""Which candidates get the full number of epochs."""
FINISHES: tuple[Finish, ...] = get_args(Finish)

_FACTOR = 4
"""Each round has this many times the epochs of the one before, and so much fewer candidates."""
_LEAST_FOR_TWO_ROUNDS, _LEAST_FOR_THREE = 4, 9
_LEAST_STEPS = 100

T = TypeVar("T")


class Job(NamedTuple):
    """A run of the candidate with this key."""

    key: str
    epochs: int


def rounds(count: int, epochs: int, steps_an_epoch: int, finish: Finish) -> list[int]:
    """The epochs of each round, for so many candidates."""
    if finish == "all" or count < _LEAST_FOR_TWO_ROUNDS:
        return [epochs]
    middle = max(round(epochs / _FACTOR), 1)
    first = max(round(middle / _FACTOR), ceil(_LEAST_STEPS / steps_an_epoch))
    if count < _LEAST_FOR_THREE or first > middle / 2:
        first = middle
    return sorted({first, middle, epochs})


def open_jobs(
    costs: Mapping[str, float],
    lengths: Sequence[int],
    scores: Mapping[Job, float | None],
    finish: Finish,
) -> list[Job]:
    """What is still to do in the earliest round that isn't over.

    `costs` has each candidate's by its key, and `scores` those of the jobs that have ended. The
    place of a candidate that fails, and so has None, goes to the next best.
    """
    chosen = list(costs)
    for number, epochs in enumerate(lengths):
        jobs = [Job(key, epochs) for key in chosen]
        if waiting := [job for job in jobs if job not in scores]:
            return waiting
        later = lengths[number + 1 :]
        results = {}
        for job in jobs:
            fails_later = any(scores.get(Job(job.key, length), 0) is None for length in later)
            if (score := scores[job]) is not None and not fails_later:
                results[job.key] = costs[job.key], score
        ranked = sorted(results, key=lambda key: (-results[key][1], costs[key]))
        chosen = ranked[: ceil(len(costs) / _FACTOR ** (number + 1))]
        if finish == "front" or len(later) > 1:  # After the shortest runs, it says too little.
            chosen += [key for key in pareto_front(results) if key not in chosen]
    return []


def pareto_front(points: Mapping[T, tuple[float, float]]) -> list[T]:
    """Of pairs of a cost and a score, those that beat every cheaper one; the cheapest first."""
    front: list[T] = []
    for name in sorted(points, key=lambda name: (points[name][0], -points[name][1])):
        if not front or points[name][1] > points[front[-1]][1]:
            front.append(name)
    return front
