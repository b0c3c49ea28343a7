"""The JSON Schema of a spec, generated from the layer classes."""

import inspect
import re
from functools import cache
from typing import Any

from archspec.frontend.evaluate.processing import PreprocessSection
from archspec.frontend.expand.outputs import OUTPUT_FIELDS
from archspec.frontend.parse.document import BLOCK_SECTIONS, SECTIONS
from archspec.ir.preprocess import TASKS
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES, SHORTCUTS, Common, Wiring, own_fields
from archspec.ops.fields import FieldSpec
from archspec.ops.registry import operators

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}
_EXPRESSION: Schema = {"type": "string", "pattern": r"\$"}
# Editors that read YAML 1.1 take `on` and `no` for booleans.
_NAME: Schema = {"type": ["string", "boolean"]}
_CONDITION: Schema = {"type": ["boolean", "number", "string"]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _any(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _table(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _closed(fields: dict[str, Schema], descriptions: dict[str, str] | None = None) -> Schema:
    described = {
        key: {**fields[key], "description": text} for key, text in (descriptions or {}).items()
    }
    return {"type": "object", "properties": fields | described, "additionalProperties": False}


def _any_case(words: list[str]) -> str:
    """JSON Schema's patterns have no flag for this."""
    either_case = (re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", word) for word in words)
    return f"^({'|'.join(either_case)})$"


def _words(words: list[str]) -> Schema:
    return _any({"enum": words}, {"type": "string", "pattern": _any_case([*words, "none"])})


def json_schema() -> Schema:
    """The JSON Schema of a spec, with every operator that is registered now."""
    layers = operators() | COMPOSITES
    output = _closed(
        {"name": _NAME, "if": _CONDITION, "train_only": _CONDITION, "eval_only": _CONDITION},
        OUTPUT_FIELDS,
    )
    shared = {
        "description": _TEXT,
        "params": _table({}),
        "outputs": _any(_NAME, _list(_any(_NAME, output | {"required": ["name"]}))),
        "layers": _list(_ref("layer")),
    }
    block = _closed(shared | {"inputs": _any(_NAME, _list(_NAME))}, BLOCK_SECTIONS)
    size = {"type": ["integer", "string"]}
    axes = dict.fromkeys(["channels", "length", "depth", "height", "width"], size)
    axes |= {
        "shape": _any(size, _list(size)),
        "dtype": _any(_words(["float", "int"]), _EXPRESSION),
        "layout": _any(_words(["channels_first", "channels_last"]), _EXPRESSION),
    }
    sections = shared | {
        "name": {"type": ["string", "number"]},
        "use": _any(_TEXT, _list(_TEXT)),
        "variants": _table(_table({})),
        "defaults": _table(_table({})) | {"properties": {word: _ref(word) for word in layers}},
        "round": _any(_words(["auto", "exact", "floor"]), _EXPRESSION),
        "input": _ref("shape"),
        "inputs": _table(_ref("shape")),
        "task": _any(_words([*TASKS, "none"]), _EXPRESSION, {"type": "null"}),
        "preprocess": _closed(_own_fields(PreprocessSection)),
        "labels": _list({"type": ["string", "number", "boolean", "null"]}),
        "source_keys": _table({"type": ["string", "number", "null"]}),
        "blocks": _table(block | {"required": ["layers"]}),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "archspec",
        "description": "A convolutional network.",
        **_closed(sections, SECTIONS),
        "patternProperties": {r"^(x-|\$schema$)": {}},
        "$defs": {
            "shape": _any(size, _list(size), _closed(axes)),
            "layers": _any(_list(_ref("layer")), _EXPRESSION),
            "layer": _layer(layers),
            **{word: _closed(_fields(layer)) for word, layer in layers.items()},
        },
    }


def _layer(layers: dict[str, type[Layer]]) -> Schema:
    bodies = {word: _body(layer) for word, layer in layers.items()}
    call = {
        "type": ["object", "null"],
        # A block's own params may have the names of the wiring fields, and any value.
        "properties": _own_fields(Common)
        | {k: {"description": v["description"]} for k, v in _own_fields(Wiring).items()},
        "description": "A block call.",
    }
    mapping = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "properties": bodies,
        "patternProperties": {f"(?!^{w}$){_any_case([w])}": body for w, body in bodies.items()}
        | {r"\$": {}},
        "additionalProperties": call,
    }
    return _any({"type": "string", "examples": list(layers)}, mapping)


def _body(layer: type[Layer]) -> Schema:
    choices = [_ref(layer.keyword), _NULL]
    if layer.main_field:
        choices.append({"allOf": [_fields(layer)[layer.main_field], {"not": {"type": "object"}}]})
    return _any(*choices) | {"description": inspect.getdoc(layer) or ""}


def _fields(layer: type[Layer]) -> dict[str, Schema]:
    return _own_fields(Wiring) | _own_fields(layer) | _own_fields(Common)


@cache
def _own_fields(layer: type[Layer]) -> dict[str, Schema]:
    strict = layer.model_json_schema()["properties"]
    fields = {}
    for name, spec in own_fields(layer).items():
        fields[name] = _field(spec, strict.get(name)) | {"description": spec.description}
        if not spec.required and spec.default is not None:
            fields[name]["default"] = spec.default
    return fields


def _field(spec: FieldSpec, strict: Schema | None) -> Schema:
    held = {
        "name": _any(_NAME, _list(_any(_NAME, _list(_NAME))), _NULL),
        "layer": _any(_ref("layer"), {"enum": [None, False]}),
        "layers": _ref("layers"),
        "branches": _any(_list(_ref("layers")), _EXPRESSION),
        "shortcut": _any(_words(list(SHORTCUTS)), _ref("layers"), _NULL),
    }
    if spec.holds:
        return held[spec.holds]
    if spec.name in ("swap", "set") and not (spec.numeric or spec.boolean):
        return _any(_table({}), _EXPRESSION)
    if spec.boolean:
        return _CONDITION | {"type": [*_CONDITION["type"], "null"]}
    choices = [_loosened(strict or {"type": "integer"}), _EXPRESSION, _NULL]
    return _any(*choices, _words(sorted(spec.keywords) or ["none"]))


def _loosened(schema: Schema) -> Schema:
    """Wherever a number can stand, so can an expression."""
    schema = {k: v for k, v in schema.items() if k not in ("title", "description", "default")}
    if schema.get("type") in ("integer", "number"):
        return _any(schema, {"type": "string", "pattern": r"[$0-9]"})
    for key in schema.keys() & {"anyOf", "prefixItems"}:
        schema[key] = [_loosened(part) for part in schema[key]]
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _loosened(schema[key])
    return schema
