"""One batch through a network, ready to be timed, in each of the ways to run it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from archspec.backends.onnx.inference.sessions import open_weighted, settings_for
from archspec.backends.onnx.model import OnnxOptions, for_inference
from archspec.backends.onnx.passes.writer import with_weights
from archspec.backends.onnx.runtime import onnxruntime
from archspec.backends.pytorch.build import build_module
from archspec.backends.pytorch.optimize import build_optimized
from archspec.ir.graph import Graph
from archspec.verify.inputs import random_inputs
from archspec.verify.responsive import make_responsive
from archspec.weights import tensors as lazy

Run = Callable[[], object]


class Runners:
    """A network's plain module and a random batch. Call the runs without gradients.

    Without `tensors`, the weights are scaled so that the signal lasts: in an untrained network it
    dies away, and ends in denormal numbers, which are slow.
    """

    def __init__(self, graph: Graph, tensors: lazy.Tensors, batch: int) -> None:
        self.graph = graph
        self.inputs = random_inputs(graph, batch)
        self.model = build_module(graph, tensors).eval()
        if not tensors:
            make_responsive(self.model, random_inputs(graph, 2))
        self._tensors = {k: lazy.Tensor.of(x.numpy()) for k, x in self.model.state_dict().items()}

    def eager(self) -> Run:
        return partial(self.model, *self.inputs)

    def optimized(self) -> Run:
        return partial(build_optimized(self.graph, self._tensors), *self.inputs)

    def onnx(self) -> Run:
        """The model that an export would hold, on PyTorch's number of threads."""
        model = with_weights(*for_inference(self.graph, self._tensors, OnnxOptions()))
        return session_run(open_weighted(model, settings_for(torch.get_num_threads())), self.inputs)


def session_run(session: onnxruntime.InferenceSession, inputs: Sequence[Tensor]) -> Run:
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)
