"""The writer's driver: it writes a graph under each naming mode in turn, and keeps the best text.

Every text is loaded back and compared with the graph before it is used.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from archspec.backends.yaml.contents import contents_of
from archspec.backends.yaml.emit.lines import comment
from archspec.backends.yaml.emit.printing import spec_text
from archspec.backends.yaml.names import Naming, usable_name
from archspec.backends.yaml.recover.canonicalise import canonicalise
from archspec.backends.yaml.recover.class_count import final_layers
from archspec.backends.yaml.round_trip import RoundTripError, matched_keys
from archspec.diagnostics.record import errors_of
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.ir.builder import flattened
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Processing
from archspec.support.collector import collector_paused
from archspec.support.names import UniqueNames

_NO_PROCESSING = Processing()
_SHORT_SPEC_LINES = 40
_MOST_GROWTH_FOR_KEYS = 1.3
"""How many times as long a spec that isn't short may get, for keeping the source's keys."""


class Written(NamedTuple):
    """A spec's text and the graph that it loads as.

    `keys` maps each `state_dict` key of the given graph to the same tensor's key in this one.
    """

    text: str
    graph: Graph
    keys: dict[str, str]


@collector_paused()
def write_spec(
    graph: Graph,
    processing: Processing = _NO_PROCESSING,
    notes: Sequence[str] = (),
    *,
    has_classes: bool | None = None,
) -> Written:
    """The spec of a graph, with `notes` as a comment at its top. Tensors keep their shapes.

    A graph that came from a spec keeps its layers' names. Any other keeps its `state_dict` keys if
    the language can give them all at a fair length; otherwise clarity comes first.
    `has_classes` says whether the spec that it came from had that param, where that is known.
    """
    candidate = partial(_Candidate, processing=processing, has_classes=has_classes)
    try:
        written = _structured(graph, candidate)
    except RoundTripError:
        written = _flat(graph, candidate)
    return written._replace(text=comment(notes) + written.text)


def _structured(graph: Graph, candidate: "partial[_Candidate]") -> Written:
    """The spec with blocks and containers, under the first naming mode that serves."""
    is_from_spec = any(node.span for node in graph.nodes)
    if is_from_spec:
        with suppress(RoundTripError):
            return candidate(graph, Naming.EXACT).checked()
    free = None
    with suppress(RoundTripError):
        kept = candidate(graph, Naming.KEPT)
        if kept.lines > _SHORT_SPEC_LINES:
            free = candidate(graph, Naming.FREE)
        if free is None or kept.lines <= _MOST_GROWTH_FOR_KEYS * free.lines:
            written = kept.checked()
            if all(old == new for old, new in written.keys.items()):
                return written
    if free is None:
        free = candidate(graph, Naming.FREE)
    return free.checked()


def _flat(graph: Graph, candidate: "partial[_Candidate]") -> Written:
    """The spec as one flat list, each layer named after its path. It is the last resort."""
    names = UniqueNames()

    def name_of(node: Node) -> str:
        return names.unique(node.name if node.is_input else usable_name(node.path), start=1)

    flat, keys = flattened(graph, name_of)
    written = candidate(flat, Naming.KEPT).checked()
    return written._replace(keys=_compose(keys, written.keys))


class _Candidate:
    """A text for the graph under one naming mode, not yet known to be right."""

    def __init__(
        self, graph: Graph, naming: Naming, processing: Processing, has_classes: bool | None = None
    ) -> None:
        self._graph, self._keys = canonicalise(graph, naming)
        finals = final_layers(self._graph, processing, has_classes)
        self._contents = contents_of(self._graph, naming, finals)
        self._text = spec_text(self._graph, self._contents, processing)
        self.lines = self._text.count("\n")

    def checked(self) -> Written:
        """Load the text back. Raises `RoundTripError` unless that gives the same network."""
        draft = Draft(Source("<written>", self._text), Options())
        if draft.graph is None:
            raise RoundTripError(errors_of(draft.diagnostics)[0].message)
        keys = matched_keys(self._graph, self._contents.order, draft.graph)
        return Written(self._text, draft.graph, _compose(self._keys, keys))


def _compose(first: dict[str, str], then: dict[str, str]) -> dict[str, str]:
    return {old: then[new] for old, new in first.items()}
