"""Random inputs on which networks are compared."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod

import torch
from torch import Tensor

from archspec.ir.graph import Graph, Node
from archspec.ops.shapes import Fault, Shape
from archspec.ops.types import Type

BATCH = 3
"""Not one that is traced, so a batch size that was taken for a constant shows."""

_ALWAYS_VALID_INDICES = 2
_FEW_INDICES = 8
_BYTES = 256


def random_inputs(
    graph: Graph, batch: int = BATCH, seed: int = 0, shapes: Sequence[Shape] | None = None
) -> list[Tensor]:
    """A batch for each of a graph's inputs, at its own logical shape or at that in `shapes`.

    Integers stay within the tables that they index. Lengths of sequences fall from the whole, as
    PyTorch's packing wants them. Other integers are bytes in the first input, and in any other a
    mask of zeros and ones.
    """
    generator = torch.Generator().manual_seed(seed)
    pairs = zip(graph.inputs, shapes or [node.shape for node in graph.inputs], strict=True)
    types = {node: node.type._replace(shape=shape) for node, shape in pairs}
    batches = []
    for node, type_ in types.items():
        if longest := _longest_length(graph, node, types):
            batches.append(_draw_lengths(type_, batch, generator, longest))
        else:
            batches.append(_draw(type_, batch, generator, _index_count(graph, node)))
    return batches


def masks_of(graph: Graph) -> list[Node]:
    """The inputs of integers for which `random_inputs` draws only zeros and ones."""
    types = {node: node.type for node in graph.inputs}
    integers = (node for node in graph.inputs if node.type.dtype == "int")
    return [x for x in integers if not (_index_count(graph, x) or _longest_length(graph, x, types))]


def noise(types: Iterable[Type | Shape], batch: int = BATCH, seed: int = 0) -> list[Tensor]:
    """A batch of each type, or of floats for a bare shape. Without a graph, integers are 0 or 1."""
    generator = torch.Generator().manual_seed(seed)
    return [
        _draw(each if isinstance(each, Type) else Type(each), batch, generator) for each in types
    ]


def _draw(type_: Type, batch: int, generator: torch.Generator, count: int | None = None) -> Tensor:
    """A random batch. Samples of floats differ in colour and contrast, which survives pooling."""
    if type_.dtype == "int":
        high = count or _ALWAYS_VALID_INDICES
        shape = batch, *type_.stored
        drawn = torch.randint(high, shape, generator=generator)
        # Half are small, since a network may give a meaning only to the first few.
        small = drawn % min(high, _FEW_INDICES)
        return torch.where(torch.rand(shape, generator=generator) < 0.5, drawn, small)
    per_channel = (batch, *type_.shape[:1], *[1] * len(type_.shape[1:]))
    contrast = torch.rand(per_channel, generator=generator) + 0.5
    colour = torch.randn(per_channel, generator=generator) / 2
    x = torch.randn(batch, *type_.shape, generator=generator) * contrast + colour
    return x.movedim(1, -1).contiguous() if type_.layout == "channels_last" else x


def _draw_lengths(type_: Type, batch: int, generator: torch.Generator, longest: int) -> Tensor:
    lengths = torch.randint(1, longest + 1, (batch, *type_.stored), generator=generator)
    lengths[0] = longest
    lengths = lengths.sort(0, descending=True).values
    return lengths if type_.dtype == "int" else lengths.float()


def _longest_length(graph: Graph, source: Node, inputs: Mapping[Node, Type]) -> int | None:
    """If an input gives a sequence's lengths: that sequence's own, at these inputs' types."""
    reached = {source}
    for node in graph.layers:
        place = node.op.lengths_input
        if place is not None and node.inputs[place] in reached:
            return _type_at(graph, node.inputs[0], inputs).shape[1]
        if node.inputs and node.inputs[0] in reached and prod(node.shape) == 1 and not node.tensors:
            reached.add(node)
    return None


def _type_at(graph: Graph, value: Node, inputs: Mapping[Node, Type]) -> Type:
    """A value's type for other inputs, or its own if the graph refuses those."""
    types = dict(inputs)
    with suppress(Fault):
        for node in graph.nodes[len(inputs) : value.index + 1]:
            types[node] = node.op.output_type(*(types[x] for x in node.inputs))
    return types.get(value, value.type)


def _index_count(graph: Graph, source: Node) -> int | None:
    """How many values an input's integers take: at most the length of any table that they index."""
    if source.type.dtype != "int":
        return None
    reached, counts = {source}, []
    for node in graph.layers:
        if not reached.isdisjoint(node.inputs):
            counts += [node.op.index_count] if node.op.index_count else []
            reached |= {node} if node.type.dtype == "int" else set()
    return min(counts, default=_BYTES if source is graph.inputs[0] else None)
