"""What the language allows at a cursor: a section, a layer, one of its fields, a name..."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft
from archspec.frontend.evaluate.inputs import INPUT_FIELDS
from archspec.frontend.evaluate.processing import PreprocessSection
from archspec.frontend.expand.calls import BACKBONE_FIELDS
from archspec.frontend.expand.context import Kind
from archspec.frontend.expand.outputs import OUTPUT_FIELDS
from archspec.frontend.parse.document import BLOCK_SECTIONS, SECTIONS, Definition, Document
from archspec.ir.preprocess import TASKS, Task
from archspec.lsp.cursor import Cursor
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES, Common, Wiring, own_fields
from archspec.ops.fields import FieldSpec, field_specs
from archspec.ops.registry import operators

_Section = Literal["spec", "use", "inputs", "input", "outputs", "output", "defaults", "task"]
_Definition = Literal["blocks", "block", "variants", "overrides"]
_InLayer = Literal["branches", "layers", "layer", "fields", "swap", "name", "value"]
Role = _Section | _Definition | _InLayer | Literal["nothing"]

_KEYS: dict[Role, Mapping[str, str]] = {
    "spec": SECTIONS,
    "block": BLOCK_SECTIONS,
    "input": dict.fromkeys(INPUT_FIELDS, ""),
    "output": OUTPUT_FIELDS,
}
_TASKS: Mapping[Task, str] = {
    "classify": "One class for each input.",
    "multilabel": "Any number of labels for each input, each judged on its own.",
    "regress": "Numbers, which are shown as they are.",
    "segment": "A class for each pixel.",
    "restore": "A picture from a picture, as in denoising or upscaling.",
}
_UNDER_KEY: dict[tuple[Role, str | None], Role] = {
    ("spec", "layers"): "layers",
    ("spec", "blocks"): "blocks",
    ("spec", "defaults"): "defaults",
    ("spec", "variants"): "variants",
    ("spec", "input"): "input",
    ("spec", "inputs"): "inputs",
    ("spec", "use"): "use",
    ("spec", "task"): "task",
    ("spec", "outputs"): "outputs",
    ("block", "layers"): "layers",
    ("block", "outputs"): "outputs",
    ("outputs", None): "output",
    ("output", "name"): "name",
    ("branches", None): "layers",
    ("layers", None): "layer",
    ("name", None): "name",
    ("use", None): "use",
}
"""From a role to that of what stands under one of its keys, or with None in its list."""
_UNDER_ANY_KEY: dict[Role, Role] = {
    "blocks": "block",
    "variants": "overrides",
    "inputs": "input",
    "swap": "layer",
}
_HELD: dict[str | None, Role] = {
    "layer": "layer",
    "layers": "layers",
    "shortcut": "layers",
    "branches": "branches",
    "name": "name",
}


class GrammarPlace(NamedTuple):
    """A place in the language. `kind` and `field` are the layer type and the field around it."""

    role: Role
    kind: Kind | None = None
    field: FieldSpec | None = None

    @property
    def fixed_keys(self) -> Mapping[str, str]:
        """The keys that can stand here and are neither fields nor params, with their docs."""
        is_backbone = self.role == "fields" and isinstance(self.kind, Document)
        return BACKBONE_FIELDS if is_backbone else _KEYS.get(self.role, {})

    @property
    def fixed_values(self) -> Mapping[str, str]:
        """The words that can be a section's value here, with their docs."""
        return {task: _TASKS[task] for task in TASKS} if self.role == "task" else {}

    @property
    def takes_layer_type(self) -> bool:
        return self.role in ("layer", "defaults", "swap")


def layer_types() -> dict[str, type[Layer]]:
    return {**operators(), **COMPOSITES}


def blocks_in(draft: Draft, source: Source) -> dict[str, Definition]:
    """What a file's layers can call: its blocks by name, and under `$block` what that came to."""
    computed = {
        span.text.partition(":")[0]: record.kind
        for span, (record, *_) in draft.index.layers.items()
        if span.source is source and span.text[:1] == "$" and isinstance(record.kind, Definition)
    }
    return draft.index.blocks(source) | computed


def kind_named(word: str, blocks: Mapping[str, Definition]) -> Kind | None:
    named = (block for name, block in blocks.items() if name.lower() == word.lower())
    return next(named, None) or layer_types().get(word.lower())


def fields_of(kind: Kind | None) -> dict[str, FieldSpec]:
    """A layer type's own fields, and then those that every layer takes."""
    own = own_fields(kind) if isinstance(kind, type) else {}
    if kind is PreprocessSection:
        return own
    shared = field_specs(Common) | field_specs(Wiring)
    return own | {name: spec for name, spec in shared.items() if name not in own}


def place_at(cursor: Cursor, blocks: Mapping[str, Definition]) -> GrammarPlace:
    """The place in the language to which the keys around a cursor lead."""
    place = GrammarPlace("spec")
    for key in cursor.path:
        place = _under(place, key, blocks)
    return place if cursor.is_key else _as_value(place)


def _under(place: GrammarPlace, key: str | None, blocks: Mapping[str, Definition]) -> GrammarPlace:
    if key is None:
        place = _as_value(place)
        return place._replace(role=_UNDER_KEY.get((place.role, None), "nothing"))
    if place.role in ("layer", "defaults"):
        return GrammarPlace("fields", kind_named(key, blocks))
    if (place.role, key) == ("spec", "preprocess"):
        return GrammarPlace("fields", PreprocessSection)
    if place.role == "fields":
        return _field(place.kind, key)
    return GrammarPlace(
        _UNDER_KEY.get((place.role, key)) or _UNDER_ANY_KEY.get(place.role, "nothing")
    )


def _as_value(place: GrammarPlace) -> GrammarPlace:
    """Anything but a mapping after a layer's type is the value of its main field."""
    if place.role != "fields":
        return place
    return _field(place.kind, place.kind.main_field if isinstance(place.kind, type) else None)


def _field(kind: Kind | None, name: str | None) -> GrammarPlace:
    field = fields_of(kind).get(name or "")
    is_param = isinstance(kind, Definition) and name in kind.params
    if field is None or name == "name" or is_param:
        return GrammarPlace("nothing")
    return GrammarPlace("swap" if name == "swap" else _HELD.get(field.holds, "value"), kind, field)
