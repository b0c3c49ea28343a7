"""From the layers written in a spec to the nodes that each of their uses made.

A layer inside a block is used once at every call, and a use covers all that the layer holds:

    blocks: {unit: {layers: [residual: [conv]]}}       residual   nodes 1–2, nodes 3–4
    layers: [unit, unit]                               conv       node 1, node 3
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from archspec.diagnostics.source import Span
from archspec.frontend.expand.index import Index, LayerRecord
from archspec.ir.graph import Graph, Node, Scope
from archspec.ops.base import Op

Attachments = Mapping[tuple[Span | None, str], Span]
"""Where each `norm` and `act` is written, by the place of its layer and the name of its node."""


def is_attachment(span: Span, record: LayerRecord) -> bool:
    """Whether a written layer is a `norm` or an `act`, whose node has the place of its layer."""
    is_primitive = isinstance(record.kind, type) and issubclass(record.kind, Op)
    return is_primitive and any(node.span != span for node in record.nodes[:1])


def attachments_of(index: Index) -> Attachments:
    """Those that stand inside their layer, and not under `defaults` or `params`."""
    return {
        (node.span, node.name): span
        for span, records in index.layers.items()
        for record in records
        if is_attachment(span, record) and (host := (node := record.nodes[0]).span)
        if host.source is span.source and host.start <= span.start < host.end
    }


def uses_of(graph: Graph, attachments: Attachments) -> dict[Span, list[range]]:
    """For each written layer, the indices of the nodes of each use, in execution order."""
    places = {node: list(_places(node, attachments)) for node in graph.nodes}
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


def _places(node: Node, attachments: Attachments) -> Iterator[tuple[Span, Scope | None]]:
    """Where the node and each scope around it are written, with the scope that holds each."""
    if node.span:
        yield attachments.get((node.span, node.name), node.span), node.scope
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
