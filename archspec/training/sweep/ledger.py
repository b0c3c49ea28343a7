"""A study's trials in Optuna's storage, through which workers share them.

A worker claims a job by queueing a trial for it. If two do so at once, the later trial is dropped.
"""

import logging
import os
import re
import socket
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import psutil
import sqlalchemy
from optuna.exceptions import ExperimentalWarning, StorageInternalError, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from archspec.diagnostics.errors import ArchspecError
from archspec.training.sweep.findings import Outcome
from archspec.training.sweep.halving import Job

_SECONDS_A_HEARTBEAT, _SECONDS_UNTIL_LOST = 5, 30
_MOST_DEATHS = 2
"""A job that has taken so many workers with it, as by using up their memory, has failed."""
_ATTEMPTS_TO_CONNECT = 5
_UNDER_WAY = TrialState.WAITING, TrialState.RUNNING


@contextmanager
def open_ledger(storage: str | Path, name: str) -> Iterator["Ledger"]:
    """The study of this name in a database's URL or an SQLite file. It is made if it is new."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.ERROR)
    shown = "the storage"
    try:
        url = _url_of(storage)
        # A query may hold a password too.
        shown = f"the storage `{url.set(query={}).render_as_string(hide_password=True)}`"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)  # Heartbeats are called that.
            database = _connected(url)
            try:
                study = optuna.create_study(
                    storage=database,
                    sampler=optuna.samplers.RandomSampler(),
                    study_name=name,
                    direction="maximize",
                    load_if_exists=True,
                )
                yield Ledger(study)
            finally:
                database.engine.dispose()
    except (sqlalchemy.exc.SQLAlchemyError, StorageInternalError) as error:
        reason = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
        reason = re.sub(r"(://\S*?)\?\S*", r"\1", reason)  # It may repeat the URL.
        raise ArchspecError(f"{shown} can't be used: {reason}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def _url_of(storage: str | Path) -> sqlalchemy.URL:
    if isinstance(storage, Path):
        return sqlalchemy.URL.create("sqlite", database=str(storage.absolute()))
    try:
        url = sqlalchemy.make_url(storage)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ArchspecError("--storage takes a URL, such as postgresql://user@host/db") from None
    if re.match(r"[^:]*://[^:/]*:[^@]*@.*@", storage):  # Its rest would be taken for the host.
        raise ArchspecError("--storage has an `@` in its password; write that as %40")
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise ArchspecError("--storage needs a file for SQLite, as in sqlite:///trials.db")
    if url.drivername in ("postgres", "postgresql"):  # The driver that the extra installs.
        return url.set(drivername="postgresql+psycopg")
    return url


def _connected(url: sqlalchemy.URL) -> optuna.storages.RDBStorage:
    """Workers that start together race to make the tables, and the losers try again."""
    for attempt in range(_ATTEMPTS_TO_CONNECT):
        try:
            return optuna.storages.RDBStorage(
                url.render_as_string(hide_password=False),
                heartbeat_interval=_SECONDS_A_HEARTBEAT,
                grace_period=_SECONDS_UNTIL_LOST,
            )
        except ImportError as error:
            driver = getattr(error.__cause__, "name", None) or url.drivername
            raise ArchspecError(f"this storage needs `{driver}`; install it with pip") from None
        except sqlalchemy.exc.DBAPIError as error:
            if error.statement is None or attempt == _ATTEMPTS_TO_CONNECT - 1:
                raise
            time.sleep(0.5)
    raise AssertionError


class Ledger:
    """One study, as one worker sees it."""

    def __init__(self, study: optuna.Study) -> None:
        self._study = study
        self._worker = [socket.gethostname(), os.getpid()]

    def outcomes(self) -> dict[Job, Outcome]:
        """Those of the jobs that have ended."""
        self._bury_the_dead()
        outcomes, deaths = {}, Counter[Job]()
        for trial in self._study.get_trials(deepcopy=False):
            if (job := _job_of(trial)) and trial.state.is_finished():
                if "outcome" in trial.user_attrs:
                    outcomes[job] = Outcome(**trial.user_attrs["outcome"])
                elif trial.state == TrialState.FAIL and not trial.user_attrs.get("stopped"):
                    deaths[job] += 1
        lost = Outcome(failure=f"its worker died {_MOST_DEATHS} times")
        return {job: lost for job, count in deaths.items() if count >= _MOST_DEATHS} | outcomes

    def _bury_the_dead(self) -> None:
        """Fail the trials whose heartbeat has ended, or whose process on this machine has."""
        optuna.storages.fail_stale_trials(self._study)
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            host, process = trial.user_attrs.get("worker", (None, 0))
            if host == self._worker[0] and not _is_alive(process):
                with suppress(ValueError, UpdateFinishedTrialError):  # Another was quicker.
                    self._study.tell(trial.number, state=TrialState.FAIL)

    def work_on_one(self, jobs: Sequence[Job], work: Callable[[Job], Outcome]) -> bool:
        """Take one of these jobs. False if others are at work on them all."""
        trials = self._study.get_trials(deepcopy=False, states=_UNDER_WAY)
        if not any(trial.state == TrialState.WAITING for trial in trials):
            taken = set(map(_job_of, trials))
            job = next((job for job in jobs if job not in taken), None)
            if job is None:
                return False
            self._study.enqueue_trial({}, {"job": list(job), "worker": self._worker})
        with suppress(UpdateFinishedTrialError):  # It was given up for lost meanwhile.
            self._study.optimize(lambda trial: self._attempt(trial, jobs, work), n_trials=1)
        return True

    def _attempt(
        self, trial: optuna.Trial, jobs: Sequence[Job], work: Callable[[Job], Outcome]
    ) -> float:
        trial.set_user_attr("worker", self._worker)
        job = _job_of(trial)
        if job is None or job not in jobs or self._is_taken(job, trial.number):
            raise optuna.TrialPruned
        try:
            outcome = work(job)
        except BaseException:
            trial.set_user_attr("stopped", True)  # Ctrl-C and a full disk aren't the job's fault.
            raise
        trial.set_user_attr("outcome", outcome._asdict())
        if outcome.score is None:
            raise optuna.TrialPruned
        return outcome.score

    def _is_taken(self, job: Job, number: int) -> bool:
        for trial in self._study.get_trials(deepcopy=False):
            has_claim = trial.state in _UNDER_WAY or "outcome" in trial.user_attrs
            if trial.number < number and has_claim and _job_of(trial) == job:
                return True
        return False


def _job_of(trial: FrozenTrial | optuna.Trial) -> Job | None:
    """None where another worker emptied the queue first, so that Optuna made a blank trial."""
    return Job(*trial.user_attrs["job"]) if "job" in trial.user_attrs else None


def _is_alive(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
