"""A block's params: fields that differ between its calls become expressions over a few of them.

    conv: {out: 64, stride: 1}
    conv: {out: 128, stride: 2}         conv: {out: $width, stride: $stride}

Here `width` and `stride` become params, and each call gets its own values as arguments. The
inference is in `ir/structure/parameters`; this adds what only specs have, such as `$in` and `if`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from archspec.backends.yaml.fold.slots import Slot, walk_slots
from archspec.backends.yaml.instances import Instance
from archspec.backends.yaml.names import stem_of
from archspec.backends.yaml.recover.class_count import CLASSES
from archspec.backends.yaml.values import (
    IN_CHANNELS,
    RATE_TOLERANCE,
    Attached,
    PerRepetition,
    as_argument,
    expression_text,
)
from archspec.ir.structure.columns import (
    ABSENT,
    Column,
    common,
    fits,
    is_constant,
    known,
    map_known,
)
from archspec.ir.structure.parameters import Formula, Parameters
from archspec.ir.structure.quantities import RATE, WIDTH, quantity_of
from archspec.ops.composite import SHARED_FIELDS
from archspec.support.names import UniqueNames

REQUIRED = "required"
_BLOCK_CHANNELS = "cin"
"""The param that holds the channels of the block's input."""
_BETTER_NAMES = {"repeat": "depth", "freeze": "frozen", "p": "rate", CLASSES: WIDTH, "cin": WIDTH}
_USUAL_DEFAULTS = {"stride": 1, "dilation": 1, "kernel": 3, "groups": 1}
_LEAST_EXPANSION = 3
_MANY_WIDTHS = 3
_RESERVED = {*SHARED_FIELDS, "in", "i", _BLOCK_CHANNELS, CLASSES}
_EXPANSION = re.compile(r"\$in \* ([0-9]+)")


class Params(Parameters):
    """The params of one block, inferred from its calls.

    With `named_after_layers`, a width takes the name of the first layer that uses it.
    """

    sigil = "$"
    rate_noise = RATE_TOLERANCE

    def __init__(self, calls: Sequence[Instance], *, named_after_layers: bool = False) -> None:
        super().__init__()
        self._named_after_layers = named_after_layers
        self._current_layer: str | None = None
        self._in_channels = [call.in_channels for call in calls]
        self._out_channels = [call.out_channels for call in calls]
        self._uses_block_channels = False
        self._names = UniqueNames()

    def fill(self, slots: Sequence[Slot]) -> None:
        """Set the `fields` of every slot, adding params as they are needed."""
        # Optional layers come last, so that they can use the params of the others.
        for slot in sorted(walk_slots(slots), key=lambda slot: slot.is_optional):
            names = dict.fromkeys(name for instance in slot.present for name in instance.fields)
            if slot.sample.kind == "se":  # It takes only one of these two.
                has_whole_ratio = type(common(slot.column("ratio"))) is int
                del names["hidden" if has_whole_ratio else "ratio"]
            self._current_layer = slot.sample.name if self._named_after_layers else None
            slot.fields = {name: self._field(slot, name) for name in names}
        self._add_ifs(slots, [True] * len(self._in_channels))

    def defaults(self) -> dict[str, Any]:
        """The block's `params` section."""
        defaults = {name: self._default(name) for name in self.columns}
        if self._uses_block_channels:
            defaults[_BLOCK_CHANNELS] = IN_CHANNELS
        return defaults

    def new_name(self, hints: Sequence[str]) -> str:
        stem = _BETTER_NAMES.get(hints[0], hints[0].rstrip("0123456789"))
        if stem == WIDTH and self._current_layer and self._current_layer not in _RESERVED:
            stem = self._current_layer
        if stem in _RESERVED:
            stem = f"{stem}_value"
        return self._names.unique(stem, separator="")

    def term(self, value: Any) -> str:
        return str(expression_text(value))

    def item(self, sequence: Any) -> Formula:
        return Formula(f"{expression_text(sequence)}[$i]")

    def value(self, column: Column, hints: Sequence[str], channels: Column | None = None) -> Any:
        """The constant or formula that has these values.

        `channels` are what `$in` means where the field is written, if it can be used there.
        """
        if is_constant(column):
            return common(column)
        hint, values = hints[0], known(column)
        if channels and all(isinstance(x, Attached) and x.kind == values[0].kind for x in values):
            return self._attached_by_field(column, channels)
        if channels and hint == "shape" and len({len(as_argument(x)) for x in values}) == 1:
            return self._shape_by_axis(column, channels)
        arguments = [as_argument(value) for value in column]
        widths = {"in": channels} if channels else {}
        widths[_BLOCK_CHANNELS] = self._in_channels
        formula = self.derived(column, hint) or self.derived(arguments, hint, widths)
        if formula:
            if formula.text.startswith(f"${_BLOCK_CHANNELS}"):
                self._uses_block_channels = True
            return formula
        if quantity_of(hint) == WIDTH and all(type(x) is int and x > 0 for x in known(arguments)):
            return self._new_width(arguments, hint, channels)
        return self.add(arguments, hints)

    def _field(self, slot: Slot, name: str) -> Any:
        column = slot.column(name)
        if any(isinstance(value, PerRepetition) for value in column):
            rows = list(map(_per_repetition, column, slot.column("repeat")))
            return self.by_index(rows, [name])
        if slot.repeats:
            return self.value(column, [name])  # `$in` may change with each repetition.
        if not any(isinstance(value, Attached) for value in column):
            channels = [each.in_channels if each else ABSENT for each in slot.instances]
        elif slot.sample.kind == "se":  # In its `act`, `$in` is the hidden width.
            channels = [ABSENT] * len(column)
        else:  # Inside `norm` or `act`, `$in` is what the layer gives.
            channels = [each.out_channels if each else ABSENT for each in slot.instances]
        return self.value(column, [name], channels)

    def _attached_by_field(self, column: Column, channels: Column) -> Attached:
        """One `norm` or `act` for all calls, as in `{groupnorm: $groups}`."""
        first = known(column)[0]
        fields = {}
        for name in first.fields:
            values = [layer if layer is ABSENT else layer.fields[name] for layer in column]
            fields[name] = self.value(values, [name], channels)
        return Attached(first.kind, fields)

    def _shape_by_axis(self, column: Column, channels: Column) -> tuple[Any, ...]:
        """One shape for all calls, as in `[$width, 1, 1]`."""
        shapes = map_known(as_argument, column)
        sizes = []
        for axis in range(len(known(shapes)[0])):
            values = [shape if shape is ABSENT else shape[axis] for shape in shapes]
            sizes.append(self.value(values, ["width"], channels))
        return tuple(sizes)

    def _new_width(self, widths: list[Any], hint: str, channels: Column | None) -> Formula:
        """A new param for a width: the block's `out`, a factor on `$in`, or a plain one."""
        if fits(self._out_channels, widths):
            return self.add(widths, ["out"])
        if channels and hint == "out":
            factors = _expansion_factors(widths, channels)
            if factors:
                return Formula(f"$in * {self.add(factors, ['expand']).text}")
        return self.add(widths, ["width" if hint.startswith("out") else hint])

    def _default(self, name: str) -> Any:
        """A param's default: its commonest argument, where a call could sensibly leave it out."""
        column = self.columns[name]
        values = known(column)
        if self.quantities[name] == RATE or (self._is_width(name) and 0 in values):
            return 0
        usual = _USUAL_DEFAULTS.get(stem_of(name))
        if usual is not None and usual in values:
            return usual
        commonest, uses = Counter(map(repr, values)).most_common(1)[0]
        is_given_by_all = len(values) == len(column)
        if is_given_by_all and (self._is_width(name) or name == "depth" or uses == 1):
            return REQUIRED
        return next(value for value in values if repr(value) == commonest)

    def _is_width(self, name: str) -> bool:
        return self.quantities[name] == WIDTH

    # Optional layers

    def _add_ifs(self, slots: Sequence[Slot], reached: list[bool]) -> None:
        """Give the optional slots of a list their `if`. `reached` says which calls run the list."""
        for slot in slots:
            present = [instance is not None for instance in slot.instances]
            if present != reached:
                pairs = zip(present, reached, strict=True)
                wanted = [is_present if is_reached else ABSENT for is_present, is_reached in pairs]
                condition = self._condition_for(slot, wanted)
                per_repetition = slot.fields.get("if")
                if isinstance(per_repetition, Formula):
                    condition = f"{condition} and {expression_text(per_repetition)}"
                slot.fields["if"] = Formula(condition)
            for inner in slot.lists:
                self._add_ifs(inner, present)

    def _condition_for(self, slot: Slot, wanted: Column) -> str:
        """A condition with these outcomes: on a param if possible, or else a new flag."""
        test = self.condition(wanted, sorted(self.recent(), key=self._is_width))
        if test:
            return test.text
        out = slot.fields.get("out")
        expansion = _EXPANSION.fullmatch(out.text) if isinstance(out, Formula) else None
        if expansion:  # A factor of 1 switches the layer off, as in MobileNet.
            factors = [int(expansion[1]) if is_on is True else 1 for is_on in wanted]
            factor = self.add(factors, ["expand"]).text
            slot.fields["out"] = Formula(f"$in * {factor}")
            return f"{factor} > 1"
        hint = stem_of(slot.sample.name or slot.sample.kind)
        return self.add(wanted, [f"has_{hint.lower()}"]).text


def params_of(slots: Sequence[Slot], calls: Sequence[Instance]) -> Params:
    """Infer a block's params, and set its slots' fields."""
    params = Params(calls)
    params.fill(slots)
    if f"{WIDTH}{_MANY_WIDTHS}" in params.columns:  # `width2` and `width3` would be a riddle.
        params = Params(calls, named_after_layers=True)
        params.fill(slots)
    return params


def _per_repetition(value: Any, repetitions: Any) -> tuple[Any, ...]:
    if isinstance(value, PerRepetition):
        return value.values
    return () if value is ABSENT else (as_argument(value),) * int(repetitions)


def _expansion_factors(widths: Column, channels: Column) -> list[Any] | None:
    """Each width as a multiple of its input's, if all are whole and some are large."""
    factors = []
    for width, in_width in zip(widths, channels, strict=True):
        if width is ABSENT:
            factors.append(ABSENT)
        elif in_width is ABSENT or width % in_width:
            return None
        else:
            factors.append(width // in_width)
    return factors if max(known(factors)) >= _LEAST_EXPANSION else None
