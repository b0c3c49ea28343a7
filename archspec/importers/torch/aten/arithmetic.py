"""PyTorch's arithmetic, comparisons, reductions and products.

Functions that are one layer as they stand, such as `relu`, are in that operator's `imports`.
"""

from functools import partial
from math import log
from typing import Any

from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import axes, elementwise, linear, norms, reductions
from archspec.importers.rules.einsum import einsum
from archspec.importers.rules.elementwise import (
    Operand,
    add,
    apply,
    compare,
    divide,
    multiply,
    power,
    subtract,
    times,
    where,
)
from archspec.importers.torch.aten.table import RuleContext, listed, rule, rules
from archspec.ops import activation as act
from archspec.ops.functions import Erf, Exp, Floor, Log, Sign
from archspec.ops.reduction import LogSoftmax


@rule("elu")
def _elu(x: View, alpha: float, scale: float = 1, input_scale: float = 1) -> View:
    if input_scale != 1:
        raise Inexpressible("it has an `input_scale`")
    return multiply(apply(act.Elu(alpha=alpha), x), scale)


@rule("softplus")
def _softplus(x: View, beta: float, threshold: float) -> View:
    smooth = divide(apply(act.Softplus(), multiply(x, beta)), beta)
    if threshold >= 20:  # From there on, it equals `x` in float32 anyway.
        return smooth
    return where(compare("gt", multiply(x, beta), threshold), x, smooth)


@rule("logit special_logit")
def _logit(x: View, eps: float | None) -> View:
    if eps is not None:
        x = elementwise.clamp(x, eps, 1 - eps)
    return apply(Log(), divide(x, subtract(1, x)))


def truncated(x: View) -> View:
    """Each value rounded toward 0."""
    return multiply(apply(Floor(), apply(act.Abs(), x)), apply(Sign(), x))


@rule("div divide true_divide")
def _div(a: Operand, b: Operand, rounding: str | None = None) -> View:
    quotient = divide(a, b)
    if not rounding:
        return quotient
    return apply(Floor(), quotient) if rounding == "floor" else truncated(quotient)


def _product(a: Value, b: Value) -> Value:
    if isinstance(a, Const) and isinstance(b, Const):
        return Const.computed(a.tensor * b.tensor, [a, b], derived=True)
    return multiply(a, b)


def _add_product(bias: Value, a: Value, b: Value, beta: float, alpha: float) -> View:
    product = times(linear.matmul(a, b), alpha)
    return add(product, times(bias, beta)) if beta else product  # type: ignore[return-value]


def _extreme(largest: bool, x: View, other: Any = None, keep: bool = False) -> Any:
    """`max` and `min`: of two values, along an axis with the indices, or of everything."""
    if isinstance(other, View | Const):
        return elementwise.maximum(x, other) if largest else elementwise.minimum(x, other)
    values = _reduce("max" if largest else "min", x, other, keep)
    return values if other is None else (values, Inexpressible("it reads where the extremes are"))


def _reduce(statistic: Any, x: View, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.reduce(statistic, x, listed(dims), keep)


def _variance(
    root: bool, x: View, dims: Any = None, correction: Any = None, keep: bool = False
) -> View:
    """`var`, or with `root`, `std`."""
    dims = None if isinstance(dims, bool) else dims  # The overload `var(x, unbiased)` has none.
    correction = 1 if correction is None else correction
    return reductions.variance(x, listed(dims), correction, keep, root=root)


def _variance_and_mean(
    root: bool, x: View, dims: Any = None, correction: Any = None, keep: bool = False
) -> Any:
    return _variance(root, x, dims, correction, keep), _reduce("mean", x, dims, keep)


@rule("linalg_vector_norm linalg_norm norm")
def _norm(x: View, order: Any = None, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.vector_norm(x, 2 if order in (None, "fro") else order, listed(dims), keep)


@rule("logsumexp")
def _logsumexp(x: View, dims: Any, keep: bool) -> View:
    largest = _reduce("max", x, dims, True)
    total = _reduce("sum", apply(Exp(), subtract(x, largest)), dims, True)
    result = add(apply(Log(), total), largest)
    return result if keep else axes.without(result, listed(dims))


@rule("cosine_similarity")
def _cosine_similarity(a: View, b: View, axis: int, eps: float) -> View:
    a, b = (divide(x, elementwise.clamp(_norm(x, 2, axis, True), eps)) for x in (a, b))
    return _reduce("sum", multiply(a, b), axis)


@rule("bitwise_not logical_not invert", python=True, context=True)
def _not(context: RuleContext, x: View) -> View:
    if context.call.results.dtype.is_signed:
        raise Inexpressible("it works on the bits of integers")
    return compare("eq", x, 0)


for _relation in "gt", "ge", "lt", "le", "eq", "ne":
    rule(_relation)(partial(compare, _relation))


@rule("einsum", python=True)
def _einsum(equation: str, *operands: Any, **_: Any) -> View:
    """The operands come one by one, or as a list that a path may follow."""
    return einsum(equation, operands[0] if isinstance(operands[0], tuple | list) else operands)


rules(
    {
        "and bitwise_and logical_and": multiply,
        "or bitwise_or logical_or": elementwise.maximum,
        "cumsum": lambda x, dim, dtype=None: axes.cumsum(x, dim),
        "floordiv floor_divide": lambda a, b: _div(a, b, "floor"),
        "mod remainder": lambda a, b: subtract(a, multiply(_div(a, b, "floor"), b)),
    },
    python=True,
)
rules(
    {
        # Activations
        "celu": lambda x, alpha: multiply(_elu(divide(x, alpha), 1), alpha),
        "clamp clip hardtanh": elementwise.clamp,
        "clamp_max": lambda x, high: elementwise.clamp(x, None, high),
        "clamp_min": elementwise.clamp,
        "hardshrink": lambda x, least: where(compare("gt", apply(act.Abs(), x), least), x, 0),
        "log_sigmoid": lambda x: multiply(apply(act.Softplus(), multiply(x, -1)), -1),
        "log_softmax _log_softmax": lambda x, axis, *_: axes.on_axis(LogSoftmax, x, axis),
        "prelu _prelu_kernel": lambda x, slopes: elementwise.prelu(x, norms.per_channel(slopes, x)),
        "rrelu": lambda x, low, high, *_: apply(act.LeakyRelu(slope=(low + high) / 2), x),
        "softmax _softmax _safe_softmax": lambda x, axis, *_: axes.softmax(x, axis),
        "softshrink": lambda x, amount: subtract(x, elementwise.clamp(x, -amount, amount)),
        "threshold": lambda x, least, value: where(compare("gt", x, least), x, value),
        # Arithmetic
        "add": lambda a, b, alpha=1: add(a, times(b, alpha)),
        "addcdiv": lambda x, a, b, value: add(x, times(divide(a, b), value)),
        "addcmul": lambda x, a, b, value: add(x, times(_product(a, b), value)),
        "erfc": lambda x: subtract(1, apply(Erf(), x)),
        "exp2": lambda x: power(2, x),
        "expm1": lambda x: subtract(apply(Exp(), x), 1),
        "lerp": lambda a, b, share: add(a, multiply(subtract(b, a), share)),
        "log10": lambda x: divide(apply(Log(), x), log(10)),
        "log1p": lambda x: apply(Log(), add(x, 1)),
        "log2": lambda x: divide(apply(Log(), x), log(2)),
        "masked_fill": lambda x, mask, value: where(mask, value, x),
        "maximum": elementwise.maximum,
        "minimum": elementwise.minimum,
        "mul multiply": multiply,
        "pow": power,
        "reciprocal": lambda x: power(x, -1),
        "rsqrt": lambda x: power(x, -0.5),
        "rsub": lambda a, b, alpha: subtract(b, times(a, alpha)),
        "square": lambda x: power(x, 2),
        "sub subtract": lambda a, b, alpha=1: subtract(a, times(b, alpha)),
        "trunc": truncated,
        "where": where,
        # Products
        "addmm baddbmm": _add_product,
        "linear": linear.linear,
        "matmul mm bmm mv": linear.matmul,
        "outer": lambda a, b: multiply(axes.unsqueezed(a, 1), b),
        # Reductions
        "all": partial(_reduce, "min"),
        "amax any": partial(_reduce, "max"),
        "amin": partial(_reduce, "min"),
        "max": partial(_extreme, True),
        "mean": partial(_reduce, "mean"),
        "min": partial(_extreme, False),
        "std": partial(_variance, True),
        "std_mean": partial(_variance_and_mean, True),
        "sum": partial(_reduce, "sum"),
        "var": partial(_variance, False),
        "var_mean": partial(_variance_and_mean, False),
    }
)
