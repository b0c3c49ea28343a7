"""Changing a spec's text while keeping its comments and its layout."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Source
from archspec.frontend import limits
from archspec.frontend.parse import reader
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Map, Scalar, Seq, Syntax, flow_text
from archspec.frontend.problems import Reporter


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
    separator = ", " if body.flow else newline_of(body) + " " * (before.span.column - 1)
    return Edit(before.start, before.start, f"{key}: {value}{separator}")


def newline_of(syntax: Syntax) -> str:
    """The line ending of the file in which something is written."""
    return "\r\n" if "\r\n" in syntax.source.text else "\n"


def replace_value(written: Syntax, text: str) -> Edit:
    """The edit that replaces a key's value. One on lines of its own moves up beside the key."""
    if isinstance(written, Seq | Map) and not written.flow:
        return Edit(written.source.text.rfind(":", 0, written.start) + 1, written.end, f" {text}")
    return Edit(written.start, written.end, text)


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
    newline = newline_of(body)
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


def data_of(syntax: Syntax) -> Any:
    """A written value as plain data, with its expressions left as text."""
    if isinstance(syntax, Map):
        return {key: data_of(pair.value) for key, pair in syntax.pairs.items()}
    if isinstance(syntax, Seq):
        return [data_of(item) for item in syntax.items]
    assert isinstance(syntax, Scalar)
    return syntax.value


def replace_fields(
    entry: Entry, changes: Mapping[str, Mapping[str, object]], added: Mapping[str, object] = {}
) -> list[Edit]:
    """The edits that put other fields, or none, in the place of each of `changes`, and add some."""
    body = entry.body
    assert isinstance(body, Map)
    separator = ", " if body.flow else newline_of(body) + " " * (body.span.column - 1)

    def written(fields: Mapping[str, object]) -> str:
        return separator.join(f"{k}: {flow_text(v, quoting=True)}" for k, v in fields.items())

    pairs = sorted(entry.fields.values(), key=lambda pair: pair.key.start)
    kept = [pair for pair in pairs if changes.get(pair.key.text, True)]
    if not kept and body.flow and _inside(pairs[0].key, body):
        return [Edit(entry.type.end, body.end, f": {{{written(added)}}}" if added else "")]
    edits = []
    for pair, following in zip(pairs, [*pairs[1:], None], strict=True):
        key, value = pair
        new = changes.get(key.text)
        if new and list(new.values()) == [data_of(value)]:
            edits.append(Edit(key.start, key.end, next(iter(new))))
        elif new:
            edits.append(Edit(key.start, value.end, written(new)))
        elif new is not None and not body.flow:
            edits.append(_without_line(key.start, value.end, key.source.text))
        elif new is not None and following and kept and key.start < kept[-1].key.start:
            edits.append(_without_item(key.start, value.end, following.key.start, key.source.text))
        elif new is not None:
            earlier = [each.value.end for each in pairs if each.key.start < key.start]
            edits.append(Edit(max(earlier, default=key.start), value.end, ""))
    if added:
        end = (kept or pairs)[-1].value.end
        at = end if body.flow else _line_end(body.source.text, end)
        edits.append(Edit(at, at, separator + written(added)))
    return edits


def remove_layer(entry: Entry) -> Edit:
    """The edit that takes a layer out of its list."""
    text, (_, start, end) = entry.span.source.text, entry.span
    if dash := re.search(r"- +$", text[text.rfind("\n", 0, start) + 1 : start]):
        return _without_line(start - len(dash[0]), end, text)
    comma = re.match(r"\s*, *", text[end : end + 200])
    return Edit(start, end + (comma.end() if comma else 0), "")


def _without_line(start: int, end: int, text: str) -> Edit:
    """Remove some text with its line, unless a comment or something else stands on that."""
    line, stop = text.rfind("\n", 0, start) + 1, _line_end(text, end)
    if text[line:start].strip() or text[end:stop].strip():
        return Edit(start, stop - len(text[end:stop].lstrip()), "")
    return Edit(line, text.find("\n", stop) + 1 or len(text), "")


def _without_item(start: int, end: int, following: int, text: str) -> Edit:
    """Remove an item between braces with its comma, but not a comment after that."""
    comment = text.find("#", end, following)
    return Edit(start, following if comment < 0 else comment, "")


def _line_end(text: str, offset: int) -> int:
    return offset + len(re.split(r"[\r\n]", text[offset : offset + 10_000], maxsplit=1)[0])


def _inside(part: Syntax, whole: Syntax | None) -> bool:
    return whole is not None and whole.start <= part.start < whole.end
