"""Numbers that follow the size of the input, and remember how.

A `TracedSize` is an ordinary int, its value at the size being imported, so rules can compute
with it and compare it as usual. Arithmetic on it builds its formula:

    height = term.shape[1]    # 32, the height of `term`
    height // 4               # 8, which the spec will write as `$term.height // 4`

It also carries its values at a few other input sizes, its `samples`. Two formulas with the same
samples are taken to be equal, which is how padding is seen to be `same`, or a size to be `like`
another value's, however the source spelled the arithmetic. Formulas that part only beyond the
samples, as `min(h, 1024)` and `h` do, are caught by the source's guards (see `guards`).
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from archspec.ops.shapes import Shape

T = TypeVar("T")

_VARIATIONS = (
    *((2, 0), (3, 0), (1, 1), (1, 2), (1, 7), (1, 12), (1, 21)),
    *((1, 38), (2, 51), (5, 4), (0.5, 0), (0.75, 3)),
)
"""Each sample of an input's size is a multiple of it, plus a few positions."""
SAMPLES = len(_VARIATIONS)


class Measure(NamedTuple):
    """The size of a term along one of its axes."""

    term: Any
    axis: int


class SizeFormula(NamedTuple):
    """`function(*operands)`, where some operands follow the input's size."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


class Following:
    """A number that changes with the input's size."""

    formula: Measure | SizeFormula
    samples: tuple[Any, ...]


class TracedSize(Following, int):
    """A whole number that follows the input's size."""


class Ratio(Following, float):
    """A real number that follows the input's size."""


def follows(value: object) -> bool:
    """Whether a number, or any of those in nested tuples, changes with the input's size."""
    return any(isinstance(number, Following) for number in numbers_in(value))


def numbers_in(value: object) -> Iterator[object]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With each number that follows the size replaced, in nested tuples too."""
    if type(value) in (tuple, list):
        return tuple(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, Following) else value


def fixed(value: T) -> T:
    """As plain numbers, at the size that is being imported."""
    return mapped(lambda number: number.real, value)  # type: ignore[no-any-return]


def sampled(value: T, sample: int) -> T:
    """As plain numbers, at one of the other sizes."""
    return mapped(lambda number: number.samples[sample], value)  # type: ignore[no-any-return]


def at_every_size(test: Callable[..., object], *values: Any) -> bool:
    """Whether a test of these values holds at the imported size and at all the samples."""
    others = range(SAMPLES if follows(values) else 0)
    return bool(test(*fixed(values))) and all(test(*sampled(values, i)) for i in others)


def same(a: Any, b: Any) -> bool:
    """Whether numbers, or tuples of them, are equal at every size."""
    return a is b or at_every_size(operator.eq, a, b)


def following(value: Any, formula: Measure | SizeFormula, samples: Sequence[Any]) -> Any:
    """A number with these samples. One that turns out to be constant is a plain number."""
    if all(sample == value for sample in samples):
        return value
    number = (TracedSize if isinstance(value, int) else Ratio)(value)
    number.formula, number.samples = formula, tuple(samples)
    return number


def varied(size: int, axis: int, index: int) -> list[int]:
    """The samples of one axis of an input. `index` is the input's number.

    Each axis has its own, so a square hides no mix-up. Inputs of one size usually keep in step,
    but needn't, so they part at one sample.
    """
    first, second, *others = _VARIATIONS
    turned = (second, first, *others) if axis % 2 else _VARIATIONS
    samples = [max(int(size * times), 1) + more * (1 + 2 * (axis % 3)) for times, more in turned]
    return [*samples[:-1], samples[-1] + index]


def computed(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, with its formula if an operand has one."""
    value = function(*fixed(operands))
    if not follows(operands):
        return value
    samples = []
    for row in zip(*(getattr(n, "samples", [n] * SAMPLES) for n in operands), strict=True):
        try:
            samples.append(function(*row))
        except (ArithmeticError, ValueError):  # The source wouldn't run at this size.
            samples.append(value)
    for operand in filter(follows, operands):  # An operation that changes nothing is left out.
        if type(operand.real) is type(value) and (*samples, value) == (*operand.samples, operand):
            return operand
    return following(value, SizeFormula(function, operands), samples)


def minimum(a: Any, b: Any) -> Any:
    return computed(minimum, a, b) if follows((a, b)) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    return computed(maximum, a, b) if follows((a, b)) else max(a, b)


def sqrt(number: Any) -> Any:
    return computed(sqrt, number) if follows(number) else math.sqrt(number)


def log(*operands: Any) -> Any:
    return computed(log, *operands) if follows(operands) else math.log(*operands)


def as_float(number: Any) -> Any:
    return number * 1.0


def product(numbers: Sequence[int] | Shape) -> int:
    """`math.prod`, which would drop the formulas."""
    return reduce(lambda a, b: b * a, numbers) if numbers else 1


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    """An arithmetic method of `Following`."""

    def method(*operands: Any) -> Any:
        if not all(isinstance(each, int | float) for each in operands):
            others = fixed(operands[:1]) + operands[1:]
            return function(*(others[::-1] if reflected else others))
        if function is operator.mul and type(operands[1]) is int and operands[1] == 1:
            return operands[0]
        return computed(function, *(operands[::-1] if reflected else operands))

    return method


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(Following, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Following, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
for _function in operator.neg, abs, round, math.floor, math.ceil, math.trunc:
    setattr(Following, f"__{_function.__name__}__", _method(_function))
