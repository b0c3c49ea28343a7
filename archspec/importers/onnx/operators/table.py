"""One small function for each ONNX operator: its inputs in order, then its attributes by name.

What later opsets moved from an attribute to an input kept its name, so one signature serves all.
Operators that are just one layer aren't here: that layer declares them, in its `imports`.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from onnx import TensorProto

from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import View
from archspec.importers.onnx.constants import is_mask
from archspec.importers.onnx.operators import layers, layout, sequences
from archspec.importers.onnx.protos import REAL_TYPES
from archspec.importers.onnx.shape_arithmetic import Measured, numbers_in
from archspec.importers.rules import axes as ax
from archspec.importers.rules import elementwise, norms, reductions
from archspec.importers.rules.constants import scalar
from archspec.importers.rules.elementwise import add, apply, compare, divide, multiply, power
from archspec.ops.functions import Exp, Log

Rule = Callable[..., Any]

RANDOM = "it is random in inference too"
_WHOLE_TYPES = (TensorProto.INT32, TensorProto.INT64)


def _of_each(function: Rule) -> Rule:
    """The rule for an elementwise operator. An operand that is a size keeps its formula."""

    def operand(x: Any) -> Any:
        return x.numbers.item() if isinstance(x, Measured) and x.numbers.size == 1 else x

    return lambda *operands: function(*map(operand, operands))


def _folding(function: Rule) -> Rule:
    return _of_each(lambda *operands: reduce(function, operands))


def _reduction(function: Rule) -> Rule:
    def rule(x: View, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        over = numbers_in(axes)
        if not over and noop_with_empty_axes:
            return function(ax.with_axes(x, [-1]), [-1], False)
        return function(x, over, bool(keepdims))

    return rule


def _log_sum_exp(x: View, axes: list[int], keep: bool) -> View:
    largest = reductions.reduce("max", x, axes, keep=True)
    total = reductions.reduce("sum", apply(Exp(), elementwise.subtract(x, largest)), axes, True)
    result = add(apply(Log(), total), largest)
    return result if keep else ax.without(result, axes)


def _hard_sigmoid(x: View, *, alpha: float = 0.2, beta: float = 0.5) -> View:
    return elementwise.clamp(add(multiply(x, alpha), beta), 0, 1)


def _prelu(x: View, slopes: Const) -> View:
    """`PRelu`. Before opset 7, a list of slopes ran along the channels."""
    pairs = zip(slopes.shape[::-1], x.shape[::-1], strict=False)
    broadcasts = all(own in (1, size) for own, size in pairs)
    return elementwise.prelu(x, slopes if broadcasts else norms.per_channel(slopes, x))


def _dropout(x: View, ratio: Any = 0, training_mode: Any = None, **_: Any) -> View:
    if any(numbers_in(training_mode)):
        raise Inexpressible(f"{RANDOM}; export the model in eval mode")
    return elementwise.dropout(x, scalar(ratio or 0))


def _divide(a: Any, b: Any) -> View:
    if any(isinstance(x, View) and x.term.type.dtype == "int" for x in (a, b)):
        raise Inexpressible("it divides integers")
    return divide(a, b)


def cast(x: View, *, to: int, **_: Any) -> View:
    """`Cast`. Masks are ones and zeros, and integers become floats where a layer needs them to."""
    if to == TensorProto.BOOL:
        return x if is_mask(x) else compare("ne", x, 0)
    if to in REAL_TYPES:
        return x.carried(x.term.as_float()) if x.term.type.dtype == "int" else x
    if to in _WHOLE_TYPES and (x.term.type.dtype == "int" or is_mask(x) or x.term.is_constant):
        return x
    raise Inexpressible("its result isn't of a floating-point type")


RULES: dict[str, Rule] = {
    **layers.RULES,
    **layout.RULES,
    **sequences.RULES,
    # Activations
    "Clip": lambda x, min=None, max=None: elementwise.clamp(x, min, max),
    "Dropout": _dropout,
    "HardSigmoid": _hard_sigmoid,
    "PRelu": _prelu,
    # Arithmetic
    "Add": _of_each(layers.add_or_bias),
    "Cast": cast,
    "Div": _of_each(_divide),
    "Max": _folding(elementwise.maximum),
    "Mean": lambda *operands: divide(reduce(add, operands), len(operands)),
    "Min": _folding(elementwise.minimum),
    "Mul": _of_each(layers.multiply_or_scale),
    "Pow": power,
    "Reciprocal": lambda x: power(x, -1),
    "Sub": _of_each(elementwise.subtract),
    "Sum": _folding(add),
    # Masks
    "And": multiply,
    "Equal": _of_each(partial(compare, "eq")),
    "Greater": _of_each(partial(compare, "gt")),
    "GreaterOrEqual": _of_each(partial(compare, "ge")),
    "IsNaN": lambda x: compare("ne", x, x),
    "Less": _of_each(partial(compare, "lt")),
    "LessOrEqual": _of_each(partial(compare, "le")),
    "Not": lambda x: compare("eq", x, 0),
    "Or": elementwise.maximum,
    "Where": elementwise.where,
    "Xor": partial(compare, "ne"),
    # Reductions
    "ReduceL1": _reduction(lambda x, *over: reductions.vector_norm(x, 1, *over)),
    "ReduceL2": _reduction(lambda x, *over: reductions.vector_norm(x, 2, *over)),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(partial(reductions.reduce, "max")),
    "ReduceMean": _reduction(partial(reductions.reduce, "mean")),
    "ReduceMin": _reduction(partial(reductions.reduce, "min")),
    "ReduceSum": _reduction(partial(reductions.reduce, "sum")),
    "ReduceSumSquare": _reduction(lambda x, *over: reductions.reduce("sum", power(x, 2), *over)),
}
