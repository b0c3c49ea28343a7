"""Grad-CAM (Selvaraju et al., 2017): where in a sample a model finds the evidence for a class.

At one late layer, each channel is weighted by the mean gradient of the class's score over its
positions. The heat map is the positive part of their sum, scaled to run from 0 to 1.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from archspec.analysis.probabilities import distribution_of
from archspec.ir.graph import Graph, Node, needed
from archspec.runtime.insides.maps import Maps
from archspec.runtime.insides.trial import Trial
from archspec.runtime.probe import probe


def explaining_layer(graph: Graph, maps: Maps) -> Node | None:
    """The last value that lies over the input and whose positions all bear on the scores.

    That is what a CNN or a Swin pools. A ViT keeps only its class token, so there it is what the
    last attention reads.
    """
    nodes = needed(graph.nodes, [graph.eval_outputs[0].node])
    candidates = [node for node in nodes if maps.lies_over_input(node)]
    if not any(node.macs for node in candidates):  # The input's own channels explain nothing.
        return None
    last = candidates[-1]
    readers = [node for node in nodes if last in node.inputs]
    if all(node.op.keyword in ("select", "slice") for node in readers):
        mixers = [node for node in needed(nodes, [last]) if node.op.mixes_tokens]
        mixed = [value for node in mixers for value in node.inputs if value in candidates]
        return mixed[-1] if mixed else last
    return last


def heat_maps(trial: Trial, maps: Maps, layer: Node, classes: Sequence[int]) -> list[np.ndarray]:
    """One for each class, at the layer's own sizes; all 0 if no place speaks for the class."""
    values: dict[Node, Tensor] = {}

    def keep(node: Node, value: Tensor) -> None:
        if node is layer:
            values[node] = value

    graph, results = trial.graph, [_scores(trial.graph)]
    (scores,) = probe(graph, trial.module, trial.inputs, keep, results=results, tracked=[layer])
    activations, heats = maps.as_map(layer, values[layer].detach()[0]), []
    for index in classes:
        with torch.enable_grad():
            score = _score(scores.flatten(), index, len(trial.predictor.meaning.labels))
            gradient = torch.zeros_like(values[layer])
            if score.requires_grad:
                (gradient,) = torch.autograd.grad(score, values[layer], retain_graph=True)
        weights = maps.as_map(layer, gradient[0]).flatten(1).mean(1)
        heat = torch.tensordot(weights, activations, 1).relu()
        heat = heat - heat.min()
        heats.append((heat / heat.max() if heat.max() > 0 else heat).numpy())
    return heats


def _scores(graph: Graph) -> Node:
    """The scores before any softmax or sigmoid, whose gradient fades as the model grows sure."""
    node = graph.eval_outputs[0].node
    while distribution_of(graph, node) and (
        node.op.gives or node.op.only_reshapes or node.op.training_only
    ):
        node = node.inputs[0]
    return node


def _score(scores: Tensor, index: int, labels: int) -> Tensor:
    if len(scores) == 1 and labels == 2:  # The one score speaks for class 1, and against class 0.
        return scores[0] if index else -scores[0]
    return scores[index]
