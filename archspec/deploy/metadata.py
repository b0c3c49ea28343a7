"""What an exported ONNX file says about its weights."""

from pathlib import Path
from typing import Literal, get_args

import onnx

from archspec.ir.preprocess import Processing
from archspec.models.opening import LoadedModel

Training = Literal["untrained", "partly trained", "trained"]
"""Whether none, some or all of the weights were given. The others are drawn at random."""

WEIGHTS_KEY = "archspec.weights"
_TRAININGS: tuple[Training, ...] = get_args(Training)
_OPENING_BYTES = 256


def training_of(model: LoadedModel) -> Training:
    """Only what eval mode needs counts, so a network without weights is trained."""
    graph, given = model.network.graph, model.tensors
    weights = (pair for node in graph.eval_nodes for pair in node.weights.items())
    needed = {key for key, weight in weights if weight.role != "counter"}
    if needed <= given.keys():
        # Random weights stay random by passing through an export.
        exports = (path for path in model.report.files if path.suffix.lower() == ".onnx")
        return next(filter(None, map(training_of_export, exports)), "trained")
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
