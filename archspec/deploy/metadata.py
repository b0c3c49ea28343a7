"""What an exported ONNX file says about its weights."""

from pathlib import Path
from typing import Literal, get_args

import onnx

from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.weights.tensors import Tensors

Training = Literal["untrained", "partly trained", "trained"]
"""Whether none, some or all of the weights were given. The others are drawn at random."""

WEIGHTS_KEY = "archspec.weights"
_TRAININGS: tuple[Training, ...] = get_args(Training)
_OPENING_BYTES = 256


def training_of(graph: Graph, given: Tensors) -> Training:
    """Only what eval mode needs counts, so a network without weights is trained."""
    weights = (pair for node in graph.eval_nodes for pair in node.weights.items())
    needed = {key for key, weight in weights if weight.role != "counter"}
    if needed <= given.keys():
        return "trained"
    return "untrained" if needed.isdisjoint(given) else "partly trained"


def metadata_of(training: Training, processing: Processing) -> dict[str, str]:
    return {WEIGHTS_KEY: training, **processing.to_metadata()}


def training_of_export(path: Path) -> Training | None:
    """What a file that archspec exported says, or None for any other, and for one edited since.

    Only our own files have their metadata first: saving with `onnx` moves it to the end.
    """
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    for training in _TRAININGS:
        mark = onnx.StringStringEntryProto(key=WEIGHTS_KEY, value=training)
        if mark.SerializeToString() in opening:
            return training
    return None
