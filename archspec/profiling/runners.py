"""One batch through a network, ready to be timed, in each of the ways to run it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch
from torch import Tensor

from archspec.backends.onnx.export import OnnxOptions, write_onnx
from archspec.backends.pytorch.build import build_module
from archspec.backends.pytorch.optimize import build_optimized
from archspec.ir.graph import Graph
from archspec.verify.compare import make_responsive, outputs_of
from archspec.verify.export import open_session
from archspec.weights.checkpoints import from_mapping
from archspec.weights.tensors import Tensors

Run = Callable[[], object]


class Runners:
    """Without `tensors`, the weights are made lively: a signal that dies away in an untrained
    network ends in denormal numbers, which are slow."""

    def __init__(self, graph: Graph, tensors: Tensors, batch: int) -> None:
        self._graph = graph
        self._inputs = [torch.randn(batch, *node.shape) for node in graph.inputs]
        self._model = build_module(graph, tensors).eval()
        if not tensors:
            make_responsive(self._model, [x[:2] for x in self._inputs])
        self._tensors = from_mapping(self._model.state_dict(), "the module")

    def eager(self) -> Run:
        return partial(outputs_of, self._model, self._inputs)

    def optimized(self) -> Run:
        return partial(outputs_of, build_optimized(self._graph, self._tensors), self._inputs)

    def onnx(self) -> Run:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")
            write_onnx(self._graph, self._tensors, path, OnnxOptions(), trained=False)
            return onnx_run(path, self._inputs)


def onnx_run(path: Path, inputs: Sequence[Tensor]) -> Run:
    """With PyTorch's number of threads, which rest between runs so that others can be timed."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = open_session(path, settings)
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)
