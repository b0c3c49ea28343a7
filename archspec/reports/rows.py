"""The rows of a network's layer table, which every form of that table shows."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from archspec.analysis.receptive import Field, fields_of
from archspec.ir.graph import Graph, Node, Tree, scope_tree
from archspec.reports.labels import field_label, layer_label, scope_label


class Figures(NamedTuple):
    """What some layers give and cost. `memory` is the bytes of their results, for one sample.

    As in the network's totals, MACs and memory are those of eval mode, so the rows add up.
    With `has_uncounted`, the MACs are only a lower bound.
    """

    output: str
    params: int
    macs: int
    field: str
    memory: int
    has_uncounted: bool


class TableRow(NamedTuple):
    """An input, a layer or a closed scope; or without `figures`, the heading of an open scope."""

    level: int
    name: str
    path: str
    kind: str
    figures: Figures | None


def rows_of(graph: Graph, depth: int, fields: Mapping[Node, Field] | None = None) -> list[TableRow]:
    """The inputs and then the layers. Each scope deeper than `depth` is one row.

    A caller that has the graph's receptive `fields` can spare it working them out.
    """
    known, evaluated = fields or fields_of(graph), set(graph.eval_nodes)

    def row(level: int, name: str, path: str, kind: str, nodes: list[Node]) -> TableRow:
        counted = [node for node in nodes if node in evaluated]
        figures = Figures(
            str(nodes[-1].type),
            sum(node.params for node in nodes),
            sum(node.macs for node in counted),
            field_label(known[nodes[-1]]) if kind else "",
            activation_bytes(counted),
            any(node.uncounted for node in counted),
        )
        return TableRow(level, name, path, kind if counted else f"{kind} (training)", figures)

    def walk(tree: Tree, level: int) -> Iterator[TableRow]:
        for child in tree.children:
            if isinstance(child, Node):
                kind = f"{layer_label(child)} (shared)" if child.owner else layer_label(child)
                yield row(level, child.name, child.path, kind, [child])
                continue
            heading = level, child.scope.name, child.scope.path, scope_label(child)
            if level + 1 < depth:
                yield TableRow(*heading, None)
                yield from walk(child, level + 1)
            else:
                yield row(*heading, list(child.nodes()))

    inputs = [row(0, node.name, node.path, "", [node]) for node in graph.inputs]
    return [*inputs, *walk(scope_tree(graph.root, graph.layers), 0)]


def activation_bytes(nodes: Iterable[Node]) -> int:
    """In float32, or int64."""
    return sum(prod(node.shape) * (8 if node.type.dtype == "int" else 4) for node in nodes)


def training_layers(graph: Graph) -> list[Node]:
    """The layers that only training runs."""
    evaluated = set(graph.eval_nodes)
    return [node for node in graph.layers if node not in evaluated]
