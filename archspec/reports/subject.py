"""What a picture shows: a whole network, or a faulty one as far as its shapes are known."""

from collections.abc import Sequence
from typing import NamedTuple

from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft
from archspec.ir.graph import Graph, Node
from archspec.support.quantities import short


class Subject(NamedTuple):
    """A `faulty` layer is the graph's last. Its shape is a guess; `message` says what is wrong."""

    graph: Graph
    sources: Sequence[Source] = ()
    faulty: Node | None = None
    message: str = ""

    @property
    def totals(self) -> str:
        if self.faulty:
            return f"drawn up to the fault in {self.faulty.path}"
        return f"{short(self.graph.params)} parameters · {short(self.graph.macs)} MACs"


def subject_of(draft: Draft) -> Subject | None:
    """None if the spec is wrong in a way that no layer can be blamed for."""
    sources = list(draft.library.documents)
    if draft.graph:
        return Subject(draft.graph, sources)
    faulty = draft.emitter.first_guess
    if faulty is None or not faulty.inputs or faulty not in draft.nodes or draft.document is None:
        return None
    reports = (each for each in errors_of(draft.diagnostics) if _is_about(each, faulty))
    diagnostic = draft.emitter.faults.get(faulty) or next(reports, None)
    if diagnostic is None:
        return None
    document = draft.document
    graph = Graph(document.title, draft.nodes[: faulty.index + 1], [], document.description)
    return Subject(graph, sources, faulty, diagnostic.message)


def _is_about(diagnostic: Diagnostic, node: Node) -> bool:
    at, layer = diagnostic.span, node.span
    is_within = layer and at.source is layer.source and layer.start <= at.start < layer.end
    return bool(is_within) or diagnostic.layer == node.path
