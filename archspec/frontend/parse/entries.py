"""A layer as it is written: its type and its fields, not yet evaluated."""

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.diagnose.problems import Problem, brief
from archspec.frontend.parse.syntax import Map, Pair, Scalar, Seq, Syntax, flow_text


class Entry:
    """`fields` are those of a mapping after the type; `lone` is any other value there."""

    __slots__ = ("body", "fields", "lone", "span", "syntax", "type")

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.span = syntax.span
        self.body: Syntax | None = None
        if isinstance(syntax, Map) and len(syntax.pairs) == 1:
            self.type, self.body = next(iter(syntax.pairs.values()))
        elif isinstance(syntax, Scalar) and isinstance(syntax.value, str):
            self.type = syntax
        else:
            raise _not_a_layer(syntax)
        self.fields: dict[str, Pair] = self.body.pairs if isinstance(self.body, Map) else {}
        empty = isinstance(self.body, Scalar) and self.body.value is None
        self.lone = None if empty or isinstance(self.body, Map) else self.body

    def get(self, field: str) -> Syntax | None:
        pair = self.fields.get(field)
        return pair.value if pair else None


def layer_list(syntax: Syntax, field: str) -> list[Syntax]:
    if isinstance(syntax, Seq) and syntax.items:
        return syntax.items
    if isinstance(syntax, Seq) or not syntax.span.text:
        message = f"{field} is empty; list its layers, or write `[identity]` for none"
        raise Problem("bad-value", message, syntax.span)
    written = syntax.span.text
    fixes = [Fix("make it a list", (Edit(syntax.start, syntax.end, f"[{written}]"),))]
    message = f"{field} must be a list of layers, each after a dash or all inside `[...]`"
    raise Problem("bad-value", message, syntax.span, fixes)


def _not_a_layer(syntax: Syntax) -> Problem:
    if isinstance(syntax, Map) and syntax.pairs:
        return _several_keys(syntax)
    what = brief(syntax.span.text) if syntax.span.text else "an empty item"
    message = f"{what} isn't a layer; write a type such as `relu`, or `conv: {{out: 8, kernel: 3}}`"
    return Problem("bad-value", message, syntax.span)


def _several_keys(mapping: Map) -> Problem:
    (first, value), *others = mapping.pairs.values()
    key = others[0].key
    if "type" in mapping.pairs:
        message = (
            "a layer's type is its key, with the fields under it: `- conv: {out: 8, kernel: 3}`"
        )
        return Problem("yaml-syntax", message, mapping.pairs["type"].key.span)
    fixes = []
    if not mapping.flow:
        lines = mapping.source.text[key.start : mapping.end].splitlines(keepends=True)
        starts = [key.start + sum(map(len, lines[:index])) for index in range(min(len(lines), 50))]
        fixes.append(Fix(f"indent under `{first.text}`", tuple(Edit(s, s, "  ") for s in starts)))
        dashes = tuple(Edit(pair.key.start - 2, pair.key.start, "- ") for pair in others)
        fixes.append(Fix("add the dash", dashes))
    if not value.span.text:
        message = (
            f"{brief(key.text)} lines up with {brief(first.text)}; indent fields under their layer"
        )
    else:
        message = (
            f"{brief(key.text)} stands beside {brief(first.text)}: a new layer needs its own dash, "
            "and a field goes inside its layer"
        )
    return Problem("yaml-syntax", message, key.span, fixes)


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
    newline = "\r\n" if "\r\n" in text else "\n"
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
