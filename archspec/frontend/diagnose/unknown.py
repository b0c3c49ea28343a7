"""Reports of unknown layer types and fields, with what was probably meant."""

from collections.abc import Collection

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.diagnose.problems import Problem, brief
from archspec.frontend.diagnose.suggest import add_dollars, closest, respell
from archspec.frontend.parse.edits import remove_field
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Scalar
from archspec.ops.composite import COMPOSITES, SHARED_FIELDS, own_fields
from archspec.ops.registry import operators

_INFERRED = """in in_channels in_features in_planes inplanes in_ch in_dim input_dim input_shape
    input_size num_features num_channels normalized_shape"""
_NEEDLESS = {
    **dict.fromkeys(_INFERRED.split(), "is inferred from what the layer receives"),
    "inplace": "is left to the compiler",
}


def unknown_key(
    key: Scalar, owner: str, known: Collection[str], written: Collection[str]
) -> Problem:
    ending, fixes = respell(key.text, [name for name in known if name not in written], key.span)
    return Problem("unknown-field", f"{owner} has no {brief(key.text)}{ending}", key.span, fixes)


def unknown_field(entry: Entry, key: Scalar, kind: str, known: Collection[str]) -> Problem:
    if key.text in _NEEDLESS:
        message = f"`{key.text}` {_NEEDLESS[key.text]}, so remove it"
        fix = Fix(f"remove `{key.text}`", (remove_field(entry, key.text),))
        return Problem("unknown-field", message, key.span, [fix])
    if key.text == "ceil_mode" and "round" in known:
        value = entry.fields[key.text].value
        field = f"round: {'ceil' if getattr(value, 'value', None) else 'floor'}"
        fix = Fix(f"write `{field}`", (Edit(key.start, value.end, field),))
        return Problem("unknown-field", f"`ceil_mode` is written `{field}`", key.span, [fix])
    return unknown_key(key, f"`{kind}`", [*known, *sorted(SHARED_FIELDS)], entry.fields)


def unknown_layer(
    entry: Entry, word: str, span: Span, blocks: Collection[str], params: Collection[str]
) -> Problem:
    message = f"there is no layer type or block {brief(word)}"
    if word in params:
        message += f"; to read the param, write `${word}`"
        return Problem("unknown-layer", message, span, add_dollars(span, [word]))
    layers = operators() | COMPOSITES
    known = [*layers, *blocks]
    first, *rest = word.split() or [word]
    if rest and first.lower() in known:
        return _run_together(first, rest[0], known, span)
    ending, fixes = respell(word, known, span)
    if fixes and (layer := layers.get(closest(word, known) or "")):
        # Another framework's layer comes with that framework's fields.
        fields = own_fields(layer)
        foreign = [
            key for name, (key, _) in entry.fields.items() if name not in {*fields, *SHARED_FIELDS}
        ]
        problems = [unknown_field(entry, key, layer.keyword, fields) for key in foreign[:20]]
        edits = [edit for problem in problems for fix in problem.fixes for edit in fix.edits]
        fixes.append(
            Fix(f"{fixes[0].title}, with its fields", (*fixes[0].edits, *edits), fallback=True)
        )
    return Problem("unknown-layer", message + ending, span, fixes)


def _run_together(first: str, second: str, known: Collection[str], span: Span) -> Problem:
    """`relu flatten` lacks a dash, and `linear 10` a colon."""
    end = span.start + len(first)
    if second.lower() not in known or second not in span.text.partition("\n")[2]:
        fixes = [Fix(f"add `{mark}`", (Edit(end, end, mark),)) for mark in ":,"]
        return Problem("yaml-syntax", f"a colon or a comma is missing after `{first}`", span, fixes)
    at = span.start + span.text.index(second, span.text.index("\n"))
    fix = Fix("add the dash", (Edit(at - 2, at, "- "),))
    message = "a dash is missing: each layer in a list starts with `- `"
    return Problem("yaml-syntax", message, span._replace(start=at, end=at + len(second)), [fix])
