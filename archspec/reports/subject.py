"""What a picture or a page shows: a whole network, or a faulty one as far as it is known."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.source import Source, Span
from archspec.frontend.draft import Draft, Options
from archspec.frontend.expand.index import Index
from archspec.frontend.parse.syntax import flow_text
from archspec.frontend.repair import checked_diagnostics
from archspec.ir.graph import Graph, Node
from archspec.reports.labels import layer_label, macs_label
from archspec.support.quantities import short


class Culprit(NamedTuple):
    """The first layer with a mistake. It ends the graph, and its shape is only a guess."""

    node: Node
    title: str
    diagnostic: Diagnostic


class Subject(NamedTuple):
    """A graph, with what a reader should know of the spec that it came from.

    `settings` says what was changed about the spec, as in `variant b4, classes=10`.
    `written` tells what became of each written layer, and in the `unchecked` ones an error may hide
    others.
    """

    graph: Graph
    sources: Sequence[Source] = ()
    settings: str = ""
    diagnostics: Sequence[Diagnostic] = ()
    written: Index | None = None
    culprit: Culprit | None = None
    unchecked: Sequence[Span] = ()

    @property
    def title(self) -> str:
        return f"{self.graph.name} ({self.settings})" if self.settings else self.graph.name

    @property
    def is_sound(self) -> bool:
        return not errors_of(self.diagnostics)

    @property
    def faulty(self) -> Node | None:
        return self.culprit.node if self.culprit else None

    @property
    def totals(self) -> str:
        if self.faulty:
            return f"drawn up to the fault in {self.faulty.path}"
        if not self.is_sound:
            return "with the spec's errors"
        macs = macs_label(self.graph.eval_nodes, short)
        return f"{short(self.graph.params)} parameters · {macs} MACs"


def subject_of(draft: Draft) -> Subject:
    sources = draft.sources
    settings = settings_label(draft.options)
    if draft.graph:
        return Subject(draft.graph, sources, settings, checked_diagnostics(draft), draft.index)
    from archspec.frontend.repair.fixes import with_fixes  # A sound spec is spared the import.

    diagnostics, culprit = with_fixes(draft), _culprit(draft)
    sources = list(dict.fromkeys([*sources, *(each.span.source for each in diagnostics)]))
    guess = _first_in_doubt(draft)
    known = draft.nodes[: guess.index + bool(culprit)] if guess else draft.nodes
    document = draft.document
    name = document.title if document else draft.source.stem
    graph = Graph(name, known, [], document.description if document else "")
    return Subject(graph, sources, settings, diagnostics, draft.index, culprit, draft.unchecked)


def settings_label(options: Options) -> str:
    """The variant, the params and the input that a caller chose."""

    def written(value: object) -> str:
        if isinstance(value, Mapping):
            return " ".join(f"{name}={written(each)}" for name, each in value.items())
        return value.text if isinstance(value, Source) else flow_text(value)

    settings = [f"variant {options.variant}"] if options.variant is not None else []
    settings += [f"{name}={written(value)}" for name, value in options.params.items()]
    settings += [f"input {written(options.input)}"] if options.input is not None else []
    return ", ".join(settings)


def _first_in_doubt(draft: Draft) -> Node | None:
    """The first guess, or an earlier layer whose misspelt field was read as it was meant."""
    errors = errors_of(draft.diagnostics)
    misspelt = {error.layer for error in errors if error.code == "unknown-field"}
    guess = draft.first_guess
    before = draft.nodes[: guess.index] if guess else draft.nodes
    return next((node for node in before if not node.is_input and node.path in misspelt), guess)


def _culprit(draft: Draft) -> Culprit | None:
    """None if the spec is wrong in a way for which no layer can be blamed."""
    node = _first_in_doubt(draft)
    inputs = len(draft.document.inputs) if draft.document else 0
    if node is None or node not in draft.nodes[max(inputs, 1) :]:
        return None
    if fault := draft.faults.get(node):
        return Culprit(node, layer_label(node), fault)
    for diagnostic in errors_of(draft.diagnostics):
        if _is_about(diagnostic, node):
            # No operator was made, so the layer is called what the spec calls it.
            written = diagnostic.span if diagnostic.code == "unknown-layer" else node.span
            word = re.search(r"[\w$.]+", written.text if written else "")
            return Culprit(node, word[0] if word else "layer", diagnostic)
    return None


def _is_about(diagnostic: Diagnostic, node: Node) -> bool:
    at, layer = diagnostic.span, node.span
    is_within = layer and at.source is layer.source and layer.start <= at.start < layer.end
    return bool(is_within) or diagnostic.layer == node.path
