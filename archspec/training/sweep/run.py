"""A sweep, from its family to its files."""

import filecmp
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from archspec.diagnostics.errors import ArchspecError
from archspec.network import Network
from archspec.passes.pruning.budget import Budget, Measure
from archspec.runtime.scoring import shown, title
from archspec.support.display import Display
from archspec.support.extras import require
from archspec.support.files import claim, replacing
from archspec.training.request import TrainingRequest
from archspec.training.sweep import halving
from archspec.training.sweep.candidates import Candidate, Family, Screen
from archspec.training.sweep.findings import COST_TITLES, Findings, Outcome, epochs_label, label_of
from archspec.training.sweep.halving import Finish, Job

if TYPE_CHECKING:
    from archspec.training.sweep.ledger import Ledger
    from archspec.training.sweep.trials import Trials

DEFAULT_FOLDER = Path("study")
_BEST, _RESULTS, _PLOT = "best.safetensors", "results.csv", "front.png"
_DATABASE, _MODELS = "study.db", "models"
_SECONDS_BETWEEN_LOOKS = 1


class SweepRequest(NamedTuple):
    """`training` is the request for any one member that checks; None asks only for costs.

    `cost` is what scores are set against: by default the one budget's measure, or else MACs.
    """

    family: Family
    budgets: Sequence[Budget] = ()
    training: TrainingRequest | None = None
    folder: Path | None = None
    storage: str | None = None
    cost: Measure | None = None
    finish: Finish = "best"
    force: bool = False

    def check(self) -> None:
        choices = ("cost", self.cost, COST_TITLES), ("finish", self.finish, halving.FINISHES)
        for name, value, words in choices:
            if value not in (None, *words):
                raise ArchspecError(f"`{name}` is one of {', '.join(words)}; not {value!r}")
        if self.storage and not self.training:
            raise ArchspecError("--storage holds trials, and there are none without --data")


def sweep(request: SweepRequest, display: Display) -> Findings:
    request.check()
    if request.training:
        return _Study(request, display).run()
    if request.folder:
        claim(request.folder / _RESULTS, [], request.force, _is_a_table_of_costs)
    findings = Findings(*_screened(request, display))
    display.say("\n".join(findings.cost_lines()))
    if request.folder:
        findings.write_csv(request.folder / _RESULTS)
        display.say(f"wrote {request.folder / _RESULTS}")
    return findings


def _screened(request: SweepRequest, display: Display) -> tuple[list[Candidate], Measure]:
    """All candidates, and the measure of their cost."""
    measures = [budget.measure for budget in request.budgets]
    cost = request.cost or (measures[0] if len(measures) == 1 else "macs")
    screen = Screen(request.family, request.budgets, times="latency" in (cost, *measures))
    candidates = screen.candidates(display)
    if not any(candidate.costs for candidate in candidates):
        request.family.first_that_checks()  # Raises the errors in full.
    is_known = all(cost in each.costs for each in candidates if not each.left_out)
    return candidates, cost if is_known else "params"


def _is_a_table_of_costs(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(2**16).rstrip().endswith(b"status,reason,params,macs,latency")


class _Study:
    """A sweep with data. Its folder keeps every model that was trained in full."""

    def __init__(self, request: SweepRequest, display: Display) -> None:
        self._request, self._display = request, display
        self._folder = request.folder or DEFAULT_FOLDER
        for module in "accelerate", "matplotlib", "optuna":
            require(module, "train")

    def run(self) -> Findings:
        from archspec.training.sweep.ledger import open_ledger
        from archspec.training.sweep.trials import Trials

        request, display = self._request, self._display
        assert request.training
        self._claim_files(request.training.network)
        trials = Trials(request.family, request.training, display)
        if trials.reads(self._folder / _PLOT):
            raise ArchspecError(
                f"`{self._folder / _PLOT}` would be taken for a sample; move `{self._folder}` out "
                "of the data, and name it with -o"
            )
        candidates, cost = _screened(request, display)
        for candidate in candidates:
            candidate.left_out = candidate.left_out or trials.objection(candidate)
        display.say("\n".join(Findings(candidates, cost).cost_lines()))
        kept = {each.key: each for each in candidates if not each.left_out}
        if not kept:
            raise ArchspecError("no variant is left to train")
        lengths = halving.rounds(len(kept), trials.epochs, trials.steps_an_epoch, request.finish)
        display.say(
            f"training on {trials.training:,} samples, with {trials.held_out:,} held out for "
            f"`{trials.task.name}`; runs of {', then '.join(map(epochs_label, lengths))}"
        )
        (self._folder / _MODELS).mkdir(parents=True, exist_ok=True)
        with open_ledger(request.storage or self._folder / _DATABASE, trials.study) as ledger:
            outcomes = self._train(ledger, trials, kept, cost, lengths)
        findings = Findings(candidates, cost, trials.task.main_metric, lengths, outcomes)
        self._write(findings, trials)
        return findings

    def _claim_files(self, network: Network) -> None:
        """An earlier study's files may be replaced, since its models and its trials stay."""
        models = self._folder / _MODELS
        if self._folder.exists() and not self._folder.is_dir():
            raise ArchspecError(f"`{self._folder}` is a file, and a study needs a folder")

        def is_a_studys(path: Path) -> bool:
            return models.is_dir() or _is_a_table_of_costs(path)

        for name in _BEST, _RESULTS, _PLOT:
            is_ours = self._is_a_copy if name == _BEST else is_a_studys
            claim(self._folder / name, network.files, self._request.force, is_ours)

    def _is_a_copy(self, path: Path) -> bool:
        return self._original_of(path) is not None

    def _original_of(self, path: Path) -> Path | None:
        """The one of the study's models that this file is a copy of."""
        models = (self._folder / _MODELS).glob("*.safetensors") if path.exists() else ()
        return next((each for each in models if filecmp.cmp(path, each)), None)

    def _train(
        self,
        ledger: "Ledger",
        trials: "Trials",
        kept: dict[str, Candidate],
        cost: Measure,
        lengths: Sequence[int],
    ) -> dict[Job, Outcome]:
        """Work on the study until all its jobs have ended, here or in other workers."""
        display, metric = self._display, trials.task.main_metric

        def work(job: Job) -> Outcome:
            outcome = trials.train(kept[job.key], job.epochs, self._model_of(job, trials))
            verdict = f"{title(metric)} {shown(metric, outcome.score)}, {outcome.seconds:.1f} s"
            name = f"{label_of(kept[job.key])}, {epochs_label(job.epochs)}"
            display.say(f"{name}: {f'failed: {outcome.failure}' if outcome.failure else verdict}")
            return outcome

        costs = {key: candidate.costs[cost] for key, candidate in kept.items()}
        if earlier := sum(job.key in kept and job.epochs in lengths for job in ledger.outcomes()):
            display.say(f"going on after {earlier:,} run{'s' if earlier > 1 else ''}")
        has_waited = False
        while True:
            outcomes = ledger.outcomes()
            scores = {job: outcome.score for job, outcome in outcomes.items()}
            jobs = halving.open_jobs(costs, lengths, scores, self._request.finish)
            if not jobs:
                return outcomes
            is_waiting = not ledger.work_on_one(jobs, work)
            if is_waiting:
                if not has_waited:
                    display.say("waiting for other workers")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            has_waited = is_waiting

    def _model_of(self, job: Job, trials: "Trials") -> Path:
        return self._folder / _MODELS / f"{trials.study}-{job.key}-{job.epochs}.safetensors"

    def _write(self, findings: Findings, trials: "Trials") -> None:
        from archspec.training.sweep.plot import draw_front

        folder, best = self._folder, findings.best
        findings.write_csv(folder / _RESULTS)
        model = best and self._model_of(Job(best.candidate.key, best.epochs), trials)
        if not (model and model.exists()) and self._is_a_copy(folder / _BEST):
            (folder / _BEST).unlink(missing_ok=True)  # It would pass for this sweep's best.
        if not (best and model):
            (folder / _PLOT).unlink(missing_ok=True)
            raise ArchspecError(f"every run failed; `{folder / _RESULTS}` has the reasons")
        draw_front(findings, folder / _PLOT)
        self._display.say("\n".join(findings.front_lines()))
        written = [folder / _RESULTS, folder / _PLOT]
        if model.exists():
            if (earlier := self._original_of(folder / _BEST)) not in (None, model):
                self._display.say(f"the earlier best model stays as {earlier}")
            with replacing(folder / _BEST) as (draft,):
                shutil.copyfile(model, draft)
            findings.model = folder / _BEST
            written.insert(0, findings.model)
        else:
            self._display.warn(
                f"the best model isn't in this folder; the worker that trained it, on "
                f"`{best.outcome.host}`, wrote it as `{_MODELS}/{model.name}`"
            )
        self._display.say(f"wrote {', '.join(map(str, written))}")
