"""A graph as the text of a spec, checked by loading it back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from archspec.backends.yaml.check import Unfaithful, matched_keys
from archspec.backends.yaml.emit.contents import contents_of
from archspec.backends.yaml.emit.printing import comment, spec_text
from archspec.backends.yaml.instances import Naming, usable_name
from archspec.backends.yaml.recover.tidy import tidied
from archspec.diagnostics.record import errors_of
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.names import Namespace
from archspec.ir.builder import flattened
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Processing
from archspec.support.collector import collector_paused

_NO_PROCESSING = Processing()
_SHORT = 40
_PRICE_OF_KEYS = 1.3
"""How many times as long a spec that isn't short may get, for keeping the source's keys."""


class Written(NamedTuple):
    """A spec's text and its graph, with the `state_dict` key there for each of the given graph."""

    text: str
    graph: Graph
    keys: dict[str, str]


@collector_paused()
def write_spec(
    graph: Graph, processing: Processing = _NO_PROCESSING, notes: Sequence[str] = ()
) -> Written:
    """The spec of a graph, with `notes` as a comment at its top. Tensors keep their shapes.

    A graph that came from a spec keeps its layers' names. Any other keeps its `state_dict` keys if
    the language can give them all at a fair length; otherwise clarity comes first.
    """
    try:
        written = _structured(graph, processing)
    except Unfaithful:
        written = _flat(graph, processing)
    return written._replace(text=comment(notes) + written.text)


def _structured(graph: Graph, processing: Processing) -> Written:
    """The first of the namings that serves. Only the last one's failure is raised."""
    if any(node.span for node in graph.nodes):
        with suppress(Unfaithful):
            return _Candidate(graph, Naming.EXACT, processing).checked()
    free = None
    with suppress(Unfaithful):
        kept = _Candidate(graph, Naming.KEPT, processing)
        if kept.lines > _SHORT:
            free = _Candidate(graph, Naming.FREE, processing)
        if free is None or kept.lines <= _PRICE_OF_KEYS * free.lines:
            written = kept.checked()
            if all(old == new for old, new in written.keys.items()):
                return written
    return (free or _Candidate(graph, Naming.FREE, processing)).checked()


def _flat(graph: Graph, processing: Processing) -> Written:
    """The last resort, where structure comes out wrong: each layer under its path as one name."""
    names = Namespace()

    def name_of(node: Node) -> str:
        return names.derive(node.name if node.is_input else usable_name(node.path))

    flat, keys = flattened(graph, name_of)
    written = _Candidate(flat, Naming.KEPT, processing).checked()
    return written._replace(keys=_composed(keys, written.keys))


class _Candidate:
    """A text for the graph under one naming, not yet known to be right."""

    def __init__(self, graph: Graph, naming: Naming, processing: Processing) -> None:
        self._graph, self._keys = tidied(graph, naming)
        self._contents = contents_of(self._graph, naming)
        self._text = spec_text(self._graph, self._contents, processing)
        self.lines = self._text.count("\n")

    def checked(self) -> Written:
        draft = Draft(Source("<written>", self._text), Options())
        if draft.graph is None:
            raise Unfaithful(errors_of(draft.diagnostics)[0].message)
        keys = matched_keys(self._graph, self._contents.order, draft.graph)
        return Written(self._text, draft.graph, _composed(self._keys, keys))


def _composed(first: dict[str, str], then: dict[str, str]) -> dict[str, str]:
    return {old: then[new] for old, new in first.items()}
