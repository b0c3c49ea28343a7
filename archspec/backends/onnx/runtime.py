"""Running models in ONNX Runtime."""

import os
from pathlib import Path

from archspec.diagnostics.errors import ArchspecError

# Recent releases report on their use over the network, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

__all__ = ["onnxruntime", "open_session"]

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
        raise ArchspecError(
            f"ONNX Runtime {onnxruntime.__version__} can't run it: {error}"
        ) from None
