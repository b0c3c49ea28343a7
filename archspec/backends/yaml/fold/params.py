"""A block's params: fields that differ between its calls become expressions over a few of them.

    conv: {out: 64, stride: 1}
    conv: {out: 128, stride: 2}         conv: {out: $width, stride: $stride}

Here `width` and `stride` become params, and each call gets its own values as arguments.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from archspec.backends.yaml.fold.slots import Slot, every
from archspec.backends.yaml.instances import Instance, stem_of
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.values import (
    CHANNELS,
    RATE_NOISE,
    Attached,
    Row,
    portable,
    term,
)
from archspec.frontend.parse.names import Namespace
from archspec.ir.structure.columns import ABSENT, Column, common, fits, is_constant, known
from archspec.ir.structure.parameters import Formula, Parameters
from archspec.ir.structure.quantities import RATE, WIDTH, quantity_of
from archspec.ops.composite import SHARED_FIELDS

REQUIRED = "required"
_BETTER_NAMES = {"repeat": "depth", "freeze": "frozen", "p": "rate", CLASSES: WIDTH, "cin": WIDTH}
_USUAL = {"stride": 1, "dilation": 1, "kernel": 3, "groups": 1}
_ENTERING = "cin"
_LEAST_EXPANSION = 3
_MANY_WIDTHS = 3
_TAKEN = {*SHARED_FIELDS, "in", "i", _ENTERING, CLASSES}


class Params(Parameters):
    """The params of one block, inferred from its calls. Widths may be named `by_layer`."""

    sigil = "$"
    rate_noise = RATE_NOISE

    def __init__(self, calls: Sequence[Instance], *, by_layer: bool = False) -> None:
        super().__init__()
        self._by_layer = by_layer
        self._layer: str | None = None
        self._entering = [call.in_channels for call in calls]
        self._leaving = [call.out_channels for call in calls]
        self._reads_entering = False
        self._names = Namespace()

    def fill(self, slots: Sequence[Slot]) -> None:
        """Set the `fields` of every slot."""
        # Optional layers come last, so that they can use the params of the others.
        for slot in sorted(every(slots), key=lambda slot: None in slot.instances):
            names = dict.fromkeys(name for instance in slot.present for name in instance.fields)
            if slot.sample.kind == "se":
                del names["hidden" if type(common(slot.column("ratio"))) is int else "ratio"]
            self._layer = slot.sample.name if self._by_layer else None
            slot.fields = {name: self._field(slot, name) for name in names}
        self._switch(slots, [True] * len(self._entering))

    def defaults(self) -> dict[str, Any]:
        entering = {_ENTERING: CHANNELS} if self._reads_entering else {}
        return {name: self._default(name) for name in self.columns} | entering

    def new_name(self, hints: Sequence[str]) -> str:
        stem = _BETTER_NAMES.get(hints[0], hints[0].rstrip("0123456789"))
        if stem == WIDTH and self._layer and self._layer not in _TAKEN:
            stem = self._layer
        stem = f"{stem}_value" if stem in _TAKEN else stem
        return self._names.derive(stem, *(f"{stem}{n}" for n in range(2, len(self.columns) + 2)))

    def term(self, value: Any) -> str:
        return str(term(value))

    def item(self, sequence: Any) -> Formula:
        return Formula(f"{term(sequence)}[$i]")

    def value(self, column: Column, hints: Sequence[str], channels: Column | None = None) -> Any:
        """`channels` are what `$in` means where the field is written, if it can be used there."""
        if is_constant(column):
            return common(column)
        hint, values = hints[0], known(column)
        if channels and all(isinstance(x, Attached) and x.kind == values[0].kind for x in values):
            parts = {
                name: [value if value is ABSENT else value.fields[name] for value in column]
                for name in values[0].fields
            }
            fields = {name: self.value(part, [name], channels) for name, part in parts.items()}
            return Attached(values[0].kind, fields)
        if channels and hint == "shape" and len({len(portable(x)) for x in values}) == 1:
            shapes = [*map(portable, column)]
            axes = range(len(portable(values[0])))
            sizes = ([x if x is ABSENT else x[axis] for x in shapes] for axis in axes)
            return tuple(self.value(each, ["width"], channels) for each in sizes)
        arguments = [portable(value) for value in column]
        widths = {"in": channels} if channels else {}
        widths[_ENTERING] = self._entering
        if formula := self.derived(column, hint) or self.derived(arguments, hint, widths):
            self._reads_entering |= formula.text.startswith(f"${_ENTERING}")
            return formula
        if quantity_of(hint) == WIDTH and all(type(x) is int and x > 0 for x in known(arguments)):
            return self._new_width(arguments, hint, channels)
        return self.add(arguments, hints)

    def _field(self, slot: Slot, name: str) -> Any:
        column = slot.column(name)
        if any(isinstance(value, Row) for value in column):
            return self.by_index([*map(_row, column, slot.column("repeat"))], [name])
        channels = [each.in_channels if each else ABSENT for each in slot.instances]
        if any(isinstance(value, Attached) for value in column):
            # Inside `norm` or `act`, `$in` is what the layer gives; in an `se`, its hidden width.
            gives = slot.sample.kind != "se"
            channels = [x.out_channels if x and gives else ABSENT for x in slot.instances]
        return self.value(column, [name], None if slot.repeats else channels)

    def _new_width(self, widths: list[Any], hint: str, channels: Column | None) -> Formula:
        if fits(self._leaving, widths):
            return self.add(widths, ["out"])
        if channels and hint == "out" and (factors := _expansions(widths, channels)):
            return Formula(f"$in * {self.add(factors, ['expand']).text}")
        return self.add(widths, ["width" if hint.startswith("out") else hint])

    def _default(self, name: str) -> Any:
        """The commonest argument, where a call could sensibly leave it out."""
        column = self.columns[name]
        values = known(column)
        commonest, uses = Counter(map(repr, values)).most_common(1)[0]
        if self.quantities[name] == RATE or (self._is_width(name) and 0 in values):
            return 0
        if (usual := _USUAL.get(stem_of(name))) is not None and usual in values:
            return usual
        if len(values) == len(column) and (self._is_width(name) or name == "depth" or uses == 1):
            return REQUIRED
        return next(value for value in values if repr(value) == commonest)

    def _is_width(self, name: str) -> bool:
        return self.quantities[name] == WIDTH

    # Optional layers

    def _switch(self, slots: Sequence[Slot], reached: Sequence[bool]) -> None:
        for slot in slots:
            present = [instance is not None for instance in slot.instances]
            if present != list(reached):
                pairs = zip(present, reached, strict=True)
                condition = self._presence([on if there else ABSENT for on, there in pairs], slot)
                if isinstance(own := slot.fields.get("if"), Formula):
                    condition = f"{condition} and {term(own)}"
                slot.fields["if"] = Formula(condition)
            for inner in slot.lists:
                self._switch(inner, present)

    def _presence(self, column: Column, slot: Slot) -> str:
        if test := self.condition(column, sorted(self.recent(), key=self._is_width)):
            return test.text
        out = slot.fields.get("out")
        if widening := isinstance(out, Formula) and re.fullmatch(r"\$in \* ([0-9]+)", out.text):
            factors = [int(widening[1]) if on is True else 1 for on in column]
            factor = self.add(factors, ["expand"]).text
            slot.fields["out"] = Formula(f"$in * {factor}")
            return f"{factor} > 1"
        hint = stem_of(slot.sample.name or slot.sample.kind)
        return self.add(column, [f"has_{hint.lower()}"]).text


def params_of(slots: Sequence[Slot], calls: Sequence[Instance]) -> Params:
    """Set the slots' fields. Where `width2` and `width3` would be a riddle, layers lend names."""
    params = Params(calls)
    params.fill(slots)
    if f"{WIDTH}{_MANY_WIDTHS}" in params.columns:
        params = Params(calls, by_layer=True)
        params.fill(slots)
    return params


def _row(value: Any, repetitions: Any) -> tuple[Any, ...]:
    if isinstance(value, Row):
        return value.values
    return () if value is ABSENT else (portable(value),) * int(repetitions)


def _expansions(column: Column, channels: Column) -> list[Any] | None:
    pairs = list(zip(column, channels, strict=True))
    if any(a is not ABSENT and (b is ABSENT or a % b) for a, b in pairs):
        return None
    factors = [a if a is ABSENT else a // b for a, b in pairs]
    return factors if max(known(factors)) >= _LEAST_EXPANSION else None
