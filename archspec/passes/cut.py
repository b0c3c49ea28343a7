"""Cutting a network off after one of its layers or blocks, which becomes its only output."""

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.suggest import closest
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output
from archspec.weights.tensors import Tensors


class UnknownLayer(ArchspecError):
    """A path names nothing in the network."""


def cut_after(graph: Graph, tensors: Tensors, path: str) -> tuple[Graph, Tensors]:
    """The layers that the one at `path` needs, and their weights."""
    last = value_at(graph, path)
    builder = GraphBuilder(graph.root)
    copies: dict[Node, Node] = {}
    for node in graph.nodes[: max(last.index + 1, len(graph.inputs))]:
        inputs = [copies[source] for source in node.inputs]
        copies[node] = builder.copy(node, inputs, owner=node.owner and copies[node.owner])
    cut = builder.finish(graph.name, [Output(path, copies[last])])
    # Where the owner of shared weights was cut off, they have other keys.
    originals = {node.path: node for node in graph.layers}
    kept = {
        new: tensors[old]
        for node in cut.layers
        for new, old in zip(node.weights, originals[node.path].weights, strict=True)
        if old in tensors
    }
    return cut, kept


def layers_at(graph: Graph, path: str) -> list[Node]:
    """The layer at `path`, or those of the block there."""
    if node := next((node for node in graph.nodes if node.path == path), None):
        return [node]
    inside = [node for node in graph.layers if node.path.startswith(f"{path}.")]
    if not inside:
        scopes = (scope for node in graph.layers for scope in node.scope.lineage()[1:])
        meant = closest(path, [*(node.path for node in graph.nodes), *(x.path for x in scopes)])
        hint = f"did you mean `{meant}`?" if meant else "`archspec check --depth 9` lists them"
        raise UnknownLayer(f"the model has no layer or block `{path}`; {hint}")
    return inside


def value_at(graph: Graph, path: str) -> Node:
    """The layer at `path`, or the one value that the block there gives."""
    inside = layers_at(graph, path)
    results = [node for node in inside if graph.last_reads[node] > inside[-1].index]
    if len(results) > 1:
        names = ", ".join(f"`{node.path}`" for node in results[:8])
        raise ArchspecError(f"`{path}` gives {len(results)} values; name one, such as {names}")
    return results[0]
