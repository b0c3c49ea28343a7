"""A block's params: fields that differ between its calls become expressions over a few of them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

from archspec.backends.yaml.entries import Entry, stem_of
from archspec.backends.yaml.fold.ramps import is_rate, ramp_of
from archspec.backends.yaml.fold.slots import Slot, every
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.values import (
    ABSENT,
    CHANNELS,
    Attached,
    Column,
    Formula,
    Row,
    common,
    is_constant,
    known,
    options_of,
    portable,
    term,
)

REQUIRED = "required"
_WIDTH = re.compile(r"(later_)?(out|width|hidden|start|end|groups|cin)[0-9]*")
_BETTER_NAMES = {"repeat": "depth", "freeze": "frozen", "p": "rate"}
_USUAL = {"stride": 1, "dilation": 1, "kernel": 3, "groups": 1}
_ENTERING = "cin"
_RECENT = 24
_LEAST_EXPANSION = 3
_LARGEST_TERM = 16


class Params:
    """`columns` holds each param's argument in each of the calls."""

    def __init__(self, calls: Sequence[Entry]) -> None:
        self.columns: dict[str, list[Any]] = {}
        self._entering = [call.inputs[0].shape[0] for call in calls]
        self._leaving = [call.value.shape[0] for call in calls]
        self._reads_entering = False
        self._counts: Counter[str] = Counter()

    def fill(self, slots: Sequence[Slot]) -> None:
        """Set the `fields` of every slot."""
        # Optional layers come last, so that they can use the params of the others.
        for slot in sorted(every(slots), key=lambda slot: None in slot.entries):
            names = dict.fromkeys(name for entry in slot.present for name in entry.fields)
            if slot.sample.kind == "se":
                ratio = common(slot.column("ratio"))
                is_whole = ratio is not ABSENT and ratio == int(ratio)
                del names["hidden" if is_whole else "ratio"]
            slot.fields = {name: self._field(slot, name) for name in names}
        self._switch(slots, [True] * len(self._entering))

    def defaults(self) -> dict[str, Any]:
        entering = {_ENTERING: CHANNELS} if self._reads_entering else {}
        return {name: _default(name, column) for name, column in self.columns.items()} | entering

    def _field(self, slot: Slot, name: str) -> Any:
        column = slot.column(name)
        if any(isinstance(value, Row) for value in column):
            counts = slot.column("repeat")
            return self._by_index([*map(_row, column, counts)], name)
        channels = [entry.inputs[0].shape[0] if entry else ABSENT for entry in slot.entries]
        if any(isinstance(value, Attached) for value in column):
            # Inside `norm` or `act`, `$in` is what the layer gives; in an `se`, its hidden width.
            gives = slot.sample.kind != "se"
            channels = [e.value.shape[0] if e and gives else ABSENT for e in slot.entries]
        return self._value(column, name, None if "repeat" in slot.sample.fields else channels)

    def _value(self, column: Column, hint: str, channels: Column | None = None) -> Any:
        if is_constant(column):
            return common(column)
        layers = known(column)
        if channels and all(isinstance(x, Attached) and x.kind == layers[0].kind for x in layers):
            parts = {
                name: [value if value is ABSENT else value.fields[name] for value in column]
                for name in layers[0].fields
            }
            fields = {name: self._value(part, name, channels) for name, part in parts.items()}
            return Attached(layers[0].kind, fields)
        if channels and hint == "shape" and len(set(map(len, layers))) == 1:
            axes = [
                [x if x is ABSENT else x[axis] for x in column] for axis in range(len(layers[0]))
            ]
            return tuple(self._value(sizes, "width", channels) for sizes in axes)
        is_width = bool(_WIDTH.fullmatch(hint))
        for name, values in self._recent(is_width):
            if all(a is ABSENT or _serves(b, a) for a, b in zip(column, values, strict=True)):
                return Formula(f"${name}")
        values = [portable(value) for value in column]
        if is_width and all(type(value) is int and value > 0 for value in known(values)):
            return self._width(values, hint, channels)
        return self._new(hint, values)

    def _recent(self, is_width: bool) -> list[tuple[str, list[Any]]]:
        names = zip(range(_RECENT), reversed(self.columns), strict=False)
        found = [name for _, name in names if bool(_WIDTH.fullmatch(name)) == is_width]
        return [(name, self.columns[name]) for name in reversed(found)]

    def _new(self, hint: str, values: list[Any]) -> Formula:
        stem = _BETTER_NAMES.get(hint, hint.rstrip("0123456789"))
        if stem in (_ENTERING, CLASSES):
            stem = "width"
        self._counts[stem] += 1
        name = stem if self._counts[stem] == 1 else f"{stem}{self._counts[stem]}"
        self.columns[name] = values
        return Formula(f"${name}")

    # Widths

    def _width(self, values: list[Any], hint: str, channels: Column | None) -> Formula:
        """A multiple or a fraction of a width that is known already, if it can be."""
        bases: list[tuple[str, Column]] = [*self._recent(is_width=True)]
        bases += [("in", channels)] if channels else []
        for name, base in (*bases, (_ENTERING, self._entering)):
            if (scaling := _scaling(values, base)) is not None:
                self._reads_entering |= name == _ENTERING
                return Formula(f"${name}{scaling}")
        if _scaling(values, self._leaving) == "":
            return self._new("out", values)
        if channels and hint == "out" and (factors := _expansions(values, channels)):
            return Formula(f"$in * {self._new('expand', factors).text}")
        return self._new("width" if hint.startswith("out") else hint, values)

    # Repetitions

    def _by_index(self, rows: list[tuple[Any, ...]], hint: str) -> Formula:
        def argument(column: Column, name: str = hint) -> str:
            return str(term(self._value(column, name)))

        ramp = ramp_of(rows, hint)
        is_schedule = ramp is not None and ramp.scale > 1
        if not is_schedule and all(is_constant(row[1:]) for row in rows):
            first = argument([row[0] if row else ABSENT for row in rows])
            rest = argument([portable(common(row[1:])) for row in rows], f"later_{hint}")
            return Formula(_first_and_rest(first, rest))
        if ramp:
            return Formula(ramp.text(argument(ramp.starts, "offset")))
        filler = known([value for row in rows for value in row])[0]
        lists = [tuple(filler if x is ABSENT else x for x in row) or ABSENT for row in rows]
        return Formula(f"{argument(lists, f'{hint}_list')}[$i]")

    # Optional layers

    def _switch(self, slots: Sequence[Slot], reached: Sequence[bool]) -> None:
        for slot in slots:
            present = [entry is not None for entry in slot.entries]
            if present != list(reached):
                column = [
                    on if there else ABSENT for on, there in zip(present, reached, strict=True)
                ]
                condition = self._condition(column, slot)
                if isinstance(own := slot.fields.get("if"), Formula):
                    condition = f"{condition} and {term(own)}"
                slot.fields["if"] = Formula(condition)
            for inner in slot.lists:
                self._switch(inner, present)

    def _condition(self, column: Column, slot: Slot) -> str:
        for text, values in self._tests():
            if all(a is ABSENT or a is b for a, b in zip(column, values, strict=True)):
                return text
        # A param that only this layer reads can say by itself that the layer is off.
        for name, values in (*self._recent(is_width=True), *self._recent(is_width=False)):
            off = 1 if name.startswith("expand") else 0
            is_own = [value is not ABSENT for value in values] == [on is True for on in column]
            can_be_off = off or _WIDTH.fullmatch(name) or is_rate(name)
            if (
                is_own
                and can_be_off
                and all(type(x) in (int, float) and x > off for x in known(values))
            ):
                values[:] = [off if value is ABSENT else value for value in values]
                return f"${name} > {off}"
        out = slot.fields.get("out")
        if widening := isinstance(out, Formula) and re.fullmatch(r"\$in \* ([0-9]+)", out.text):
            factors = [int(widening[1]) if on is True else 1 for on in column]
            factor = self._new("expand", factors).text
            slot.fields["out"] = Formula(f"$in * {factor}")
            return f"{factor} > 1"
        hint = stem_of(slot.sample.name or slot.sample.kind)
        return self._new(f"has_{hint.lower()}", list(column)).text

    def _tests(self) -> Iterator[tuple[str, list[Any]]]:
        for name, values in (*self._recent(is_width=False), *self._recent(is_width=True)):
            if all(type(value) is bool for value in known(values)):
                yield f"${name}", values
                yield f"not ${name}", [x if x is ABSENT else not x for x in values]
            elif all(type(value) is int for value in known(values)):
                least = min(known(values))
                if least in (0, 1):
                    yield f"${name} > {least}", [x if x is ABSENT else x > least for x in values]
                    yield f"${name} == {least}", [x if x is ABSENT else x == least for x in values]


def _row(value: Any, repetitions: Any) -> tuple[Any, ...]:
    if isinstance(value, Row):
        return value.values
    return () if value is ABSENT else (portable(value),) * int(repetitions)


def _serves(argument: Any, value: Any) -> bool:
    return any(type(x) is type(argument) and x == argument for x in options_of(value))


def _scaling(column: Column, base: Column) -> str | None:
    """What to write after the base to get the column."""
    pairs = [(a, b) for a, b in zip(column, base, strict=True) if a is not ABSENT]
    if not all(type(b) is int and b > 0 for _, b in pairs):
        return None
    ratio, *others = {Fraction(a, b) for a, b in pairs}
    top, bottom = ratio.as_integer_ratio()
    if others or (min(top, bottom) > 1 and max(top, bottom) > _LARGEST_TERM):
        return None
    return (f" * {top}" if top > 1 else "") + (f" // {bottom}" if bottom > 1 else "")


def _expansions(column: Column, channels: Column) -> list[Any] | None:
    pairs = list(zip(column, channels, strict=True))
    if any(a is not ABSENT and a % b for a, b in pairs):
        return None
    factors = [a if a is ABSENT else a // b for a, b in pairs]
    return factors if max(known(factors)) >= _LEAST_EXPANSION else None


def _first_and_rest(first: str, rest: str) -> str:
    if rest == "false":
        return "$i == 0" if first == "true" else f"{first} and $i == 0"
    if (first, rest) == ("false", "true"):
        return "$i > 0"
    return f"{first} if $i == 0 else {rest}"


def _default(name: str, column: Column) -> Any:
    """The commonest argument, where a call could sensibly leave it out."""
    values = known(column)
    commonest, uses = Counter(map(repr, values)).most_common(1)[0]
    if is_rate(name) or (_WIDTH.fullmatch(name) and 0 in values):
        return 0
    if (usual := _USUAL.get(stem_of(name))) is not None and usual in values:
        return usual
    if len(values) == len(column) and (_WIDTH.fullmatch(name) or name == "depth" or uses == 1):
        return REQUIRED
    return next(value for value in values if repr(value) == commonest)
