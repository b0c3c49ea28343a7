"""Layers written in Keras's or PyTorch's words, put into ours.

    Conv2D(32, (3, 3), activation="relu")          conv: {out: 32, kernel: [3, 3], act: relu}
    nn.MaxPool2d: {kernel_size: 3, ceil_mode: true}  maxpool: {kernel: 3, round: ceil}

Only what keeps its meaning is translated. The words themselves are in `vocabulary`.
"""

import ast
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.parse.edits import data_of, remove_layer, replace_fields
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import Seq, flow_text
from archspec.frontend.suggest import plain, translated
from archspec.frontend.vocabulary import (
    ANY_LAYER,
    BY_TYPE,
    INFERRED,
    KERAS,
    OTHER_MEANING,
    TORCH,
    Fields,
    Foreign,
)
from archspec.ops.base import Layer
from archspec.ops.composite import COMMON_FIELDS, own_fields


def converted(layer: type[Layer], name: str, written: Fields) -> Fields | None:
    """Our fields for one that `layer` doesn't have, if they are sure to mean the same."""
    ours = {*own_fields(layer), *COMMON_FIELDS}
    conversion = BY_TYPE.get(layer.keyword, {}).get(name) or ANY_LAYER.get(name)
    if conversion:
        fields = conversion(written[name], written)
    else:
        fields = {meant: written[name]} if (meant := translated(name, ours)) else None
    is_free = fields is not None and fields.keys() <= ours - written.keys()
    return fields if is_free else None


def layer_fix(entry: Entry, layers: Mapping[str, type[Layer]]) -> Fix | None:
    """The fix that puts a whole layer into our words."""
    word, ordered, named = arguments_of(entry)
    if entry.type.evaluated or entry.type.is_expression or entry.span.text.startswith("*"):
        return None
    if plain(word) in ("input", "inputlayer"):
        return Fix(
            "remove it, since `input` gives the shape", (remove_layer(entry),), "translation"
        )
    if plain(word) == "activation":
        act = [*ordered, *named.values()]
        if len(act) != 1 or not str(act[0]).isidentifier():
            return None
        whole = Edit(
            entry.span.start, entry.span.end, "identity" if act == ["linear"] else str(act[0])
        )
        return Fix(f"write `{whole.text}`", (whole,), "translation")
    foreign = _foreign(word, len(ordered), layers)
    if foreign is None or foreign.keyword not in layers:
        return None
    layer = layers[foreign.keyword]
    names = foreign.positional.split() or [str(layer.main_field)] * bool(layer.main_field)
    if entry.lone and layer.main_field and (len(ordered) == 1 and names[0] in INFERRED):
        names = [layer.main_field]
    if entry.lone and (
        len(names) == 1 or ("pool" in layer.keyword and len(set(map(str, ordered))) == 1)
    ):
        ordered = [data_of(entry.lone)]
    elif entry.lone and "pool" in layer.keyword and len(ordered) > 1:
        return None  # The list may be its kernel, or its arguments.
    if len(ordered) > len(names):
        return None
    written = dict(zip(names, ordered, strict=False)) | named
    changes = _changes(layer, foreign, written)
    if changes is None:
        return None
    given = {key for name in written for key in changes.get(name, [name])}
    implied = {name: value for name, value in foreign.implied.items() if name not in given}
    retyped = Edit(entry.type.start, entry.type.end, layer.keyword)
    if entry.fields:
        edits = [retyped, *replace_fields(entry, changes, implied)]
    elif isinstance(entry.lone, Seq) and not entry.lone.flow and layer.main_field == names[0]:
        edits = [retyped]
    else:
        fields = {k: v for n in written for k, v in changes.get(n, {n: written[n]}).items()}
        edits = [Edit(entry.span.start, entry.span.end, _layer_text(layer, fields | implied))]
    return Fix(f"write `{layer.keyword}`", tuple(edits), "translation")


def _changes(layer: type[Layer], foreign: Foreign, written: Fields) -> dict[str, Fields] | None:
    """What replaces each field that isn't ours. A field with no equal stays, to be reported."""
    changes, kept = {}, {*own_fields(layer), "input_shape"}  # That may yet become `input`.
    for name in written:
        if name in foreign.differing:
            if (fields := foreign.differing[name](written[name], written)) is None:
                return None
        elif name in kept or (fields := converted(layer, name, written)) is None:
            continue
        changes[name] = fields
    return changes


def _foreign(word: str, ordered: int, layers: Collection[str]) -> Foreign | None:
    """Where both frameworks have the word, its spelling tells them apart."""
    key = plain(word)
    is_torch = bool(re.search(r"^[A-Z].*[123]d|nn\.", word))
    is_keras = bool(re.search(r"[123]D|ing|ization|MultiHead|^(tf|keras|layers)\.", word))
    is_keras |= key in ("lstm", "gru") and ordered < 2
    if key == "dropout" and re.search("[123]d$", word.lower()):
        return Foreign("channel_dropout")
    if key in KERAS and key in TORCH and not (is_keras or is_torch) and "conv" in key:
        return Foreign(TORCH[key].keyword)  # The order of its arguments is anyone's guess.
    first, second = (KERAS, TORCH) if is_keras and not is_torch else (TORCH, KERAS)
    if foreign := first.get(key) or second.get(key):
        return foreign
    keyword = next((name for name in layers if plain(name) == key), translated(word, layers))
    return Foreign(keyword) if keyword and keyword not in OTHER_MEANING else None


def arguments_of(entry: Entry) -> tuple[str, list[Any], Fields]:
    """A layer's type, and its arguments by position and by name. It may be a Python call."""
    if entry.body is None and re.fullmatch(r"[\w.]+\(.{0,500}\),?", entry.type.text):
        try:
            with warnings.catch_warnings(action="ignore"):
                call = ast.parse(entry.type.text.rstrip(","), mode="eval").body
            if isinstance(call, ast.Call):
                named = {str(each.arg): _literal(each.value) for each in call.keywords}
                return ast.unparse(call.func), [_literal(each) for each in call.args], named
        except (SyntaxError, ValueError, RecursionError):
            pass
    lone = data_of(entry.lone) if entry.lone else []
    named = {name: data_of(pair.value) for name, pair in entry.fields.items()}
    return entry.type.text, lone if isinstance(lone, list) else [lone], named


def _literal(node: ast.expr) -> Any:
    """An argument of a call. Arithmetic, such as `64 * 7 * 7`, is an expression here too."""
    if isinstance(node, ast.Tuple | ast.List):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.BinOp):
        return ast.unparse(node)
    if not isinstance(value := ast.literal_eval(node), str | int | float | None):
        raise ValueError
    return value


def _layer_text(layer: type[Layer], fields: Fields) -> str:
    if not fields:
        return layer.keyword
    is_lone = list(fields) == [layer.main_field]
    body = fields[str(layer.main_field)] if is_lone else fields
    return f"{layer.keyword}: {flow_text(body, quoting=True)}"


def input_of(first: Entry) -> str | None:
    """The `input` that Keras's first layer states, with the channels moved to the front."""
    word, ordered, named = arguments_of(first)
    shape = named.get("input_shape")
    if plain(word) in ("input", "inputlayer"):
        shape = (
            shape
            or named.get("shape")
            or (ordered[0] if first.body is None and ordered else ordered)
        )
    if not (isinstance(shape, list) and shape and all(type(size) is int for size in shape)):
        return None
    is_sequence = len(shape) == 2
    return flow_text(
        {"channels": shape[1], "length": shape[0]} if is_sequence else [shape[-1], *shape[:-1]]
    )
