"""The small changes that an imported graph goes through before it is written."""

from collections.abc import Mapping, Sequence
from itertools import compress

import torch
from torch import nn

from archspec.backends.pytorch.gradients import build_for_gradients
from archspec.importers.results import Imported, Types
from archspec.ir.builder import GraphBuilder, flattened
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op
from archspec.ops.layout import Reshape
from archspec.ops.resize import RequireSize
from archspec.ops.shapes import Fault
from archspec.ops.types import Type


def rebuilt(
    graph: Graph,
    *,
    types: Types | None = None,
    ops: Mapping[Node, Op] = {},
    checks: Mapping[Node, RequireSize] = {},
) -> Graph:
    """A copy with inputs of other `types`, other operators for some layers, or `checks` on the
    sizes of some inputs. Raises `Fault` where a layer doesn't take what it then gets."""
    builder, copies = GraphBuilder(graph.root), dict[Node, Node]()
    for node, type in zip(
        graph.inputs, types.values() if types else [x.type for x in graph.inputs], strict=True
    ):
        copies[node] = builder.input(node.name, type)
    for node, check in checks.items():
        name = "require_size" if len(graph.inputs) == 1 else f"{node.name}_size"
        copies[node] = builder.add(check, [copies[node]], name)
    return _completed(builder, graph, copies, ops)


def _completed(
    builder: GraphBuilder, graph: Graph, copies: dict[Node, Node], ops: Mapping[Node, Op]
) -> Graph:
    """A graph's copy, from a builder that holds the `copies` of its inputs."""
    for node in graph.layers:
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        op = None if node.is_tied else ops.get(node.owner or node)
        copies[node] = builder.copy(node, inputs, op=op, owner=owner)
    return builder.finish(
        graph.name, [out._replace(node=copies[out.node]) for out in graph.outputs]
    )


def at_size(imported: Imported, types: Types) -> Imported | None:
    """The same network on other inputs, if it takes them with the weights that it has."""
    try:
        graph = rebuilt(imported.graph, types=types)
    except Fault:
        return None
    shapes = [
        [weight.shape for weight in each.weights.values()] for each in (graph, imported.graph)
    ]
    return imported._replace(graph=graph) if shapes[0] == shapes[1] else None


def runnable(imported: Imported) -> nn.Module:
    """Its module in eval mode, under numbered names: a source's own may be any text."""
    graph, keys = flattened(imported.graph, lambda node: f"n{node.index}")
    tensors = {keys[key]: each for key, each in imported.tensors.items()}
    with torch.random.fork_rng(devices=[]):
        model = build_for_gradients(graph, tensors)
    return model.eval().requires_grad_(False)


def with_vector_inputs(graph: Graph, chosen: Sequence[bool]) -> Graph:
    """A copy that takes the `chosen` inputs, which have one channel, without that axis."""
    builder, copies = GraphBuilder(graph.root), dict[Node, Node]()
    for node, is_chosen in zip(graph.inputs, chosen, strict=True):
        copies[node] = builder.input(node.name, Type(node.shape[1:]) if is_chosen else node.type)
    for node in compress(graph.inputs, chosen):
        copies[node] = builder.add(Reshape(shape=(1, -1)), [copies[node]], f"{node.name}_signal")
    return _completed(builder, graph, copies, {})
