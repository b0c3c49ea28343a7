"""Choosing a file's `defaults`, and leaving out the fields that have their default."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from archspec.backends.yaml.emit.contents import Contents
from archspec.backends.yaml.fold.slots import every
from archspec.backends.yaml.instances import SWITCHES
from archspec.backends.yaml.values import Attached, SizedFormula, specs_of
from archspec.ir.structure.columns import ABSENT, options_of
from archspec.ir.structure.parameters import Formula
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import BUILT_IN, operators

_FAMILIES = ("conv", "linear", "pool", "norm", "attention")
_TELLING = ("stride", "dilation", "groups", "output_padding")
"""Fields that a reader expects to see on the layer itself."""
_LEAST_SAVING = 3
_LEAST_ATTACHED = 6
"""A norm or an act that doesn't show on its line must save more than a mere setting."""
_COMMON_DEFAULTS = {**SWITCHES, "if": True, "carry": None}


class Defaults:
    """The value that each field has where it is left out. `chosen` is the file's own section."""

    def __init__(self, contents: Contents) -> None:
        self._blocks = {block.name: block.params for block in contents.blocks}
        by_kind: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        for kind, fields in _layers(contents):
            if kind in BUILT_IN and BUILT_IN[kind].family in _FAMILIES:
                by_kind[kind].append(fields)
        roundings = [options_of(x["round"]) for _, x in _layers(contents) if "round" in x]
        is_floored = ("floor",) in roundings and ("auto",) not in roundings
        self.round = "floor" if is_floored else None
        """The file's `round`: frameworks drop the edge in every window, so imports say it once."""
        found = {kind: _habits(kind, layers) for kind, layers in by_kind.items()}
        self.chosen = {kind: habits for kind, habits in found.items() if habits}
        self._all: dict[str, dict[str, Any]] = {}

    def needed(self, kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that a layer has to write, each with its best value."""
        defaults, needed = self._defaults(kind), {}
        for name, value in fields.items():
            options = options_of(value)
            if value is ABSENT or (name in defaults and defaults[name] in options):
                continue
            best = next((option for option in options if option is not None), None)
            is_word = isinstance(best, Attached) and not self.needed(best.kind, best.fields)
            if not (is_word and best is not None and best.kind == defaults.get(name)):
                needed[name] = best
        return needed

    def _defaults(self, kind: str) -> dict[str, Any]:
        if kind not in self._all:
            own = self._blocks[kind] if kind in self._blocks else _built_in(kind)
            if self.round and own.get("round") == "auto" and kind not in self._blocks:
                own = own | {"round": self.round}
            self._all[kind] = _COMMON_DEFAULTS | own | self.chosen.get(kind, {})
        return self._all[kind]


def _built_in(kind: str) -> dict[str, Any]:
    specs = specs_of(kind)
    defaults = {name: spec.default for name, spec in specs.items() if not spec.required}
    layer = None if kind in COMPOSITES else BUILT_IN.get(kind) or operators()[kind]
    if (
        layer and layer.takes_norm_and_act and "bias" in specs
    ):  # It follows the norm if not written.
        return defaults | {"norm": None, "act": None, "bias": None}
    return {"norm": None, "act": None} | defaults


def _layers(contents: Contents) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Every layer that is written, those in fields, arguments and params' defaults included."""
    slots = every([*contents.slots, *(slot for block in contents.blocks for slot in block.slots)])
    written = [(slot.sample.kind, slot.fields) for slot in slots]
    yield from written
    for fields in (
        *(fields for _, fields in written),
        *(block.params for block in contents.blocks),
    ):
        for value in fields.values():
            if isinstance(value, Attached):
                yield value.kind, value.fields


def _habits(kind: str, layers: list[Mapping[str, Any]]) -> dict[str, Any]:
    """The values that nearly all of these layers would otherwise have to write."""
    habits = {}
    surprise = 2 if BUILT_IN[kind].family == "norm" else 4  # What an exception costs a reader.
    for name, default in _built_in(kind).items():
        if name in _TELLING:
            continue
        rows = [options_of(fields[name]) for fields in layers if name in fields]
        rows = [options for options in rows if not _varies(options[0])]
        unusual = [options for options in rows if default not in options]
        values = {repr(option): option for options in unusual for option in options}
        votes = Counter(repr(option) for options in unusual for option in options)
        if not votes:
            continue
        candidates = [values[text] for text, _ in votes.most_common(3)]
        exceptions = [sum(value not in options for options in rows) for value in candidates]
        best = candidates[exceptions.index(min(exceptions))]
        if isinstance(best, Attached):
            uses, bare = len(rows) - min(exceptions), len(rows) - len(unusual)
            is_habit = uses - bare >= _LEAST_ATTACHED and uses > min(exceptions)
        else:
            # `floor` is a warning that an edge is lost, so it stays where that happens.
            saving = len(unusual) - surprise * min(exceptions)
            is_habit = saving >= _LEAST_SAVING and best != "floor"
        if is_habit:
            habits[name] = best
    return habits


def _varies(value: Any) -> bool:
    """Whether it means something only where it stands."""
    if isinstance(value, Attached):
        return "name" in value.fields or any(map(_varies, value.fields.values()))
    if isinstance(value, tuple):
        return any(map(_varies, value))
    return isinstance(value, Formula | SizedFormula)
