"""Inspects a network before its first step, and again when its run stalls, to tell the cause."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from archspec.ir.graph import Graph
from archspec.network import Network
from archspec.runtime.inspection.prognosis import proved_failure
from archspec.runtime.inspection.remedies import diagnostic_with_fixes, seeded_module
from archspec.runtime.inspection.samples import batch_size, samples_differ
from archspec.runtime.inspection.signals import measure, steady
from archspec.runtime.inspection.verdict import Failure, failure_of, judge
from archspec.runtime.probe import probe
from archspec.support.display import Display
from archspec.training.loop import Trainer
from archspec.training.preparation import Plan
from archspec.training.recipe import RATE, Recipe, has_batch_norms

_EPOCHS_TO_GET_GOING = 2
_LEAST_PROGRESS = 0.01
"""A run has stalled if an epoch lowers the loss by less than this share."""


class StallWatch:
    """Watches one run, in its first process. It changes no weight, statistic or random number.

    `written` is the network as the user gave it, at whose lines the diagnostics point.
    """

    def __init__(self, written: Network, plan: Plan, trainer: Trainer, display: Display) -> None:
        self._written, self._plan, self._trainer, self._display = written, plan, trainer, display
        self._has_reported = proved_failure(written) is not None
        self._cause_told: str | None = None

    def before_first_step(self) -> None:
        if self._plan.progress.history or self._has_reported:
            return
        # The first step says what to do about a batch that doesn't fit.
        with suppress(torch.OutOfMemoryError):
            x = self._batch()
            _, failure = judge(self._trainer.graph, self._trainer.module, [x], is_trained=False)
            if failure:
                self._report(failure, x, is_from_the_start=True)

    def after_epoch(self, outcomes: np.ndarray) -> None:
        """`outcomes` are those of the held-out samples."""
        progress, objective = self._plan.progress, self._plan.objective
        losses = [epoch.loss for epoch in progress.history]
        is_last = len(losses) == progress.recipe.epochs
        if not is_last and (len(losses) < _EPOCHS_TO_GET_GOING or self._cause_told):
            return
        with suppress(torch.OutOfMemoryError):
            if objective.is_stuck(outcomes):
                noun = "picture" if objective.setting.dataset.holds_pictures else "sample"
                x = self._batch()
                cause = self._lost_signal(x) or self._cause_of_one_class(x)
                self._tell(f"it takes every {noun} for one class", cause)
            elif _has_stalled(losses) and (lost := self._lost_signal(self._batch())):
                self._tell("the loss has stopped falling", lost)

    def _batch(self) -> Tensor:
        """No larger than a step's, unless that leaves nothing to compare."""
        count = min(batch_size(self._trainer.graph), self._plan.progress.recipe.batch)
        return self._trainer.plain_batch(max(count, 2))

    def _report(self, failure: Failure, x: Tensor, *, is_from_the_start: bool) -> None:
        """Only a network that starts as its spec says can be cured by a fix to that spec."""
        if not self._has_reported:
            inputs = [x.cpu()] if is_from_the_start and not self._plan.tensors else None
            self._display.report(diagnostic_with_fixes(self._written, failure, inputs))
        self._has_reported = True

    def _tell(self, symptom: str, cause: str) -> None:
        if cause != self._cause_told:
            self._display.warn(f"{symptom}: {cause}")
        self._cause_told = cause

    def _lost_signal(self, x: Tensor) -> str | None:
        """Why the output doesn't follow the input, if it doesn't."""
        plan, graph = self._plan, self._trainer.graph
        if not samples_differ(x):
            return (
                "the samples all look the same once they are prepared; check the files and "
                "`preprocess`"
            )
        signals = measure(graph, self._trainer.module, [x], batch_statistics=True)
        failure = failure_of(graph, signals, is_trained=True)
        if failure is None:
            return None
        _, at_first = judge(graph, seeded_module(graph, plan.tensors), [x.cpu()], is_trained=False)
        self._report(at_first or failure, x, is_from_the_start=at_first is not None)
        if at_first:
            return f"it fails at `{at_first.node.path}` even before training; mend the spec there"
        advice = lower_rate_advice(plan.network.graph, plan.progress.recipe)
        return f"training has switched its units off. {advice}"

    def _cause_of_one_class(self, x: Tensor) -> str:
        """For a network whose signal gets through."""
        objective, recipe = self._plan.objective, self._plan.progress.recipe
        if getattr(objective, "is_uneven", False) and not recipe.balance:
            return "one class is far more common than another; leave out --no-balance"
        if has_batch_norms(self._trainer.graph) and self._tells_samples_apart_in_training(x):
            return "its batch norms' running statistics lag behind its weights; it needs more steps"
        return (
            "its scores follow the input, but don't tell the classes apart yet; it may need more "
            "epochs, or the labels may not follow from the samples"
        )

    def _tells_samples_apart_in_training(self, x: Tensor) -> bool:
        graph, module = self._trainer.graph, self._trainer.module
        with steady(module, batch_statistics=True):
            (scores,) = probe(graph, module, [x], results=[graph.eval_outputs[0].node])
        return samples_differ(scores.flatten(1).argmax(1))


def _has_stalled(losses: list[float]) -> bool:
    return len(losses) > 1 and losses[-2] - losses[-1] < _LEAST_PROGRESS * abs(losses[-2])


def lower_rate_advice(graph: Graph, recipe: Recipe) -> str:
    norms = "" if has_batch_norms(graph) else ", or add `norm: batchnorm` to the convs"
    return f"Try a lower learning rate, such as --rate {min(recipe.rate / 10, RATE):g}{norms}."
