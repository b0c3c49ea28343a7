"""ONNX Runtime sessions for models in memory, and the choice of the fastest among them."""

import os
from collections.abc import Mapping, Sequence
from math import inf
from time import perf_counter
from weakref import WeakSet

import numpy as np
import onnx

from archspec.backends.onnx.model import tensor_header
from archspec.backends.onnx.runtime import onnxruntime, open_session
from archspec.backends.pytorch.inference.writer import WeightedModel

Feed = Mapping[str, np.ndarray]

_TOLERANCE = 5e-5
"""Of an output's scale: half of what the docs promise."""
_RACE_SECONDS = 0.5
_MOST_ROUNDS = 20


class Session:
    """It reads its inputs where they lie, and its outputs are ONNX Runtime's own memory."""

    def __init__(self, model: WeightedModel, threads: int) -> None:
        self.outputs = [output.name for output in model.structure.graph.output]
        self.runtime = open_weighted(model, settings_for(threads))
        _open.add(self)

    def run(self, feed: Feed) -> list[np.ndarray]:
        return self.runtime.run(self.outputs, feed)  # type: ignore[no-any-return]


_open: WeakSet[Session] = WeakSet()
_inherited: list[Session] = []
if hasattr(os, "register_at_fork"):
    # A forked process never closes its parent's sessions: it would wait for threads that it lacks.
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_open))


def settings_for(threads: int) -> onnxruntime.SessionOptions:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Threads that went on spinning after a call would take the cores from PyTorch's.
    settings.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    return settings


def open_weighted(
    model: WeightedModel, settings: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """The weights are handed over apart, which spares two copies and protobuf's limit of 2 GB."""
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    for name, array in model.weights.items():
        header = tensor_header(name, array.shape, array.dtype)
        header.data_location = onnx.TensorProto.EXTERNAL
        header.external_data.add(key="location", value="memory")
        structure.graph.initializer.append(header)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in model.weights.values()]
    if values:
        settings.add_external_initializers(list(model.weights), values)
    return open_session(structure.SerializeToString(), settings)


def fastest(sessions: Sequence[Session], feed: Feed) -> Session:
    """Of the sessions that agree with the first on this input, the one with the best time."""
    best, results = dict.fromkeys(sessions, inf), {}
    deadline = perf_counter() + _RACE_SECONDS
    for _ in range(_MOST_ROUNDS):
        for session in sessions:
            start = perf_counter()
            results[session] = session.run(feed)
            best[session] = min(best[session], perf_counter() - start)
        if perf_counter() > deadline:
            break
    first, *others = sessions
    right = [other for other in others if all(map(_agree, results[other], results[first]))]
    return min([first, *right], key=best.__getitem__)


def _agree(got: np.ndarray, wanted: np.ndarray) -> bool:
    return bool(np.abs(got - wanted).max() <= _TOLERANCE * np.abs(wanted).max())
