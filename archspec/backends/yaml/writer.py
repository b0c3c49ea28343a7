"""A graph as the text of a spec, checked by loading it back."""

from typing import NamedTuple

from archspec.backends.yaml.check import Unfaithful, matched_keys
from archspec.backends.yaml.emit.layout import layout_of
from archspec.backends.yaml.emit.printing import spec_text
from archspec.backends.yaml.entries import Naming, usable_name
from archspec.backends.yaml.recover.tidy import tidied
from archspec.diagnostics.record import errors_of
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.names import Namespace
from archspec.ir.graph import Graph, flattened
from archspec.support.collector import collector_paused

_SHORT = 40
_PRICE_OF_KEYS = 1.3
"""How many times as long a spec that isn't short may get, for keeping the source's keys."""


class Written(NamedTuple):
    """`graph` is `text` loaded back; `keys` maps the given graph's `state_dict` keys to its own."""

    text: str
    graph: Graph
    keys: dict[str, str]


@collector_paused()
def write_spec(graph: Graph) -> Written:
    """Tensors keep their shapes and layouts.

    A graph that came from a spec keeps its layers' names. Any other keeps its `state_dict` keys if
    the language can give them all at a fair length; otherwise clarity comes first.
    """
    try:
        return _structured(graph)
    except Unfaithful:
        return _flat(graph)


def _flat(graph: Graph) -> Written:
    """The last resort, where structure comes out wrong: each layer under its path as one name."""
    names = Namespace()
    flat, keys = flattened(
        graph, lambda node: names.derive(usable_name(node.path) if node.inputs else node.name)
    )
    written = _write(flat, Naming.KEPT)
    return written._replace(keys={old: written.keys[new] for old, new in keys.items()})


def _structured(graph: Graph) -> Written:
    if any(node.span for node in graph.nodes):
        return _write(graph, Naming.EXACT)
    kept = _write(graph, Naming.KEPT)
    has_same_keys = all(old == new for old, new in kept.keys.items())
    lines = kept.text.count("\n")
    if has_same_keys and lines <= _SHORT:
        return kept
    free = _write(graph, Naming.FREE)
    return kept if has_same_keys and lines <= _PRICE_OF_KEYS * free.text.count("\n") else free


def _write(graph: Graph, naming: Naming) -> Written:
    graph = tidied(graph, naming)
    layout = layout_of(graph, naming)
    text = spec_text(graph, layout)
    draft = Draft(Source("<written>", text), Options())
    if draft.graph is None:
        raise Unfaithful(errors_of(draft.diagnostics)[0].message)
    return Written(text, draft.graph, matched_keys(graph, layout.order, draft.graph))
