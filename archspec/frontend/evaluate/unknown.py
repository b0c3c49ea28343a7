"""Reports of unknown layer types and fields, with what was probably meant."""

from collections.abc import Collection

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.dialects import translate as dialects
from archspec.frontend.parse.edits import data_of, replace_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.syntax import Scalar, flow_text
from archspec.frontend.problems import Problem, brief
from archspec.frontend.suggest import add_dollars, closest, plain, respell
from archspec.frontend.vocabulary import ADVICE, INFERRED, Fields
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES, SHARED_FIELDS
from archspec.ops.registry import operators

_OWN_LAYER = "to add your own, write a block, or register a module with `archspec.register_module`"


def unknown_field(
    entry: Entry, key: Scalar, layer: type[Layer] | str, known: Collection[str]
) -> Problem:
    """A field that a layer, or the block of this name, doesn't have."""
    name = key.text
    if name.endswith("_regularizer") and not entry.is_altered:
        message = f"{brief(name)} is about training; there, set the optimiser's weight decay"
        fix = Fix(f"remove {brief(name)}", tuple(replace_fields(entry, {name: {}})), "convention")
        return Problem("unknown-field", message, key.span, [fix])
    ours: Fields | None
    if isinstance(layer, str):
        ours = {} if name in INFERRED else None
    else:
        ours = dialects.converted(layer, name, dialects.arguments_of(entry)[2])
    if ours is None or entry.is_altered:
        owner = f"`{layer if isinstance(layer, str) else layer.keyword}`"
        is_shared = closest(name, [*known, *sorted(SHARED_FIELDS)]) in SHARED_FIELDS
        return unknown_key(
            key, owner, [*known, *(sorted(SHARED_FIELDS) if is_shared else ())], entry.fields
        )
    edits = tuple(replace_fields(entry, {name: ours}))
    if not ours:
        why = (
            "is inferred from what the layer receives"
            if name in INFERRED
            else "changes nothing here"
        )
        fix = Fix(f"remove `{name}`", edits, "guess" if isinstance(layer, str) else "translation")
        return Problem("unknown-field", f"`{name}` {why}, so remove it", key.span, [fix])
    is_renamed = list(ours.values()) == [data_of(entry.fields[name].value)]
    new = brief(next(iter(ours)) if is_renamed else flow_text(ours)[1:-1])
    fix = Fix(f"write {new}", edits, "translation")
    return Problem("unknown-field", f"{brief(name)} is written {new} here", key.span, [fix])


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
    is_own = any(plain(block) == plain(word) for block in blocks)
    if not is_own and (fix := dialects.layer_fix(entry, layers)):
        return Problem("unknown-layer", f"{message}; {fix.title}", span, [fix])
    if advice := ADVICE.get(plain(word.partition("(")[0])):
        return Problem("unknown-layer", f"{message}; {advice}", span)
    ending, fixes = respell(word, known, span)
    if not any(fix.safe for fix in fixes):
        ending += f" Or {_OWN_LAYER}" if ending.endswith("?") else f"; {_OWN_LAYER}"
    return Problem("unknown-layer", message + ending, span, fixes)


def _run_together(first: str, second: str, known: Collection[str], span: Span) -> Problem:
    """`relu flatten` lacks a dash, and `linear 10` a colon."""
    end = span.start + len(first)
    if second.lower() not in known or second not in span.text.partition("\n")[2]:
        colon, comma = (Fix(f"add `{mark}`", (Edit(end, end, mark),)) for mark in ":,")
        fixes = [colon._replace(basis="spelling") if second[0].isdigit() else colon, comma]
        return Problem("yaml-syntax", f"a colon or a comma is missing after `{first}`", span, fixes)
    at = span.start + span.text.index(second, span.text.index("\n"))
    fix = Fix("add the dash", (Edit(at - 2, at, "- "),), "spelling")
    message = "a dash is missing: each layer in a list starts with `- `"
    return Problem("yaml-syntax", message, span._replace(start=at, end=at + len(second)), [fix])
