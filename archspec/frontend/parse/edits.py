"""Changing a spec's text while keeping its comments and its layout."""

from collections.abc import Mapping

import yaml

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Source
from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import Reporter
from archspec.frontend.parse import reader
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Map, Seq, Syntax, flow_text


def yaml_text(value: object) -> str:
    """Plain data on one line, with any text quoted as it needs."""
    listed = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**30
    )
    return listed.strip()[1:-1]


def with_sections(text: str, sections: Mapping[str, object]) -> str:
    """A valid spec's text with these top-level sections set to plain data."""
    body = reader.read(Source("", text), Reporter(limits.ERRORS))
    assert isinstance(body, Map)
    edits = [set_section(body, key, yaml_text(value)) for key, value in sections.items()]
    return Fix("", tuple(edits)).apply(text)


def set_section(body: Map, key: str, value: str) -> Edit:
    """The edit that sets a top-level section. A new one goes before the blocks and the layers."""
    if pair := body.pairs.get(key):
        return Edit(pair.key.end, pair.value.end, f": {value}")
    own = {name: pair.key for name, pair in body.pairs.items() if _inside(pair.key, body)}
    before = own.get("blocks") or own.get("layers") or next(iter(own.values()))
    separator = ", " if body.flow else _newline(body) + " " * (before.span.column - 1)
    return Edit(before.start, before.start, f"{key}: {value}{separator}")


def _newline(syntax: Syntax) -> str:
    return "\r\n" if "\r\n" in syntax.source.text else "\n"


def set_fields(entry: Entry, main_field: str | None, values: dict[str, object]) -> list[Edit]:
    """The edits that give a layer these fields, in the style in which it is written."""
    body, text = entry.body, entry.span.source.text
    own = {key: pair for key, pair in entry.fields.items() if _inside(pair.key, body)}
    edits = [
        Edit(own[key].value.start, own[key].value.end, flow_text(value))
        for key, value in values.items()
        if key in own
    ]
    added = [f"{key}: {flow_text(value)}" for key, value in values.items() if key not in own]
    if not added:
        return edits
    listed = ", ".join(added)
    if body is None:
        return [Edit(entry.type.end, entry.type.end, f": {{{listed}}}")]
    written = body.span.text
    if isinstance(body, Map) and written.startswith("*"):
        return [Edit(body.start, body.end, f"{{<<: {written}, {listed}}}")]
    if isinstance(body, Map) and body.flow:
        end = body.start + len(written[:-1].rstrip().rstrip(","))
        return [*edits, Edit(end, end, f", {listed}" if body.pairs else listed)]
    newline = _newline(body)
    if isinstance(body, Map):
        key = next(iter(own.values())).key if own else body
        margin = newline + " " * (key.span.column - 1)
        return [*edits, Edit(key.start, key.start, "".join(field + margin for field in added))]
    if isinstance(body, Seq) and not body.flow:
        column = entry.type.span.column + 1
        margin, deeper = newline + " " * column, " " * max(column + 3 - body.span.column, 0)
        heading = "".join(margin + field for field in [*added, f"{main_field}:"])
        starts = [body.start + index + 1 for index, c in enumerate(written) if c == "\n"]
        colon = text.index(":", entry.type.end) + 1
        return [Edit(colon, colon, heading), *(Edit(s, s, deeper) for s in (body.start, *starts))]
    if entry.lone is None:
        return [Edit(body.start, body.end, f"{'' if written else ' '}{{{listed}}}")]
    kept = [] if main_field in values else [f"{main_field}: {written}"]
    return [Edit(body.start, body.end, f"{{{', '.join([*kept, *added])}}}")]


def remove_field(entry: Entry, field: str) -> Edit:
    key, value = entry.fields[field]
    later = [pair.key.start for pair in entry.fields.values() if pair.key.start > key.start]
    earlier = [pair.value.end for pair in entry.fields.values() if pair.key.start < key.start]
    if later:
        return Edit(key.start, min(later), "")
    return Edit(max(earlier, default=key.start), value.end, "")


def _inside(part: Syntax, whole: Syntax | None) -> bool:
    return whole is not None and whole.start <= part.start < whole.end
