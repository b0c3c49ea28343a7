"""The edits that put a translation in the place of a written layer, and keep its comments."""

from archspec.diagnostics.record import Edit
from archspec.frontend.dialects.rules import Fields, Layers, NewLayer
from archspec.frontend.parse.edits import data_of, newline_of, remove_layer, replace_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.names import built_in
from archspec.frontend.parse.syntax import Seq, flow_text
from archspec.frontend.suggest import our_field


def layer_text(layer: NewLayer) -> str:
    """A layer on one line."""
    keyword, fields = layer
    if not fields:
        return keyword
    kind = built_in(keyword)
    main_field = kind.main_field if kind else None
    body = fields[main_field] if main_field and list(fields) == [main_field] else fields
    return f"{keyword}: {flow_text(body, quoting=True)}"


def rewrite(entry: Entry, parent: Seq, layers: Layers) -> list[Edit]:
    """The edits that replace an item of the list `parent`. The last layer takes over its text."""
    if not layers:
        return [remove_layer(entry)]
    dash = newline_of(parent) + " " * (parent.span.column - 1) + "- "
    separator = ", " if parent.flow else dash
    *earlier, last = layers
    before = "".join(layer_text(each) + separator for each in earlier)
    if not entry.fields or entry.span.start != entry.type.start:
        return [Edit(entry.span.start, entry.span.end, before + layer_text(last))]
    retyped = Edit(entry.type.start, entry.type.end, before + last.keyword)
    return [retyped, *_field_edits(entry, last.fields)]


def _field_edits(entry: Entry, fields: Fields) -> list[Edit]:
    """Each new field stands where its counterpart stood, and the others follow."""
    unplaced = dict(fields)
    changes: dict[str, Fields] = {}
    for name, pair in entry.fields.items():
        ours = name if name in unplaced else our_field(name, unplaced)
        new = {ours: unplaced.pop(ours)} if ours else {}
        if new != {name: data_of(pair.value)}:
            changes[name] = new
    if unplaced and len(changes) == len(entry.fields) and not any(changes.values()):
        changes[next(iter(changes))], unplaced = unplaced, {}
    return replace_fields(entry, changes, unplaced)
