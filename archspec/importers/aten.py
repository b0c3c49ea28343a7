"""One small function for each of PyTorch's operators. The arguments are the operator's own."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

from archspec.importers import axes, dense, elementwise, reductions, windows
from archspec.importers.elementwise import (
    add,
    apply,
    divide,
    multiply,
    power,
    scalar,
    subtract,
    times,
)
from archspec.importers.terms import Const, Unsayable
from archspec.importers.views import Value, View
from archspec.importers.windows import Slide
from archspec.ops import activation as act
from archspec.ops.base import Op
from archspec.ops.functions import Exp
from archspec.ops.layout import ChannelShuffle, PixelShuffle, PixelUnshuffle
from archspec.ops.stochastic import ChannelDropout, Dropout

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[str, Rule] = {}
"""By name, without the overload or the underscore of an in-place form."""

RESHAPES = {
    *("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten"),
    *("squeeze", "unsqueeze"),
}
EXPANSIONS = {"expand", "expand_as", "broadcast_to"}
"""These two kinds are decided by the shape of their result."""

_Ints = Sequence[int]


def rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _each(values: int | _Ints, rank: int) -> list[int]:
    listed = _listed(values)
    return listed * rank if len(listed) == 1 else listed


def _listed(values: int | _Ints | None) -> list[int]:
    return [values] if isinstance(values, int) else list(values or ())


def _slide(kernel: _Ints, stride: _Ints, padding: _Ints | str, dilation: int | _Ints) -> Slide:
    rank = len(kernel)
    slide = Slide(kernel, _each(stride or kernel, rank), _each(dilation, rank), None)
    if padding == "same":
        return slide
    amounts = _each(0 if isinstance(padding, str) else padding, rank)
    return slide._replace(padding=[(amount, amount) for amount in amounts])


@rule("conv1d conv2d conv3d")
def _conv(x: View, w: Value, b: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> View:
    return windows.conv(x, w, b, _slide(w.shape[2:], stride, padding, dilation), groups)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(x: View, w: Value, b: Any, *settings: Any) -> View:
    stride, padding, extra, groups, dilation = settings
    slide = _slide(w.shape[2:], stride, padding, dilation)
    return windows.conv_transpose(x, w, b, slide, groups, _each(extra, x.rank - 2))


@rule("convolution _convolution")
def _convolution(x: View, w: Value, b: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = settings[:6]
    if transposed:
        return _conv_transpose(x, w, b, stride, padding, extra, groups, dilation)
    return _conv(x, w, b, stride, padding, dilation, groups)


def _max_pool(rank: int, x: View, kernel: _Ints, *settings: Any) -> View:
    stride, padding, dilation, ceil = settings
    slide = _slide(_each(kernel, rank), stride, padding, dilation)
    return windows.max_pool(x, slide._replace(ceil=ceil))


def _avg_pool(rank: int, x: View, kernel: _Ints, *settings: Any) -> View:
    stride, padding, ceil, counts_padding = settings[:4]
    divisor = settings[4] if rank > 1 else None
    slide = _slide(_each(kernel, rank), stride, padding, 1)._replace(ceil=ceil)
    if divisor is None:
        return windows.avg_pool(x, slide, counts_padding)
    if ceil:
        raise Unsayable("it has both `ceil_mode` and `divisor_override`")
    return multiply(windows.avg_pool(x, slide, True), prod(slide.kernel) / divisor)


def _adaptive(rank: int, x: View, size: _Ints, *, largest: bool) -> View:
    return windows.adaptive_pool(x, _each(size, rank), largest=largest)


def _with_indices(pool: Rule) -> Rule:
    return lambda *arguments: (pool(*arguments), Unsayable("its indices are used"))


for _rank in 1, 2, 3:
    RULES[f"max_pool{_rank}d"] = partial(_max_pool, _rank)
    RULES[f"max_pool{_rank}d_with_indices"] = _with_indices(partial(_max_pool, _rank))
    RULES[f"avg_pool{_rank}d"] = partial(_avg_pool, _rank)
    RULES[f"adaptive_avg_pool{_rank}d"] = partial(_adaptive, _rank, largest=False)
    RULES[f"adaptive_max_pool{_rank}d"] = _with_indices(partial(_adaptive, _rank, largest=True))


@rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def _nearest(x: View, size: Any, scale: Any, *_: Any) -> View:
    return windows.resize(x, size, scale, "nearest", False)


@rule("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def _nearest_exact(x: View, size: Any, scale: Any, *_: Any) -> View:
    resized = _nearest(x, size, scale)
    if any(new % old for old, new in zip(x.shape, resized.shape, strict=True)):
        raise Unsayable("only by a whole factor is it the same as `nearest`")
    return resized


def _interpolate(mode: str, x: View, size: Any, corners: bool, scale: Any, *_: Any) -> View:
    return windows.resize(x, size, scale, mode, corners)


rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(partial(_interpolate, "linear"))
rule("upsample_bicubic2d")(partial(_interpolate, "bicubic"))


@rule("pad")
def _pad(x: View, amounts: _Ints, mode: str, fill: float | None) -> View:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    pairs += [(0, 0)] * (x.rank - len(pairs))
    return windows.pad(x, pairs[::-1], "zeros" if mode == "constant" else mode, fill or 0)


@rule("batch_norm")
def _batch_norm(x: View, *settings: Any) -> View:
    scale, shift, mean, variance, uses_batch, momentum, eps = settings[:7]
    if uses_batch:
        raise Unsayable("it uses the batch's statistics in eval mode too")
    weights = {"weight": scale, "bias": shift, "running_mean": mean, "running_var": variance}
    # A cumulative average is traced as a momentum of 0, which would never learn.
    return dense.batch_norm(x, weights, eps, momentum or 0.1)


@rule("_native_batch_norm_legit_no_training")
def _functional_batch_norm(x: View, *settings: Any) -> tuple[View]:
    return (_batch_norm(x, *settings[:4], False, *settings[4:]),)


@rule("instance_norm")
def _instance_norm(x: View, *settings: Any) -> Any:
    scale, shift, _, _, uses_input, _, eps = settings[:7]
    if not uses_input:
        return _batch_norm(x, *settings)
    return dense.rescaled(dense.normalised(x, range(2, x.rank), eps), scale, shift, by_channel=True)


@rule("group_norm")
def _group_norm(x: View, groups: int, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    return dense.rescaled(dense.group_norm(x, groups, eps), scale, shift, by_channel=True)


@rule("layer_norm")
def _layer_norm(x: View, shape: _Ints, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    x = dense.normalised(x, range(-len(shape), 0), eps)
    return dense.rescaled(x, scale, shift, by_channel=False)


@rule("rms_norm")
def _rms_norm(x: View, shape: _Ints, scale: Any, eps: float | None) -> View:
    return dense.rms_norm(x, range(-len(shape), 0), scale, 2**-23 if eps is None else eps)


def _dropout(kind: type[Dropout], x: View, p: float, is_active: bool | None) -> View:
    if is_active and p:
        raise Unsayable("it is random in eval mode too")
    return apply(kind(p=p), x) if p else x


@rule("elu")
def _elu(x: View, alpha: float, scale: float = 1, input_scale: float = 1) -> View:
    if input_scale != 1:
        raise Unsayable("it has an `input_scale`")
    return multiply(apply(act.Elu(alpha=alpha), x), scale)


@rule("softplus")
def _softplus(x: View, beta: float, threshold: float) -> View:
    if threshold < 20:
        raise Unsayable("its `threshold` is below 20")
    return divide(apply(act.Softplus(), multiply(x, beta)), beta)


@rule("div true_divide")
def _div(a: Value, b: Value, rounding: str | None = None) -> View:
    if rounding:
        raise Unsayable("it rounds")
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
    return values if other is None else (values, Unsayable("its indices are used"))


def _reduce(statistic: Any, x: View, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.reduce(statistic, x, _listed(dims), keep)


@rule("var")
def _var(x: View, dims: Any = None, correction: float | None = None, keep: bool = False) -> View:
    dims = None if isinstance(dims, bool) else dims
    return reductions.variance(x, _listed(dims), 1 if correction is None else correction, keep)


@rule("var_mean")
def _var_mean(x: View, dims: Any = None, correction: Any = None, keep: bool = False) -> Any:
    return _var(x, dims, correction, keep), _reduce("mean", x, dims, keep)


@rule("linalg_vector_norm linalg_norm norm")
def _norm(x: View, order: Any = None, dims: Any = None, keep: bool = False, *_: Any) -> View:
    return reductions.vector_norm(x, 2 if order in (None, "fro") else order, _listed(dims), keep)


@rule("index")
def _index(x: View, indices: Sequence[Value | None]) -> View:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) > 1:
        raise Unsayable("it indexes several axes at once")
    return _index_select(x, *given[0])


@rule("index_select")
def _index_select(x: View, axis: int, index: Value) -> View:
    if isinstance(index, View):
        raise Unsayable("its indices depend on the input")
    return axes.taken(x, axis, index.tensor)


@rule("slice_scatter")
def _slice_scatter(x: Value, part: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    if step != 1:
        raise Unsayable("it writes with a step")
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
def _roll(x: View, shifts: _Ints, dims: _Ints) -> View:
    if not dims:
        raise Unsayable("it rolls across the batch")
    for shift, axis in zip(shifts, dims, strict=True):
        x = axes.rolled(x, axis, shift)
    return x


@rule("flip")
def _flip(x: View, dims: _Ints) -> View:
    for axis in dims:
        x = axes.sliced(x, axis, None, None, -1)
    return x


@rule("repeat_interleave")
def _repeat_interleave(x: View, count: Any, axis: int | None, *_: Any) -> View:
    if axis is None:
        raise Unsayable("it flattens the batch")
    counts = [int(scalar(count)) if each == axis % x.rank else 1 for each in range(x.rank)]
    return axes.tiled(x, counts, interleave=True)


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
RULES |= {name: partial(apply, op) for name, op in _FUNCTIONS.items()}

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
    "prelu": lambda x, slopes: elementwise.prelu(x, dense.per_channel(slopes, x)),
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
    "addmm": lambda b, x, w, beta, alpha: add(times(dense.matmul(x, w), alpha), times(b, beta)),
    "linear": dense.linear,
    "matmul mm bmm": dense.matmul,
    # Reductions
    "amax": partial(_reduce, "max"),
    "amin": lambda x, dims, keep: reductions.least(x, _listed(dims), keep),
    "max": partial(_extreme, True),
    "mean": partial(_reduce, "mean"),
    "min": partial(_extreme, False),
    "std": lambda *arguments: power(_var(*arguments), 0.5),
    "sum": partial(_reduce, "sum"),
    # Layout
    "cat concat concatenate": axes.concat,
    "channel_shuffle": lambda x, groups: axes.over_axis(ChannelShuffle(groups=groups), x, 1),
    "chunk": lambda x, count, axis: axes.split(x, axis, -(-x.shape[axis] // count)),
    "constant_pad_nd": lambda x, amounts, fill: _pad(x, amounts, "constant", fill),
    "movedim moveaxis": lambda x, source, target: x.moved(_listed(source), _listed(target)),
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
