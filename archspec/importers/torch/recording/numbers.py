"""Traced numbers: sizes that record what a source does with them.

While a module is recorded, `x.shape[2]` gives a `TracedInt`, and `x.shape[2] // 4` gives another
that knows its operands. Both act as the numbers that they stand for. Whatever a formula can't
hold is logged as a guard (see `core.guards`):

    if h > 100:      a branch: the trace holds while `h > 100` comes out the same
    h // 256         a piece of a piecewise formula
    range(h)         a conversion to a plain number: the trace holds while `h` is the same

They can't be the `int`s with formulas that the rules use (`core.traced_sizes`): Python reads the
value of an `int`'s subclass without asking it, so `range(h)` would leave no guard. PyTorch's own
symbolic sizes would do, but simplify every step with SymPy, which takes minutes on a MobileNet.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Container, Sequence
from numbers import Real
from typing import Any

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.guards import Guard, GuardKind

_STEP_FUNCTIONS = {
    *(operator.floordiv, operator.rshift, operator.and_, operator.or_, operator.xor),
    *(math.floor, math.ceil, math.trunc, round),
}


class GuardLog:
    """The guards of one recording, by number. `locate` gives the running module's path and line.

    The comparisons whose numbers are in `inverted` get the wrong answer, which shows what the
    source's other branch does.
    """

    def __init__(
        self, locate: Callable[[], tuple[str, str]], inverted: Container[int] = ()
    ) -> None:
        self.guards: dict[int, Guard] = {}
        self.count = 0
        self._visits = Counter[object]()
        self._locate = locate
        self._inverted = inverted

    def add(self, kind: GuardKind, test: Callable[..., bool], left: Any, right: Any) -> None:
        path, line = self._locate()
        site: tuple[object, ...] = kind, test, path, line
        if kind == "branch":  # One line may compare several things, and others on another path.
            site += tuple(each.axes if is_traced(each) else each for each in (left, right))
        self._visits[site] += 1
        guard = Guard(kind, test, left, right, path, line, (*site, self._visits[site]))
        self.guards[self.count] = guard
        self.count += 1

    def compare(self, test: Callable[..., bool], left: Any, right: Any) -> bool:
        is_inverted = self.count in self._inverted
        self.add("branch", test, left, right)
        return bool(test(value_of(left), value_of(right))) != is_inverted


class Traced:
    """`function(*operands)`, which came to `value`. Without a function, it is the size of the
    tensor `operands[0]` along the axis `operands[1]`. `axes` are all those that it was measured
    along."""

    def __init__(
        self,
        value: Any,
        log: GuardLog,
        function: Callable[..., Any] | None,
        operands: Sequence[Any],
    ) -> None:
        self.value = value
        self.log = log
        self.function = function
        self.operands = operands
        measured = (
            [each.axes for each in operands if is_traced(each)] if function else [operands[1:]]
        )
        self.axes: frozenset[int] = frozenset().union(*measured)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return type(self.value)

    def converted(self) -> Any:
        """Its plain value, with the guard that this stays as it is."""
        self.log.add("conversion", operator.eq, self, self.value)
        return self.value

    def __hash__(self) -> int:
        """A lookup that finds a key then compares it, which logs a guard."""
        return hash(self.value)

    def __bool__(self) -> bool:
        return self.log.compare(operator.ne, self, 0)

    def __index__(self) -> int:
        return operator.index(self.converted())

    def __int__(self) -> int:
        return int(self.converted())

    def __float__(self) -> float:
        return float(self.converted())

    def __round__(self, digits: int | None = None) -> Any:
        return computed(round, self) if digits is None else round(self.converted(), digits)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __pos__(self) -> Any:
        return self

    def __repr__(self) -> str:
        """Logs no guard, as it may be for a message. `Instrumenter.formatted` logs the others."""
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __deepcopy__(self, memo: object) -> "Traced":
        return self


# PyTorch's functions take a number of another class only if it is one of its symbolic ones.
class TracedInt(Traced, torch.SymInt):
    pass


class TracedFloat(Traced, torch.SymFloat):  # type: ignore[misc]
    def is_integer(self) -> bool:
        return bool(self % 1 == 0)


def is_traced(value: object) -> bool:
    return type(value) in (TracedInt, TracedFloat)


def value_of(number: Any) -> Any:
    """A number's plain value, without a guard: for the recorder's own use."""
    return number.value if is_traced(number) else number


def computed(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, traced if an operand is."""
    value = function(*map(value_of, operands))
    traced = [each for each in operands if is_traced(each)]
    if not traced:
        return value
    if not isinstance(value, int | float):  # As in `[0] * h`.
        for each in traced:
            each.converted()
        return value
    kind = TracedInt if isinstance(value, int) else TracedFloat
    result = kind(value, traced[0].log, function, operands)
    _log_piece(result)
    return result


def _log_piece(number: Traced) -> None:
    """Log on which piece of a piecewise function a result lies. The importer can't tell a formula
    from a simpler one that is equal nearby, such as `min(h, 16)` from 16."""
    function, operands = number.function, number.operands
    if function in _STEP_FUNCTIONS:
        number.log.add("piece", operator.eq, number, number.value)
    elif function in (traced_sizes.minimum, traced_sizes.maximum):
        chosen = next(each for each in operands if value_of(each) == number.value)
        number.log.add("piece", operator.eq, number, chosen)
    elif function is abs:
        number.log.add("piece", operator.ge, operands[0], 0)
    elif function is operator.mod:
        computed(operator.floordiv, *operands)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(isinstance(each, torch.Tensor) for each in operands):
            return NotImplemented
        return computed(function, *(operands[::-1] if reflected else operands))

    return method


def _comparison(test: Callable[..., bool]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        if isinstance(other, Real):
            return self.log.compare(test, self, other)
        is_array = hasattr(other, "__array__")
        return test(self.converted() if is_array else self.value, other)

    return method


def _plain_attribute(name: str) -> property:
    return property(lambda self: getattr(self.converted(), name))


_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
for _name in _BINARY.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Traced, f"__{_name}__", _arithmetic(_function))
    setattr(Traced, f"__r{_name}__", _arithmetic(_function, reflected=True))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Traced, f"__{_name}__", _comparison(getattr(operator, _name)))
for _name in "bit_length", "bit_count", "as_integer_ratio", "real", "numerator":
    setattr(Traced, _name, _plain_attribute(_name))
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "sym_float": traced_sizes.as_float,
    "sym_sqrt": traced_sizes.sqrt,
    "sym_max": traced_sizes.maximum,
    "sym_min": traced_sizes.minimum,
}
for _name, _function in _FUNCTIONS.items():
    setattr(Traced, f"__{_name}__", _arithmetic(_function))
