"""Meeting a budget of latency: choices are made for a guessed cost, and then timed."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from archspec.passes.pruning.choice import Choice, Chooser
from archspec.passes.pruning.narrowing import narrow
from archspec.passes.rewriter import Model
from archspec.runtime.profiling.runners import Runners
from archspec.support.timing import take_turns

MOST_TRIALS = 7
_SECONDS_A_TRIAL = 1.0
_LOW, _AIM, _HIGH = 0.9, 0.94, 0.97
"""Shares of the budget. What is left above the highest is a margin for the noise of timing."""


class Trial(NamedTuple):
    """A choice, and its time as a `share` of the original's."""

    choice: Choice
    share: float


class Stopwatch:
    """Times one sample in ONNX Runtime, as `bench` does. `seconds` are the original's.

    A choice takes turns with the original, so that a busy machine slows both.
    """

    def __init__(self, model: Model, chooser: Chooser) -> None:
        self._model, self._channels = model, chooser.channels
        self._original = Runners(model.graph, model.tensors, 1).onnx()
        self.seconds = median(take_turns({"old": self._original}, _SECONDS_A_TRIAL)["old"])

    def share(self, choice: Choice) -> float:
        model = narrow(self._model, self._channels, choice.units, choice.blocks)
        runs = {"old": self._original, "new": Runners(model.graph, model.tensors, 1).onnx()}
        times = take_turns(runs, _SECONDS_A_TRIAL)
        return median(times["new"]) / median(times["old"])


def fastest_enough(chooser: Chooser, share: float, measure: Callable[[Choice], float]) -> Trial:
    """The largest choice found that takes at most this share of the time; else the cheapest.

    This is regula falsi on the guessed cost, between a choice that fits and one that doesn't.
    """
    slow = Trial(chooser.within(chooser.total), 1)
    if share >= 1:
        return slow
    cheapest = chooser.cheapest()
    fast = Trial(cheapest, measure(cheapest))
    for _ in range(MOST_TRIALS):
        if fast.share >= _LOW * share:
            break
        way = (_AIM * share - fast.share) / (slow.share - fast.share)
        way = min(max(way, 0.1), 0.9)
        choice = chooser.within(fast.choice.cost + way * (slow.choice.cost - fast.choice.cost))
        if choice.cost <= fast.choice.cost:
            break
        trial = Trial(choice, measure(choice))
        if trial.share <= _HIGH * share:
            fast = trial
        else:
            slow = trial
    return fast
