"""Training a sweep's candidates, all on one split that is decoded once."""

import math
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from hashlib import file_digest, sha256
from pathlib import Path
from time import perf_counter

from archspec.data.copies import digest_of
from archspec.diagnostics.errors import ArchspecError, SpecError, Unwritable, WeightsError
from archspec.runtime.inspection.prognosis import proved_failure, why_hopeless
from archspec.support.display import Display, SilentDisplay
from archspec.support.memo import Memo
from archspec.training.devices import Processes
from archspec.training.preparation import Plan, Preparation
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
        plan = self._first_plan()
        if plan.network.classes is not None:
            if any(axis.name == "classes" for axis in family.axes):
                raise ArchspecError(
                    f"`classes` can't be varied, since the data sets it to {plan.network.classes}"
                )
            family.fixed_params["classes"] = plan.network.classes
        recipe, self.task = plan.progress.recipe, plan.objective.task
        self.epochs, self.held_out = recipe.epochs, len(plan.held_out)
        self.training = len(plan.objective.setting.training)
        self.steps_an_epoch = steps_an_epoch(len(plan.objective.epoch()), recipe.batch, 1)
        self._starts_afresh = not plan.tensors
        self._dataset = plan.objective.setting.dataset
        # Only runs of the full length keep their models, so another length is another study.
        steps = recipe.epochs, recipe.batch, request.rate
        settings = recipe.seed, steps, request.augment, recipe.balance
        data = plan.progress.data, self.task.name, self.task.to_record()
        start = list(_starting_point(request, plan))
        identity = ascii([data, self._maps(), settings, request.precision, start])
        self.study = f"archspec-{sha256(identity.encode()).hexdigest()[:12]}"

    def _first_plan(self) -> Plan:
        """That of the first member that the weights fit. Raises the first misfit if none."""
        misfit = None
        for network in self._family.that_check():
            request = self._request._replace(network=network)
            try:
                with apart_from_the_program():
                    return Preparation(request, self._processes, self._display, self._memo).begin()
            except WeightsError as error:
                misfit = misfit or error
        assert misfit
        raise misfit

    def _maps(self) -> list[bytes]:
        """Digests of the masks or targets, which the data set's own digest leaves out."""
        count = len(self._dataset.entries) if self.task.gives_maps else 0
        return [digest_of(item.truth) for item in self._dataset.items(range(count))]

    def reads(self, file: Path) -> bool:
        """Whether this file is among the samples."""
        sources = (entry.example.source for entry in self._dataset.entries)
        namesakes = (x for x in sources if isinstance(x, Path) and x.name == file.name)
        return file.exists() and any(map(file.samefile, namesakes))

    def objection(self, candidate: Candidate) -> str | None:
        """Why it can't learn, if `inspect` finds that."""
        network = self._family.network(candidate.settings)
        try:
            cause = why_hopeless(network) if self._starts_afresh else proved_failure(network)
        except ArchspecError as error:
            return _reason(error)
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
            # `train` says which epoch its file keeps, and a failed trial keeps none.
            outcome = Outcome(failure=_reason(error).partition(f" `{output}` keeps")[0])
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


def _starting_point(request: TrainingRequest, plan: Plan) -> Iterator[object]:
    """What tells the weights and the teacher from others: their files' content, if they have any.

    The tensors themselves would differ with the member that was planned for.
    """
    if plan.tensors:
        yield request.partial, list(request.weights) if isinstance(request.weights, Mapping) else []
        tensors = (digest_of(each.read()) for each in plan.tensors.values())
        yield _digests(plan.network.files) or list(tensors)
    if plan.teacher:
        yield _digests(plan.teacher.files) or str(request.teacher)


def _digests(files: Iterable[Path]) -> list[str]:
    """Of those that are no specs."""
    digests = set()
    for path in files:
        if path.suffix.lower() not in _SPEC_SUFFIXES:
            with path.open("rb") as file:
                digests.add(file_digest(file, "sha256").hexdigest())
    return sorted(digests)


def _reason(error: ArchspecError) -> str:
    """An error in one line: its first, or all if that only leads in."""
    text = error.diagnostics[0].message if isinstance(error, SpecError) else str(error)
    first, *rest = map(str.strip, text.splitlines())
    return f"{first} {'; '.join(rest)}" if first.endswith(":") else first
