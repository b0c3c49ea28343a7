"""The rows of a network's layer table, which every form of that table shows."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

from archspec.analysis.receptive import receptive_fields
from archspec.ir.graph import Graph, Node, Tree, scope_tree
from archspec.reports.labels import layer_label, scope_label


class Figures(NamedTuple):
    """What some layers give and cost. `memory` is the bytes of their results, for one sample.

    As in the network's totals, MACs and memory are those of eval mode, so the rows add up.
    """

    output: str
    params: int
    macs: int
    field: tuple[int, ...]
    memory: int


class TableRow(NamedTuple):
    """An input, a layer or a closed scope; or without `figures`, the heading of an open scope."""

    level: int
    name: str
    path: str
    kind: str
    figures: Figures | None


def rows_of(graph: Graph, depth: int) -> list[TableRow]:
    """The inputs and then the layers. Each scope deeper than `depth` is one row."""
    fields, evaluated = receptive_fields(graph), set(graph.eval_nodes)

    def row(level: int, name: str, path: str, kind: str, nodes: list[Node]) -> TableRow:
        counted = [node for node in nodes if node in evaluated]
        figures = Figures(
            str(nodes[-1].type),
            sum(node.params for node in nodes),
            sum(node.macs for node in counted),
            (fields[nodes[-1]] or ()) if kind else (),
            activation_bytes(counted),
        )
        return TableRow(level, name, path, kind + " (training)" * (not counted), figures)

    def walk(tree: Tree, level: int) -> Iterator[TableRow]:
        for child in tree.children:
            if isinstance(child, Node):
                kind = layer_label(child) + " (shared)" * bool(child.owner)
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


def training_macs(graph: Graph) -> int:
    """The work of the layers that only training runs."""
    return sum(node.macs for node in graph.layers) - graph.macs
