"""The values of expressions, and the functions that they can call."""

import math
from collections.abc import Callable
from typing import Any

from archspec.frontend.diagnose import limits
from archspec.frontend.diagnose.problems import brief
from archspec.frontend.parse.syntax import flow_text

BOOLEAN_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class ExpressionError(Exception):
    """Why an expression has no value. With `limit`, it asks for too much."""

    def __init__(self, reason: str, limit: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.limit = limit


def shown(value: object) -> str:
    return brief(flow_text(value))


def as_number(value: Any) -> float:
    if isinstance(value, int | float):
        return value
    raise ExpressionError(f"{shown(value)} isn't a number")


def as_integer(value: Any) -> int:
    if isinstance(value, int):
        return value
    raise ExpressionError(f"{shown(value)} isn't a whole number")


def as_list(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return value
    raise ExpressionError(f"{shown(value)} isn't a list")


def truth(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if value.lower() not in BOOLEAN_WORDS:
        raise ExpressionError(f"the word {shown(value)} is neither true nor false")
    return BOOLEAN_WORDS[value.lower()]


def equal(a: Any, b: Any) -> bool:
    """Words ignore case, `yes` is `true`, and `'none'` is `none`."""
    return bool(_comparable(a) == _comparable(b))


def _comparable(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.lower()
    return None if word in ("none", "null") else BOOLEAN_WORDS.get(word, word)


def weigh(value: object, depth: int = 0) -> int:
    """The number of items in a value, at every depth."""
    if not isinstance(value, tuple | dict):
        return 1
    if depth > limits.YAML_DEPTH:
        raise ExpressionError("a list in it nests too deeply", limits.YAML_DEPTH)
    count = 1
    for part in value.values() if isinstance(value, dict) else value:
        count += weigh(part, depth + 1)
        _check_length(count)
    return count


def _check_length(count: int) -> None:
    if count > limits.VALUE_ITEMS:
        raise ExpressionError("a list in it has too many items", limits.VALUE_ITEMS)


def repeated(values: tuple[Any, ...], times: Any) -> tuple[Any, ...]:
    _check_length(len(values) * as_integer(times))
    return values * as_integer(times)


def item(values: Any, index: Any) -> Any:
    if isinstance(values, dict) and isinstance(index, str) and index in values:
        return values[index]
    if not -len(as_list(values)) <= as_integer(index) < len(values):
        raise ExpressionError(f"there is no item {index} in {shown(values)}, which counts from 0")
    return values[index]


def sliced(values: Any, *bounds: Any) -> tuple[Any, ...]:
    if bounds[2] == 0:
        raise ExpressionError("a slice's step can't be 0")
    return as_list(values)[slice(*(None if b is None else as_integer(b) for b in bounds))]


def _numbers(arguments: tuple[Any, ...]) -> list[float]:
    values = as_list(arguments[0]) if len(arguments) == 1 else arguments
    if not values:
        raise ExpressionError("an empty list has no smallest or largest item")
    return [as_number(value) for value in values]


def _divisible(value: Any, divisor: Any = 8) -> float:
    """The nearest multiple, ties going up, at least one, and never more than 10% below."""
    number, step = as_number(value), as_number(divisor)
    nearest = max(step, (number + step / 2) // step * step)
    return nearest + step if nearest < 0.9 * number else nearest


def _round(value: Any, digits: Any = 0) -> float:
    return round(as_number(value), max(-30, min(as_integer(digits), 30)))


def _range(*bounds: Any) -> tuple[int, ...]:
    if bounds[2:] == (0,):
        raise ExpressionError("a range's step can't be 0")
    numbers = range(*map(as_integer, bounds))
    _check_length(len(numbers))
    return tuple(numbers)


_ANY = range(1, limits.EXPRESSION_CHARACTERS)
_FUNCTIONS: dict[str, tuple[Callable[..., Any], range]] = {
    "min": (lambda *values: min(_numbers(values)), _ANY),
    "max": (lambda *values: max(_numbers(values)), _ANY),
    "abs": (lambda value: abs(as_number(value)), range(1, 2)),
    "round": (_round, range(1, 3)),
    "floor": (lambda value: math.floor(as_number(value)), range(1, 2)),
    "ceil": (lambda value: math.ceil(as_number(value)), range(1, 2)),
    "int": (lambda value: int(as_number(value)), range(1, 2)),
    "len": (lambda values: len(as_list(values)), range(1, 2)),
    "sum": (lambda values: sum(map(as_number, as_list(values))), range(1, 2)),
    "divisible": (_divisible, range(1, 3)),
    "range": (_range, range(1, 4)),
}


def named(name: str, arguments: int) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        raise ExpressionError(f"the only functions are {', '.join(_FUNCTIONS)}")
    function, counts = _FUNCTIONS[name]
    if arguments not in counts:
        raise ExpressionError(f"`{name}` can't take {arguments} arguments")
    return function
