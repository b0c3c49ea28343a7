"""Size expressions: arithmetic on sizes that are known only when the network runs.

height = SizeExpr.of(node, 1)
-height % 8        # A tree. It evaluates to 5 where that value is 51 high,
                   # and is printed as `-x.shape[2] % 8` or emitted as ONNX nodes.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Union

from archspec.ops.onnx_site import FLOAT64, INT64, Extent, OnnxSite, Size

Operand = Union[float, "SizeExpr"]

_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "log": math.log,
}
FUNCTIONS = ("abs", "min", "max", "floor", "ceil", "sqrt", "log")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "neg": 3, "**": 4}
_ATOM = 5
_REAL = ("/", "**", "sqrt", "log")
_ONNX = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow"}


def _forward(sign: str) -> Callable[["SizeExpr", Operand], "SizeExpr"]:
    return lambda self, other: SizeExpr(sign, (self, other))


def _reflected(sign: str) -> Callable[["SizeExpr", Operand], "SizeExpr"]:
    return lambda self, other: SizeExpr(sign, (other, self))


@dataclass(frozen=True)
class SizeExpr:
    """An operation on numbers and other expressions, or a leaf: the `size` of (value, axis)."""

    operation: str
    operands: tuple[Any, ...]

    @staticmethod
    def of(value: Hashable, axis: int) -> "SizeExpr":
        return SizeExpr("size", (value, axis))

    @staticmethod
    def call(function: str, *operands: Operand) -> "SizeExpr":
        """One of `FUNCTIONS`. `log` may have a base, and `min` and `max` any number of values."""
        if function == "log" and len(operands) == 2:
            return SizeExpr("log", operands[:1]) / SizeExpr("log", operands[1:])
        if len(operands) > 2:
            return SizeExpr.call(function, SizeExpr(function, operands[:2]), *operands[2:])
        return SizeExpr(function, operands)

    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __pow__, __rpow__ = _forward("**"), _reflected("**")

    def __neg__(self) -> "SizeExpr":
        return SizeExpr("neg", (self,))

    def __abs__(self) -> "SizeExpr":
        return SizeExpr("abs", (self,))

    @property
    def is_leaf(self) -> bool:
        return self.operation == "size"

    @property
    def is_integer(self) -> bool:
        """Whether it is a whole number at every size."""
        if self.is_leaf or self.operation in ("floor", "ceil"):
            return True
        return self.operation not in _REAL and all(map(_is_integer, self.operands))

    def leaves(self) -> Iterator[tuple[Any, int]]:
        if self.is_leaf:
            yield self.operands[0], self.operands[1]
        for operand in self.operands:
            if isinstance(operand, SizeExpr):
                yield from operand.leaves()

    def fold(self, leaf: Callable[[Any, int], Any], apply: Callable[..., Any]) -> Any:
        """Work from the leaves up; `apply` takes an operation and its operands' results."""
        if self.is_leaf:
            return leaf(*self.operands)
        results = (x.fold(leaf, apply) if isinstance(x, SizeExpr) else x for x in self.operands)
        return apply(self.operation, *results)

    def renamed(self, new: Callable[[Any], Hashable]) -> "SizeExpr":
        """The same expression on other values."""
        renamed: SizeExpr = self.fold(
            lambda value, axis: SizeExpr.of(new(value), axis), lambda name, *xs: SizeExpr(name, xs)
        )
        return renamed

    def evaluate(self, size_of: Callable[[Any, int], int]) -> float:
        """Raises `ArithmeticError` or `ValueError` where it has no value."""
        value: float = self.fold(size_of, lambda name, *operands: _OPERATIONS[name](*operands))
        return value

    def text(self, size_of: Callable[[Any, int], str], call: Callable[[str], str] = str) -> str:
        """In Python's syntax, which is the specs' too. `call` spells a function's name."""

        def applied(name: str, *operands: Any) -> tuple[str, int]:
            """An operation's text and its precedence, from those of its operands."""
            parts = [x if isinstance(x, tuple) else _number_text(x) for x in operands]
            if name not in _PRECEDENCE:
                return f"{call(name)}({', '.join(text for text, _ in parts)})", _ATOM
            level = _PRECEDENCE[name]
            left = level + 1 if name == "**" else level
            least = [level + 1] if name == "neg" else [left, level + 1]
            texts = [t if own >= n else f"({t})" for (t, own), n in zip(parts, least, strict=True)]
            return f"-{texts[0]}" if name == "neg" else f" {name} ".join(texts), level

        return str(self.fold(lambda value, axis: (size_of(value, axis), _ATOM), applied)[0])

    def to_onnx(self, site: OnnxSite) -> "Extent | float | Double":
        """Its leaves are the site's inputs, by index."""
        result: Extent | float | Double = self.fold(
            lambda operand, axis: site.extent(axis, operand),
            lambda name, *operands: _onnx_operation(site, name, operands),
        )
        return result


@dataclass(frozen=True)
class Double:
    """A real number known only at run time: an ONNX value in Python's own precision."""

    value: str


def _number_text(number: float) -> tuple[str, int]:
    return repr(number), _PRECEDENCE["neg"] if number < 0 else _ATOM


def _is_integer(operand: Operand) -> bool:
    return operand.is_integer if isinstance(operand, SizeExpr) else isinstance(operand, int)


def _onnx_operation(site: OnnxSite, name: str, operands: tuple[Any, ...]) -> Any:
    """One operation as ONNX nodes, or as a number if no operand is known only at run time."""
    if not any(isinstance(each, Size | Double) for each in operands):
        return _OPERATIONS[name](*operands)
    if name in _REAL or not all(isinstance(each, Size | int) for each in operands):
        return _onnx_real(site, name, [_double(site, each) for each in operands])
    first, *others = Size(site, site.ints(operands[:1])), *operands[1:]
    if name in ("floor", "ceil"):
        return first
    if name == "//":  # ONNX's remainder has Python's sign, but its quotient rounds toward zero.
        return (first - first % others[0]) // others[0]
    kind = "Mod" if name == "%" else _ONNX.get(name, name.title())
    return Size(site, site.op(kind, first.value, *(site.ints([each]) for each in others)))


def _double(site: OnnxSite, number: Any) -> str:
    if isinstance(number, Double):
        return number.value
    if isinstance(number, Size):
        return site.cast(number.value, FLOAT64)
    return site.constant([number], (1,), "float64")


def _onnx_real(site: OnnxSite, name: str, values: list[str]) -> Size | Double:
    """An operation on real numbers, in float64 as Python does it."""
    if name == "floor":  # Not all runtimes have `Floor` in this precision.
        whole = site.cast(values[0], INT64)
        is_above = site.op("Less", values[0], site.cast(whole, FLOAT64))
        return Size(site, site.op("Sub", whole, site.cast(is_above, INT64)))
    if name == "ceil":
        below = _onnx_real(site, "floor", [site.op("Neg", values[0])])
        return Size(site, site.op("Neg", below.value))
    if name in ("//", "%"):
        quotient = _double(site, _onnx_real(site, "floor", [site.op("Div", *values)]))
        whole_part = site.op("Mul", quotient, values[1]) if name == "%" else None
        return Double(site.op("Sub", values[0], whole_part) if whole_part else quotient)
    return Double(site.op(_ONNX.get(name, name.title()), *values))
