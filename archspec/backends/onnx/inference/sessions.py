"""ONNX Runtime sessions for models in memory."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter
from weakref import WeakSet

import numpy as np
import onnx

from archspec.backends.onnx.model import tensor_header
from archspec.backends.onnx.passes.writer import WeightedModel
from archspec.backends.onnx.runtime import onnxruntime, open_session

Feed = Mapping[str, np.ndarray]


class Session:
    """A model that is ready to run on `threads` threads. It reads its inputs where they lie.

    With several `shards`, the batch is cut into that many parts, which go through the whole network
    side by side. Threads then don't wait for each other after every operator, and each finds its
    last result in its own cache.
    """

    def __init__(self, model: WeightedModel, threads: int, shards: int = 1) -> None:
        self._outputs = [output.name for output in model.structure.graph.output]
        self._shards = shards
        # ONNX Runtime counts one calling thread, and each further shard brings its own.
        self._runtime = open_weighted(model, settings_for(threads - (shards - 1)))
        _open.add(self)

    def run(self, feed: Feed) -> list[np.ndarray] | None:
        """The outputs, or None for inputs that it refuses."""
        try:
            if self._shards > 1:
                return self._run_in_shards(feed)
            return self._runtime.run(self._outputs, feed)  # type: ignore[no-any-return]
        except Exception:  # Its errors have no common base.
            return None

    def timed(self, feed: Feed) -> tuple[float, list[np.ndarray] | None]:
        """The seconds that a run takes, and its outputs."""
        start = perf_counter()
        outputs = self.run(feed)
        return perf_counter() - start, outputs

    def _run_in_shards(self, feed: Feed) -> list[np.ndarray]:
        parts = zip(*(np.split(x, self._shards) for x in feed.values()), strict=True)
        first, *others = (dict(zip(feed, part, strict=True)) for part in parts)
        workers, run = _workers(len(others)), self._runtime.run
        pending = [workers.submit(run, self._outputs, shard) for shard in others]
        results = [run(self._outputs, first), *(each.result() for each in pending)]
        return [np.concatenate(output) for output in zip(*results, strict=True)]


@cache
def _workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "archspec")


_open: WeakSet[Session] = WeakSet()
_inherited: list[Session] = []


def _after_fork() -> None:
    """A forked process lacks its parent's threads, and closing a session would wait for them."""
    _inherited.extend(_open)
    _workers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def settings_for(threads: int) -> onnxruntime.SessionOptions:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Threads that went on spinning after a call would take the cores from PyTorch's.
    settings.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    return settings


def open_weighted(
    model: WeightedModel, settings: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """A session with a copy of the model's weights.

    They are handed over apart, which spares two more copies and protobuf's limit of 2 GB.
    """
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
