"""What every pass is written with: a copy of a graph, made node by node, with its weights."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeVar

from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ops.base import Op
from archspec.ops.capabilities import LinearMap
from archspec.weights.tensors import Tensor, Tensors

Plan = TypeVar("Plan")


class Change(NamedTuple):
    """What was done to a layer, in words that follow "layers": `folded into the layer before`."""

    what: str
    layer: str
    detail: str = ""


class Model(NamedTuple):
    """A graph with all its weights, and the changes that led to it. A pass maps one to another."""

    graph: Graph
    tensors: Tensors
    changes: tuple[Change, ...] = ()

    def weights_of(self, node: Node) -> dict[str, Tensor]:
        """By their own names, such as `bias`."""
        return {weight.name: self.tensors[key] for key, weight in node.weights.items()}


class Rewriter:
    """Go through the old nodes in order, and `keep`, `replace` or `skip` each.

    `values` maps old nodes to the new ones that stand for them. New nodes that no output needs
    are dropped at the end.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.values: dict[Node, Node] = {}
        self._builder = GraphBuilder(model.graph.root)
        self._changes = list(model.changes)
        self._weights: dict[str, Mapping[str, Tensor]] = {}
        self._lenders: dict[tuple[Node, Hashable], Node] = {}
        for node in model.graph.inputs:
            self.keep(node)

    def inputs_of(self, node: Node) -> list[Node]:
        return [self.values[source] for source in node.inputs]

    def keep(self, node: Node, inputs: Sequence[Node] | None = None) -> Node:
        return self.replace(node, node.op, inputs)

    def skip(self, node: Node, what: str = "") -> None:
        """Its readers get its first input instead."""
        self.values[node] = self.values[node.inputs[0]]
        if what:
            self.note(what, node)

    def replace(
        self,
        node: Node,
        op: Op,
        inputs: Sequence[Node] | None = None,
        weights: Mapping[str, Tensor] | None = None,
        *,
        variant: Hashable = None,
    ) -> Node:
        """Put `op` in the node's place, by default with the node's inputs and weights.

        Layers that shared their weights go on doing so if they are given the same `variant`.
        """
        lender = node.owner or node, variant
        inputs = self.inputs_of(node) if inputs is None else inputs
        new = self._builder.copy(node, inputs, op=op, owner=self._lenders.get(lender))
        if new.tensors:
            self._lenders.setdefault(lender, new)
            self._weights[new.path] = weights or self.model.weights_of(node)
        self.values[node] = new
        return new

    def insert(self, op: Op, source: Node, wish: str, scope: Scope) -> Node:
        """A weightless layer that reads the new node `source`."""
        names = (f"{wish}{number if number > 1 else ''}" for number in count(1))
        name = next(name for name in names if scope.path_of(name) not in self._paths)
        self._paths.add(scope.path_of(name))
        return self._builder.add(op, [source], name, scope, span=source.span)

    def inline(self, model: Model, inputs: Sequence[Node], node: Node) -> Node:
        """Add another model's layers inside the old node's name, and give its first output."""
        values = dict(zip(model.graph.inputs, inputs, strict=True))
        scope = Scope(node.name, node.scope, "block", node.op.keyword, node.span)
        for inner in model.graph.layers:
            sources, owner = [values[x] for x in inner.inputs], inner.owner and values[inner.owner]
            new = self._builder.add(
                inner.op, sources, inner.path, scope, span=node.span, owner=owner
            )
            values[inner], self._weights[new.path] = new, model.weights_of(inner)
        return values[model.graph.outputs[0].node]

    def note(self, what: str, node: Node, detail: str = "") -> None:
        self._changes.append(Change(what, node.path, detail))

    def finish(self, outputs: Iterable[Output] | None = None) -> Model:
        """`outputs` are those of the old graph that stay; by default all."""
        old = self.model.graph
        outputs = [each._replace(node=self.values[each.node]) for each in outputs or old.outputs]
        graph = self._builder.finish(old.name, outputs, old.description)
        tensors = {
            key: self._weights[node.path][weight.name]
            for node in graph.layers
            if not node.owner
            for key, weight in node.weights.items()
        }
        return Model(graph, tensors, tuple(self._changes))

    @cached_property
    def _paths(self) -> set[str]:
        nodes = self.model.graph.nodes
        scopes = {node.scope for node in nodes}
        return {node.path for node in nodes} | {s.path for each in scopes for s in each.lineage()}


def sole_readers(graph: Graph) -> dict[Node, Node]:
    """For each value that is read once and is no output, its reader. Only these may change."""
    outputs = {output.node for output in graph.outputs}
    return {
        node: readers[0]
        for node, readers in graph.readers.items()
        if len(readers) == 1 and node not in outputs
    }


def is_sum(node: Node) -> bool:
    return node.op.is_sum


def linear_map(node: Node) -> LinearMap | None:
    return node.op.linear_map(node.input_shape)


def agreed(
    graph: Graph, plans: Mapping[Node, Plan], recipe: Callable[[Plan], object]
) -> dict[Node, Plan]:
    """The plans for new weights, less those that would part layers which share their weights."""

    def recipe_of(node: Node) -> object:
        return recipe(plans[node]) if node in plans else None

    parted = {
        node.owner
        for node in graph.layers
        if node.owner and recipe_of(node) != recipe_of(node.owner)
    }
    return {node: plan for node, plan in plans.items() if (node.owner or node) not in parted}


def identity_of(nodes: Iterable[Node]) -> object:
    """Equal for layers that compute the same functions with the same weights."""
    return [(node.op, node.shape[:1], list(node.weights)) for node in nodes]
