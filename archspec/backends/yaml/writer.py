"""A graph as the text of a spec, checked by loading it back."""

from collections.abc import Sequence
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
from archspec.ir.graph import Graph, flattened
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


def _flat(graph: Graph, processing: Processing) -> Written:
    """The last resort, where structure comes out wrong: each layer under its path as one name."""
    names = Namespace()
    flat, keys = flattened(
        graph, lambda node: names.derive(node.name if node.is_input else usable_name(node.path))
    )
    written = _write(flat, Naming.KEPT, processing)
    return written._replace(keys={old: written.keys[new] for old, new in keys.items()})


def _structured(graph: Graph, processing: Processing) -> Written:
    if any(node.span for node in graph.nodes):
        return _write(graph, Naming.EXACT, processing)
    kept = _write(graph, Naming.KEPT, processing)
    has_same_keys = all(old == new for old, new in kept.keys.items())
    lines = kept.text.count("\n")
    if has_same_keys and lines <= _SHORT:
        return kept
    free = _write(graph, Naming.FREE, processing)
    return kept if has_same_keys and lines <= _PRICE_OF_KEYS * free.text.count("\n") else free


def _write(graph: Graph, naming: Naming, processing: Processing) -> Written:
    graph = tidied(graph, naming)
    contents = contents_of(graph, naming)
    text = spec_text(graph, contents, processing)
    draft = Draft(Source("<written>", text), Options())
    if draft.graph is None:
        raise Unfaithful(errors_of(draft.diagnostics)[0].message)
    return Written(text, draft.graph, matched_keys(graph, contents.order, draft.graph))
