"""Running a graph's layers one at a time."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.backends.pytorch.live import instantiate
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Node, Output
from archspec.ops.types import Type


class LayerRunner:
    """Runs single layers, and keeps a module for each kind. `runs` counts the runs."""

    def __init__(self) -> None:
        self.runs = 0
        self._modules: dict[str, nn.Module] = {}

    def run(self, node: Node, inputs: Sequence[Tensor], weights: Mapping[str, Tensor]) -> Tensor:
        """One sample through a layer in eval mode, with its weights by name."""
        self.runs += 1
        state = {f"layer.{name}": tensor for name, tensor in weights.items()}
        shaped = [x.reshape(1, *t.stored) for x, t in zip(inputs, node.input_types, strict=True)]
        with torch.no_grad():
            arguments = tuple(shaped or [torch.zeros(1, 1)])
            result: Tensor = torch.func.functional_call(self._module(node), state, arguments)
        return result.masked_fill(result.isnan(), 0)

    def _module(self, node: Node) -> nn.Module:
        key = repr((node.op, node.input_types))
        if key not in self._modules:
            builder = GraphBuilder()
            # A layer without inputs still needs one from which to take the batch size.
            inputs = [
                builder.input(f"x{i}", t) for i, t in enumerate(node.input_types or [Type((1,))])
            ]
            layer = builder.add(node.op, inputs[: len(node.inputs)], "layer")
            source = torch_source(builder.finish("", [Output("output", layer)]))
            with torch.random.fork_rng(devices=[]):
                self._modules[key] = instantiate(source, initialise=False).eval()
        return self._modules[key]
