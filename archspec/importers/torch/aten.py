"""One small function for each of PyTorch's operators. The arguments are the operator's own."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from archspec.importers.core.terms import Const, Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import axes, elementwise, linear, reductions, windows
from archspec.importers.rules.elementwise import (
    add,
    apply,
    divide,
    multiply,
    power,
    scalar,
    subtract,
    times,
)
from archspec.importers.torch.aten_layers import RULES, Ints, Rule, listed, rule
from archspec.ops import activation as act
from archspec.ops.base import Op
from archspec.ops.functions import Exp
from archspec.ops.layout import ChannelShuffle, PixelShuffle, PixelUnshuffle
from archspec.ops.stochastic import ChannelDropout, Dropout

__all__ = ["EXPANSIONS", "RESHAPES", "RULES"]

RESHAPES = {
    *("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten"),
    *("squeeze", "unsqueeze"),
}
EXPANSIONS = {"expand", "expand_as", "broadcast_to"}
"""These two kinds are decided by the shape of their result."""


def _dropout(kind: type[Dropout], x: View, p: float, is_active: bool | None) -> View:
    if is_active and p:
        raise Inexpressible("it is random in eval mode too")
    return apply(kind(p=p), x) if p else x


@rule("elu")
def _elu(x: View, alpha: float, scale: float = 1, input_scale: float = 1) -> View:
    if input_scale != 1:
        raise Inexpressible("it has an `input_scale`")
    return multiply(apply(act.Elu(alpha=alpha), x), scale)


@rule("softplus")
def _softplus(x: View, beta: float, threshold: float) -> View:
    if threshold < 20:
        raise Inexpressible("its `threshold` is below 20")
    return divide(apply(act.Softplus(), multiply(x, beta)), beta)


@rule("div true_divide")
def _div(a: Value, b: Value, rounding: str | None = None) -> View:
    if rounding:
        raise Inexpressible("it rounds")
    return divide(a, b)


def _product(a: Value, b: Value) -> Value:
    if isinstance(a, Const) and isinstance(b, Const):
        return Const.computed(a.tensor * b.tensor, [a, b])
    return multiply(a, b)


def _extreme(largest: bool, x: Value, other: Any = None, keep: bool = False) -> Any:
    """`max` and `min`: of two values, along an axis with the indices, or of everything."""
    if isinstance(other, View | Const):
        return (elementwise.maximum if largest else elementwise.minimum)(x, other)
    values = RULES["amax" if largest else "amin"](x, other, keep)
    return values if other is None else (values, Inexpressible("its indices are used"))


def _reduce(statistic: Any, x: View, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.reduce(statistic, x, listed(dims), keep)


@rule("var")
def _var(x: View, dims: Any = None, correction: float | None = None, keep: bool = False) -> View:
    dims = None if isinstance(dims, bool) else dims
    return reductions.variance(x, listed(dims), 1 if correction is None else correction, keep)


@rule("var_mean")
def _var_mean(x: View, dims: Any = None, correction: Any = None, keep: bool = False) -> Any:
    return _var(x, dims, correction, keep), _reduce("mean", x, dims, keep)


@rule("linalg_vector_norm linalg_norm norm")
def _norm(x: View, order: Any = None, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.vector_norm(x, 2 if order in (None, "fro") else order, listed(dims), keep)


@rule("index")
def _index(x: View, indices: Sequence[Value | None]) -> View:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) > 1:
        raise Inexpressible("it indexes several axes at once")
    return _index_select(x, *given[0])


@rule("index_select")
def _index_select(x: View, axis: int, index: Value) -> View:
    if isinstance(index, View):
        raise Inexpressible("its indices depend on the input")
    return axes.taken(x, axis, index.tensor)


@rule("slice_scatter")
def _slice_scatter(x: Value, part: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    if step != 1:
        raise Inexpressible("it writes with a step")
    return axes.overwritten(x, part, {axis: range(x.shape[axis])[start:end]})


def _unsqueezed(x: Value, axis: int) -> Value:
    return axes.with_axes(x, [axis]) if isinstance(x, View) else x.holding(x.tensor.unsqueeze(axis))


@rule("select_scatter")
def _select_scatter(x: Value, part: Value, axis: int, index: int) -> Any:
    return _slice_scatter(x, _unsqueezed(part, axis), axis, index, index + 1 or None, 1)


@rule("copy")
def _copy(target: Value, source: Value, *_: Any) -> Value:
    if isinstance(source, View):
        return source.expanded(target.shape)
    return source.holding(source.tensor.expand(target.shape))


@rule("roll")
def _roll(x: View, shifts: Ints, dims: Ints) -> View:
    if not dims:
        raise Inexpressible("it rolls across the batch")
    for shift, axis in zip(shifts, dims, strict=True):
        x = axes.rolled(x, axis, shift)
    return x


@rule("flip")
def _flip(x: View, dims: Ints) -> View:
    for axis in dims:
        x = axes.sliced(x, axis, None, None, -1)
    return x


@rule("repeat_interleave")
def _repeat_interleave(x: View, count: Any, axis: int | None, *_: Any) -> View:
    if axis is None:
        raise Inexpressible("it flattens the batch")
    counts = [int(scalar(count)) if each == axis % x.rank else 1 for each in range(x.rank)]
    return axes.tiled(x, counts, interleave=True)


@rule("tensor_split")
def _tensor_split(x: View, cuts: int | Ints, axis: int) -> list[View]:
    if isinstance(cuts, int):
        size, longer = divmod(x.shape[axis], cuts)
        return axes.split(x, axis, [size + (part < longer) for part in range(cuts)])
    return [axes.sliced(x, axis, start, end) for start, end in pairwise([0, *cuts, None])]


@rule("glu")
def _glu(x: View, axis: int) -> View:
    values, gate = axes.split(x, axis, x.shape[axis] // 2)
    return multiply(values, apply(act.Sigmoid(), gate))


_FUNCTIONS: dict[str, Op] = {
    "abs": act.Abs(),
    "exp": Exp(),
    "hardsigmoid": act.HardSigmoid(),
    "hardswish": act.HardSwish(),
    "mish": act.Mish(),
    "relu": act.Relu(),
    "relu6": act.Relu6(),
    "sigmoid": act.Sigmoid(),
    "silu": act.Silu(),
    "tanh": act.Tanh(),
}
RULES.update({name: partial(apply, op) for name, op in _FUNCTIONS.items()})

_ONE_LINERS: dict[str, Rule] = {
    "alias clone contiguous detach to _to_copy type_as": lambda x, *_: x,
    # Activations
    "celu": lambda x, alpha: multiply(_elu(divide(x, alpha), 1), alpha),
    "clamp clip hardtanh": elementwise.clamp,
    "clamp_max": lambda x, high: elementwise.clamp(x, None, high),
    "clamp_min": elementwise.clamp,
    "gelu": elementwise.gelu,
    "leaky_relu": lambda x, slope: apply(act.LeakyRelu(slope=slope), x),
    "log_sigmoid": lambda x: multiply(apply(act.Softplus(), multiply(x, -1)), -1),
    "log_softmax _log_softmax": lambda x, axis, *_: axes.over_axis(act.LogSoftmax(), x, axis),
    "prelu": lambda x, slopes: elementwise.prelu(x, linear.per_channel(slopes, x)),
    "rrelu": lambda x, low, high, *_: apply(act.LeakyRelu(slope=(low + high) / 2), x),
    "selu": elementwise.selu,
    "softmax _softmax": lambda x, axis, *_: axes.over_axis(act.Softmax(), x, axis),
    "dropout": partial(_dropout, Dropout),
    "feature_dropout": partial(_dropout, ChannelDropout),
    "alpha_dropout feature_alpha_dropout": lambda x, p, on: _dropout(Dropout, x, p * on, on),
    # Arithmetic
    "add": lambda a, b, alpha=1: add(a, times(b, alpha)),
    "addcmul": lambda x, a, b, value: add(x, times(_product(a, b), value)),
    "lerp": lambda a, b, share: add(a, multiply(subtract(b, a), share)),
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "mul multiply": multiply,
    "neg": elementwise.negate,
    "pow": power,
    "reciprocal": lambda x: power(x, -1),
    "rsqrt": lambda x: power(x, -0.5),
    "rsub": lambda a, b, alpha: subtract(b, times(a, alpha)),
    "sqrt": lambda x: power(x, 0.5),
    "square": lambda x: power(x, 2),
    "sub subtract": lambda a, b, alpha=1: subtract(a, times(b, alpha)),
    "where": elementwise.where,
    # Products
    "addmm": lambda b, x, w, beta, alpha: add(times(linear.matmul(x, w), alpha), times(b, beta)),
    "einsum": lambda equation, operands, *_: linear.einsum(equation, operands),
    "linear": linear.linear,
    "matmul mm bmm": linear.matmul,
    # Reductions
    "amax": partial(_reduce, "max"),
    "amin": lambda x, dims, keep: reductions.least(x, listed(dims), keep),
    "max": partial(_extreme, True),
    "mean": partial(_reduce, "mean"),
    "min": partial(_extreme, False),
    "std": lambda *arguments: power(_var(*arguments), 0.5),
    "sum": partial(_reduce, "sum"),
    # Layout
    "cat concat concatenate": axes.concat,
    "channel_shuffle": lambda x, groups: axes.over_axis(ChannelShuffle(groups=groups), x, 1),
    "chunk": lambda x, count, axis: axes.split(x, axis, -(-x.shape[axis] // count)),
    "movedim moveaxis": lambda x, source, target: x.moved(listed(source), listed(target)),
    "mT t": lambda x: x.swapped(-1, -2),
    "narrow": lambda x, axis, start, count: axes.sliced(x, axis, start, start + count or None),
    "permute": View.permuted,
    "pixel_shuffle": lambda x, factor: windows.layer(PixelShuffle(factor=factor), x),
    "pixel_unshuffle": lambda x, factor: windows.layer(PixelUnshuffle(factor=factor), x),
    "repeat tile": axes.tiled,
    "select": axes.selected,
    "slice": axes.sliced,
    "split split_with_sizes": lambda x, sizes, axis: axes.split(x, axis, sizes),
    "stack": lambda parts, axis: axes.concat([_unsqueezed(part, axis) for part in parts], axis),
    "transpose swapaxes swapdims": View.swapped,
    "unbind": lambda x, axis: [axes.selected(x, axis, index) for index in range(x.shape[axis])],
}
for _names, _rule in _ONE_LINERS.items():
    rule(_names)(_rule)
