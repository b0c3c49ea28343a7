"""Running a source's graph one layer at a time, on values that hide no difference.

Real weights would hide some: untrained networks let their signal die, and trained ones seldom reach
where `relu6` bends. So weights are random here, and after each layer that has some, the run goes on
from fresh, wide noise.
"""

from collections.abc import Mapping, Sequence
from math import prod, sqrt

import torch
from torch import Tensor, nn

from archspec.backends.pytorch.codegen.source import torch_source
from archspec.backends.pytorch.live import instantiate
from archspec.ir.graph import Graph, GraphBuilder, Node, Output
from archspec.ops.base import Weight
from archspec.verify.compare import error_of

_TOLERANCE = 2e-5
_GLANCE = 64


class Trial:
    """`results` are what each node computed, and `values` what its readers were given."""

    def __init__(self, graph: Graph) -> None:
        self._generator = torch.Generator().manual_seed(0)
        self._modules: dict[str, nn.Module] = {}
        self.weights = {key: self._draw(weight) for key, weight in graph.weights.items()}
        self.results: dict[Node, Tensor] = {}
        self.values: dict[Node, Tensor] = {}
        for node in graph.nodes:
            if node.inputs:
                weights = {weight.name: self.weights[key] for key, weight in node.weights.items()}
                inputs = [self.values[source] for source in node.inputs]
                self.results[node] = self.run(node, inputs, weights)
            restarts = node.typing.weights or not node.inputs
            self.values[node] = self._noise(node) if restarts else self.results[node]

    def run(self, node: Node, inputs: Sequence[Tensor], weights: Mapping[str, Tensor]) -> Tensor:
        """Any graph's node, with its weights by name. One that isn't given is zero."""
        state = {
            f"layer.{name}": weights[name].view(shape) if name in weights else torch.zeros(shape)
            for name, shape, _, _ in node.typing.weights
        }
        shaped = [x.reshape(1, *shape) for x, shape in zip(inputs, node.input_shapes, strict=True)]
        with torch.no_grad():
            result: Tensor = torch.func.functional_call(self._module(node), state, tuple(shaped))
        return result.nan_to_num(0, 0, 0)

    def _module(self, node: Node) -> nn.Module:
        key = repr((node.op, node.input_shapes))
        if key not in self._modules:
            builder = GraphBuilder()
            inputs = [builder.input(f"x{i}", shape) for i, shape in enumerate(node.input_shapes)]
            alone = builder.finish("", [Output("output", builder.add(node.op, inputs, "layer"))])
            with torch.random.fork_rng(devices=[]):
                self._modules[key] = instantiate(torch_source(alone), initialise=False).eval()
        return self._modules[key]

    def _draw(self, weight: Weight) -> Tensor:
        if len(weight.shape) > 1:
            return torch.randn(weight.shape, generator=self._generator) / sqrt(
                prod(weight.shape[1:])
            )
        return torch.rand(weight.shape, generator=self._generator) + 0.5

    def _noise(self, node: Node) -> Tensor:
        """Each channel has its own mean, which survives pooling."""
        means = torch.randn(1, node.shape[0], *[1] * len(node.shape[1:]), generator=self._generator)
        return 3 * torch.randn(1, *node.shape, generator=self._generator) + means


def equal(ours: Tensor, theirs: Tensor) -> bool:
    """The same values in the same order, whatever the shapes."""
    if ours.numel() != theirs.numel():
        return False
    ours, theirs = ours.flatten(), theirs.flatten()
    step = max(len(ours) // _GLANCE, 1) | 1
    if not torch.allclose(ours[::step], theirs[::step], rtol=0.1, atol=0.1):
        return False
    return error_of(ours, theirs) <= _TOLERANCE
