"""A model run in PyTorch on one sample."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from archspec.backends.pytorch.gradients import build_for_gradients
from archspec.data.examples import recorded_columns
from archspec.data.ports import is_scores
from archspec.data.samples import Sample
from archspec.ir.graph import Graph
from archspec.models.opening import LoadedModel
from archspec.runtime.answers import best_classes
from archspec.runtime.backends import graph_backend
from archspec.runtime.meaning import CLASS_TASKS
from archspec.runtime.predictor import Predictor
from archspec.runtime.probe import probe
from archspec.weights.tensors import untrained


class Score(NamedTuple):
    """A class with its `probability`, or a plain output. `figure` is its number as it is shown."""

    label: str
    figure: str
    probability: float | None = None


class Trial(NamedTuple):
    """A module in eval mode, and the `sample` from `file`, which is its first if it holds more."""

    graph: Graph
    module: nn.Module
    predictor: Predictor
    file: Path
    sample: Sample

    @property
    def inputs(self) -> list[Tensor]:
        return [torch.tensor(x) for x in self.sample.inputs]

    def best_classes(self, count: int) -> dict[int, Score]:
        """By index, the likeliest first. None unless the model gives a vector for a whole sample.

        The outputs of a model that doesn't classify stand in for classes, the largest first.
        """
        meaning, shape = self.predictor.meaning, self.graph.eval_outputs[0].node.type.stored
        if not is_scores(shape):
            return {}
        scores = self.predictor.run(self.sample.inputs, self.file)[0].ravel()
        if meaning.task in CLASS_TASKS:
            guesses = best_classes(meaning, scores, count).items()
            return {n: Score(x.label, f"{x.probability:.1%}", x.probability) for n, x in guesses}
        names = meaning.labels if len(meaning.labels) == len(scores) else None
        return {
            index: Score(names[index] if names else f"output {index}", f"{scores[index]:.3g}")
            for index in np.argsort(-scores, kind="stable")[:count].tolist()
        }


def trial_of(model: LoadedModel, file: Path) -> Trial:
    """Weights that the model lacks are drawn as `run --untrained` draws them."""
    network, graph = model.network, model.network.graph
    module = build_for_gradients(graph, untrained(graph, 0) | dict(model.tensors)).eval()

    def forward(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [y.numpy() for y in probe(graph, module, [torch.tensor(x) for x in inputs])]

    predictor = Predictor(graph_backend(graph, forward, None), network.processing, network.classes)
    columns = recorded_columns(network.record and network.record.training, "signal")
    sample = predictor.reader._replace(signal=columns).read(file)
    first = sample._replace(inputs=[batch[:1] for batch in sample.inputs])
    return Trial(graph, module, predictor, file, first)
