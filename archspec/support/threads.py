"""Doing many jobs that wait for files or run outside Python's lock, as decoding does."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from time import perf_counter
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_THREADS = 16
_TRIAL_JOBS, _QUICK_SECONDS = 8, 0.001


def in_threads(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """The results in order, of which only a few are made ahead of their use.

    Quick jobs are mostly Python, so threads would only fight over its lock: those run in this one.
    """
    jobs, quickest = iter(jobs), float("inf")
    for job in islice(jobs, _TRIAL_JOBS):
        start = perf_counter()
        result = work(job)
        quickest = min(quickest, perf_counter() - start)
        yield result
    if quickest < _QUICK_SECONDS:
        yield from map(work, jobs)
        return
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, what hasn't begun is dropped.
