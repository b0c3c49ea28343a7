"""What every task supplies."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from archspec.data.examples import DataOptions, Example, Part
from archspec.data.files import some_of
from archspec.data.pictures import Picture
from archspec.data.samples import Sample
from archspec.data.table_examples import quoted
from archspec.diagnostics.errors import ArchspecError
from archspec.ir import preprocess
from archspec.runtime.predictor import Predictor

Interval = tuple[float, float]
ClassRow = dict[str, str | int | float | None]
"""The figures of one class or column: its `label`, its `count`, and the task's own."""

_MOST_RESAMPLES, _FEWEST_RESAMPLES, _RESAMPLED_NUMBERS = 500, 40, 20_000_000


class Context(NamedTuple):
    """What is known besides the data.

    The model has these `labels`, and so many `outputs` at each position of a map that is `scale`
    times as large as its input. `training` is the record of its last run. The task `is_chosen` if
    an option names it. A model that `is_trained` is to be scored, so the data must suit it, and
    not the other way round.
    """

    options: DataOptions
    labels: tuple[str, ...]
    outputs: int
    channels_last: bool
    scale: Fraction
    training: Mapping[str, object]
    is_chosen: bool
    is_trained: bool


class Task(ABC):
    """A task, with what it has understood of one data set.

    An example's *truth* is its target as an array. Its *outcome* is a row of numbers, from which
    the metrics of any set of examples follow.
    """

    name: ClassVar[preprocess.Task]
    main_metric: ClassVar[str]
    """The one that chooses the best epoch. Higher is better."""
    gives_maps: ClassVar[bool] = False

    labels: tuple[str, ...]
    """The names of the classes, or of the predicted numbers."""
    columns: tuple[str, ...]
    """Those of a table that hold the targets."""

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        """Understand the parts, of which the first is trained on or scored. Raises if it can't."""
        self.labels, self.columns, self._part = (), (), parts[0]
        self.notes: list[str] = []

    @abstractmethod
    def description(self) -> list[str]:
        """What was understood, for the first lines of a run."""

    def table_description(self) -> list[str]:
        """What each column of a table is used for."""
        part, uses = self._part, []
        if part.layout != "table":
            return []
        if signal := part.signal:
            uses.append(f"the signal is in {len(signal):,}, from `{signal[0]}` to `{signal[-1]}`")
        uses.append(f"the target is in {quoted(self.columns)}")
        if unused := [name for name in part.columns if name not in self.columns]:
            uses.append(f"not used: {quoted(unused)}")
        return [f"columns: {'; '.join(uses)}"]

    def to_record(self) -> dict[str, object]:
        """What a saved model keeps, so that later data is understood alike."""
        roles = {"columns": self.columns, "signal": self._part.signal}
        return {role: list(names) for role, names in roles.items() if names}

    def takes_outputs(self, count: int) -> bool:
        """Whether a network may give so many numbers at each position."""
        return count == len(self.labels)

    def require_outputs(self, count: int, advice: str = "") -> None:
        if len(self.columns) > max(count, 1):
            advice += "; or choose fewer columns with --column"
        if not self.takes_outputs(count):
            raise ArchspecError(
                f"the network gives {count:,} for each sample or position, but the data needs "
                f"{len(self.labels):,} for `{self.name}`: {some_of(self.labels)}{advice}"
            )

    def has_truth(self, example: Example) -> bool:
        return True

    def model_input(self, picture: Picture) -> Picture:
        """What the model sees of an example's picture."""
        return picture

    @abstractmethod
    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        """Given the example's picture, if any, and its spatial sizes. Raises `Unreadable`."""

    def strata(self, truth: np.ndarray) -> frozenset[Hashable]:
        """The classes of which an example counts as one, for a split."""
        return frozenset({None})

    def joined(self, truths: np.ndarray) -> np.ndarray | None:
        """The truth of a sample that is listed several times with these, if it can have all.

        Outcomes are joined in the same way.
        """
        return None

    @abstractmethod
    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        """`output` is the model's first, for a batch of this one sample."""

    @abstractmethod
    def metrics(self, outcomes: np.ndarray) -> dict[str, float]: ...

    @abstractmethod
    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        """How badly each example fared."""

    @abstractmethod
    def verdict(self, outcome: np.ndarray) -> str:
        """How one example fared, in words."""

    def class_rows(self, outcomes: np.ndarray) -> list[ClassRow]:
        return []

    def remarks(self, outcomes: np.ndarray) -> list[str]:
        """What else a reader of the figures should know."""
        return []

    def intervals(self, outcomes: np.ndarray) -> dict[str, Interval]:
        """Each metric's 95% confidence interval, by resampling the examples (the bootstrap)."""
        if len(outcomes) < 2:
            return {}
        count = np.clip(_RESAMPLED_NUMBERS // outcomes.size, _FEWEST_RESAMPLES, _MOST_RESAMPLES)
        random = np.random.default_rng(0)
        resampled = [self.metrics(random.choice(outcomes, len(outcomes))) for _ in range(count)]
        intervals = {}
        for name in resampled[0]:
            if values := [each[name] for each in resampled if np.isfinite(each[name])]:
                low, high = np.percentile(values, [2.5, 97.5])
                intervals[name] = float(low), float(high)
        return intervals


def contradiction(task: str, part: Part, what: str, others: str) -> ArchspecError:
    """The error for data that doesn't suit a task. `others` are those that it would suit."""
    return ArchspecError(
        f"`{part.place}` {what}, which doesn't suit the task `{task}`; if the network is meant "
        f"for that data, say so with --task {others}"
    )


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
