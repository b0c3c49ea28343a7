"""The typed graph that every front end builds and every back end reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from archspec.diagnostics.source import Span
from archspec.ops.base import Op, Weight
from archspec.ops.shapes import Free, Shape
from archspec.ops.torch_site import TorchSite
from archspec.ops.types import Layout, Type, in_layout

ScopeKind = Literal[
    "network", "block", "repeat", "sequence", "group", "parallel", "residual", "inception", "se"
]


class Scope:
    """A submodule. The nodes inside one are consecutive in execution order.

    `label` is a block's name, what a repeat repeats, or else the kind. The children of a `repeat`
    or a `sequence` are numbered. `arguments` are a block's params at this call. `ports` names the
    values that a block declares as its inputs and outputs, by node path and in order. A whole
    spec called as a backbone `is_partial`: its caller may leave its last layers out. One
    that is to `recompute` keeps no activations in training, and runs again for the gradient.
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
        "recompute",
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
        self.recompute = False

    def path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def lineage(self) -> list["Scope"]:
        """The scopes from the network down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def __repr__(self) -> str:
        return f"<Scope {self.path or self.kind}>"


class Inference(NamedTuple):
    """What an operator's rules say for one set of input types. `op` is bound to those types."""

    op: Op
    type: Type
    weights: tuple[Weight, ...] = ()
    params: int = 0
    macs: int = 0
    uncounted: tuple[str, ...] = ()


class Node:
    """One primitive layer and the value that it gives. Never changed once it is built.

    `tensors` are the weights that it uses, under their own names. `owner` is the earlier node
    that stores them, if it shares them. A layer that is a learned tensor has no `inputs`.
    `macs` leaves out the operations that `uncounted` names, whose cost isn't known.
    """

    __slots__ = (
        *("frozen", "index", "inference", "inputs", "macs", "name", "op", "owner", "path"),
        *("scope", "shape", "span", "tensors", "type", "uncounted"),
    )

    def __init__(
        self,
        index: int,
        inference: Inference,
        inputs: tuple["Node", ...],
        name: str,
        scope: Scope,
        span: Span | None,
        owner: "Node | None",
        frozen: bool,
    ) -> None:
        self.index = index
        self.inference = inference
        self.op, self.type, self.tensors, _, self.macs, self.uncounted = inference
        if owner:  # It decides how they start.
            self.tensors = owner.tensors
        self.shape = self.type.shape
        self.inputs = inputs
        self.name = name
        self.scope = scope
        self.path = scope.path_of(name)
        self.span = span
        self.owner = owner
        self.frozen = frozen

    @property
    def is_input(self) -> bool:
        """Whether it is one of the network's inputs."""
        return self.op.family == "input"

    @property
    def is_tied(self) -> bool:
        """Whether its `owner` is a layer of another type, whose module can't stand for it."""
        return self.owner is not None and self.owner.op.keyword != self.op.keyword

    @property
    def input_types(self) -> tuple[Type, ...]:
        return tuple([source.type for source in self.inputs])

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        """As the operator's rules see them."""
        return self.op.shapes_of(self.input_types)

    @property
    def input_shape(self) -> Shape:
        """The first of `input_shapes`, or no axes for a layer without inputs."""
        return self.input_shapes[0] if self.inputs else ()

    @property
    def call_layout(self) -> Layout:
        """The layout in which its lowerings give their result."""
        as_stored = self.op.storage in ("raw", "either") or len(self.shape) < 2
        return self.type.layout if as_stored else self.op.call_layout(self.input_types)

    def operand_layout(self, index: int) -> Layout:
        """The layout in which its lowerings take an input."""
        return self.op.operand_layouts(self.input_types)[index]

    @property
    def torch_site(self) -> TorchSite:
        return torch_site(self.op, self.input_types, self.frozen)._replace(is_tied=self.is_tied)

    @property
    def params(self) -> int:
        return 0 if self.owner else self.inference.params

    @property
    def weights(self) -> dict[str, Weight]:
        """The weights that it uses, by `state_dict` key."""
        prefix = (self.owner or self).path
        return {f"{prefix}.{weight.name}": weight for weight in self.tensors}

    def __repr__(self) -> str:
        return f"<Node {self.path}: {self.op.keyword} {self.type}>"


def site_layouts(op: Op, inputs: Sequence[Type]) -> tuple[Layout, ...]:
    """The layouts that a lowering is told of. To a `raw` one, stored axes are the only axes."""
    if op.storage == "raw":
        operands = len(inputs) - op.measured_inputs
        return tuple("channels_first" if i < operands else x.layout for i, x in enumerate(inputs))
    return op.operand_layouts(inputs)


def torch_site(op: Op, inputs: Sequence[Type], frozen: bool = False) -> TorchSite:
    return TorchSite(op.shapes_of(inputs), frozen, site_layouts(op, inputs))


def free_as_seen(op: Op, inputs: Sequence[Type], free: Sequence[Free]) -> list[Free]:
    """Which axes of the inputs are free, in the order in which the operator's rules see them."""
    operands = len(inputs) - op.measured_inputs if op.storage == "raw" else 0
    return [in_layout(f, inputs[i].layout) if i < operands else f for i, f in enumerate(free)]


class Output(NamedTuple):
    """A value that the network returns: in both modes, unless it is for one only."""

    name: str
    node: Node
    train_only: bool = False
    eval_only: bool = False


class Graph:
    """A network: `nodes` in execution order, the inputs first, each feeding some output."""

    def __init__(
        self, name: str, nodes: Sequence[Node], outputs: Sequence[Output], description: str = ""
    ) -> None:
        self.name = name
        self.description = description
        self.nodes = tuple(nodes)
        self.inputs = tuple(node for node in self.nodes if node.is_input)
        self.layers = self.nodes[len(self.inputs) :]
        self.outputs = tuple(outputs)

    @property
    def root(self) -> Scope:
        return self.inputs[0].scope

    @property
    def eval_outputs(self) -> tuple[Output, ...]:
        return tuple(output for output in self.outputs if not output.train_only)

    @property
    def training_outputs(self) -> tuple[Output, ...]:
        return tuple(output for output in self.outputs if not output.eval_only)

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
        """Those of eval mode: a lower bound, if there are `uncounted_layers`."""
        return sum(node.macs for node in self.eval_nodes)

    @cached_property
    def uncounted_layers(self) -> list[Node]:
        """The layers of eval mode whose cost isn't wholly known."""
        return [node for node in self.eval_nodes if node.uncounted]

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
        """For each node, which axes follow the size of the inputs.

        Integers whose first axis is 1 may be one token, or a label. They are taken as a label only
        if that axis would otherwise become the channels of a layer that needs a fixed number. The
        same goes for a vector that is only read as a signal, by `reshape: [1, -1]`.
        """
        positions = {
            x: (True,) if self._is_signal(x) else x.type.position_axes for x in self.inputs
        }
        sure = {x: x.op.free_axes((), ()) for x in self.inputs}
        free = self._following(positions)
        if positions == sure:
            return free
        for node in self.layers:
            if node.inputs and any(free[node.inputs[0]][:1]) and not node.op.takes_any_channels:
                return self._following(sure)
        return free

    def _is_signal(self, x: Node) -> bool:
        readers = [node for node in self.layers if x in node.inputs] if len(x.shape) == 1 else []
        return bool(readers) and all(
            node.op.only_reshapes
            and node.shape == (1, *x.shape)
            and node.op.free_axes([x.shape], [(True,)]) == (False, True)
            for node in readers
        )

    def _following(self, inputs: dict[Node, Free]) -> dict[Node, Free]:
        """For each node, which axes follow these axes of the inputs."""
        free = dict(inputs)
        for node in self.layers:
            seen = free_as_seen(node.op, node.input_types, [free[x] for x in node.inputs])
            free[node] = node.op.free_axes(node.input_shapes, seen)
        return free


def needed(nodes: Sequence[Node], results: Iterable[Node]) -> list[Node]:
    """Of `nodes`, the inputs and those on which `results` depend, in order."""
    live = set(results)
    for node in reversed(nodes):
        if node in live:
            live.update(node.inputs)
    return [node for node in nodes if node in live or node.is_input]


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
