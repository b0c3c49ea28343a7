"""Writing a model as one file."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from archspec.ir.graph import Graph
from archspec.weights.origin import TRAINING_KEY, Training
from archspec.weights.record import RECORD_KEY, Record
from archspec.weights.tensors import Tensors, untrained


def save_model(
    path: Path,
    record: Record | None,
    graph: Graph,
    tensors: Tensors,
    training: Training = "trained",
) -> None:
    """Write a safetensors file that the graph's module loads strictly, with its spec's record.

    Lazy tensors are read here, and those that `tensors` lacks get initial values. The file is
    written in place, so `path` should be a temporary one from `support.files.replacing`.
    """
    fresh = untrained(graph, 0)
    arrays = {
        key: np.asarray(
            tensors.get(key, fresh[key]).read(), "int64" if w.role == "counter" else "float32", "C"
        )
        for key, w in graph.weights.items()
    }
    metadata = {RECORD_KEY: record.to_json()} if record else {}
    if training != "trained":
        metadata[TRAINING_KEY] = training
    try:
        save_file(arrays, path, metadata or None)
    except SafetensorError as error:
        raise OSError(str(error)) from None
