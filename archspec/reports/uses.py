"""From the layers written in a spec to the nodes that each of their uses made.

A layer inside a block is used once at every call, and a use covers all that the layer holds:

    blocks: {unit: {layers: [residual: [conv]]}}       residual   nodes 1–2, nodes 3–4
    layers: [unit, unit]                               conv       node 1, node 3
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from archspec.diagnostics.source import Span
from archspec.ir.graph import Graph, Node, Scope


def uses_of(graph: Graph) -> dict[Span, list[range]]:
    """For each written layer, the indices of the nodes of each use, in execution order."""
    places = {node: list(_places(node)) for node in graph.nodes}
    around = _enclosing({span for each in places.values() for span, _ in each})
    uses: dict[Span, list[range]] = defaultdict(list)
    before: dict[Span, Scope | None] = {}
    for node in graph.nodes:
        # The outermost scope in which a layer shows tells one of its uses from the next.
        within = {outer: scope for span, scope in places[node] for outer in around[span]}
        for span, scope in within.items():
            goes_on = span in before and before[span] is scope
            uses[span].append(
                range(uses[span].pop().start if goes_on else node.index, node.index + 1)
            )
        before = within
    return uses


def _places(node: Node) -> Iterator[tuple[Span, Scope | None]]:
    """Where the node and each scope around it are written, with the scope that holds each."""
    if node.span:
        yield node.span, node.scope
    for scope in reversed(node.scope.lineage()):
        if scope.span:
            yield scope.span, scope.parent


def _enclosing(spans: Iterable[Span]) -> dict[Span, list[Span]]:
    """For each span, itself and those around it."""
    around: dict[Span, list[Span]] = {}
    outer: list[Span] = []
    for span in sorted(spans, key=lambda span: (id(span.source), span.start, -span.end)):
        outer = [each for each in outer if each.source is span.source and each.end >= span.end]
        outer = around[span] = [*outer, span]
    return around
