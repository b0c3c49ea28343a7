"""The values of expressions, and the functions that they can call."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, cast

from archspec.frontend import limits
from archspec.frontend.parse.syntax import flow_text
from archspec.frontend.problems import brief
from archspec.ops.fields import either
from archspec.ops.symbolic import SizeExpr

BOOLEAN_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
FOLLOWS_SIZE = "a value's size changes with the input"


class ExpressionError(Exception):
    """Why an expression has no value. With `limit`, it asks for too much."""

    def __init__(self, reason: str, limit: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.limit = limit


def shown(value: object) -> str:
    return brief(flow_text(value))


def as_term(value: Any) -> Any:
    """A number, or a size that is known only once the network runs."""
    return value if isinstance(value, SizeExpr) else as_number(value)


def _known(value: Any) -> Any:
    if isinstance(value, SizeExpr):
        raise ExpressionError(
            f"{FOLLOWS_SIZE}, so it takes only arithmetic, `min`, `max`, `abs`, `floor`, `ceil`, "
            "`sqrt` and `log`"
        )
    return value


def as_number(value: Any) -> float:
    if isinstance(_known(value), int | float):
        return cast(float, value)
    raise ExpressionError(f"{shown(value)} isn't a number")


def as_integer(value: Any) -> int:
    if isinstance(_known(value), int):
        return cast(int, value)
    raise ExpressionError(f"{shown(value)} isn't a whole number")


def as_list(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return value
    raise ExpressionError(f"{shown(value)} isn't a list")


def truth(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(_known(value))
    if value.lower() not in BOOLEAN_WORDS:
        raise ExpressionError(f"the word {shown(value)} is neither true nor false")
    return BOOLEAN_WORDS[value.lower()]


def equal(a: Any, b: Any) -> bool:
    """Words ignore case, `yes` is `true`, and `'none'` is `none`."""
    return bool(_comparable(a) == _comparable(b))


def _comparable(value: Any) -> Any:
    if not isinstance(value, str):
        return _known(value)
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
    """An item of a list, or a field of a record."""
    if isinstance(values, dict):
        if (key := flow_text(index)) in values:
            return values[key]
        fields = either([brief(name) for name in list(values)[:20]], "and") or "none"
        raise ExpressionError(f"there is no field {brief(key)}; the fields are {fields}")
    if isinstance(index, str):
        raise ExpressionError(f"{shown(values)} has no field {brief(index)}")
    if not -len(as_list(values)) <= as_integer(index) < len(values):
        raise ExpressionError(f"there is no item {index} in {shown(values)}, which counts from 0")
    return values[index]


def sliced(values: Any, *bounds: Any) -> tuple[Any, ...]:
    if bounds[2] == 0:
        raise ExpressionError("a slice's step can't be 0")
    return as_list(values)[slice(*(None if b is None else as_integer(b) for b in bounds))]


def power(base: Any, exponent: Any) -> Any:
    is_small = isinstance(exponent, SizeExpr) or 0 <= exponent < 64
    return base**exponent if is_small or isinstance(base, SizeExpr) else math.pow(base, exponent)


def _following(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that also takes sizes, and then gives a size."""

    def call(*arguments: Any) -> Any:
        terms = [as_term(argument) for argument in arguments]
        follows = any(isinstance(term, SizeExpr) for term in terms)
        return SizeExpr.call(name, *terms) if follows else function(*terms)

    return call


def _extreme(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        values = as_list(arguments[0]) if len(arguments) == 1 else arguments
        if not values:
            raise ExpressionError("an empty list has no smallest or largest item")
        return reduce(_following(name, function), values[1:], as_term(values[0]))

    return call


_floor, _ln = _following("floor", math.floor), _following("log", math.log)


def _log(value: Any, base: Any = None) -> Any:
    """Exact at whole powers of the base, where a plain quotient of logarithms falls short."""
    if base is None:
        return _ln(value)
    result = _ln(value) / _ln(base)
    is_exact = isinstance(result, float) and math.pow(base, round(result)) == value
    return round(result) if is_exact else result


def _int(value: Any) -> Any:
    return _floor(value) if isinstance(value, SizeExpr) else int(as_number(value))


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
    "min": (_extreme("min", min), _ANY),
    "max": (_extreme("max", max), _ANY),
    "abs": (lambda value: abs(as_term(value)), range(1, 2)),
    "round": (_round, range(1, 3)),
    "floor": (_floor, range(1, 2)),
    "ceil": (_following("ceil", math.ceil), range(1, 2)),
    "int": (_int, range(1, 2)),
    "sqrt": (_following("sqrt", math.sqrt), range(1, 2)),
    "log": (_log, range(1, 3)),
    "len": (lambda values: len(as_list(values)), range(1, 2)),
    "sum": (lambda values: sum(map(as_term, as_list(values))), range(1, 2)),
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
