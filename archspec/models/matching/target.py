"""The part of a network that one source of weights fills."""

from functools import cached_property

from archspec.diagnostics.errors import WeightsError
from archspec.frontend.draft import Draft, Options
from archspec.frontend.suggest import closest
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.weights.record import Record


class Target:
    """The layers under the path `scope`; the whole network's path is empty.

    `record` is that of the network's spec, if it has one.
    """

    def __init__(self, graph: Graph, scope: str = "", record: Record | None = None) -> None:
        self.graph = graph
        self.scope = scope
        self.record = record
        self.name = scope or graph.name
        self.prefix = f"{scope}." if scope else ""
        self.nodes = [node for node in graph.layers if f"{node.path}.".startswith(self.prefix)]
        self.weights = {k: w for k, w in graph.weights.items() if k.startswith(self.prefix)}
        if scope and not self.weights:
            known = scopes_of(graph)
            guess = closest(scope, known)
            top = ", ".join([name for name in known if "." not in name][:20])
            hint = f"did you mean `{guess}`?" if guess else f"it has {top or 'none'}"
            raise WeightsError(f"`{graph.name}` has no scope `{scope}` with weights; {hint}")

    @property
    def needed(self) -> list[str]:
        """The keys that a source must have."""
        return [key for key, weight in self.weights.items() if weight.role != "counter"]

    @cached_property
    def owners(self) -> dict[str, Node]:
        """The layer that stores each weight."""
        return {key: node for node in self.nodes if not node.owner for key in node.weights}

    @cached_property
    def root(self) -> Scope:
        """The scope itself, or that which holds it if it is one layer."""
        if not (self.scope and self.nodes):
            return self.graph.root
        around = self.nodes[0].scope.lineage()
        return next((scope for scope in around if scope.path == self.scope), around[-1])

    @property
    def is_backbone(self) -> bool:
        """Whether it is a whole spec that another calls, and may end before that spec does."""
        return self.root.path == self.scope and self.root.is_partial

    @cached_property
    def entering(self) -> list[Node]:
        """The values that its layers read from outside it."""
        if not self.scope:
            return list(self.graph.inputs)
        inside = set(self.nodes)
        return list(dict.fromkeys(x for node in self.nodes for x in node.inputs if x not in inside))

    @cached_property
    def leaving(self) -> list[Node]:
        """The values that the rest of the network reads, or that it returns, in eval mode."""
        inside = set(self.nodes)
        read = {x for node in self.graph.eval_nodes if node not in inside for x in node.inputs}
        read.update(output.node for output in self.graph.eval_outputs)
        return [node for node in self.nodes if node in read]

    @cached_property
    def alone(self) -> Graph:
        """Its layers as a network of their own, under the same paths."""
        if not self.scope:
            return self.graph
        builder = GraphBuilder(self.root)
        copies = {x: builder.input(f"x{i}", x.type) for i, x in enumerate(self.entering)}
        for node in self.nodes:
            owner = copies.get(node.owner) if node.owner in self.nodes else None
            copies[node] = builder.copy(node, [copies[x] for x in node.inputs], owner=owner)
        outputs = [Output(node.path, copies[node]) for node in self.leaving]
        return Graph(self.name, builder.nodes, outputs)

    @cached_property
    def spec(self) -> Draft | None:
        """The spec that it is or, as a backbone, that it is the start of."""
        if self.record is None or (self.scope and not self.is_backbone):
            return None
        draft = self.record.draft()
        if not self.scope:
            return draft
        documents = draft.library.documents.items()
        called = [source for source, document in documents if document.title == self.root.label]
        return Draft(called[-1], Options(self.root.arguments)) if called else None


def scopes_of(graph: Graph) -> list[str]:
    """The path of every scope and layer that has weights."""
    paths = (key[:end] for key in graph.weights for end, c in enumerate(key) if c == ".")
    return list(dict.fromkeys(paths))
