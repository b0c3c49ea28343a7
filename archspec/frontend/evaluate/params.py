"""Binding the params of a file or a block, and a file's other settings."""

from collections.abc import Mapping
from typing import NamedTuple

from archspec.diagnostics.source import Span
from archspec.frontend.evaluate.bindings import Bindings, Param
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.parse.document import Definition, Document, as_mapping
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.names import built_in
from archspec.frontend.parse.syntax import Pair, Scalar, Syntax
from archspec.frontend.problems import Failure, Problem, Reporter, Unknown, brief
from archspec.frontend.suggest import closest, respell
from archspec.ir.graph import Scope
from archspec.ops.composite import COMPOSITES, own_fields
from archspec.ops.registry import operators

_ROUNDINGS = ("auto", "exact", "floor")


class File(NamedTuple):
    """A document with its params bound, and the settings that follow from them."""

    document: Document
    params: Mapping[str, Param]
    round: str | None
    defaults: Mapping[str, Mapping[str, Pair]]


def is_required(default: Syntax) -> bool:
    return isinstance(default, Scalar) and default.text.lower() == "required"


def unknown_param(span: Span) -> Param:
    """A stand-in for a param that has no value, after that is reported."""
    return Param(None, span, Unknown())


def evaluated(syntax: Syntax, bindings: Bindings, reporter: Reporter, scope: Scope | None) -> Param:
    try:
        return bindings.param(syntax)
    except Failure as failure:
        reporter.absorb(failure, scope)
        return unknown_param(syntax.span)


def bind(
    definition: Definition,
    given: Mapping[str, Param | Syntax],
    outer: Bindings,
    reporter: Reporter,
    scope: Scope | None = None,
) -> dict[str, Param]:
    """The params in order, each seeing those before it, over those of `outer`.

    Syntax in `given` takes the place of the default. A required param that isn't given is a
    mistake only once it is read.
    """
    params = dict(outer.params)
    bindings = Bindings(outer.budget, params, None, outer.values)
    bindings.no_index = "a param's default can't read `$i`; give it at the call, as in `index: $i`"
    for name, (key, default) in definition.params.items():
        value = given.get(name, default)
        if isinstance(value, Param):
            params[name] = value
        elif is_required(value):
            message = f"the param `{name}` is required, but nothing gives it a value"
            params[name] = Param(None, value.span, Problem("missing-field", message, key.span))
        else:
            params[name] = evaluated(value, bindings, reporter, scope)
    return params


def missing(definition: Definition, given: Mapping[str, object]) -> list[str]:
    """The required params that aren't given."""
    return [
        n for n, pair in definition.params.items() if n not in given and is_required(pair.value)
    ]


def variant_of(document: Document, name: str, span: Span) -> dict[str, Syntax]:
    """The overrides of the variant of this name."""
    if name not in document.variants:
        ending, fixes = respell(name, document.variants, span)
        ending = ending if document.variants else "; it has none"
        message = f"`{document.title}` has no variant {brief(name)}{ending}"
        raise Problem("unknown-name", message, span, fixes)
    return {key: pair.value for key, pair in document.variants[name].items()}


def open_file(
    document: Document, given: Mapping[str, Param | Syntax], outer: Bindings, reporter: Reporter
) -> File:
    """A file's params, `round` and `defaults`, evaluated for one call of it."""
    params = bind(document, given, outer, reporter)
    rounding, defaults = None, {}
    with reporter.catching():
        if (written := document.body.get("round")) is not None:
            bindings = Bindings(outer.budget, params)
            value = bindings.value(written)
            if str(value).lower() not in _ROUNDINGS:
                raise bindings.bad_value(
                    "round", "`auto`, `exact` or `floor`", value, written, _ROUNDINGS
                )
            rounding = value.lower()
    for kind, pair in document.defaults.items():
        with reporter.catching():
            defaults[kind] = _defaults(document, pair, file_wide(document, params, outer), reporter)
    return File(document, params, rounding, defaults)


def file_wide(document: Document, params: Mapping[str, Param], outer: Bindings) -> Bindings:
    """The file's params that are the same for all its layers, since no block has its own."""
    hidden = {name for block in document.blocks.values() for name in block.params}
    same = {k: param for k, param in params.items() if k not in hidden and not param.failure}
    return Bindings(outer.budget, same)


def _defaults(
    document: Document, pair: Pair, bindings: Bindings, reporter: Reporter
) -> dict[str, Pair]:
    word = pair.key.text.lower()
    fields = as_mapping(pair.value, f"the defaults of {brief(word)}", "{padding: half}")
    known: Mapping[str, object]
    layer = None
    if word in document.callables:
        known = document.callables[word][0].params
    elif layer := built_in(word) or operators().get(word):
        known = own_fields(layer)
    elif document.lacks_blocks:
        raise Unknown
    else:
        types = [*operators(), *COMPOSITES, *document.callables]
        ending, fixes = respell(pair.key.text, types, pair.key.span)
        message = f"there is no layer type or block {brief(pair.key.text)}{ending}"
        raise Problem("unknown-layer", message, pair.key.span, fixes)
    checked = {}
    for name, field in fields.items():
        if name in known:
            checked[name] = field
            continue
        reporter.add(unknown_key(field.key, f"`defaults` for `{word}`", known, fields))
        if meant := closest(name, known):  # So that no layer is said to lack it.
            checked.setdefault(meant, field)
    if layer:
        Settings(Entry.of(*pair).with_fields(checked), layer, {}).check_defaults(bindings, reporter)
    return checked
