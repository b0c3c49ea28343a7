"""A layer as it is written: its type and its fields, not yet evaluated."""

from copy import copy
from itertools import accumulate

from archspec.diagnostics.record import Basis, Edit, Fix
from archspec.frontend.parse.names import RESERVED_TYPES
from archspec.frontend.parse.syntax import Map, Pair, Scalar, Seq, Syntax
from archspec.frontend.problems import Problem, brief

_MOST_LINES = 50


class Entry:
    """One item of a list of layers: `relu`, `linear: 10` or `conv: {out: 8, kernel: 3}`.

    `body` is what follows the `type`. Its pairs are the `fields`; any other value is `lone`.
    """

    __slots__ = ("body", "fields", "is_altered", "lone", "span", "syntax", "takes_defaults", "type")

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.span = syntax.span
        self.is_altered, self.takes_defaults = False, True
        self.body: Syntax | None = None
        if (
            isinstance(syntax, Map)
            and len(syntax.pairs) == 1
            and not isinstance(syntax.get("type"), Scalar)
        ):
            self.type, self.body = next(iter(syntax.pairs.values()))
        elif isinstance(syntax, Scalar) and isinstance(syntax.value, str):
            self.type = syntax
        else:
            raise _not_a_layer(syntax)
        self.fields: dict[str, Pair] = self.body.pairs if isinstance(self.body, Map) else {}
        empty = isinstance(self.body, Scalar) and self.body.value is None
        self.lone = None if empty or isinstance(self.body, Map) else self.body

    @staticmethod
    def of(type: Scalar, body: Syntax) -> "Entry":
        """The entry that `type: body` would be."""
        mapping = Map(type.source, type.start, max(type.end, body.end))
        mapping.pairs[type.text] = Pair(type, body)
        return Entry(mapping)

    def with_fields(self, fields: dict[str, Pair]) -> "Entry":
        """The layer with other fields than those in its text, as `swap` and `set` make it."""
        altered = copy(self)
        altered.fields, altered.lone, altered.is_altered = fields, None, True
        return altered

    def get(self, field: str) -> Syntax | None:
        pair = self.fields.get(field)
        return pair.value if pair else None


def layer_list(syntax: Syntax, field: str) -> list[Syntax]:
    """The items of a field that must be a list of layers."""
    if isinstance(syntax, Seq) and syntax.items:
        return syntax.items
    if isinstance(syntax, Seq) or not syntax.span.text:
        message = f"{field} is empty; list its layers, or write `[identity]` for none"
        raise Problem("bad-value", message, syntax.span)
    written = syntax.span.text
    fixes = [
        Fix(
            "make it a list",
            (Edit(syntax.start, syntax.end, f"[{written}]"),),
            "spelling" if isinstance(syntax, Scalar) else "guess",
        )
    ]
    message = f"{field} must be a list of layers, each after a dash or all inside `[...]`"
    raise Problem("bad-value", message, syntax.span, fixes)


def _not_a_layer(syntax: Syntax) -> Problem:
    if isinstance(syntax, Map) and syntax.pairs:
        return _several_keys(syntax)
    what = brief(syntax.span.text) if syntax.span.text else "an empty item"
    message = f"{what} isn't a layer; write a type such as `relu`, or `conv: {{out: 8, kernel: 3}}`"
    return Problem("bad-value", message, syntax.span)


def _indented(mapping: Map, key: Scalar) -> tuple[Edit, ...]:
    """The edits that indent a mapping's lines from this key on."""
    lines = mapping.source.text[key.start : mapping.end].splitlines(keepends=True)[:_MOST_LINES]
    starts = accumulate(map(len, lines[:-1]), initial=key.start)
    return tuple(Edit(start, start, "  ") for start in starts)


def _type_as_key(mapping: Map) -> list[Fix]:
    """`{type: conv, out: 8}` as `conv: {out: 8}`."""
    (key, word), *others = mapping.pairs.values()
    if key.text != "type" or not isinstance(word, Scalar) or not word.span.text:
        return []
    if not others:
        edits = [Edit(mapping.start, mapping.end, word.span.text)]
    elif mapping.flow:
        edits = [Edit(mapping.start, others[0].key.start, f"{word.span.text}: {{")]
    else:
        edits = [
            Edit(key.start, word.end, f"{word.span.text}:"),
            *_indented(mapping, others[0].key),
        ]
    return [Fix(f"make `{word.text}` the key", tuple(edits), "spelling")]


def _several_keys(mapping: Map) -> Problem:
    (first, value), *others = mapping.pairs.values()
    if "type" in mapping.pairs:
        message = (
            "a layer's type is its key, with the fields under it: `- conv: {out: 8, kernel: 3}`"
        )
        return Problem(
            "yaml-syntax", message, mapping.pairs["type"].key.span, _type_as_key(mapping)
        )
    key, fixes = others[0].key, []
    if not mapping.flow:
        are_layers = [pair.key.text.lower() in RESERVED_TYPES for pair in others]
        basis: Basis = "guess" if value.span.text or all(are_layers) else "spelling"
        fixes.append(Fix(f"indent under `{first.text}`", _indented(mapping, key), basis))
        dashes = tuple(Edit(pair.key.start - 2, pair.key.start, "- ") for pair in others)
        fixes.append(Fix("add the dash", dashes, "spelling" if all(are_layers) else "guess"))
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
