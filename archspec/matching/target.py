"""The part of a network that one source of weights fills."""

from functools import cached_property

from archspec.diagnostics.errors import WeightsError
from archspec.frontend.diagnose.suggest import closest
from archspec.ir.graph import Graph, Node


class Target:
    """The layers under the path `scope`; the whole network's path is empty."""

    def __init__(self, graph: Graph, scope: str) -> None:
        self.graph = graph
        self.scope = scope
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

    @property
    def is_partial(self) -> bool:
        """A backbone may end before its spec does, and then has no use for the other weights."""
        around = self.nodes[0].scope.lineage() if self.nodes else []
        return any(scope.path == self.scope and scope.is_partial for scope in around)

    @cached_property
    def entering(self) -> list[Node]:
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


def scopes_of(graph: Graph) -> list[str]:
    """The path of every scope and layer that has weights."""
    paths = (key[:end] for key in graph.weights for end, c in enumerate(key) if c == ".")
    return list(dict.fromkeys(paths))
