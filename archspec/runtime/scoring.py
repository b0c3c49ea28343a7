"""Scoring a model on decoded examples: the one way to a figure, for `train` and for `eval`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from typing import Any

import numpy as np

from archspec.runtime.items import Item, ItemReader
from archspec.runtime.predictor import Predictor
from archspec.runtime.tasks.base import ClassRow, Interval, Task

_NUMBERS_A_BATCH, _LARGEST_BATCH = 2**20, 128
_WORST_LISTED = 5
_CLASSES_SHOWN = 40
_TITLES = {
    "balanced_accuracy": "balanced accuracy",
    "mean_average_precision": "mean average precision",
    "average_precision": "AP",
    "mean_iou": "mean IoU",
    "iou": "IoU",
    "mae": "MAE",
    "r2": "R²",
    "psnr": "PSNR",
}
_FORMATS = {"mae": "{:.4g}", "r2": "{:.3f}", "mean_iou": "{:.3f}", "iou": "{:.3f}"}
_FORMATS |= {"psnr": "{:.2f} dB", "count": "{:,}"}


def outcomes_of(
    predictor: Predictor, reader: ItemReader, items: Iterable[Item]
) -> Iterator[tuple[Item, np.ndarray]]:
    """Each item with its outcome."""
    for batch in _batches(items):
        sample = reader.sample(batch)
        name = batch[0].example.name + (" or a sample near it" if len(batch) > 1 else "")
        outputs = predictor.run(sample.inputs, name)[0]
        for index, item in enumerate(batch):
            own = sample._replace(picture_size=item.picture_size)
            yield item, reader.task.outcome(predictor, own, outputs[index : index + 1], item.truth)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    for (shape, _), alike in groupby(items, lambda x: (x.values.shape, x.picture_size is None)):
        size = min(max(_NUMBERS_A_BATCH // math.prod(shape), 1), _LARGEST_BATCH)
        while batch := list(islice(alike, size)):
            yield batch


class Score:
    """A model's figures on some examples, from the `outcomes` of those with these `names`."""

    def __init__(self, task: Task, names: Sequence[str], outcomes: np.ndarray) -> None:
        self.task, self.names, self.outcomes = task, names, outcomes
        self.metrics = task.metrics(outcomes)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        return self.task.intervals(self.outcomes)

    def worst(self, count: int = _WORST_LISTED) -> list[int]:
        """The indices of the examples that fared worst."""
        order = np.argsort(-self.task.errors(self.outcomes), kind="stable")
        return [int(index) for index in order[:count]]

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "count": len(self.outcomes),
            "metrics": finite_only(self.metrics),
            "intervals": {name: list(bounds) for name, bounds in self.intervals.items()},
            "classes": self.task.class_rows(self.outcomes),
            "worst": [
                {"sample": self.names[index], "verdict": self.task.verdict(self.outcomes[index])}
                for index in self.worst()
            ],
        }

    def metric_lines(self) -> list[str]:
        lines, count = [], len(self.outcomes)
        for name, value in self.metrics.items():
            details = []
            if name == "accuracy":
                details.append(f"{round(value * count):,} of {count:,}")
            if name in self.intervals:
                low, high = (shown(name, bound) for bound in self.intervals[name])
                details.append(f"95% interval {low} to {high}")
            remark = f" ({'; '.join(details)})" if details else ""
            lines.append(f"{title(name)}: {shown(name, value)}{remark}")
        return lines

    def class_lines(self) -> list[str]:
        """A table of each class's figures. Of very many, it has the weakest."""
        rows, more = self.task.class_rows(self.outcomes), []
        if len(rows) > _CLASSES_SHOWN:
            more = [f"  … and {len(rows) - _CLASSES_SHOWN:,} stronger or absent ones; see --json"]
            rows = sorted(rows, key=_strength)[:_CLASSES_SHOWN]
        if not rows:
            return []
        cells = [[title(name) for name in rows[0]]]
        cells += [[shown(name, value) for name, value in row.items()] for row in rows]
        first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join(["", label.ljust(first), *map(str.rjust, figures, others)])
            for label, *figures in cells
        ]
        return [*lines, *more]


def _strength(row: ClassRow) -> float:
    last = list(row.values())[-1]
    return last if isinstance(last, float) else math.inf


def title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def shown(metric: str, value: object) -> str:
    """A figure as it is printed. Most are shares."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    return _FORMATS.get(metric, "{:.1%}").format(value)


def finite_only(metrics: dict[str, float]) -> dict[str, float | None]:
    """For JSON, which has no NaN: a metric that the data leaves undefined is None."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}
