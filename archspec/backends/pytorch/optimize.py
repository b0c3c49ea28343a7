"""`build(optimize=True)`: an inference-only module, rewritten for speed."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from archspec.backends.pytorch.build import build_module
from archspec.backends.pytorch.kernels import run_with_kernels
from archspec.backends.pytorch.overwrite import overwrite
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.weights.checkpoints import from_mapping
from archspec.weights.tensors import Tensors, untrained


def build_optimized(graph: Graph, tensors: Tensors) -> nn.Module:
    """Weights that `tensors` lacks are drawn as a plain build draws them."""
    if any(key not in tensors and w.role != "counter" for key, w in graph.weights.items()):
        tensors = from_mapping(build_module(graph, tensors).state_dict(), "the module")
    graph, tensors, _ = overwrite(fuse(Model(graph, untrained(graph, 0) | dict(tensors))))
    with torch.inference_mode(False):  # Inference tensors don't record that they were changed.
        network = build_module(graph, tensors).eval().requires_grad_(False)
        for parameter in network.parameters():
            parameter.data = _channels_last(parameter.data)
    return Optimized(network)


class Optimized(nn.Module):
    """Runs a generated network, whose submodules it shows as its own."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.training = False
        self._modules = network._modules
        vars(self)["_network"] = network

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise ArchspecError(
                "a module built with `optimize=True` can't be trained: its norms are folded and "
                "its dropout is gone; build it without `optimize`"
            )
        return self

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        def run() -> Any:
            by_name = {name: _channels_last(x) for name, x in named.items()}
            return vars(self)["_network"].forward(*map(_channels_last, inputs), **by_name)

        with torch.no_grad():
            result = run_with_kernels(run, [*inputs, *named.values()])
            if isinstance(result, tuple):
                return type(result)(*(output.contiguous() for output in result))
            return result.contiguous()


def _channels_last(x: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    return x.contiguous(memory_format=layout) if layout else x
