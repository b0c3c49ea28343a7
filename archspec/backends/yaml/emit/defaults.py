"""Choosing a file's `defaults`, and leaving out the fields that have their default.

- conv: {out: 8, init: kaiming}         defaults: {conv: {init: kaiming}}
- conv: {out: 16, init: kaiming}        - conv: 8
- conv: {out: 32, init: kaiming}        - conv: 16  ...
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from archspec.backends.yaml.contents import Contents
from archspec.backends.yaml.fold.slots import walk_slots
from archspec.backends.yaml.instances import INHERITED_FLAGS
from archspec.backends.yaml.values import Attached, SizeFormula, specs_of
from archspec.ir.structure.columns import ABSENT, options_of
from archspec.ir.structure.parameters import Formula
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import BUILT_IN, operators

_FAMILIES_WITH_DEFAULTS = ("conv", "linear", "pool", "norm", "attention")
_ALWAYS_SHOWN = ("stride", "dilation", "groups", "output_padding")
"""Fields that a reader expects to see on the layer itself."""
_LEAST_SAVING = 3
_LEAST_SAVING_OF_ATTACHED = 6
"""A norm or an act that doesn't show on its line must save more than a mere setting."""
_SHARED_DEFAULTS = {**INHERITED_FLAGS, "if": True, "carry": None}

_Fields = Mapping[str, Any]


class Defaults:
    """The value that each field has where it is left out."""

    def __init__(self, contents: Contents) -> None:
        layers = _written_layers(contents)
        roundings = [options_of(fields["round"]) for _, fields in layers if "round" in fields]
        is_floored = ("floor",) in roundings and ("auto",) not in roundings
        self.round = "floor" if is_floored else None
        """The file's `round`: frameworks drop the edge in every window, so imports say it once."""
        self.section = _choose_section(layers)
        """The file's `defaults`."""
        self._block_params = {block.name: block.params for block in contents.blocks}
        self._by_kind: dict[str, dict[str, Any]] = {}

    def needed(self, kind: str, fields: _Fields) -> dict[str, Any]:
        """The fields that a layer has to write, each in its best spelling."""
        defaults = self._defaults_of(kind)
        needed = {}
        for name, value in fields.items():
            options = options_of(value)
            if value is ABSENT or (name in defaults and defaults[name] in options):
                continue
            best = next((option for option in options if option is not None), None)
            # A default such as `relu` is a word, and stands for that layer with no fields.
            is_default_kind = isinstance(best, Attached) and best.kind == defaults.get(name)
            if best is not None and is_default_kind and not self.needed(best.kind, best.fields):
                continue
            needed[name] = best
        return needed

    def _defaults_of(self, kind: str) -> dict[str, Any]:
        if kind not in self._by_kind:
            if kind in self._block_params:
                own = self._block_params[kind]
            else:
                own = _language_defaults(kind)
                if self.round and own.get("round") == "auto":
                    own["round"] = self.round
            self._by_kind[kind] = _SHARED_DEFAULTS | own | self.section.get(kind, {})
        return self._by_kind[kind]


def _language_defaults(kind: str) -> dict[str, Any]:
    """A layer type's defaults in a file that sets none."""
    specs = specs_of(kind)
    defaults = {name: spec.default for name, spec in specs.items() if not spec.required}
    if kind not in COMPOSITES and "bias" in specs:
        op_type = BUILT_IN.get(kind) or operators()[kind]
        if op_type.takes_norm_and_act:  # Its `bias` follows the norm if it isn't written.
            return defaults | {"norm": None, "act": None, "bias": None}
    return {"norm": None, "act": None} | defaults


def _written_layers(contents: Contents) -> list[tuple[str, _Fields]]:
    """The type and fields of every layer, those in fields and in params' defaults included."""
    slots = list(walk_slots(contents.slots))
    for block in contents.blocks:
        slots += walk_slots(block.slots)
    layers: list[tuple[str, _Fields]] = [(slot.sample.kind, slot.fields) for slot in slots]
    values = [value for slot in slots for value in slot.fields.values()]
    values += [value for block in contents.blocks for value in block.params.values()]
    return layers + [(value.kind, value.fields) for value in values if isinstance(value, Attached)]


def _choose_section(layers: Sequence[tuple[str, _Fields]]) -> dict[str, dict[str, Any]]:
    """For each layer type, the values that nearly all its layers would otherwise have to write."""
    by_kind: dict[str, list[_Fields]] = defaultdict(list)
    for kind, fields in layers:
        if kind in BUILT_IN and BUILT_IN[kind].family in _FAMILIES_WITH_DEFAULTS:
            by_kind[kind].append(fields)
    section: dict[str, dict[str, Any]] = {}
    for kind, all_fields in by_kind.items():
        exception_cost = 2 if BUILT_IN[kind].family == "norm" else 4
        for name, default in _language_defaults(kind).items():
            if name in _ALWAYS_SHOWN:
                continue
            uses = [options_of(fields[name]) for fields in all_fields if name in fields]
            uses = [options for options in uses if not _is_local(options[0])]
            better = _better_default(uses, default, exception_cost)
            if better is not ABSENT:
                section.setdefault(kind, {})[name] = better
    return section


def _better_default(uses: Sequence[tuple[Any, ...]], default: Any, exception_cost: int) -> Any:
    """A default for one field that saves enough, or `ABSENT`. `uses` are each layer's spellings.

    A layer that must override the new default surprises a reader, and costs `exception_cost`.
    """
    written = [options for options in uses if default not in options]
    if not written:
        return ABSENT
    spellings = [option for options in written for option in options]
    by_text = {repr(option): option for option in spellings}  # Not all values can be hashed.
    candidates = [by_text[text] for text, _ in Counter(map(repr, spellings)).most_common(3)]

    def count_exceptions(value: Any) -> int:
        return sum(value not in options for options in uses)

    best = min(candidates, key=count_exceptions)
    exceptions = count_exceptions(best)
    if isinstance(best, Attached):
        served = len(uses) - exceptions
        served_before = len(uses) - len(written)
        is_better = served - served_before >= _LEAST_SAVING_OF_ATTACHED and served > exceptions
    else:
        saving = len(written) - exception_cost * exceptions
        # `floor` is a warning that an edge is lost, so it stays where that happens.
        is_better = saving >= _LEAST_SAVING and best != "floor"
    return best if is_better else ABSENT


def _is_local(value: Any) -> bool:
    """Whether a value means something only where it stands."""
    if isinstance(value, Attached):
        return "name" in value.fields or any(map(_is_local, value.fields.values()))
    if isinstance(value, tuple):
        return any(map(_is_local, value))
    return isinstance(value, Formula | SizeFormula)
