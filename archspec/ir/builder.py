"""Making graphs: every node is typed as it is added."""

from collections.abc import Callable, Sequence
from math import prod

from archspec.diagnostics.source import Span
from archspec.ir.graph import Graph, Inference, Node, Output, Scope, needed, torch_site
from archspec.ops.base import Input, Op
from archspec.ops.shapes import Fault, Shape, show
from archspec.ops.torch_site import Module
from archspec.ops.types import Type

MAX_SIZE = 2**31 - 1
"""The most positions along one axis, or channels."""


class GraphBuilder:
    """The only maker of nodes: it runs the type rule for each. Add the inputs first."""

    def __init__(self, root: Scope | None = None) -> None:
        self.root = root or Scope()
        self.nodes: list[Node] = []
        self._inferences: dict[tuple[int, tuple[Type, ...]], tuple[Op, Inference]] = {}

    def input(self, name: str, type: Type | Shape, span: Span | None = None) -> Node:
        """A bare shape stands for floats with the channels first."""
        return self.add(Input.model_construct(**_as_type(type)._asdict()), (), name, span=span)

    def add(
        self,
        op: Op,
        inputs: Sequence[Node],
        name: str,
        scope: Scope | None = None,
        *,
        span: Span | None = None,
        owner: Node | None = None,
        frozen: bool = False,
        assume: Type | Shape | None = None,
    ) -> Node:
        """Append a node, or raise the operator's `Fault`.

        After a fault, `assume` stands in for the type rule so that checking can go on. A graph
        with such nodes serves diagnostics only.
        """
        types = tuple([source.type for source in inputs])
        inference = self._infer(op, types) if assume is None else Inference(op, _as_type(assume))
        if owner and owner.op.keyword == op.ties_to:
            _require_tieable(inference, owner)
        elif owner:
            _require_shareable(inference, types, owner)
        scope = scope or self.root
        node = Node(len(self.nodes), inference, tuple(inputs), name, scope, span, owner, frozen)
        self.nodes.append(node)
        return node

    def copy(
        self, node: Node, inputs: Sequence[Node], *, op: Op | None = None, owner: Node | None = None
    ) -> Node:
        """Add a node in the place of another graph's, with its name, scope and span."""
        return self.add(
            op or node.op,
            inputs,
            node.name,
            node.scope,
            span=node.span,
            owner=owner,
            frozen=node.frozen,
        )

    def finish(self, name: str, outputs: Sequence[Output], description: str = "") -> Graph:
        """The graph of the nodes that `outputs` need.

        Where a dropped node owned shared weights, the first node left that shares them owns them.
        """
        live = needed(self.nodes, [output.node for output in outputs])
        if len(live) == len(self.nodes):
            return Graph(name, live, outputs, description)
        builder = GraphBuilder(self.root)
        builder._inferences = self._inferences
        copies: dict[Node, Node] = {}
        new_owners: dict[Node, Node] = {}
        for node in live:
            old_owner = node.owner or node
            inputs = [copies[source] for source in node.inputs]
            copies[node] = builder.copy(node, inputs, owner=new_owners.get(old_owner))
            new_owners.setdefault(old_owner, copies[node])
        outputs = [output._replace(node=copies[output.node]) for output in outputs]
        return Graph(name, builder.nodes, outputs, description)

    def _infer(self, op: Op, inputs: tuple[Type, ...]) -> Inference:
        if known := self._inferences.get((id(op), inputs)):
            return known[1]
        inference = infer(op, inputs)
        self._inferences[id(op), inputs] = op, inference  # Holding the operator keeps its id.
        return inference


def infer(op: Op, inputs: Sequence[Type]) -> Inference:
    """Run all of an operator's rules, or raise its `Fault`."""
    op = op.bound(inputs)
    out = op.output_type(*inputs)
    if max(out.shape, default=0) > MAX_SIZE:
        raise Fault("limit", f"its output, {show(out.stored)}, has an axis beyond {MAX_SIZE:,}")
    shapes = op.shapes_of(inputs)
    weights = op.weight_rule(shapes)
    params = sum([prod(weight.shape) for weight in weights if weight.role == "parameter"])
    macs = op.cost_rule(shapes, out.shape)
    return Inference(op, out, weights, params, macs, op.uncounted(shapes))


def _as_type(value: Type | Shape) -> Type:
    return value if isinstance(value, Type) else Type(value)


def _require_tieable(inference: Inference, owner: Node) -> None:
    """A layer of another type can use the owner's weights if it would have just those."""
    ours, theirs = (
        " and ".join(f"a {weight.name} of {show(weight.shape)}" for weight in weights)
        for weights in (inference.weights, owner.tensors)
    )
    if ours != theirs:
        message = f"it needs {ours}, but `{owner.path}` has {theirs}"
        raise Fault("shape-mismatch", message, of_channels=True)


def _require_shareable(inference: Inference, inputs: Sequence[Type], owner: Node) -> None:
    """The owner's module is called again, so it must be the one that this layer would make."""
    theirs = owner.input_types
    if tuple(inputs) == theirs and inference.weights == owner.tensors:
        return

    def module(types: Sequence[Type]) -> Module:
        flat = [Type((prod(x.shape),)) for x in types] if owner.op.flattens else types
        return owner.op.to_torch(torch_site(owner.op, flat))

    if inference.weights != owner.tensors or not module(inputs).constructs_the_same(module(theirs)):
        ours, others = (" and ".join(map(str, types)) for types in (inputs, theirs))
        message = f"the weights of `{owner.path}` are for a {others} input, not {ours}"
        kinds = [[(x.shape[:1], len(x.shape)) for x in types] for types in (inputs, theirs)]
        nearest = inference.type.shape if kinds[0] == kinds[1] else None
        raise Fault("shape-mismatch", message, nearest=nearest)


def flattened(graph: Graph, name_of: Callable[[Node], str]) -> tuple[Graph, dict[str, str]]:
    """The same graph without scopes, under new names, and the new key for each old one."""
    builder, copies, keys = GraphBuilder(), dict[Node, Node](), dict[str, str]()
    for node in graph.nodes:
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        copies[node] = builder.add(node.op, inputs, name_of(node), owner=owner, frozen=node.frozen)
        keys.update(zip(node.weights, copies[node].weights, strict=True))
    outputs = [output._replace(node=copies[output.node]) for output in graph.outputs]
    return builder.finish(graph.name, outputs, graph.description), keys
