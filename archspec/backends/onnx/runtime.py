"""Running models in ONNX Runtime."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from archspec.backends.onnx.pool_guards import (
    explain_failed_guard,
    needs_guards,
    with_guarded_pools,
)
from archspec.diagnostics.errors import ArchspecError

# Recent releases report on their use over the network, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

__all__ = ["in_batches", "onnxruntime", "open_guarded", "open_session", "run_session"]

_FATAL_ONLY = 4


def open_session(
    model: Path | bytes, settings: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """A session on the CPU, for a file or a serialised model."""
    settings = settings or onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY  # Errors are raised, and needn't be logged too.
    try:
        return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base.
        unexplained = f"ONNX Runtime {onnxruntime.__version__} can't run it: {error}"
        raise ArchspecError(explain_failed_guard(str(error)) or unexplained) from None


def open_guarded(path: Path, model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A session for a file, read as `model`, that refuses inputs too small for its pools."""
    if not needs_guards(model):
        return open_session(path)
    settings = onnxruntime.SessionOptions()
    folder = str(path.resolve().parent)
    settings.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", folder
    )
    return open_session(with_guarded_pools(model).SerializeToString(), settings)


def run_session(
    session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The outputs for a batch of any size. A model with a fixed batch gets it in padded pieces."""
    count, fixed = len(inputs[0]), session.get_inputs()[0].shape[0]
    if not isinstance(fixed, int) or fixed in (0, count):
        return _run(session, inputs)
    pieces = [_run(session, batch) for batch in in_batches(inputs, fixed)]
    return [np.concatenate(output)[:count] for output in zip(*pieces, strict=True)]


def in_batches(inputs: Sequence[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    """Batches of just this size. The last is filled up from the start."""
    count = len(inputs[0])
    for start in range(0, count, size):
        rows = np.arange(start, start + size) % count
        yield [x[rows] for x in inputs]


def _run(session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    try:
        return list(session.run(None, feed))
    except Exception as error:
        unexplained = f"ONNX Runtime can't run it on this input: {error}"
        raise ArchspecError(explain_failed_guard(str(error)) or unexplained) from None
