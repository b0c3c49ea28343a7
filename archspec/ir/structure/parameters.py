"""One block for many calls: the constants that differ become formulas over a few parameters.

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
from typing import Any, ClassVar

from archspec.ir.structure.columns import ABSENT, Column, common, fits, is_constant, known
from archspec.ir.structure.quantities import RATE, WIDTH, may_follow, may_widen, quantity_of
from archspec.ir.structure.ramps import alternates, doubles, ramp_of

_RECENT = 24
"""How many of the latest parameters a constant is tried against, which bounds the work."""
_TELLING = 8
"""From here on, equal numbers are hardly a coincidence."""
_LARGEST_TERM = 16


@dataclass(frozen=True)
class Formula:
    """An expression, in the writer's own syntax."""

    text: str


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
        name = self.new_name(hints)
        self.columns[name], self.quantities[name] = list(column), quantity_of(hints[0])
        return Formula(self.sigil + name)

    @property
    def adopted(self) -> list[str]:
        """The declared parameters that are in use, in their own order."""
        return [self._adopted[name] for name in self._declared if name in self._adopted]

    def recent(self) -> list[str]:
        return [*islice(reversed(self.columns), _RECENT)][::-1]

    def derived(
        self, column: Column, hint: str, widths: Mapping[str, Column] | None = None
    ) -> Formula | None:
        """The column in terms of the parameters so far, or of the further `widths` in scope."""
        quantity = quantity_of(hint)
        declared = sorted(self._declared, key=lambda name: name != hint)
        bases = [(name, self._declared[name], quantity_of(name), True) for name in declared]
        bases += [(x, self.columns[x], self.quantities[x], False) for x in self.recent()]
        for name, base, other, is_declared in bases:
            if fits(base, column) and (may_follow(quantity, other) or _is_telling(column)):
                return Formula(self._reference(name, is_declared))
        bases += [(name, base, WIDTH, False) for name, base in (widths or {}).items()]
        for name, base, other, is_declared in bases:
            if quantity == WIDTH and (other == WIDTH or (is_declared and _is_wide(base))):
                scaling = self._factor(column, base) or _scaling(column, base)
            elif quantity != other and may_follow(quantity, other):
                scaling = " // 2" if fits([_half(value) for value in base], column) else None
            else:
                continue
            if scaling is not None:
                return Formula(self._reference(name, is_declared) + scaling)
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
        lists = [tuple(filler if x is ABSENT else x for x in row) or ABSENT for row in rows]
        return self.item(self.value(lists, [f"{hint}_list" for hint in hints]))

    def condition(self, present: Column, among: Sequence[str]) -> Formula | None:
        """A test of one of these parameters that holds just where an optional layer is present."""
        for name in among:
            for text, outcomes in _tests(self.sigil + name, self.columns[name]):
                if fits(outcomes, present):
                    return Formula(text)
        # A parameter that only this layer reads can say by itself that the layer is off.
        for name in among:
            values, off = self.columns[name], int(name.startswith("expand"))
            is_own = [value is not ABSENT for value in values] == [on is True for on in present]
            can_be_off = off or self.quantities[name] in (WIDTH, RATE)
            if is_own and can_be_off and all(_is_number(x) and x > off for x in known(values)):
                values[:] = [off if value is ABSENT else value for value in values]
                return Formula(f"{self.sigil}{name} > {off}")
        return None

    def _reference(self, name: str, is_declared: bool) -> str:
        if not is_declared:
            return self.sigil + name
        if name not in self._adopted:
            self._adopted[name] = self.add(self._declared[name], [name]).text.removeprefix(
                self.sigil
            )
        return self.sigil + self._adopted[name]

    def _factor(self, column: Column, base: Column) -> str | None:
        """As in ` * expand`, with a declared parameter."""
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
        """`first` where the test holds, and otherwise `second`."""
        no, yes = self.term(False), self.term(True)
        if second == no:
            return test if first == yes else f"{first} and {test}"
        if first == no:
            return opposite if second == yes else f"{second} and {opposite}"
        return f"{first} if {test} else {second}"


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_wide(column: Column) -> bool:
    return all(type(value) is int and value >= _TELLING for value in known(column))


def _is_telling(column: Column) -> bool:
    """Whether another column could hardly have these values by chance."""
    values = known(column)
    are_rare = _is_wide(values) or any(type(value) is float for value in values)
    return are_rare or len(set(map(repr, values))) > 2


def _half(value: Any) -> Any:
    return value // 2 if type(value) is int else ABSENT


def _scaling(column: Column, base: Column) -> str | None:
    """What to write after the base to get the column, as in ` * 4` or ` * 3 // 2`."""
    pairs = [(a, b) for a, b in zip(column, base, strict=True) if a is not ABSENT]
    if not all(type(x) is int and x > 0 for pair in pairs for x in pair):
        return None
    ratio = Fraction(*pairs[0])
    top, bottom = ratio.as_integer_ratio()
    is_simple = min(top, bottom) == 1 or max(top, bottom) <= _LARGEST_TERM
    if not is_simple or any(a * bottom != b * top for a, b in pairs):
        return None
    return (f" * {top}" if top > 1 else "") + (f" // {bottom}" if bottom > 1 else "")


def _tests(name: str, values: Column) -> Iterator[tuple[str, list[Any]]]:
    """Simple conditions on a parameter, each with its outcome in each call."""
    if all(type(value) is bool for value in known(values)):
        yield name, list(values)
        yield f"not {name}", [x if x is ABSENT else not x for x in values]
    elif all(map(_is_number, known(values))) and (least := min(known(values))) in (0, 1):
        yield f"{name} > {least:g}", [x if x is ABSENT else x > least for x in values]
        yield f"{name} == {least:g}", [x if x is ABSENT else x == least for x in values]
