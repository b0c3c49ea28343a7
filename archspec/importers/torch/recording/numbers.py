"""Sizes that remember how a source worked them out.

While a module is recorded, `x.shape[2]` gives a `TracedInt`, and `x.shape[2] // 4` gives another
that knows its operands. Both act as the numbers that they stand for. PyTorch's own symbolic sizes
do the same, but simplify every step with SymPy, which takes minutes on a MobileNet.
"""

import builtins
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import torch

from archspec.importers.core import sizes

Namespace = dict[str, Any]
"""The global names of one Python file."""


class Ledger:
    """What one recording learns of its sizes, apart from their formulas.

    `decisions` are the comparisons that the source made. `lossy` are the files in which a size
    passed through `int`, `max` or the like, which forget its formula unless they are `shadowed`.
    """

    def __init__(self) -> None:
        self.decisions: list[tuple[Callable[..., bool], Any, Any]] = []
        self.lossy: dict[int, Namespace] = {}

    def suspect_caller(self) -> None:
        frame = sys._getframe(2)
        is_torch = frame.f_code.co_filename.startswith(torch.__path__[0])
        if not is_torch and not STAND_INS.keys().isdisjoint(frame.f_code.co_names):
            self.lossy[id(frame.f_globals)] = frame.f_globals


class Traced:
    """`function(*operands)`, which came to `value`. Without a function, it is the size of the
    tensor `operands[0]` along the axis `operands[1]`."""

    def __init__(
        self,
        value: Any,
        ledger: Ledger,
        function: Callable[..., Any] | None,
        operands: Sequence[Any],
    ) -> None:
        self.value = value
        self.ledger = ledger
        self.function = function
        self.operands = operands

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return type(self.value)

    def __hash__(self) -> int:
        """By identity: a cache must not answer with what it worked out from another tensor."""
        return id(self)

    def __bool__(self) -> bool:
        self.ledger.decisions.append((operator.ne, self, 0))
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        self.ledger.suspect_caller()
        return int(self.value)

    def __float__(self) -> float:
        self.ledger.suspect_caller()
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return computed(round, self) if digits is None else round(self.value, digits)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __deepcopy__(self, memo: object) -> "Traced":
        return self


# PyTorch's functions take a number of another class only if it is one of its symbolic ones.
class TracedInt(Traced, torch.SymInt):
    pass


class TracedFloat(Traced, torch.SymFloat):  # type: ignore[misc]
    pass


def is_traced(value: object) -> bool:
    return type(value) in (TracedInt, TracedFloat)


def value_of(number: Any) -> Any:
    return number.value if is_traced(number) else number


def computed(function: Callable[..., Any], *operands: Any) -> Any:
    value = function(*map(value_of, operands))
    traced = next(filter(is_traced, operands), None)
    if traced is None or not isinstance(value, int | float):
        return value
    kind = TracedInt if isinstance(value, int) else TracedFloat
    return kind(value, traced.ledger, function, operands)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(isinstance(each, torch.Tensor) for each in operands):
            return NotImplemented
        return computed(function, *(operands[::-1] if reflected else operands))

    return method


def _comparison(function: Callable[..., bool]) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        if isinstance(other, int | float):
            self.ledger.suspect_caller()
            self.ledger.decisions.append((function, self, other))
        return function(self.value, value_of(other))

    return method


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift":
    setattr(Traced, f"__{_name}__", _arithmetic(getattr(operator, _name)))
    setattr(Traced, f"__r{_name}__", _arithmetic(getattr(operator, _name), reflected=True))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Traced, f"__{_name}__", _comparison(getattr(operator, _name)))
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "sym_float": sizes.as_float,
    "sym_sqrt": sizes.sqrt,
    "sym_max": sizes.maximum,
    "sym_min": sizes.minimum,
}
for _name, _function in _FUNCTIONS.items():
    setattr(Traced, f"__{_name}__", _arithmetic(_function))


class _Conversion(type):
    """The class of stand-ins for `int` and `float`, which pass for those in type tests."""

    function: Callable[..., Any]

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and is_traced(arguments[0]):
            return computed(cls.function, *arguments)
        return cls.__mro__[1](*arguments, **keywords)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__mro__[1])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__mro__[1]

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def _extreme(builtin: Any, function: Callable[..., Any], *items: Any, **options: Any) -> Any:
    items = tuple(items[0]) if len(items) == 1 else items
    if options or not any(map(is_traced, items)):
        return builtin(items, **options)
    return reduce(partial(computed, function), items)


STAND_INS: Namespace = {
    "int": _Conversion("int", (int,), {"function": math.trunc}),
    "float": _Conversion("float", (float,), {"function": sizes.as_float}),
    "max": partial(_extreme, max, sizes.maximum),
    "min": partial(_extreme, min, sizes.minimum),
    "sqrt": partial(computed, sizes.sqrt),
}
STAND_INS["math"] = SimpleNamespace(
    **vars(math)
    | {
        "sqrt": STAND_INS["sqrt"],
        "isqrt": lambda n: math.floor(STAND_INS["sqrt"](n)) if is_traced(n) else math.isqrt(n),
        "pow": lambda base, exponent: STAND_INS["float"](base) ** exponent,
        "log": partial(computed, sizes.log),
        "log2": lambda number: computed(sizes.log, number, 2),
    }
)
_ORIGINALS = {**vars(builtins), "math": math, "sqrt": math.sqrt}


@contextmanager
def shadowed(files: Iterable[Namespace]) -> Iterator[None]:
    """Meanwhile, `int`, `max` and the like keep a size's formula in these files."""
    before = [(names, name, names.get(name)) for names in files for name in STAND_INS]
    before = [each for each in before if each[2] is None or each[2] is _ORIGINALS[each[1]]]
    for names, name, _ in before:
        names[name] = STAND_INS[name]
    try:
        yield
    finally:
        for names, name, original in before:
            if original is None:
                del names[name]
            else:
                names[name] = original
