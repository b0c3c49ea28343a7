"""Running the original and the narrowed network side by side, a layer at a time."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.backends.pytorch.build import build_module
from archspec.ir.graph import Node
from archspec.passes.rewriter import Model
from archspec.runtime.probe import call_layer, layer_modules
from archspec.runtime.pruning.matrices import Batches, Matrix

_MOST_HELD_BYTES = 2**30


class LiveNetwork:
    """A model's module in eval mode, and the submodule of each of its layers."""

    def __init__(self, model: Model) -> None:
        self.graph = model.graph
        self.module = build_module(model.graph, model.tensors).eval()
        self.layers = layer_modules(model.graph, self.module)


class Run:
    """A batch part of the way through a network, with the `values` that are still to be read."""

    def __init__(self, network: LiveNetwork, batch: Sequence[Tensor]) -> None:
        self.values = dict(zip(network.graph.inputs, batch, strict=True))
        self._network, self._next, self._any_input = network, len(batch), batch[0]

    def at(self, node: Node) -> "Run":
        """A run that has gone on to just before this layer. This one stays where it is."""
        run, graph = copy(self), self._network.graph
        for layer in graph.nodes[self._next : node.index]:
            values = run.values | {layer: run._call(layer)}
            run.values = {x: v for x, v in values.items() if graph.last_reads[x] > layer.index}
        run._next = node.index
        return run

    def seen_by(self, matrix: Matrix) -> tuple[Tensor, Tensor]:
        """The input and the result of a matrix of the layer that is next."""
        seen: list[Tensor] = []
        layer = self._network.layers[matrix.node]
        module = matrix.module_in(layer)
        with module.register_forward_hook(lambda _, inputs, out: seen.extend([inputs[0], out])):
            self._call(matrix.node)
        if matrix.is_recurrent:
            return seen[0], torch.nn.functional.linear(seen[0], *matrix.tensors_in(layer))
        return seen[0], seen[1]

    def by_position(self, node: Node) -> Tensor:
        """A value as batch × positions × channels."""
        value = self.values[node]
        if node.type.layout == "channels_first":
            value = value.movedim(1, -1)
        return value.reshape(len(value), -1, value.shape[-1])

    def _call(self, node: Node) -> Tensor:
        operands = [self.values[source] for source in node.inputs] or [self._any_input]
        return call_layer(node, self._network.layers[node], operands)


class Pair(NamedTuple):
    """One batch of so many `samples`, in the narrowed network and in the original."""

    samples: int
    ours: Run
    theirs: Run

    def at(self, node: Node, original: Node) -> "Pair":
        return Pair(self.samples, self.ours.at(node), self.theirs.at(original))

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for run in (self.ours, self.theirs) for x in run.values.values())


class SideBySide:
    """Each batch's way through both networks. Layers must be asked for in their order.

    A batch starts only when it is asked for, so the large maps of early layers, which need few
    samples, are held for few. Batches that would take too much memory start again each time.
    """

    def __init__(self, narrowed: Model, original: Model, batches: Batches) -> None:
        self.ours, self._theirs = LiveNetwork(narrowed), LiveNetwork(original)
        self._batches = batches
        self._held: dict[int, Pair] = {}
        self._held_bytes = 0

    def at(self, node: Node, original: Node) -> Iterator[Pair]:
        """The batches in turn, each just before this layer and its original."""
        for number, batch in enumerate(self._batches):
            if number in self._held:
                pair = self._held.pop(number)
                self._held_bytes -= pair.nbytes
            else:
                inputs = list(map(torch.tensor, batch))
                pair = Pair(len(batch[0]), Run(self.ours, inputs), Run(self._theirs, inputs))
            pair = pair.at(node, original)
            if self._held_bytes + pair.nbytes <= _MOST_HELD_BYTES:
                self._held[number] = pair
                self._held_bytes += pair.nbytes
            yield pair
