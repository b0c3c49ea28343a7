"""One run of training, from the data to the saved model."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch
from safetensors.torch import load_file

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.scoring import Score, finite_only
from archspec.support.display import Display, SilentDisplay
from archspec.support.memo import Memo
from archspec.training import saving
from archspec.training.devices import Processes
from archspec.training.loop import Diverged, Trainer
from archspec.training.preparation import Plan, Preparation
from archspec.training.progress import Epoch, Progress
from archspec.training.recipe import steps_an_epoch
from archspec.training.request import TrainingRequest
from archspec.training.stalls import StallWatch, lower_rate_advice
from archspec.training.summary import closing_lines, draw_curves, epoch_line, epoch_record

_COPIES_OF_THE_WEIGHTS = 4
"""Themselves, their gradients, and an optimiser's two averages."""


class TrainingRun:
    """Every process makes one and runs it."""

    def __init__(
        self,
        request: TrainingRequest,
        processes: Processes,
        display: Display,
        memo: Memo | None = None,
    ) -> None:
        """Runs on the same data may share a `memo`, so that it is read once."""
        request.check()
        self._request, self._processes, self._display = request, processes, display
        self._memo = memo or Memo()

    def run(self) -> dict[str, Any]:
        """Train, and sum up. Gives the result as `--json` prints it."""
        request, (score, progress) = self._request, self.fit()
        self._display.say("\n".join(closing_lines(score, progress)))
        self._processes.on_first(
            draw_curves, progress.history, progress.best, score.task.main_metric, request.curves
        )
        result = score.to_json() | {"best_epoch": progress.best, "model": str(request.output)}
        self._display.record(result)
        return result

    def fit(self) -> tuple[Score, Progress]:
        """Train to the last epoch. Gives the score of the best, which is saved."""
        request, plan = self._request, self._plan()
        progress, graph, task = plan.progress, plan.network.graph, plan.objective.task
        require_memory(graph, _COPIES_OF_THE_WEIGHTS * weight_bytes(graph), "training")
        trainer = Trainer(plan, self._processes)
        if progress.version == 1:
            self._score_old_best(plan, trainer)
        self._introduce(plan)
        watch = StallWatch(request.network, plan, trainer, self._display)
        self._processes.on_first(watch.before_first_step)
        try:
            while len(progress.history) < progress.recipe.epochs:
                self._epoch(plan, trainer, watch)
        except Diverged as divergence:
            kept = f" `{request.output}` keeps epoch {progress.best}." if progress.history else ""
            raise ArchspecError(
                f"{divergence} in epoch {len(progress.history) + 1}.{kept}\n"
                f"{lower_rate_advice(graph, progress.recipe)} A `log`, a `sqrt` or a division may "
                "also have met a value that it can't take."
            ) from None
        entries = plan.objective.setting.dataset.entries
        names = [entries[index].example.name for index in plan.held_out]
        return Score(task, names, progress.outcomes), progress

    def _plan(self) -> Plan:
        request, on_first = self._request, self._processes.on_first
        preparation = Preparation(request, self._processes, self._display, self._memo)
        if earlier := on_first(saving.load_checkpoint, request) if request.resume else None:
            plan = preparation.resume(earlier)
            on_first(saving.restore_model, request, plan.network.graph, earlier)
            return plan
        inputs = [*request.network.files, request.weights, request.teacher]
        on_first(saving.claim_files, request, inputs)
        if request.resume:
            self._display.warn(f"there is no `{request.checkpoint}` yet, so this starts at epoch 1")
        plan = preparation.begin()
        on_first(saving.claim_files, request, plan.network.files)
        return plan

    def _score_old_best(self, plan: Plan, trainer: Trainer) -> None:
        """A checkpoint of 0.2.0 has no figures that later epochs could be held against."""
        progress = plan.progress
        best = self._processes.on_first(load_file, self._request.output)
        trainer.module.load_state_dict(best)
        score = trainer.score(plan.held_out)
        trainer.module.load_state_dict(progress.model)
        progress.history[progress.best - 1] = _epoch_of(
            progress.history[progress.best - 1].loss, score
        )
        progress.outcomes = score.outcomes

    def _epoch(self, plan: Plan, trainer: Trainer, watch: StallWatch) -> None:
        start, progress, objective = perf_counter(), plan.progress, plan.objective
        done, recipe = len(progress.history), progress.recipe
        steps = steps_an_epoch(len(objective.epoch()), recipe.batch, self._processes.count)
        with self._display.bar(f"epoch {done + 1}/{recipe.epochs}", steps) as advance:
            loss = trainer.train(done, advance)
            score = trainer.score(plan.held_out)
        if progress.add(_epoch_of(loss, score), objective.task.main_metric):
            progress.outcomes = score.outcomes
            figures = {
                "count": len(plan.held_out),
                "metrics": finite_only(score.metrics),
                "epoch": done + 1,
            }
            training = {**(progress.record.training or {}), "score": figures}
            progress.record = progress.record._replace(training=training)
        progress.model = dict(trainer.module.state_dict())
        progress.optimizer, progress.scaler = trainer.optimizer.state, trainer.scaler.state_dict()
        self._processes.on_first(saving.save_epoch, self._request, plan.network.graph, progress)
        seconds = perf_counter() - start
        self._display.say(epoch_line(progress, seconds))
        self._display.record(epoch_record(progress, seconds))
        self._processes.on_first(watch.after_epoch, score.outcomes)

    def _introduce(self, plan: Plan) -> None:
        progress, objective, processes = plan.progress, plan.objective, self._processes
        recipe, done, setting = progress.recipe, len(progress.history), objective.setting
        where = [processes.device.type]
        if recipe.precision != "float32":
            where.append(recipe.precision)
        if processes.count > 1:
            where.append(f"{processes.count} processes")
        noun = "pictures" if setting.dataset.holds_pictures else "samples"
        if objective.task.name == "classify":
            noun += f" of {len(objective.task.labels):,} classes"
        lines = [
            f"{'fine-tuning' if progress.pretrained else 'training'} {plan.network.name} on "
            f"{len(setting.training):,} {noun}, with {len(plan.held_out):,} held out "
            f"(batch {recipe.batch}, rate {recipe.rate:g}, {', '.join(where)})",
            f"task: {objective.task.name}, from `{setting.dataset.place}`",
            *objective.task.table_description(),
            *objective.task.description(),
            *objective.description(),
            *plan.remarks,
        ]
        if plan.teacher:
            lines.append(f"teacher: {plan.teacher.name}")
        if done >= recipe.epochs:
            lines.append(f"epoch {done} is done already; for more, raise --epochs")
        elif done:
            lines.append(f"going on after epoch {done}")
        self._display.say("\n".join(lines))


def train_in_python(request: TrainingRequest) -> dict[str, Any]:
    """A run that leaves the program's random numbers as they were."""
    processes = Processes()
    display = Display() if processes.rank == 0 else SilentDisplay()
    with apart_from_the_program():
        return TrainingRun(request, processes, display).run()


@contextmanager
def apart_from_the_program() -> Iterator[None]:
    """Gradients are on, and the caller's random numbers stay as they were."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        yield


def _epoch_of(loss: float, score: Score) -> Epoch:
    return Epoch(loss, score.metrics, float(score.task.errors(score.outcomes).mean()))
