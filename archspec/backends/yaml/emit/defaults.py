"""Choosing a file's `defaults`, and leaving out the fields that have their default."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from archspec.backends.yaml.emit.layout import Layout
from archspec.backends.yaml.fold.slots import every
from archspec.backends.yaml.values import ABSENT, Attached, Formula, options_of, specs_of
from archspec.ops.registry import BUILT_IN

_FAMILIES = ("conv", "linear", "pool", "norm")
_TELLING = ("stride", "dilation", "groups", "output_padding")
"""Fields that a reader expects to see on the layer itself."""
_LEAST_SAVING = 3
_COMMON_DEFAULTS = {"freeze": False, "if": True}


class Defaults:
    """`chosen` is the file's section."""

    def __init__(self, layout: Layout) -> None:
        self._blocks = {block.name: block.params for block in layout.blocks}
        by_kind: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        for kind, fields in _layers(layout):
            if kind in BUILT_IN and BUILT_IN[kind].family in _FAMILIES:
                by_kind[kind].append(fields)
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
            self._all[kind] = _COMMON_DEFAULTS | own | self.chosen.get(kind, {})
        return self._all[kind]


def _built_in(kind: str) -> dict[str, Any]:
    specs = specs_of(kind)
    defaults = {name: spec.default for name, spec in specs.items() if not spec.required}
    if "out" in specs and "bias" in specs:  # The bias follows the norm unless it is written.
        return defaults | {"norm": None, "act": None, "bias": None}
    return {"norm": None, "act": None} | defaults


def _layers(layout: Layout) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Every layer that is written, those in fields, arguments and params' defaults included."""
    slots = every([*layout.slots, *(slot for block in layout.blocks for slot in block.slots)])
    written = [(slot.sample.kind, slot.fields) for slot in slots]
    yield from written
    for fields in (*(fields for _, fields in written), *(block.params for block in layout.blocks)):
        for value in fields.values():
            if isinstance(value, Attached):
                yield value.kind, value.fields


def _habits(kind: str, layers: list[Mapping[str, Any]]) -> dict[str, Any]:
    """The values that nearly all of these layers would otherwise have to write."""
    habits = {}
    for name, default in _built_in(kind).items():
        if name in _TELLING or name not in specs_of(kind):
            continue
        rows = [options_of(fields[name]) for fields in layers if name in fields]
        rows = [options for options in rows if not isinstance(options[0], Formula)]
        unusual = [options for options in rows if default not in options]
        values = {repr(option): option for options in unusual for option in options}
        votes = Counter(repr(option) for options in unusual for option in options)
        candidates = [values[text] for text, _ in votes.most_common(3)]
        exceptions = [sum(value not in options for options in rows) for value in candidates]
        if not candidates or len(unusual) - 4 * min(exceptions) < _LEAST_SAVING:
            continue
        # `floor` is a warning that an edge is lost, so it stays where that happens.
        if (best := candidates[exceptions.index(min(exceptions))]) != "floor":
            habits[name] = best
    return habits
