"""ONNX Runtime sessions for models in memory, and the choice of the fastest among them."""

import logging
import os
from collections.abc import Mapping, Sequence
from math import inf
from time import perf_counter
from weakref import WeakSet

import numpy as np
import onnx

from archspec.backends.onnx.model import tensor_header
from archspec.backends.onnx.passes.writer import WeightedModel
from archspec.backends.onnx.runtime import onnxruntime, open_session
from archspec.diagnostics.errors import ArchspecError

Feed = Mapping[str, np.ndarray]

_TOLERANCE = 5e-5
"""Of an output's scale: half of what the docs promise."""
_RACE_SECONDS = 0.5
_MOST_ROUNDS = 20


class Session:
    """It reads its inputs where they lie, and its outputs are ONNX Runtime's own memory."""

    def __init__(self, model: WeightedModel, threads: int) -> None:
        self._outputs = [output.name for output in model.structure.graph.output]
        self._runtime = open_weighted(model, settings_for(threads))
        _open.add(self)

    def run(self, feed: Feed) -> list[np.ndarray] | None:
        """None for inputs that it refuses."""
        try:
            return self._runtime.run(self._outputs, feed)  # type: ignore[no-any-return]
        except Exception:  # Its errors have no common base.
            return None


_open: WeakSet[Session] = WeakSet()
_inherited: list[Session] = []
if hasattr(os, "register_at_fork"):
    # A forked process never closes its parent's sessions: it would wait for threads that it lacks.
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_open))


def opened(model: WeightedModel, threads: int) -> Session | None:
    """None, after a warning, where this release of ONNX Runtime can't run the model."""
    try:
        return Session(model, threads)
    except ArchspecError as refusal:
        logging.getLogger("archspec").warning("`optimize=True` goes a slower way: %s", refusal)
        return None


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


def fastest(reference: Session, rivals: Sequence[Session], feed: Feed) -> Session:
    """The session with the best time on this input, of those that agree with the reference."""
    if not rivals:
        return reference
    best, results = dict.fromkeys([reference, *rivals], inf), {}
    deadline = perf_counter() + _RACE_SECONDS
    for _ in range(_MOST_ROUNDS):
        for session in best:
            start = perf_counter()
            results[session] = session.run(feed)
            best[session] = min(best[session], perf_counter() - start)
        if perf_counter() > deadline:
            break
    right = [rival for rival in rivals if _agree(results[rival], results[reference])]
    return min([reference, *right], key=best.__getitem__)


def _agree(got: list[np.ndarray] | None, wanted: list[np.ndarray] | None) -> bool:
    if got is None or wanted is None:
        return False
    pairs = zip(got, wanted, strict=True)
    return all(np.abs(x - y).max() <= _TOLERANCE * np.abs(y).max() for x, y in pairs)
