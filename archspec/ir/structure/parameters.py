"""Parameter inference: constants that differ between a block's calls become formulas over a few.

                    first call    second call       written
    conv1.out           64           128            width
    conv1.stride         1             2            stride
    conv2.kernel         3             3            3
    conv2.out          256           512            width * 4

Specs and Python have the same expressions, so a writer supplies only names and literals.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from archspec.ir.structure.columns import (
    ABSENT,
    Column,
    common,
    fits,
    is_constant,
    known,
    map_known,
)
from archspec.ir.structure.quantities import RATE, WIDTH, may_follow, may_widen, quantity_of
from archspec.ir.structure.ramps import alternates, doubles, ramp_of

_RECENT = 24
"""How many of the latest parameters a constant is tried against, which bounds the work."""
_LEAST_DISTINCTIVE = 8
"""From here on, equal numbers are hardly a coincidence."""
_LARGEST_RATIO_TERM = 16


@dataclass(frozen=True)
class Formula:
    """An expression, in the writer's own syntax."""

    text: str


class _Base(NamedTuple):
    """A named column from which others may be derived."""

    name: str
    column: Column
    quantity: str
    is_declared: bool = False


class Parameters(ABC):
    """The parameters of one block. `columns` holds each one's argument in each call.

    `declared` are those that the block's author gave it. They come first, and each becomes a
    parameter only once some constant is written with it.
    """

    sigil: ClassVar[str] = ""
    """What stands before a name in a formula."""
    rate_noise: ClassVar[float]
    """How far a chance that only training uses may move, so that a schedule can be a formula."""

    def __init__(self, declared: Mapping[str, Column] | None = None) -> None:
        self.columns: dict[str, list[Any]] = {}
        self._adopted: dict[str, str] = {}
        self._declared = declared or {}
        self.quantities: dict[str, str] = {}

    @abstractmethod
    def new_name(self, hints: Sequence[str]) -> str:
        """An unused name for a parameter, after the first hint that will do."""

    @abstractmethod
    def term(self, value: Any) -> str:
        """A constant or a formula as part of a larger formula."""

    @abstractmethod
    def item(self, sequence: Any) -> Any:
        """Item `i` of a constant or a formula."""

    def value(self, column: Column, hints: Sequence[str]) -> Any:
        """The constant, or else a formula, that has these values. `hints` name the field."""
        if is_constant(column):
            return common(column)
        return self.derived(column, hints[0]) or self.add(column, hints)

    def add(self, column: Column, hints: Sequence[str]) -> Formula:
        """Add a parameter with these arguments, and give the formula that reads it."""
        name = self.new_name(hints)
        self.columns[name] = list(column)
        self.quantities[name] = quantity_of(hints[0])
        return Formula(self.sigil + name)

    @property
    def adopted(self) -> list[str]:
        """The declared parameters that are in use, in their own order."""
        return [self._adopted[name] for name in self._declared if name in self._adopted]

    def recent(self) -> list[str]:
        """The names of the latest parameters, the oldest first."""
        latest_first = list(islice(reversed(self.columns), _RECENT))
        return latest_first[::-1]

    def derived(
        self, column: Column, hint: str, widths: Mapping[str, Column] | None = None
    ) -> Formula | None:
        """The column in terms of the parameters so far, or of the further `widths` in scope.

        That is a parameter itself, a multiple of a width, or half of a kernel or a window.
        """
        quantity = quantity_of(hint)
        bases = []
        for name in sorted(self._declared, key=lambda name: name != hint):
            bases.append(_Base(name, self._declared[name], quantity_of(name), is_declared=True))
        for name in self.recent():
            bases.append(_Base(name, self.columns[name], self.quantities[name]))
        for base in bases:
            is_equal = fits(base.column, column)
            if is_equal and (may_follow(quantity, base.quantity) or _is_distinctive(column)):
                return Formula(self._reference(base.name, base.is_declared))
        for name, values in (widths or {}).items():
            bases.append(_Base(name, values, WIDTH))
        for base in bases:
            scaling = self._scaling(column, quantity, base)
            if scaling is not None:
                return Formula(self._reference(base.name, base.is_declared) + scaling)
        return None

    def by_index(self, rows: Sequence[Column], hints: Sequence[str]) -> Any:
        """A formula in the index `i` of a repeat. Each call has a row: a value for each `i`."""
        index = f"{self.sigil}i"

        def argument(column: Column, names: Iterable[str] = hints) -> str:
            return self.term(self.value(column, list(names)))

        ramp = ramp_of(rows, self.rate_noise if quantity_of(hints[0]) == RATE else 0)
        is_schedule = ramp is not None and ramp.scale > 1
        if not is_schedule and all(is_constant(row[1:]) for row in rows):
            first = argument([row[0] if row else ABSENT for row in rows])
            rest = argument([common(row[1:]) for row in rows], (f"later_{x}" for x in hints))
            return Formula(self._either(first, rest, f"{index} == 0", f"{index} > 0"))
        if ramp:
            start = argument(ramp.starts, ["offset"] if is_schedule else hints)
            return Formula(ramp.text(start, index))
        if alternates(rows):
            even = argument([common(row[0::2]) for row in rows])
            odd = argument([common(row[1::2]) for row in rows], (f"odd_{x}" for x in hints))
            return Formula(self._either(even, odd, f"{index} % 2 == 0", f"{index} % 2 == 1"))
        if doubles(rows):
            start = argument([row[0] if row else ABSENT for row in rows])
            return Formula(f"2 ** {index}" if start == "1" else f"{start} * 2 ** {index}")
        filler = known([value for row in rows for value in row])[0]
        lists = []
        for row in rows:
            filled = tuple(filler if value is ABSENT else value for value in row)
            lists.append(filled or ABSENT)
        return self.item(self.value(lists, [f"{hint}_list" for hint in hints]))

    def condition(self, present: Column, among: Sequence[str]) -> Formula | None:
        """A test of one of these parameters that holds just where an optional layer is present."""
        for name in among:
            for text, outcomes in _tests(self.sigil + name, self.columns[name]):
                if fits(outcomes, present):
                    return Formula(text)
        # A parameter that only this layer reads can say by itself that the layer is off.
        for name in among:
            values = self.columns[name]
            is_factor = name.startswith("expand")
            off = 1 if is_factor else 0
            is_own = [value is not ABSENT for value in values] == [on is True for on in present]
            can_be_off = is_factor or self.quantities[name] in (WIDTH, RATE)
            if is_own and can_be_off and all(_is_number(x) and x > off for x in known(values)):
                values[:] = [off if value is ABSENT else value for value in values]
                return Formula(f"{self.sigil}{name} > {off}")
        return None

    def _reference(self, name: str, is_declared: bool) -> str:
        """The text that reads a parameter. A declared one is adopted at its first use."""
        if not is_declared:
            return self.sigil + name
        if name not in self._adopted:
            formula = self.add(self._declared[name], [name])
            self._adopted[name] = formula.text.removeprefix(self.sigil)
        return self.sigil + self._adopted[name]

    def _scaling(self, column: Column, quantity: str, base: _Base) -> str | None:
        """What to write after the base to get the column, if people would write that."""
        base_is_width = base.quantity == WIDTH or (base.is_declared and _is_wide(base.column))
        if quantity == WIDTH and base_is_width:
            return self._declared_factor(column, base.column) or _constant_ratio(
                column, base.column
            )
        is_related = quantity != base.quantity and may_follow(quantity, base.quantity)
        if is_related and fits([_half(value) for value in base.column], column):
            return " // 2"
        return None

    def _declared_factor(self, column: Column, base: Column) -> str | None:
        """The scaling by a declared parameter, as in ` * expand`."""
        rows = [row for row, value in enumerate(column) if value is not ABSENT]
        for name, factors in self._declared.items():
            is_whole = all(type(each[row]) is int for each in (factors, base) for row in rows)
            if not is_whole or not may_widen(quantity_of(name)):
                continue
            widens = any(factors[row] > 1 for row in rows)
            if widens and all(column[row] == base[row] * factors[row] for row in rows):
                return f" * {self._reference(name, True)}"
        return None

    def _either(self, first: str, second: str, test: str, opposite: str) -> str:
        """A formula that is `first` where the test holds, and otherwise `second`."""
        no, yes = self.term(False), self.term(True)
        if second == no:
            return test if first == yes else f"{first} and {test}"
        if first == no:
            return opposite if second == yes else f"{second} and {opposite}"
        return f"{first} if {test} else {second}"


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_wide(column: Column) -> bool:
    return all(type(value) is int and value >= _LEAST_DISTINCTIVE for value in known(column))


def _is_distinctive(column: Column) -> bool:
    """Whether another column could hardly have these values by chance."""
    values = known(column)
    are_rare = _is_wide(values) or any(type(value) is float for value in values)
    return are_rare or len(set(map(repr, values))) > 2


def _half(value: Any) -> Any:
    return value // 2 if type(value) is int else ABSENT


def _constant_ratio(column: Column, base: Column) -> str | None:
    """The scaling by one simple fraction, as in ` * 4` or ` * 3 // 2`."""
    pairs = [(a, b) for a, b in zip(column, base, strict=True) if a is not ABSENT]
    if not all(type(x) is int and x > 0 for pair in pairs for x in pair):
        return None
    top, bottom = Fraction(*pairs[0]).as_integer_ratio()
    is_simple = min(top, bottom) == 1 or max(top, bottom) <= _LARGEST_RATIO_TERM
    if not is_simple or any(a * bottom != b * top for a, b in pairs):
        return None
    text = ""
    if top > 1:
        text += f" * {top}"
    if bottom > 1:
        text += f" // {bottom}"
    return text


def _tests(name: str, values: Column) -> Iterator[tuple[str, list[Any]]]:
    """Simple conditions on a parameter, each with its outcome in each call."""
    if all(type(value) is bool for value in known(values)):
        yield name, list(values)
        yield f"not {name}", map_known(lambda value: not value, values)
    elif all(map(_is_number, known(values))):
        least = min(known(values))
        if least in (0, 1):
            yield f"{name} > {least:g}", map_known(lambda value: value > least, values)
            yield f"{name} == {least:g}", map_known(lambda value: value == least, values)
