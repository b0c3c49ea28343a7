"""One or more numbers for each sample, in their own units."""

from collections.abc import Sequence

import numpy as np

from archspec.data.examples import Example, Part
from archspec.data.pictures import Picture
from archspec.data.samples import Sample
from archspec.data.tables import is_missing, is_number
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks import columns
from archspec.runtime.tasks.base import ClassRow, Context, Task, contradiction
from archspec.runtime.tasks.labels import listed_labels


class Regress(Task):
    """An outcome is the true numbers, and then the predicted ones."""

    name = "regress"
    main_metric = "r2"

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        super().__init__(parts, context)
        chosen = columns.target_columns(parts[0], context, wants_numbers=True)
        self.labels = context.labels if sorted(context.labels) == sorted(chosen) else chosen
        self.columns = self.labels
        columns.require_columns(parts, self.columns)
        self._values: dict[str, dict[str, float]] = {name: {} for name in self.labels}
        for part in parts:
            for name in self.labels:
                self._values[name].update(
                    zip(part.cells(name), self._numbers(part, name), strict=True)
                )

    def _numbers(self, part: Part, column: str) -> np.ndarray:
        if (numbers := part.numbers(column)) is not None:
            return numbers
        others = [x for x in part.examples if not is_number(x.cells[column])]
        others = [x for x in others if not is_missing(x.cells[column])]
        if not others:
            raise ArchspecError(f"`{column}` in `{part.place}` mixes decimal points and commas")
        cell = others[0].cells[column]
        if len(others) < len(part.examples) / 2 or any(map(str.isdigit, cell)):
            raise ArchspecError(
                f"in `{part.place}`, `{column}` of `{others[0].name}` is `{cell}`, where a plain "
                "number belongs; if these are classes, say so with --task classify"
            )
        raise contradiction(self.name, part, f"has classes such as `{cell}`", "classify")

    def description(self) -> list[str]:
        return [listed_labels("numbers to predict", self.labels)]

    def _of(self, example: Example) -> np.ndarray:
        return np.array([values[example.cells[name]] for name, values in self._values.items()])

    def has_truth(self, example: Example) -> bool:
        return not np.isnan(self._of(example)).any()

    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        return self._of(example)

    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        return np.concatenate([truth, output.ravel()])

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        errors, explained = _by_column(outcomes)
        defined = explained[~np.isnan(explained)]
        return {
            "mae": float(errors.mean()),
            "r2": float(defined.mean()) if len(defined) else np.nan,
        }

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        """The mean absolute error, with each column on the scale of its own deviation."""
        truths, predictions = np.split(outcomes, 2, axis=1)
        deviations = truths.std(0)
        return np.asarray((abs(predictions - truths) / np.where(deviations, deviations, 1)).mean(1))

    def verdict(self, outcome: np.ndarray) -> str:
        triples = zip(self.labels, *np.split(outcome, 2), strict=True)
        return ", ".join(f"{name} is {true:.6g}, not {got:.6g}" for name, true, got in triples)

    def class_rows(self, outcomes: np.ndarray) -> list[ClassRow]:
        return [
            {
                "label": label,
                "count": len(outcomes),
                "mae": float(error),
                "r2": None if np.isnan(explained) else float(explained),
            }
            for label, error, explained in zip(self.labels, *_by_column(outcomes), strict=True)
        ]


def _by_column(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean absolute error, and the share of its variance that is explained."""
    truths, predictions = np.split(outcomes, 2, axis=1)
    variances = np.where(np.ptp(truths, axis=0) > 0, truths.var(0), np.nan)
    return abs(predictions - truths).mean(0), 1 - ((predictions - truths) ** 2).mean(0) / variances
