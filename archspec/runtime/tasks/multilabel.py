"""Any number of labels for each sample."""

from collections.abc import Hashable, Sequence

import numpy as np

from archspec.data.examples import Example, Part
from archspec.data.pictures import Picture
from archspec.data.samples import Sample
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks import columns
from archspec.runtime.tasks.base import ClassRow, Context, Task, contradiction, ratio
from archspec.runtime.tasks.labels import class_labels, listed_labels, refuse_case_variants


class Multilabel(Task):
    """A truth is 0 or 1 for each label. An outcome is that, and then each label's probability."""

    name = "multilabel"
    main_metric = "mean_average_precision"

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        super().__init__(parts, context)
        first = parts[0]
        self.columns = columns.target_columns(first, context)
        columns.require_columns(parts, self.columns)
        are_flags = all(columns.holds_flags(first, name) for name in self.columns)
        self._has_flags = are_flags and first.layout == "table"
        self._separator: str | None = None
        found = list(self.columns) if self._has_flags else self._labels_in_cells(parts)
        self.labels = class_labels(found, context, first.place, self.notes, least=1)
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        if not self.labels:
            raise ArchspecError(f"`{first.place}` gives no sample a label")

    def _labels_in_cells(self, parts: Sequence[Part]) -> list[str]:
        first, (column, *others) = parts[0], self.columns
        cells = [cell for part in parts for cell in part.cells(column)]
        if first.layout == "table":
            separators = columns.CERTAIN_SEPARATORS + columns.POSSIBLE_SEPARATORS
            present = (x for x in separators[:-1] if any(x in cell for cell in cells))
            self._separator = next(present, None) or columns.separator_in(cells, " ")
        if others or (not self._separator and columns.holds_measurements(first, column)):
            raise contradiction(self.name, first, "has other numbers than 0 and 1", "regress")
        found = {label for cell in cells for label in columns.split_labels(cell, self._separator)}
        if first.layout == "table":
            refuse_case_variants(found, first.place)
        are_numbers = first.layout == "table" and all(map(str.isdecimal, found))
        return sorted(found, key=int) if are_numbers else sorted(found)

    def description(self) -> list[str]:
        return [listed_labels("labels", self.labels)]

    def has_truth(self, example: Example) -> bool:
        flags = (example.cells[name].lower() in columns.FLAGS for name in self.columns)
        return not self._has_flags or all(flags)

    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        if self._has_flags:
            labels = [name for name in self.columns if columns.FLAGS[example.cells[name].lower()]]
        else:
            labels = columns.split_labels(example.cells[self.columns[0]], self._separator)
        flags = np.zeros(len(self.labels), np.float32)
        flags[[self._numbers[label] for label in labels]] = 1
        return flags

    def strata(self, truth: np.ndarray) -> frozenset[Hashable]:
        return frozenset(np.flatnonzero(truth).tolist()) or frozenset({None})

    def joined(self, truths: np.ndarray) -> np.ndarray:
        return np.asarray(truths.max(0))

    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        return np.concatenate([truth, predictor.meaning.probabilities(output.ravel())])

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        truths, probabilities = np.split(outcomes.T, 2)
        precisions = [x for x in map(_average_precision, truths, probabilities) if x is not None]
        return {"mean_average_precision": float(np.mean(precisions)) if precisions else np.nan}

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        """The mean binary cross-entropy."""
        truths, probabilities = np.split(outcomes, 2, axis=1)
        likelihoods = np.where(truths > 0, probabilities, 1 - probabilities)
        return np.asarray(-np.log(likelihoods.clip(1e-30)).mean(1))

    def verdict(self, outcome: np.ndarray) -> str:
        true, predicted = (
            ", ".join(self.labels[index] for index in np.flatnonzero(half > 0.5)) or "nothing"
            for half in np.split(outcome, 2)
        )
        return f"has {true}; found {predicted}"

    def class_rows(self, outcomes: np.ndarray) -> list[ClassRow]:
        rows: list[ClassRow] = []
        for label, truths, probabilities in zip(self.labels, *np.split(outcomes.T, 2), strict=True):
            is_found = probabilities > 0.5
            right = truths[is_found].sum()
            rows.append(
                {
                    "label": label,
                    "count": int(truths.sum()),
                    "precision": ratio(right, is_found.sum()),
                    "recall": ratio(right, truths.sum()),
                    "average_precision": _average_precision(truths, probabilities),
                }
            )
        return rows


def _average_precision(truths: np.ndarray, scores: np.ndarray) -> float | None:
    """The mean, over the samples that have a label, of the precision at their score."""
    positives = np.sort(scores[truths > 0])
    if not len(positives):
        return None
    right = len(positives) - np.searchsorted(positives, positives)
    found = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float((right / found).mean())
