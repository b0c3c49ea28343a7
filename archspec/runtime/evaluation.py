"""`archspec eval`: a model's score on a data set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from archspec.data.examples import DataOptions, Example, Part, recorded_columns
from archspec.data.files import Unreadable, skipped_note, some_of
from archspec.data.layouts import DataSet
from archspec.data.ports import NO_PREPROCESS
from archspec.data.splits import SplitRecord
from archspec.diagnostics.errors import ArchspecError
from archspec.ir import preprocess
from archspec.runtime.backends import Runnable
from archspec.runtime.items import Item, ItemReader
from archspec.runtime.predictor import Predictor
from archspec.runtime.scoring import Score, outcomes_of
from archspec.runtime.tasks.base import Context, Task
from archspec.runtime.tasks.choice import task_for
from archspec.runtime.tasks.columns import lacks_targets
from archspec.support.display import Display

MAY_HAVE_SEEN = (
    "the model has no whole record of what it was trained on, so the figures may include samples "
    "that it has seen"
)


class Evaluation(NamedTuple):
    """A score with the `examples` behind it. `seen` counts those that the model was trained on."""

    score: Score
    examples: list[Example]
    place: Path
    seen: int | None
    predictor: Predictor
    reader: ItemReader

    def to_json(self) -> dict[str, Any]:
        return self.score.to_json() | {"data": str(self.place), "seen": self.seen}

    def lines(self) -> list[str]:
        score, task = self.score, self.score.task
        worst = [f"  {score.names[i]}: {task.verdict(score.outcomes[i])}" for i in score.worst()]
        return [
            f"{task.name}: {len(self.examples):,} samples of `{self.place}`",
            *task.table_description(),
            *task.description(),
            *score.metric_lines(),
            *score.class_lines(),
            *task.remarks(score.outcomes),
            "worst:",
            *worst,
        ]


def evaluate(
    model: Runnable,
    path: Path,
    chosen: preprocess.Task | None,
    options: DataOptions,
    display: Display,
) -> Evaluation:
    """The score on the data's `test` part, or else on its `val` part, or else on all of it.

    What the model is known to have been trained on is left out, unless that is everything.
    """
    predictor = model.predictor
    if len(predictor.reader.ports) > 1:
        raise ArchspecError("the model takes several inputs, and a data set gives it only one")
    options = options._replace(signal=predictor.reader.signal)
    part = _scored_part(path, model, options, display)
    task = _task(model, part, chosen, options)
    if predictor.meaning.task != task.name:
        predictor = model.for_task(task.name)
    reader, record = ItemReader(predictor.reader, task), SplitRecord.of_training(model.training)
    rows = []
    for item, outcome in outcomes_of(predictor, reader, _items(part, reader, display)):
        rows.append(_Row(item.example, item.fingerprint.digest, outcome))
    rows = _joined(rows, task)
    new = [x for x in rows if not (record and record.has_seen(x.digest, x.example.group))]
    seen = len(rows) - len(new)
    if not (record and record.is_complete):
        display.warn(MAY_HAVE_SEEN)
    if not new:
        display.warn("the model was trained on all of these samples, so the figures flatter it")
        new = rows
    elif seen:
        groups = ", or on their group" if any(row.example.group for row in rows) else ""
        display.warn(f"left out {seen:,} samples that the model was trained on{groups}")
    examples = [row.example for row in new]
    score = Score(task, [x.name for x in examples], np.array([row.outcome for row in new]))
    return Evaluation(score, examples, part.place, record and seen, predictor, reader)


class _Row(NamedTuple):
    example: Example
    digest: bytes
    outcome: np.ndarray


def _joined(rows: list[_Row], task: Task) -> list[_Row]:
    """A sample that is listed once for each of its labels becomes one row, if the task allows."""
    listings = defaultdict(list)
    for row in rows:
        listings[row.digest].append(row)
    result = []
    for alike in listings.values():
        is_ambiguous = len({tuple(row.example.cells.values()) for row in alike}) > 1
        outcome = task.joined(np.array([x.outcome for x in alike])) if is_ambiguous else None
        result += alike if outcome is None else [alike[0]._replace(outcome=outcome)]
    return result


def _scored_part(path: Path, model: Runnable, options: DataOptions, display: Display) -> Part:
    task = model.predictor.meaning.task
    data = DataSet(path, options, prefer_table=task in ("multilabel", "regress"))
    for part in data.part("test"), data.part("val"):
        if part and (task == "restore" or _has_targets(part, data, model)):
            return part
        if part:
            display.warn(f"`{part.place}` has no labels, so it can't be scored")
    if part := data.part("train"):
        return part
    raise ArchspecError(f"`{path}` holds no samples with labels")


def _has_targets(part: Part, data: DataSet, model: Runnable) -> bool:
    if part.layout != "table" or data.options.columns:
        return part.has_labels
    expected = recorded_columns(model.training, "columns")
    if not expected and (training := data.part("train")):
        expected = training.columns
    return not lacks_targets(part, expected, model.predictor.meaning.labels)


def _task(
    model: Runnable, part: Part, chosen: preprocess.Task | None, options: DataOptions
) -> Task:
    predictor, output = model.predictor, model.predictor.outputs[0]
    stated = chosen or predictor.stated_task
    is_restoring = stated == "restore" or (not stated and part.layout in ("targets", "samples"))
    context = Context(
        options,
        predictor.meaning.labels,
        output.outputs_a_position,
        output.channels_last,
        model.for_task("restore").scale if is_restoring and not output.is_vector else Fraction(1),
        model.training or {},
        is_chosen=bool(chosen),
        is_trained=True,
    )
    task = task_for(stated, [part], output, predictor.meaning.form, context)
    task.require_outputs(context.outputs)
    return task


def _items(part: Part, reader: ItemReader, display: Display) -> Iterator[Item]:
    examples = usable_examples(part, reader.task, display)
    sources = [example.source for example in examples]
    if reader.reader.assumes(source for source in sources if isinstance(source, Path)):
        display.warn(NO_PREPROCESS)
    errors = {}
    with display.bar("scoring", len(examples)) as advance:
        for example, item in zip(examples, reader.each(examples), strict=True):
            if isinstance(item, Unreadable):
                errors[example.name] = item
            else:
                yield item
            advance()
    report_unreadable(errors, len(examples), part.strays, display)


def usable_examples(part: Part, task: Task, display: Display) -> list[Example]:
    """A part's examples that have targets, after telling what was left out."""
    for note in (*part.notes, *task.notes):
        display.warn(note)
    task.notes.clear()
    if lacking := [example.name for example in part.examples if not task.has_truth(example)]:
        display.warn(f"left out {len(lacking):,} without a target: {some_of(lacking)}")
    if len(lacking) == len(part.examples):
        raise ArchspecError(f"`{part.place}` holds no samples with targets")
    return list(filter(task.has_truth, part.examples))


def report_unreadable(
    errors: dict[str, Unreadable], total: int, strays: Sequence[Path], display: Display
) -> None:
    """A few bad files are skipped. Where most are bad, the fault lies elsewhere."""
    first = next(iter(errors.values()), None)
    if first and len(errors) > total / 2:
        raise ArchspecError(f"{len(errors):,} of {total:,} samples can't be used: {first}")
    if errors or strays:
        reason = f"; {first}" if first else ""
        display.warn(skipped_note([*errors, *strays]) + reason)
