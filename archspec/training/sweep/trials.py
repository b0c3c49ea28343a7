"""Training a sweep's candidates, all on one split that is decoded once."""

import math
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager
from hashlib import file_digest, sha256
from pathlib import Path
from time import perf_counter

from archspec.diagnostics.errors import ArchspecError, SpecError, Unwritable
from archspec.runtime.inspection.prognosis import proved_failure, why_hopeless
from archspec.support.display import Display, SilentDisplay
from archspec.support.memo import Memo
from archspec.training.devices import Processes
from archspec.training.preparation import Preparation
from archspec.training.recipe import steps_an_epoch
from archspec.training.request import TrainingRequest
from archspec.training.session import TrainingRun, apart_from_the_program
from archspec.training.sweep.candidates import Candidate, Family
from archspec.training.sweep.findings import Outcome

_SPEC_SUFFIXES = ".yaml", ".yml", ".json"


class Trials:
    """Understands the data as `train` would for the `request`, and sizes the family's heads for it.

    `study` is a name for all that decides a candidate's score, besides the candidate itself.
    """

    def __init__(self, family: Family, request: TrainingRequest, display: Display) -> None:
        self._family, self._request, self._display = family, request, display
        self._processes, self._memo = Processes(), Memo()
        if self._processes.count > 1:
            raise ArchspecError(
                "a trial runs in one process; in the place of torchrun, start `archspec sweep` "
                "several times, and the workers share the trials"
            )
        request.check()
        with apart_from_the_program():
            plan = Preparation(request, self._processes, display, self._memo).begin()
        if plan.network.classes is not None:
            family.fixed_params["classes"] = plan.network.classes
        recipe, self.task = plan.progress.recipe, plan.objective.task
        self.epochs, self.held_out = recipe.epochs, len(plan.held_out)
        self.training = len(plan.objective.setting.training)
        self.steps_an_epoch = steps_an_epoch(len(plan.objective.epoch()), recipe.batch, 1)
        self._starts_afresh = not plan.tensors
        files = [*plan.network.files, *(plan.teacher.files if plan.teacher else ())]
        weights = [_digest(path) for path in files if path.suffix.lower() not in _SPEC_SUFFIXES]
        # Only runs of the full length keep their models, so another length is another study.
        steps = recipe.epochs, recipe.batch, request.rate
        settings = recipe.seed, steps, request.augment, recipe.balance
        data = plan.progress.data, self.task.name, self.task.to_record()
        identity = ascii([data, settings, request.precision, sorted(set(weights))])
        self.study = f"archspec-{sha256(identity.encode()).hexdigest()[:12]}"

    def objection(self, candidate: Candidate) -> str | None:
        """Why it can't learn, if `inspect` finds that."""
        network = self._family.network(candidate.settings)
        try:
            cause = why_hopeless(network) if self._starts_afresh else proved_failure(network)
        except ArchspecError as error:
            return _first_line(error)
        return f"can't learn: {cause.message}" if cause else None

    def train(self, candidate: Candidate, epochs: int, output: Path) -> Outcome:
        """A run that was cut off goes on. Errors that aren't the candidate's own are raised."""
        request = self._request._replace(
            network=self._family.network(candidate.settings),
            output=output,
            epochs=epochs,
            rate=self._family.rate(candidate.settings) or self._request.rate,
            force=True,
        )
        request = request._replace(resume=request.checkpoint.exists())
        start, display = perf_counter(), _BarsOnly(self._display)
        try:
            with apart_from_the_program():
                score, _ = TrainingRun(request, self._processes, display, self._memo).fit()
        except Unwritable:
            raise
        except ArchspecError as error:
            outcome = Outcome(failure=_first_line(error))
        else:
            metric = self.task.main_metric
            outcome = Outcome(
                score.metrics[metric],
                list(score.intervals.get(metric, ())),
                {name: value for name, value in score.metrics.items() if math.isfinite(value)},
                round(perf_counter() - start, 2),
                socket.gethostname(),
            )
            if not math.isfinite(score.metrics[metric]):
                outcome = Outcome(failure=f"the held-out samples leave `{metric}` undefined")
        request.checkpoint.unlink(missing_ok=True)
        if outcome.failure or epochs < self.epochs:
            output.unlink(missing_ok=True)
        return outcome


class _BarsOnly(SilentDisplay):
    def __init__(self, display: Display) -> None:
        self._display = display

    def bar(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return self._display.bar(title, total)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _first_line(error: ArchspecError) -> str:
    text = error.diagnostics[0].message if isinstance(error, SpecError) else str(error)
    return text.splitlines()[0]
