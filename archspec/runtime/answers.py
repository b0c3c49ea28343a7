"""What `run` shows of a sample's outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from archspec.data.ports import is_scores
from archspec.ops.shapes import Shape, show
from archspec.runtime.meaning import CLASS_TASKS, Meaning
from archspec.runtime.predictor import Predictor

_MOST_NUMBERS_SHOWN = 16


class Guess(NamedTuple):
    label: str
    probability: float


class Answer(NamedTuple):
    """The best classes, or else the first output's numbers with any `names`, or else the shapes."""

    shapes: Mapping[str, Shape]
    top: Sequence[Guess] = ()
    values: Sequence[float] = ()
    names: Sequence[str] = ()
    has_task: bool = False

    def to_json(self) -> dict[str, object]:
        if self.top:
            return {"top": [guess._asdict() for guess in self.top]}
        if not self.values:
            return {"outputs": self.shapes}
        numbers = {"value": self.values[0]} if len(self.values) == 1 else {"values": self.values}
        return {**numbers, "labels": self.names} if self.names else dict(numbers)

    def lines(self, is_written: bool) -> list[str]:
        if self.top:
            return [f"{probability:6.1%}  {label}" for label, probability in self.top]
        if self.names:
            return [f"{name}: {x:.6g}" for name, x in zip(self.names, self.values, strict=True)]
        if self.values:
            lines = ["  ".join(f"{value:.6g}" for value in self.values[:_MOST_NUMBERS_SHOWN])]
            if len(self.values) <= _MOST_NUMBERS_SHOWN:
                return lines
            lines[0] += f"  … ({len(self.values):,} numbers)"
            if not self.has_task:
                lines.append("if they score classes, say so with --task classify")
        else:
            lines = [f"{name}: {show(shape)}" for name, shape in self.shapes.items()]
        return lines if is_written else [*lines, "to keep the outputs, name a file with -o"]


def answers(
    predictor: Predictor, outputs: Sequence[np.ndarray], batch: int, top: int
) -> Iterator[Answer]:
    """One for each sample of a batch."""
    shapes = {port.name: y.shape[1:] for port, y in zip(predictor.outputs, outputs, strict=False)}
    first, meaning = outputs[0], predictor.meaning
    if not (first.size and first.shape[:1] == (batch,) and is_scores(first.shape[1:])):
        yield from [Answer(shapes)] * batch
        return
    for scores in first.reshape(batch, -1):
        if meaning.task in CLASS_TASKS:
            yield Answer(shapes, top=list(best_classes(meaning, scores, top).values()))
        else:
            names = meaning.labels if len(meaning.labels) == len(scores) else ()
            values = scores.astype(float).tolist()
            yield Answer(shapes, values=values, names=names, has_task=bool(meaning.task))


def best_classes(meaning: Meaning, scores: np.ndarray, count: int) -> dict[int, Guess]:
    """By index, the likeliest first."""
    probabilities = meaning.probabilities(scores)
    if len(scores) == 1 and len(meaning.labels) == 2:  # One score for two classes.
        probabilities = np.append(1 - probabilities, probabilities)
    names = meaning.names(len(probabilities))
    order = np.argsort(-probabilities, kind="stable")[:count]
    return {int(index): Guess(names[index], float(probabilities[index])) for index in order}
