"""Pruning a model, for the command line and for Python.

score it → read samples → judge its channels → choose → narrow → refit → write → score that
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from archspec.analysis.channel_groups import ChannelGroups
from archspec.backends.pytorch.build import build_module
from archspec.data.examples import DataOptions
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Task
from archspec.models.converting import claim_spec_files, write_spec_files
from archspec.models.opening import LoadedModel, open_model
from archspec.passes.pruning.budget import Budget, LayerCost
from archspec.passes.pruning.choice import Choice, Chooser
from archspec.passes.pruning.importance import Importance, weight_importance
from archspec.passes.pruning.limits import kept_layers, out_of_reach
from archspec.passes.pruning.narrowing import narrow
from archspec.passes.rewriter import Model
from archspec.passes.unparametrise import reparametrise, unparametrise
from archspec.runtime.backends import open_runnable
from archspec.runtime.evaluation import Evaluation, evaluate
from archspec.runtime.pruning.latency import MOST_TRIALS, Stopwatch, fastest_enough
from archspec.runtime.pruning.matrices import Batches, count_of
from archspec.runtime.pruning.outcome import Outcome
from archspec.runtime.pruning.refit import refit
from archspec.runtime.pruning.samples import (
    Samples,
    data_set_at,
    default_sample_count,
    fitting_part,
    read_samples,
)
from archspec.runtime.pruning.sensitivity import data_importance
from archspec.runtime.scoring import Score
from archspec.support.display import Display, SilentDisplay
from archspec.verify.compare import outputs_of
from archspec.weights.tensors import untrained

_ENOUGH_SAMPLES = 100


class PruningRequest(NamedTuple):
    """`data` is a data set, files or arrays, of which at most so many `samples` are used."""

    output: Path
    budget: Budget
    keep: Sequence[str] = ()
    data: Any = None
    samples: int | None = None
    task: Task | None = None
    data_options: DataOptions = DataOptions()
    force: bool = False


def prune_model(model: LoadedModel, request: PruningRequest, display: Display) -> Outcome:
    """Write the pruned spec and, if the model has weights, a saved model beside it."""
    model = model.with_task(request.task)
    _check(model, request)
    job = _Pruning(model, request, display)
    claim_spec_files(model, request.output, request.force)
    return job.run()


def _check(model: LoadedModel, request: PruningRequest) -> None:
    graph = model.network.graph
    if request.data is not None and not model.tensors:
        raise ArchspecError(
            f"`{graph.name}` has no weights, so data can tell nothing about its channels; "
            "give it --weights, or leave out --data"
        )
    if request.samples is not None and request.samples < 1:
        raise ArchspecError(f"`samples` must be a whole number above 0, not {request.samples!r}")
    if request.budget.measure == "macs" and graph.uncounted_layers:
        raise ArchspecError(
            f"the MACs of `{graph.uncounted_layers[0].path}` aren't known, so they can't be held "
            "to a budget; use --max-params or --max-latency"
        )


class _Pruning:
    """The stages of one job. Making it refuses a count that is out of reach, before any work."""

    def __init__(self, loaded: LoadedModel, request: PruningRequest, display: Display) -> None:
        self._loaded, self._request, self._display = loaded, request, display
        self._graph = loaded.network.graph
        tensors = untrained(self._graph, 0) | dict(loaded.tensors)
        self._model = unparametrise(Model(self._graph, tensors))
        self._channels = ChannelGroups(self._model.graph)
        self._kept = kept_layers(self._model.graph, request.keep)
        self._seconds: tuple[float, float] | None = None
        self._by_weights = self._chooser(weight_importance(self._model, self._channels))
        if request.budget.measure != "latency":
            self._require_fit(self._by_weights, self._by_weights.cheapest())

    def run(self) -> Outcome:
        if self._request.data is None:
            choice = self._choice(self._by_weights)
            return self._written(self._narrowed(choice), choice)
        samples, before = self._samples()
        with self._display.bar("judging channels", len(samples.fitted)) as advance:
            importance = data_importance(self._model, self._channels, samples.fitted, advance)
        choice = self._choice(self._chooser(importance))
        pruned = self._refitted(choice, samples.fitted)
        outcome = self._written(pruned, choice)
        outcome.fitted_samples = count_of(samples.fitted)
        outcome.error = _output_error(self._model, pruned, samples.compared)
        if before:
            after = self._evaluated(open_model(outcome.paths[-1]), SilentDisplay())
            outcome.scores = _on_the_same_samples(before, after, samples.names)
            outcome.scored_place = before.place
        return outcome

    def _samples(self) -> tuple[Samples, Evaluation | None]:
        """The samples, and the original's score if they have labels."""
        request, network, display = self._request, self._loaded.network, self._display
        data_set = data_set_at(request.data, network, request.data_options)
        part, before = fitting_part(data_set) if data_set else None, None
        if part and (part.has_labels or network.task == "restore"):
            try:
                before = self._evaluated(self._loaded, display)
            except ArchspecError as error:
                display.warn(f"it is pruned without a score: {error}")
        most = request.samples or default_sample_count(self._graph)
        samples = read_samples(request.data, part, before, network, most, display)
        count = count_of(samples.fitted)
        place = f" of `{part.place}`" if part else ""
        display.say(f"choosing channels and refitting on {count:,} samples{place}")
        if count < min(most, _ENOUGH_SAMPLES):
            display.warn("that is few; some hundreds keep more, and they need no labels")
        return samples, before

    def _evaluated(self, model: LoadedModel, display: Display) -> Evaluation:
        request = self._request
        runnable = open_runnable(None, lambda: model, False, request.task, untrained=True)
        return evaluate(runnable, Path(request.data), request.task, request.data_options, display)

    def _chooser(self, importance: Importance) -> Chooser:
        cost = LayerCost(self._request.budget.measure, self._graph)
        return Chooser(self._channels, importance, cost, self._kept)

    def _choice(self, chooser: Chooser) -> Choice:
        budget = self._request.budget
        if budget.measure == "latency":
            return self._timed_choice(chooser)
        choice = chooser.within(budget.limit(chooser.total))
        self._require_fit(chooser, choice)
        return choice

    def _require_fit(self, chooser: Chooser, choice: Choice) -> None:
        budget = self._request.budget
        if choice.cost > budget.limit(chooser.total):
            raise out_of_reach(chooser, budget, chooser.total, choice.cost, self._graph.name)

    def _timed_choice(self, chooser: Chooser) -> Choice:
        budget, stopwatch = self._request.budget, Stopwatch(self._model, chooser)
        original = stopwatch.seconds
        with self._display.bar("timing", MOST_TRIALS + 1) as advance:

            def measure(choice: Choice) -> float:
                advance()
                return stopwatch.share(choice)

            choice, share = fastest_enough(chooser, budget.limit(original) / original, measure)
        if share * original > budget.limit(original):
            raise out_of_reach(chooser, budget, original, share * original, self._graph.name)
        self._seconds = original, share * original
        return choice

    def _narrowed(self, choice: Choice) -> Model:
        return narrow(self._model, self._channels, choice.units, choice.blocks)

    def _refitted(self, choice: Choice, batches: Batches) -> Model:
        narrowed, kept = self._narrowed(choice), {node.path for node in self._kept}
        with self._display.bar("refitting", len(narrowed.graph.layers)) as advance:
            return refit(
                self._model, narrowed, self._channels, choice.units, batches, kept, advance
            )

    def _written(self, pruned: Model, choice: Choice) -> Outcome:
        old, pruned = self._graph, reparametrise(pruned, self._graph)
        name = f"{old.name.removesuffix('_pruned')}_pruned"
        named = Graph(name, pruned.graph.nodes, pruned.graph.outputs, f"{old.name}, pruned.")
        training = dict(self._loaded.report.training or {})
        training.pop("score", None)  # It is the original's.
        output, force = self._request.output, self._request.force
        graph, paths = write_spec_files(
            self._loaded, pruned._replace(graph=named), training or None, output, force
        )
        ops = {node.path: node.op for node in old.layers}
        narrowed = [
            node.path for node in named.layers if node.tensors and node.op != ops[node.path]
        ]
        blocks = [block.name for block in choice.blocks]
        return Outcome(old, graph, paths, narrowed, blocks, seconds=self._seconds)


def _output_error(original: Model, pruned: Model, batches: Batches) -> float | None:
    """The first output's RMS error, as a share of its standard deviation over the samples."""
    if count_of(batches) < 2:
        return None
    outputs = []
    for model in original, pruned:
        module = build_module(model.graph, model.tensors).eval()
        each = [outputs_of(module, list(map(torch.tensor, batch)))[0] for batch in batches]
        outputs.append(torch.cat(each).float().nan_to_num(neginf=0))
    wanted, got = outputs
    variance = float(wanted.var(0).mean())
    return (float((got - wanted).square().mean()) / variance) ** 0.5 if variance else None


def _on_the_same_samples(
    before: Evaluation, after: Evaluation, used: frozenset[str]
) -> list[Score]:
    """Both scores, on the samples that pruning hasn't `used`. Without any there are no scores."""
    scores = []
    for score in before.score, after.score:
        rows = [row for row, name in enumerate(score.names) if name not in used]
        if rows:
            scores.append(Score(score.task, [score.names[i] for i in rows], score.outcomes[rows]))
    return scores
