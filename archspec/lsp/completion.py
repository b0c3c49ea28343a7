"""What can be typed at the cursor."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lsprotocol.types import CompletionItemKind as Icon

from archspec.diagnostics.source import Span
from archspec.frontend.draft import Draft
from archspec.frontend.expand.context import Kind
from archspec.frontend.parse.document import Definition
from archspec.frontend.parse.library import bundled_names
from archspec.lsp.cursor import MARKER, Cursor, cursor_at
from archspec.lsp.docs import field_docs, kind_docs, param_docs
from archspec.lsp.grammar import GrammarPlace, blocks_in, fields_of, layer_types, place_at
from archspec.lsp.positions import line_around
from archspec.lsp.workspace import redrafted
from archspec.ops.composite import SHORTCUTS, own_fields

_BUILT_IN_VARIABLES = {
    "in": "The channel count of the layer's first input.",
    "i": "The index of the nearest `repeat`.",
}


class Completion(NamedTuple):
    """One word to offer. A colon follows one that `is_key`."""

    word: str
    icon: Icon
    docs: str = ""
    detail: str = ""
    is_key: bool = False


def completions(draft: Draft, offset: int) -> tuple[Span, list[Completion]]:
    """The word at the cursor, and what could replace it, the most useful first."""
    cursor = cursor_at(draft.source, offset)
    if cursor is None:
        return Span(draft.source, offset, offset), []
    word, mended = cursor.word, _mended(draft, cursor)
    if draft.source.text[: word.start].endswith("$"):
        return word, list(_variables(mended, word.start))
    place = place_at(cursor, blocks_in(mended, mended.source))
    offered = _keys(mended, place) if cursor.is_key else _values(mended, place, word.start)
    given = cursor.siblings if cursor.is_key else ()
    return word, [
        each._replace(is_key=(cursor.is_key or each.is_key) and not cursor.has_colon)
        for each in offered
        if each.word not in given
    ]


def _mended(draft: Draft, cursor: Cursor) -> Draft:
    """A draft that reads past the cursor, so that it knows the blocks and the names there."""
    source, start, end = cursor.word
    before = source.text[:start] + MARKER
    closed = before + cursor.ending + cursor.closers
    later_lines = source.text[line_around(source, end).end :]
    for text in before + source.text[end:], closed + later_lines, closed:
        mended = redrafted(draft, text)
        if mended.document and all(each.code != "yaml-syntax" for each in mended.diagnostics):
            break
    return mended


def _keys(draft: Draft, place: GrammarPlace) -> Iterator[Completion]:
    yield from (Completion(key, Icon.Property, docs) for key, docs in place.fixed_keys.items())
    if place.takes_layer_type:
        yield from _layers(draft, place)
    elif place.role == "overrides" and draft.document:
        yield from _params(draft.document)
    elif place.role == "fields":
        if isinstance(place.kind, Definition):
            yield from _params(place.kind)
        for name, field in fields_of(place.kind).items():
            detail = "required" if field.required else ""
            yield Completion(name, Icon.Field, field_docs(field), detail)


def _values(draft: Draft, place: GrammarPlace, offset: int) -> Iterator[Completion]:
    field = place.field
    if place.role == "layer":
        yield from _layers(draft, place)
    elif place.role in ("name", "outputs", "output"):
        for name, node in reversed(draft.index.names_at(draft.source, offset).items()):
            shape = str(node.type) if draft.is_sure(node) else ""
            yield Completion(name, Icon.Reference, detail=shape)
    elif place.role == "use":
        yield from (Completion(name, Icon.File) for name in _files_beside(draft.source.path))
        yield from (Completion(name, Icon.Module, detail="bundled") for name in bundled_names())
    elif place.fixed_values:
        for word, docs in place.fixed_values.items():
            yield Completion(word, Icon.EnumMember, docs)
    elif field:
        words = SHORTCUTS if field.holds == "shortcut" else sorted(field.keywords)
        for word in [*words, "true", "false"] if field.boolean else words:
            yield Completion(word, Icon.EnumMember)


def _layers(draft: Draft, place: GrammarPlace) -> Iterator[Completion]:
    """Under `act` the activations come first, and under `norm` the norms."""
    kinds: dict[str, Kind] = {x.name: x for x in draft.index.blocks(draft.source).values()}
    kinds |= {word: kind for word, kind in layer_types().items() if word not in kinds}
    field = place.field.name if place.field else None
    wanted = {"act": "activation", "gate": "activation", "norm": "norm"}.get(field or "", "block")
    for word, kind in sorted(kinds.items(), key=lambda each: _family(each[1]) != wanted):
        icon = Icon.Module if isinstance(kind, Definition) else Icon.Class
        yield Completion(word, icon, kind_docs(kind), _family(kind), _needs_fields(kind))
    if place.field and place.field.holds == "layer":
        yield Completion("none", Icon.EnumMember)


def _family(kind: Kind) -> str:
    return "block" if isinstance(kind, Definition) else getattr(kind, "family", "container")


def _needs_fields(kind: Kind) -> bool:
    if isinstance(kind, Definition):
        return any(value.span.text == "required" for _, value in kind.params.values())
    return kind.main_field == "from" or any(x.required for x in own_fields(kind).values())


def _params(definition: Definition) -> Iterator[Completion]:
    for name, pair in definition.params.items():
        yield Completion(name, Icon.Variable, param_docs(pair), f"param of {definition.name}")


def _variables(draft: Draft, offset: int) -> Iterator[Completion]:
    """The params, and the sizes of the values that can be named."""
    params = draft.index.params_at(draft.source, offset)
    yield from (Completion(name, Icon.Variable, detail="param") for name in reversed(list(params)))
    yield from (Completion(name, Icon.Constant, docs) for name, docs in _BUILT_IN_VARIABLES.items())
    for name, node in reversed(draft.index.names_at(draft.source, offset).items()):
        for axis, size in node.type.named_sizes().items() if draft.is_sure(node) else ():
            if axis.isalpha():  # Past four axes, they have only numbers.
                yield Completion(f"{name}.{axis}", Icon.Value, detail=str(size))


def _files_beside(path: Path | None) -> list[str]:
    return sorted(x.name for x in path.parent.glob("*.y*ml") if x != path) if path else []
