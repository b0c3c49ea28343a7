"""One class for each sample."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from archspec.data.examples import Example, Part
from archspec.data.pictures import Picture
from archspec.data.samples import Sample
from archspec.data.tables import is_missing
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks import columns
from archspec.runtime.tasks.base import ClassRow, Context, Interval, Task, contradiction, ratio
from archspec.runtime.tasks.labels import class_labels, listed_labels, refuse_case_variants

_Z = 1.96
_CONFUSIONS_SHOWN = 3


class Classify(Task):
    """An outcome is the true class, the predicted one, and the true one's probability."""

    name = "classify"
    main_metric = "balanced_accuracy"

    def __init__(self, parts: Sequence[Part], context: Context) -> None:
        super().__init__(parts, context)
        first = parts[0]
        self.columns = columns.target_columns(first, context)
        columns.require_columns(parts, self.columns)
        self._refuse_other_tasks(first, context)
        self._spellings = {cell: label for part in parts for cell, label in self._spelled(part)}
        found = self._found(first)
        self.labels = class_labels(found, context, first.place, self.notes, least=2)
        self._numbers = {label: number for number, label in enumerate(self.labels)}
        if len(self.labels) < 2:
            raise _too_few_classes(first, found)
        for part in parts[1:]:
            if unknown := [label for label in self._found(part) if label not in self._numbers]:
                raise ArchspecError(
                    f"`{part.place}` has the class `{unknown[0]}`, of which there is nothing to "
                    "train on"
                )

    def _refuse_other_tasks(self, part: Part, context: Context) -> None:
        first, *others = self.columns
        if others:
            if not all(columns.holds_flags(part, name) for name in self.columns):
                raise contradiction(self.name, part, "has several columns of targets", "regress")
            if any(len(self._flagged(example)) > 1 for example in part.examples):
                raise contradiction(self.name, part, "gives a sample several labels", "multilabel")
        elif columns.holds_measurements(part, first):
            what = f"has numbers such as {part.cells(first)[0]} in `{first}`"
            raise contradiction(self.name, part, what, "regress")
        elif part.layout == "table" and not context.is_chosen:
            separators = columns.CERTAIN_SEPARATORS + columns.POSSIBLE_SEPARATORS
            if columns.separator_in(part.cells(first), separators):
                what = f"seems to have several labels in a cell of `{first}`"
                others_ = "multilabel, or take each cell for one class with --task classify"
                raise contradiction(self.name, part, what, others_)

    def _spelled(self, part: Part) -> list[tuple[str, str]]:
        """In a table, `1.0` and `01` are the class `1`."""
        is_numeric = part.layout == "table" and len(self.columns) == 1
        numbers = part.numbers(self.columns[0]) if is_numeric else None
        if numbers is None:
            return []
        pairs = zip(part.cells(self.columns[0]), numbers, strict=True)
        return [(cell, f"{number:.0f}") for cell, number in pairs if not np.isnan(number)]

    def _flagged(self, example: Example) -> list[str]:
        return [name for name in self.columns if columns.FLAGS.get(example.cells[name].lower())]

    def _label(self, example: Example) -> str | None:
        if len(self.columns) > 1:
            return next(iter(self._flagged(example)), None)
        cell = example.cells[self.columns[0]]
        if self._spellings and is_missing(cell):
            return None
        return self._spellings.get(cell, cell) or None

    def _found(self, part: Part) -> list[str]:
        """A part's classes: folders as torchvision orders them, and a table's numbers by value."""
        if len(self.columns) > 1:
            return list(self.columns)
        found = set(filter(None, map(self._label, part.examples)))
        if part.layout == "table":
            refuse_case_variants(found, part.place)
        return sorted(found, key=int) if found <= set(self._spellings.values()) else sorted(found)

    def description(self) -> list[str]:
        return [listed_labels("classes", self.labels)]

    def takes_outputs(self, count: int) -> bool:
        return max(count, 2) == len(self.labels)

    def has_truth(self, example: Example) -> bool:
        return self._label(example) is not None

    def truth(self, example: Example, picture: Picture | None, sizes: Sequence[int]) -> np.ndarray:
        return np.array(self._numbers[self._label(example) or ""])

    def strata(self, truth: np.ndarray) -> frozenset[Hashable]:
        return frozenset({int(truth)})

    def outcome(
        self, predictor: Predictor, sample: Sample, output: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        probabilities = predictor.meaning.probabilities(output.ravel())
        if len(probabilities) == 1:  # One score for two classes.
            probabilities = np.append(1 - probabilities, probabilities)
        return np.array([truth, probabilities.argmax(), probabilities[truth]])

    def confusion(self, outcomes: np.ndarray) -> Counter[tuple[int, int]]:
        """How often each pair of a true and a predicted class came."""
        return Counter(map(tuple, outcomes[:, :2].astype(int).tolist()))

    def _counts(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: how many it has, how many were taken for it, and how many rightly."""
        true, predicted = outcomes[:, :2].astype(int).T
        size = len(self.labels)
        return (
            np.bincount(true, minlength=size),
            np.bincount(predicted, minlength=size),
            np.bincount(true[true == predicted], minlength=size),
        )

    def metrics(self, outcomes: np.ndarray) -> dict[str, float]:
        counts, _, right = self._counts(outcomes)
        return {
            "accuracy": float(right.sum() / counts.sum()),
            "balanced_accuracy": float((right[counts > 0] / counts[counts > 0]).mean()),
        }

    def intervals(self, outcomes: np.ndarray) -> dict[str, Interval]:
        """Wilson's intervals, as the bootstrap would call a few right answers certain.

        For the mean of the recalls, their distances to their own bounds add up in squares.
        """
        counts, _, right = self._counts(outcomes)
        counts, right = counts[counts > 0], right[counts > 0]
        recalls, (lows, highs) = right / counts, _wilson(right, counts)
        below, above = (np.linalg.norm(x - recalls) / len(counts) for x in (lows, highs))
        low, high = _wilson(right.sum(), counts.sum())
        return {
            "accuracy": (float(low), float(high)),
            "balanced_accuracy": (float(recalls.mean() - below), float(recalls.mean() + above)),
        }

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        """The cross-entropy."""
        return np.asarray(-np.log(outcomes[:, 2].clip(1e-30)))

    def verdict(self, outcome: np.ndarray) -> str:
        true, predicted = (self.labels[int(number)] for number in outcome[:2])
        if true == predicted:
            return f"{true}, right at {outcome[2]:.1%}"
        return f"{true} taken for {predicted}, with {outcome[2]:.1%} for {true}"

    def class_rows(self, outcomes: np.ndarray) -> list[ClassRow]:
        return [
            {
                "label": label,
                "count": int(count),
                "precision": ratio(right, taken),
                "recall": ratio(right, count),
            }
            for label, count, taken, right in zip(self.labels, *self._counts(outcomes), strict=True)
        ]

    def remarks(self, outcomes: np.ndarray) -> list[str]:
        labels, counts = self.labels, self._counts(outcomes)[0]
        mistakes = [each for each in self.confusion(outcomes).items() if len(set(each[0])) > 1]
        mistakes.sort(key=lambda each: (-each[1], each[0]))
        confused = [
            f"{labels[true]} taken for {labels[predicted]} ({count:,} of {counts[true]:,})"
            for (true, predicted), count in mistakes[:_CONFUSIONS_SHOWN]
        ]
        return [f"most confused: {', '.join(confused) or 'none'}"]


def _wilson(right: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    radius = _Z * np.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return np.clip(centre - radius, 0, 1), np.clip(centre + radius, 0, 1)


def _too_few_classes(part: Part, found: Sequence[str]) -> ArchspecError:
    only = f"only `{found[0]}`" if found else "none"
    if part.layout == "table":
        return ArchspecError(f"`{part.place}` needs two or more classes, but has {only}")
    inner = part.place / found[0] if found else part.place
    has_folders = bool(found) and inner.is_dir() and any(x.is_dir() for x in inner.iterdir())
    hint = f"; try --data {inner}" if has_folders else ""
    return ArchspecError(
        f"`{part.place}` needs a folder for each of two or more classes, as in "
        f"{part.place / 'rose' / '1.jpg'}, but has {only}{hint}"
    )
