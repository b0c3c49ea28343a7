"""The typed graph that every front end builds and every back end reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from archspec.diagnostics.source import Span
from archspec.ops.base import Input, Op, Weight
from archspec.ops.shapes import Fault, Free, Shape, show

MAX_SIZE = 2**31 - 1
"""The most positions along one axis, or channels."""

ScopeKind = Literal[
    "network", "block", "repeat", "sequence", "group", "parallel", "residual", "inception", "se"
]


class Scope:
    """A submodule. The nodes inside one are consecutive in execution order.

    `label` is a block's name, what a repeat repeats, or else the kind. The children of a `repeat`
    or a `sequence` are numbered. `arguments` are a block's params at this call. `ports` names the
    values that a block declares as its inputs and outputs, by node path and in order. A whole
    spec called as a backbone `is_partial`: its caller may leave its last layers out.
    """

    __slots__ = (
        "arguments",
        "is_partial",
        "kind",
        "label",
        "name",
        "parent",
        "path",
        "ports",
        "span",
    )

    def __init__(
        self,
        name: str = "",
        parent: "Scope | None" = None,
        kind: ScopeKind = "network",
        label: str = "",
        span: Span | None = None,
    ) -> None:
        self.name = name
        self.parent = parent
        self.path: str = parent.path_of(name) if parent else ""
        self.kind = kind
        self.label = label or kind
        self.span = span
        self.arguments: Mapping[str, object] = {}
        self.ports: Mapping[str, str] = {}
        self.is_partial = False

    def path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def lineage(self) -> list["Scope"]:
        """The scopes from the network down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def __repr__(self) -> str:
        return f"<Scope {self.path or self.kind}>"


class Typing(NamedTuple):
    """What an operator's rules say for one set of input shapes."""

    shape: Shape
    weights: tuple[Weight, ...] = ()
    params: int = 0
    macs: int = 0


class Node:
    """One primitive layer and the value that it gives. Never changed once it is built.

    `owner` is the earlier node whose weights it uses, if it shares them.
    """

    __slots__ = (
        *("frozen", "index", "inputs", "name", "op", "owner", "path", "scope", "shape", "span"),
        "typing",
    )

    def __init__(
        self,
        index: int,
        op: Op,
        inputs: tuple["Node", ...],
        name: str,
        scope: Scope,
        typing: Typing,
        span: Span | None,
        owner: "Node | None",
        frozen: bool,
    ) -> None:
        self.index = index
        self.op = op
        self.inputs = inputs
        self.name = name
        self.scope = scope
        self.path = scope.path_of(name)
        self.typing = typing
        self.shape = typing.shape
        self.span = span
        self.owner = owner
        self.frozen = frozen

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return tuple([source.shape for source in self.inputs])

    @property
    def params(self) -> int:
        return 0 if self.owner else self.typing.params

    @property
    def weights(self) -> dict[str, Weight]:
        """The weights that it uses, by `state_dict` key."""
        prefix = (self.owner or self).path
        return {f"{prefix}.{weight.name}": weight for weight in self.typing.weights}

    def __repr__(self) -> str:
        return f"<Node {self.path}: {self.op.keyword} {show(self.shape)}>"


class Output(NamedTuple):
    name: str
    node: Node
    train_only: bool = False


class Graph:
    """A network: `nodes` in execution order, the inputs first, each feeding some output."""

    def __init__(
        self, name: str, nodes: Sequence[Node], outputs: Sequence[Output], description: str = ""
    ) -> None:
        self.name = name
        self.description = description
        self.nodes = tuple(nodes)
        self.inputs = tuple(node for node in self.nodes if not node.inputs)
        self.layers = self.nodes[len(self.inputs) :]
        self.outputs = tuple(outputs)

    @property
    def root(self) -> Scope:
        return self.inputs[0].scope

    @property
    def eval_outputs(self) -> tuple[Output, ...]:
        return tuple(output for output in self.outputs if not output.train_only)

    @cached_property
    def eval_nodes(self) -> Sequence[Node]:
        """The nodes that eval mode needs."""
        if len(self.eval_outputs) == len(self.outputs):
            return self.nodes
        return needed(self.nodes, [output.node for output in self.eval_outputs])

    @cached_property
    def params(self) -> int:
        return sum(node.params for node in self.layers)

    @cached_property
    def macs(self) -> int:
        return sum(node.typing.macs for node in self.eval_nodes)

    @cached_property
    def weights(self) -> dict[str, Weight]:
        """Everything in the `state_dict`, by key."""
        return {key: weight for node in self.layers for key, weight in node.weights.items()}

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """For each node, the nodes that read it, once for each time that they do."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.layers:
            for source in node.inputs:
                readers[source].append(node)
        return readers

    @cached_property
    def last_reads(self) -> dict[Node, int]:
        """The index of each value's last reader. An output is read after every layer."""
        reads = {source: node.index for node in self.layers for source in node.inputs}
        return reads | {output.node: len(self.nodes) for output in self.outputs}

    @cached_property
    def free_axes(self) -> dict[Node, Free]:
        """For each node, which axes follow the size of the inputs."""
        free: dict[Node, Free] = {}
        for node in self.nodes:
            free[node] = node.op.free_axes(node.input_shapes, [free[x] for x in node.inputs])
        return free


def needed(nodes: Sequence[Node], results: Iterable[Node]) -> list[Node]:
    """Of `nodes`, the inputs and those on which `results` depend, in order."""
    live = set(results)
    for node in reversed(nodes):
        if node in live:
            live.update(node.inputs)
    return [node for node in nodes if node in live or not node.inputs]


class GraphBuilder:
    """The only maker of nodes: it runs the shape rule for each. Add the inputs first."""

    def __init__(self, root: Scope | None = None) -> None:
        self.root = root or Scope()
        self.nodes: list[Node] = []
        self._typings: dict[tuple[int, tuple[Shape, ...]], tuple[Op, Typing]] = {}

    def input(self, name: str, shape: Shape, span: Span | None = None) -> Node:
        return self.add(Input.model_construct(shape=shape), (), name, span=span)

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
        assume: Shape | None = None,
    ) -> Node:
        """Append a node, or raise the operator's `Fault`.

        After a fault, `assume` stands in for the shape rule so that checking can go on. A graph
        with such nodes serves diagnostics only.
        """
        typing = Typing(assume) if assume else self._typing(op, tuple([x.shape for x in inputs]))
        if owner and typing.weights != owner.typing.weights:
            raise _unshareable(inputs[0].shape, owner, typing.shape)
        scope = scope or self.root
        node = Node(len(self.nodes), op, tuple(inputs), name, scope, typing, span, owner, frozen)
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

        Where a dropped node lent its weights, the first node left that shares them takes them over.
        """
        live = needed(self.nodes, [output.node for output in outputs])
        if len(live) == len(self.nodes):
            return Graph(name, live, outputs, description)
        builder = GraphBuilder(self.root)
        builder._typings = self._typings
        copies: dict[Node, Node] = {}
        heirs: dict[Node, Node] = {}
        for node in live:
            lender = node.owner or node
            inputs = [copies[source] for source in node.inputs]
            copies[node] = builder.copy(node, inputs, owner=heirs.get(lender))
            heirs.setdefault(lender, copies[node])
        outputs = [output._replace(node=copies[output.node]) for output in outputs]
        return Graph(name, builder.nodes, outputs, description)

    def _typing(self, op: Op, shapes: tuple[Shape, ...]) -> Typing:
        if known := self._typings.get((id(op), shapes)):
            return known[1]
        shape = op.output_shape(*shapes)
        if max(shape) > MAX_SIZE:
            raise Fault("limit", f"its output, {show(shape)}, has an axis beyond {MAX_SIZE:,}")
        typing = Typing(shape)
        if shapes:
            weights = op.weights(shapes[0])
            params = sum([prod(weight.shape) for weight in weights if weight.role == "parameter"])
            typing = Typing(shape, weights, params, op.macs(shapes[0], shape))
        self._typings[id(op), shapes] = op, typing  # Holding the operator keeps its id unique.
        return typing


def _unshareable(x: Shape, owner: Node, out: Shape) -> Fault:
    theirs = owner.inputs[0].shape
    message = f"the weights of `{owner.path}` are for a {show(theirs)} input, not {show(x)}"
    return Fault("shape-mismatch", message, nearest=out if theirs[0] == x[0] else None)


def flattened(graph: Graph, name_of: Callable[[Node], str]) -> tuple[Graph, dict[str, str]]:
    """The same graph without scopes, under new names, and the new key for each old one."""
    builder, copies, keys = GraphBuilder(), dict[Node, Node](), dict[str, str]()
    for node in graph.nodes:
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        copies[node] = builder.add(node.op, inputs, name_of(node), owner=owner, frozen=node.frozen)
        keys.update(zip(node.weights, copies[node].weights, strict=True))
    outputs = [output._replace(node=copies[output.node]) for output in graph.outputs]
    return builder.finish(graph.name, outputs, graph.description), keys


class Tree(NamedTuple):
    """A scope with what it holds, in execution order."""

    scope: Scope
    children: list["Tree | Node"]

    def nodes(self) -> Iterator[Node]:
        for child in self.children:
            if isinstance(child, Node):
                yield child
            else:
                yield from child.nodes()


def scope_tree(root: Scope, layers: Iterable[Node]) -> Tree:
    """Nest layers by scope. Scopes that hold none don't appear."""
    trees = {root: Tree(root, [])}

    def tree_of(scope: Scope) -> Tree:
        if scope not in trees:
            trees[scope] = Tree(scope, [])
            tree_of(scope.parent or root).children.append(trees[scope])
        return trees[scope]

    for node in layers:
        tree_of(node.scope).children.append(node)
    return trees[root]
