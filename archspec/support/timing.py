"""Timing several things fairly on a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from time import perf_counter

_TURN_SECONDS = 0.1


def take_turns(
    jobs: Mapping[str, Callable[[], object]],
    seconds: float,
    least: int = 3,
    progress: Callable[[float], None] = lambda share: None,
    clock: Callable[[], float] = perf_counter,
) -> dict[str, list[float]]:
    """Each job's times over about `seconds` in all, and at least `least` turns, after a warm-up.

    Short turns spread any disturbance over all the jobs.
    """
    for job in jobs.values():
        job()
    times: dict[str, list[float]] = {name: [] for name in jobs}
    start, turns, share = clock(), 0, 0.0
    while share < 1:
        for name, job in jobs.items():
            turn = end = clock()
            while end - turn < _TURN_SECONDS:
                began = clock()
                job()
                end = clock()
                times[name].append(end - began)
        turns += 1
        share = min((clock() - start) / seconds, turns / least, 1)
        progress(share)
    return times
