"""Reports of unknown layer types and fields, with what was probably meant."""

from collections.abc import Collection

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.parse.edits import replace_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.syntax import Scalar
from archspec.frontend.problems import Problem, brief
from archspec.frontend.suggest import add_dollars, closest, letters, plain, respell
from archspec.frontend.vocabulary import ADVICE, INFERRED
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES, SHARED_FIELDS
from archspec.ops.registry import operators

_OWN_LAYER = (
    "to add your own, write a block, or call `archspec.register_module` in a file and pass "
    "`--plugin FILE.py`"
)


def unknown_field(
    entry: Entry, key: Scalar, layer: type[Layer] | str, known: Collection[str]
) -> Problem:
    """A field that a layer, or the block of this name, doesn't have."""
    name = key.text
    is_for_training = name.endswith("_regularizer")
    if (is_for_training or name in INFERRED) and not entry.is_altered:
        message = f"`{name}` is inferred from what the layer receives, so remove it"
        if is_for_training:
            message = f"{brief(name)} is about training; there, set the optimiser's weight decay"
        fix = Fix(f"remove {brief(name)}", tuple(replace_fields(entry, {name: {}})))
        return Problem("unknown-field", message, key.span, [fix])
    owner = f"`{layer if isinstance(layer, str) else layer.keyword}`"
    shared = sorted(SHARED_FIELDS)
    if closest(name, [*known, *shared]) in shared:
        known = [*known, *shared]
    return unknown_key(key, owner, known, entry.fields)


def unknown_layer(
    word: str, span: Span, blocks: Collection[str], params: Collection[str]
) -> Problem:
    """A type that is no layer, no operator and none of these blocks."""
    message = f"there is no layer type or block {brief(word)}"
    if word in params:
        message += f"; to read the param, write `${word}`"
        return Problem("unknown-layer", message, span, add_dollars(span, [word]))
    known = [*operators(), *COMPOSITES, *blocks]
    first, *rest = word.split() or [word]
    if rest and first.lower() in known:
        return _run_together(first, rest[0], known, span)
    is_own = any(plain(block) == plain(word) for block in blocks)
    if not is_own and (problem := _foreign_class(word, span, known)):
        return problem
    if advice := ADVICE.get(plain(word.partition("(")[0])):
        return Problem("unknown-layer", f"{message}; {advice}", span)
    ending, fixes = respell(word, known, span)
    if not any(fix.safe for fix in fixes):
        ending += f" Or {_OWN_LAYER}" if ending.endswith("?") else f"; {_OWN_LAYER}"
    return Problem("unknown-layer", message + ending, span, fixes)


def _foreign_class(word: str, span: Span, known: Collection[str]) -> Problem | None:
    """The report on a class of Keras or PyTorch. `repair.translation` finds its safe fix."""
    from archspec.frontend.dialects.calls import class_word  # A sound spec is spared the tables.
    from archspec.frontend.dialects.readings import classes_named

    classes = classes_named(word)
    is_ours_misspelt = any(letters(name) == letters(word) for name in known)
    if not classes or (is_ours_misspelt and all(each.name != word for each in classes)):
        return None
    framework, name, _ = classes[0]
    message = f"there is no layer type or block {brief(class_word(word))}; "
    if name not in framework.rules:
        return Problem("unknown-layer", message + framework.advice[name], span)
    keyword = framework.rules[name].keyword
    fixes = [Fix(f"write `{keyword}`", (Edit(span.start, span.end, keyword),))]
    is_bare = span.text == class_word(word)
    message += f"the nearest is `{keyword}`"
    return Problem("unknown-layer", message, span, fixes if is_bare else [])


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
