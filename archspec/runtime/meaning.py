"""What a model's first output means: what the model says, or else only what is certain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archspec.data.ports import Port
from archspec.ir.preprocess import Processing, Task
from archspec.ops.capabilities import Distribution

CLASS_TASKS = "classify", "multilabel", "segment"


class Meaning(NamedTuple):
    """Without a `task`, an output is plain numbers. Without a `form`, class scores are logits."""

    task: Task | None
    form: Distribution | None
    labels: tuple[str, ...] = ()

    def probabilities(self, scores: np.ndarray, axis: int = -1) -> np.ndarray:
        """Each class's probability, from class scores along this axis."""
        scores = scores.astype(np.float32 if scores.ndim > 2 else np.float64)
        if self.form in ("probabilities", "independent_probabilities"):
            return scores
        if self.form == "log_probabilities":
            return np.asarray(np.exp(scores))
        if self.form is None and (self.task == "multilabel" or scores.shape[axis] == 1):
            return np.asarray(np.exp(-np.logaddexp(0, -scores)))
        powers = np.exp(scores - scores.max(axis, keepdims=True))
        return np.asarray(powers / powers.sum(axis, keepdims=True))

    def classes(self, scores: np.ndarray) -> np.ndarray:
        """The best class at each position, from scores with the channels first.

        One score stands for two classes, and is that of class 1.
        """
        if len(scores) == 1:
            return np.asarray(self.probabilities(scores, 0)[0] > 0.5, np.int32)
        return np.asarray(scores.argmax(0), np.int32)

    def names(self, count: int) -> Sequence[str]:
        """What so many classes or numbers are called."""
        return self.labels if len(self.labels) == count else [str(index) for index in range(count)]


def meaning_of(
    processing: Processing, output: Port, form: Distribution | None, classes: int | None
) -> Meaning:
    """`classes` is the spec's param of that name."""
    task = processing.task or _certain_task(output, form, len(processing.labels), classes)
    return Meaning(task, form, processing.labels)


def _certain_task(
    output: Port, form: Distribution | None, labels: int, classes: int | None
) -> Task | None:
    count = output.outputs_a_position
    is_labelled = labels == count or (count, labels) == (1, 2)
    # `classes: 1` is also how a regression is made of a classifier.
    is_counted = classes == count and (count != 1 or not output.is_vector)
    has_classes = count > 0 and (is_labelled or is_counted)
    is_independent = form == "independent_probabilities"
    if output.is_vector and is_independent:
        return "classify" if count == 1 else "multilabel"
    # A map that ends in a sigmoid may as well be a picture.
    if has_classes or (form and not is_independent):
        return "classify" if output.is_vector else "segment"
    return None
