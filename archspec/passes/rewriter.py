"""What every pass is written with: a copy of a graph, made node by node, with its weights.

    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if node.op.is_identity:
            rewriter.skip(node, "removed")
        else:
            rewriter.keep(node)
    return rewriter.finish()

The builder runs each new node's type rule, and `finish` checks the weights and the outputs.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ops.base import Op, Weight
from archspec.ops.capabilities import LinearMap
from archspec.ops.shapes import Shape, show
from archspec.support.names import UniqueNames
from archspec.weights.tensors import Tensor, Tensors

Plan = TypeVar("Plan")


class BrokenRewrite(ArchspecError):
    """A pass, or a capability of an operator that it relied on, gave an inconsistent model."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"a rewrite went wrong, by a fault in archspec or a plug-in: {problem}")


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
    """Builds a new model from an old one, whose nodes a pass must `keep`, `replace` or `skip`.

    `values` maps old nodes to the new ones that stand for them. New nodes that no output needs
    are dropped at the end.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.values: dict[Node, Node] = {}
        self._builder = GraphBuilder(model.graph.root)
        self._changes = list(model.changes)
        self._weights: dict[str, Mapping[str, Tensor]] = {}
        self._owners: dict[tuple[Node, Hashable], Node] = {}
        for node in model.graph.inputs:
            self.keep(node)

    def inputs_of(self, node: Node) -> list[Node]:
        """The new nodes that stand for an old node's inputs."""
        return [self.values[source] for source in node.inputs]

    def keep(self, node: Node, inputs: Sequence[Node] | None = None) -> Node:
        """Copy the node with its weights, by default on the new values of its inputs."""
        return self.replace(node, node.op, inputs)

    def skip(self, node: Node, what: str = "") -> None:
        """Drop the node: its readers get its first input instead. `what` is noted, if given."""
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
        sharing = node.owner or node, variant
        inputs = self.inputs_of(node) if inputs is None else inputs
        new = self._builder.copy(node, inputs, op=op, owner=self._owners.get(sharing))
        if new.tensors:
            self._owners.setdefault(sharing, new)
            self._weights[new.path] = weights or self.model.weights_of(node)
        self.values[node] = new
        return new

    def insert(self, op: Op, inputs: Sequence[Node], name: str, scope: Scope) -> Node:
        """Add a weightless layer that reads these new nodes. A taken name gets a number."""
        path = self._paths.unique(scope.path_of(name), separator="")
        name = path.removeprefix(scope.path_of(""))
        return self._builder.add(op, inputs, name, scope, span=inputs[0].span)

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
        """Record a `Change`, for `convert` to report."""
        self._changes.append(Change(what, node.path, detail))

    def finish(self, outputs: Iterable[Output] | None = None, *, reshapes: bool = False) -> Model:
        """The new model. Raises `BrokenRewrite` if its weights or its outputs don't fit.

        `outputs` are those of the old graph that stay; by default all. Each must keep its type,
        unless the pass `reshapes` them.
        """
        old, new_outputs = self.model.graph, []
        for output in outputs or old.outputs:
            new = self.values[output.node]
            if new.type != output.node.type and not reshapes:
                raise BrokenRewrite(f"`{output.name}` was {output.node.type} and is {new.type}")
            new_outputs.append(output._replace(node=new))
        graph = self._builder.finish(old.name, new_outputs, old.description)
        tensors = {
            key: self._checked_tensor(node, key, weight)
            for node in graph.layers
            if not node.owner
            for key, weight in node.weights.items()
        }
        return Model(graph, tensors, tuple(self._changes))

    def _checked_tensor(self, node: Node, key: str, weight: Weight) -> Tensor:
        """A weight's tensor. One that the pass computes is checked again when it is read."""
        tensor = self._weights.get(node.path, {}).get(weight.name)
        if tensor is None:
            raise BrokenRewrite(f"`{key}` is missing")
        _require_shape(key, tensor.shape, weight.shape)
        if tensor is self.model.tensors.get(key):
            return tensor
        return Tensor(tensor.shape, partial(_read_checked, key, tensor))

    @cached_property
    def _paths(self) -> UniqueNames:
        nodes = self.model.graph.nodes
        scopes = {node.scope for node in nodes}
        enclosing = {outer.path for scope in scopes for outer in scope.lineage()}
        return UniqueNames({node.path for node in nodes} | enclosing)


def _read_checked(key: str, tensor: Tensor) -> np.ndarray:
    values = tensor.read()
    _require_shape(key, values.shape, tensor.shape)
    return values


def _require_shape(key: str, shape: Shape, wanted: Shape) -> None:
    if tuple(shape) != tuple(wanted):
        raise BrokenRewrite(f"`{key}` is {show(shape)}, but its layer takes {show(wanted)}")


def sole_readers(graph: Graph) -> dict[Node, Node]:
    """For each value that is read once and is no output, its reader. Only these may change."""
    outputs = {output.node for output in graph.outputs}
    return {
        node: readers[0]
        for node, readers in graph.readers.items()
        if len(readers) == 1 and node not in outputs
    }


def linear_map(node: Node) -> LinearMap | None:
    """What a conv or a linear layer computes on its input, or None for any other layer."""
    return node.op.linear_map(node.input_shape)


def keeping_weights_shared(
    graph: Graph, plans: Mapping[Node, Plan], recipe: Callable[[Plan], object]
) -> dict[Node, Plan]:
    """The plans for new weights, less those that would part layers which share their weights.

    Such layers can change only together, by plans that have the same `recipe`.
    """

    def recipe_of(node: Node) -> object:
        return recipe(plans[node]) if node in plans else None

    parted = {
        node.owner
        for node in graph.layers
        if node.owner and recipe_of(node) != recipe_of(node.owner)
    }
    return {node: plan for node, plan in plans.items() if (node.owner or node) not in parted}


def fingerprint(nodes: Iterable[Node]) -> object:
    """A value that is equal for layers that compute the same functions with the same weights."""
    return [(node.op, node.shape[:1], list(node.weights)) for node in nodes]
