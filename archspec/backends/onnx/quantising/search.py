"""Choosing the products to leave in float: the most sensitive ones, until the result is good.

Runs of neighbouring products are tried on integers one at a time, to see how much error each causes
alone. They go back to float in the order of that error for their work, and bisection finds how few
will do.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from math import ceil, inf, sqrt

import numpy as np

from archspec.backends.onnx.quantising.judging import Judge
from archspec.backends.onnx.quantising.planning import Plan
from archspec.backends.onnx.quantising.writing import write_quantised

_MOST_RUNS = 48
_PROBES = 6
"""How many samples show a run's sensitivity."""
_NEAR_THE_BEST = 1.15
"""Where even the weights' rounding alone isn't good, this many times its error has to do."""


def choose_float_products(plan: Plan, judge: Judge, samples: Sequence[np.ndarray]) -> set[str]:
    """The `judge` decides when to stop. `samples` are those of the calibration."""

    @cache
    def shortfall(in_float: frozenset[str]) -> float:
        fidelity = judge.fidelity(write_quantised(plan, in_float).model)
        return fidelity.shortfall if fidelity.keeps_the_function else inf

    if shortfall(frozenset()) <= 1:
        return set()
    allowed = max(1, _NEAR_THE_BEST * shortfall(frozenset(plan.work)))
    if allowed == inf:
        return set(plan.work)
    if shortfall(frozenset()) <= allowed:
        return set()
    runs = _most_sensitive_first(plan, samples)

    def first(count: int) -> frozenset[str]:
        return frozenset().union(*runs[:count])

    count = bisect_left(range(len(runs)), True, 1, key=lambda n: shortfall(first(n)) <= allowed)
    return set(first(count))


def _most_sensitive_first(plan: Plan, samples: Sequence[np.ndarray]) -> list[list[str]]:
    names = list(plan.work)
    length = ceil(len(names) / _MOST_RUNS)
    runs = [names[start : start + length] for start in range(0, len(names), length)]
    probes = [x[:: ceil(len(x) / _PROBES)] for x in samples]
    judge = Judge(write_quantised(plan, names).model.SerializeToString(), probes, samples)
    usual_work = sum(plan.work.values()) / len(runs)

    def gain(run: list[str]) -> float:
        alone = write_quantised(plan, set(names) - set(run)).model
        # Even a layer with few multiply-adds takes time, to move its values.
        work = sum(plan.work[name] for name in run) + usual_work
        return judge.fidelity(alone).shortfall / sqrt(work)

    return sorted(runs, key=gain, reverse=True)
