"""One small function for each ONNX operator: its inputs in order, then its attributes by name.

What later opsets moved from an attribute to an input kept its name, so one signature serves all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import torch

from archspec.importers import axes as ax
from archspec.importers import dense, elementwise, reductions, windows
from archspec.importers.elementwise import add, apply, divide, multiply, power, scalar
from archspec.importers.settle import reshape
from archspec.importers.terms import Const, Unsayable, shortest
from archspec.importers.views import Value, View
from archspec.importers.windows import Slide
from archspec.ops import activation as act
from archspec.ops.arithmetic import L2Norm
from archspec.ops.base import Op
from archspec.ops.functions import Exp
from archspec.ops.norm import LocalResponseNorm
from archspec.ops.shapes import replaced
from archspec.ops.stochastic import Dropout

Rule = Callable[..., Any]
REAL_TYPES = {1, 10, 11, 16}
"""Float, float16, double and bfloat16, as ONNX numbers them."""


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, View):
        raise Unsayable("one of its settings depends on the input")
    return list(value.tensor.flatten().tolist() if isinstance(value, Const) else value or ())


def _learned(value: Value | None) -> Value | None:
    return replace(value, learned=True) if isinstance(value, Const) else value


def _unless_all(number: float, value: Value | None) -> Value | None:
    """Exporters fill in ones and zeros where the source had no weight."""
    is_filler = isinstance(value, Const) and not value.learned and (value.tensor == number).all()
    return None if is_filler else _learned(value)


def _slide(
    x: View,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Slide:
    rank = len(kernel_shape)
    slide = Slide(kernel_shape, strides or [1] * rank, dilations or [1] * rank, None)
    if auto_pad == "SAME_UPPER":
        return slide
    if auto_pad == "SAME_LOWER":
        return slide._replace(padding=[pair[::-1] for pair in slide.same(x.shape[1:])])
    pads = pads or [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    return slide._replace(padding=padding, ceil=bool(ceil_mode))


def _conv(x: View, w: Value, b: Any = None, *, group: int = 1, **window: Any) -> View:
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    return windows.conv(x, _learned(w) or w, _unless_all(0, b), slide, group)


def _conv_transpose(
    x: View,
    w: Value,
    b: Any = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (0,),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> View:
    if output_shape or window.get("auto_pad") == "SAME_LOWER":
        raise Unsayable("its padding isn't given in `pads`")
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    filters = _learned(w) or w
    return windows.conv_transpose(x, filters, _unless_all(0, b), slide, group, output_padding)


def _gemm(a: Value, b: Value, c: Any = None, **settings: Any) -> View:
    def turned(value: Value, flag: str) -> Value:
        if not settings.get(flag):
            return value
        return value.swapped(0, 1) if isinstance(value, View) else value.holding(value.tensor.T)

    product = dense.matmul(turned(a, "transA"), _learned(turned(b, "transB")) or b)
    product = multiply(product, settings.get("alpha", 1))
    bias = _unless_all(0, c)
    return add(product, elementwise.times(bias, settings.get("beta", 1))) if bias else product


def _batch_norm(x: View, scale: Any, shift: Any, mean: Any, variance: Any, **settings: Any) -> View:
    if settings.get("training_mode"):
        raise Unsayable("it uses the batch's statistics")
    weights = {"weight": _unless_all(1, scale), "bias": _unless_all(0, shift)}
    weights |= {"running_mean": mean, "running_var": variance}
    momentum = 1 - shortest(settings.get("momentum", 0.9))
    return dense.batch_norm(x, weights, settings.get("epsilon", 1e-5), momentum)


def _instance_norm(x: View, scale: Any, shift: Any, *, epsilon: float = 1e-5) -> View:
    x = dense.normalised(x, range(2, x.rank), epsilon)
    return dense.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=True)


def _group_norm(x: View, scale: Any, shift: Any, *, num_groups: int, **settings: Any) -> View:
    repeats = x.shape[1] // scale.shape[0]  # Opset 18 has one for each group.
    scale, shift = (w.holding(w.tensor.repeat_interleave(repeats)) for w in (scale, shift))
    x = dense.group_norm(x, num_groups, settings.get("epsilon", 1e-5))
    return dense.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=True)


def _layer_norm(x: View, scale: Any, shift: Any = None, *, axis: int = -1, **settings: Any) -> View:
    x = dense.normalised(x, range(axis % x.rank, x.rank), settings.get("epsilon", 1e-5))
    return dense.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=False)


def _rms_norm(x: View, scale: Any, *, axis: int = -1, **settings: Any) -> View:
    over = range(axis % x.rank, x.rank)
    return dense.rms_norm(x, over, _unless_all(1, scale), settings.get("epsilon", 1e-5))


def _lrn(x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> View:
    if size % 2 == 0:
        raise Unsayable("an even window leans the other way from PyTorch's")
    constants = {"alpha": shortest(alpha), "beta": shortest(beta), "k": shortest(bias)}
    return windows.layer(LocalResponseNorm(size=size, alpha_over_size=True, **constants), x)


def _lp_norm(x: View, *, axis: int = -1, p: int = 2) -> View:
    if p == 2:
        return ax.over_axis(L2Norm(), x, axis)
    return divide(x, reductions.vector_norm(x, p, [axis], keep=True))


def _reduction(function: Rule) -> Rule:
    def rule(x: View, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        over = _numbers(axes)
        return function(x, over, bool(keepdims)) if over or not noop_with_empty_axes else x

    return rule


def _hard_sigmoid(x: View, *, alpha: float = 0.2, beta: float = 0.5) -> View:
    return elementwise.clamp(add(multiply(x, alpha), beta), 0, 1)


def _dropout(x: View, ratio: Any = 0, training_mode: Any = None, *, seed: int = 0) -> View:
    if any(_numbers(training_mode)):
        raise Unsayable("it is random in inference too")
    return apply(Dropout(p=scalar(ratio)), x) if ratio and scalar(ratio) else x


def _cast(x: View, *, to: int, **_: Any) -> View:
    if to not in REAL_TYPES:
        raise Unsayable("its result isn't of a floating-point type")
    return x


def _reshape(x: View, shape: Any, *, allowzero: int = 0) -> View:
    return reshape(x, [size or x.shape[axis] for axis, size in enumerate(_numbers(shape))])


def flatten(x: View, *, axis: int = 1) -> View:
    return reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def _slice(x: View, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> View:
    bounds = list(zip(_numbers(starts), _numbers(ends), strict=True))
    over, strides = _numbers(axes) or range(len(bounds)), _numbers(steps) or [1] * len(bounds)
    for (start, end), axis, step in zip(bounds, over, strides, strict=True):
        x = ax.sliced(x, axis, start, end, step)
    return x


def _split(x: View, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[View]:
    return ax.split(x, axis, _numbers(split) or -(-x.shape[axis] // num_outputs))


def _split_to_sequence(x: View, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if split is None:
        parts = ax.split(x, axis, 1)
        return ([part if keepdims else ax.without(part, [axis]) for part in parts],)
    return (ax.split(x, axis, _numbers(split) if split.shape else _numbers(split)[0]),)


def _pad(
    x: View, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> View:
    numbers = _numbers(pads)
    over = [axis % x.rank for axis in _numbers(axes) or range(x.rank)]
    pairs = dict(zip(over, zip(numbers, numbers[len(over) :], strict=False), strict=True))
    modes = {"constant": "zeros", "edge": "replicate", "wrap": "circular"}
    amounts = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    return windows.pad(x, amounts, modes.get(mode, mode), scalar(value) if value else 0)


def _depth_to_space(x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, _, height, width = x.shape
    cell = blocksize, blocksize
    channels, order = (
        ((-1, *cell), (1, 4, 2, 5, 3)) if mode == "CRD" else ((*cell, -1), (3, 4, 1, 5, 2))
    )
    x = reshape(x, (batch, *channels, height, width)).permuted((0, *order))
    return reshape(x, (batch, -1, height * blocksize, width * blocksize))


def _space_to_depth(x: View, *, blocksize: int) -> View:
    batch, channels, height, width = *x.shape[:2], *(size // blocksize for size in x.shape[2:])
    x = reshape(x, (batch, channels, height, blocksize, width, blocksize))
    return reshape(x.permuted((0, 3, 5, 1, 2, 4)), (batch, -1, height, width))


def _resize(x: View, roi: Any = None, scales: Any = None, sizes: Any = None, **how: Any) -> View:
    over = [axis % x.rank for axis in how.get("axes") or range(x.rank)]
    given = dict(zip(over, _numbers(sizes) or map(shortest, _numbers(scales)), strict=True))
    by_size = bool(_numbers(sizes))
    target: list[Any] = [
        given.get(axis, size if by_size else 1) for axis, size in enumerate(x.shape)
    ]
    if target[:2] != ([*x.shape[:2]] if by_size else [1, 1]):
        raise Unsayable("it resizes the batch or the channels")
    for name, usual in _PLAIN_RESIZE.items():
        if how.get(name, usual) != usual:
            raise Unsayable(f"its `{name}` is {how[name]}")
    size, scale = (target[2:], None) if by_size else (None, target[2:])
    mode, coordinates = how.get("mode", "nearest"), how.get(_COORDINATES, "half_pixel")
    if mode != "nearest":
        if coordinates not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            raise Unsayable(f"it interpolates between `{coordinates}` coordinates")
        mode = "bicubic" if mode == "cubic" else "linear"
        return windows.resize(x, size, scale, mode, coordinates == "align_corners")
    resized = windows.resize(x, size, scale, mode, False)
    rounding = how.get("nearest_mode", "round_prefer_floor")
    # Every convention but `floor` after a shift agrees on enlarging by a whole factor.
    is_whole = all(new % old == 0 for old, new in zip(x.shape, resized.shape, strict=True))
    is_centred = coordinates.endswith("half_pixel") and rounding.startswith("round")
    is_floored = rounding == "floor" and coordinates in ("asymmetric", "tf_half_pixel_for_nn")
    if (coordinates, rounding) == ("asymmetric", "floor") or (
        is_whole and (is_centred or is_floored)
    ):
        return resized
    raise Unsayable(f"it picks neighbours by `{coordinates}` coordinates and `{rounding}`")


_COORDINATES = "coordinate_transformation_mode"
_PLAIN_RESIZE = {
    "antialias": 0,
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "keep_aspect_ratio_policy": "stretch",
}


def old_resize(x: View, scales: Any, *, mode: str = "nearest") -> View:
    """`Upsample`, and `Resize` before opset 11."""
    return _resize(x, None, scales, mode=mode, nearest_mode="floor", **{_COORDINATES: "asymmetric"})


def _gather(x: Value, indices: Value, *, axis: int = 0) -> View:
    if isinstance(x, Const) or isinstance(indices, View):
        raise Unsayable("its indices depend on the input")
    return ax.taken(x, axis, indices.tensor)


def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> View:
    if batch_dims or indices.shape[-1] != 1:
        raise Unsayable("it indexes several axes at once")
    return _gather(
        x, indices.holding(indices.tensor[..., 0]) if isinstance(indices, Const) else indices
    )


def _scatter_nd(x: Value, indices: Value, part: Value, *, reduction: str = "none") -> Value:
    """As exporters write an assignment to a slice."""
    places = np.reshape(_numbers(indices), (-1, indices.shape[-1])) % x.shape[: indices.shape[-1]]
    box = [range(column.min(), column.max() + 1) for column in places.T]
    shape = (*map(len, box), *x.shape[len(box) :])
    every = np.indices(shape[: len(box)]).reshape(len(box), -1).T + places[0]
    if reduction != "none" or not np.array_equal(places, every):
        raise Unsayable("it does more than replace a slice")
    part = (
        reshape(part, shape) if isinstance(part, View) else part.holding(part.tensor.reshape(shape))
    )
    return ax.overwritten(x, part, dict(enumerate(box)))


def _scatter(
    x: Value, indices: Value, part: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """As exporters write an assignment to one position."""
    index = int(scalar(indices)) % x.shape[axis]
    if reduction != "none" or part.shape != replaced(x.shape, axis % len(x.shape), 1):
        raise Unsayable("it does more than replace a slice")
    return ax.overwritten(x, part, {axis: range(index, index + 1)})


def _layer(op: Op) -> Rule:
    return lambda x: apply(op, x)


def _provisional(function: Rule) -> Rule:
    return lambda *operands: elementwise.provisional(function, operands)


def _folding(function: Rule) -> Rule:
    return lambda *operands: reduce(function, operands)


RULES: dict[str, Rule] = {
    # Windows and weights
    "AveragePool": lambda x, count_include_pad=0, **window: windows.avg_pool(
        x, _slide(x, **window), bool(count_include_pad)
    ),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: windows.adaptive_pool(x, [1] * (x.rank - 2), largest=False),
    "GlobalMaxPool": lambda x: windows.adaptive_pool(x, [1] * (x.rank - 2), largest=True),
    "MatMul": lambda a, b: dense.matmul(_learned(a) or a, _learned(b) or b),
    "MaxPool": lambda x, storage_order=0, **window: windows.max_pool(x, _slide(x, **window)),
    # Norms
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
    # Activations
    "Abs": _layer(act.Abs()),
    "Celu": lambda x, alpha=1: multiply(apply(act.Elu(), divide(x, alpha)), alpha),
    "Clip": lambda x, min=None, max=None: elementwise.clamp(x, min, max),
    "Dropout": _dropout,
    "Elu": lambda x, alpha=1: apply(act.Elu(alpha=shortest(alpha)), x),
    "Gelu": lambda x, approximate="none": elementwise.gelu(x, approximate),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _layer(act.HardSwish()),
    "LeakyRelu": lambda x, alpha=0.01: apply(act.LeakyRelu(slope=shortest(alpha)), x),
    "LogSoftmax": lambda x, axis=-1: ax.over_axis(act.LogSoftmax(), x, axis),
    "Mish": _layer(act.Mish()),
    "PRelu": elementwise.prelu,
    "Relu": _layer(act.Relu()),
    "Selu": elementwise.selu,
    "Sigmoid": _layer(act.Sigmoid()),
    "Softmax": lambda x, axis=-1: ax.over_axis(act.Softmax(), x, axis),
    "Softplus": _layer(act.Softplus()),
    "Softsign": lambda x: divide(x, add(apply(act.Abs(), x), 1)),
    "Swish": lambda x, alpha=1: multiply(x, apply(act.Sigmoid(), multiply(x, alpha))),
    "Tanh": _layer(act.Tanh()),
    # Arithmetic
    "Add": add,
    "Div": divide,
    "Exp": _layer(Exp()),
    "Max": _folding(elementwise.maximum),
    "Mean": lambda *operands: divide(reduce(add, operands), len(operands)),
    "Min": _folding(elementwise.minimum),
    "Mul": multiply,
    "Neg": elementwise.negate,
    "Pow": power,
    "Reciprocal": lambda x: power(x, -1),
    "Sqrt": lambda x: power(x, 0.5),
    "Sub": elementwise.subtract,
    "Sum": _folding(add),
    # Steps of hand-written activations
    "Erf": _provisional(torch.erf),
    "Greater": _provisional(torch.gt),
    "GreaterOrEqual": _provisional(torch.ge),
    "Less": _provisional(torch.lt),
    "LessOrEqual": _provisional(torch.le),
    "Log": _provisional(torch.log),
    "Where": elementwise.where,
    # Reductions
    "ReduceL1": _reduction(lambda x, *over: reductions.vector_norm(x, 1, *over)),
    "ReduceL2": _reduction(lambda x, *over: reductions.vector_norm(x, 2, *over)),
    "ReduceMax": _reduction(partial(reductions.reduce, "max")),
    "ReduceMean": _reduction(partial(reductions.reduce, "mean")),
    "ReduceMin": _reduction(reductions.least),
    "ReduceSum": _reduction(partial(reductions.reduce, "sum")),
    "ReduceSumSquare": _reduction(lambda x, *over: reductions.reduce("sum", power(x, 2), *over)),
    # Layout
    "Cast": _cast,
    "Concat": lambda *parts, axis: ax.concat(parts, axis),
    "DepthToSpace": _depth_to_space,
    "Expand": lambda x, shape: x.expanded(np.broadcast_shapes(x.shape, _numbers(shape))),
    "Flatten": flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "SequenceAt": lambda parts, position: parts[_numbers(position)[0]],
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: ax.without(x, _numbers(axes) or range(1, x.rank)),
    "Tile": lambda x, repeats: ax.tiled(x, _numbers(repeats)),
    "Transpose": lambda x, perm=(): x.permuted(perm or range(x.rank)[::-1]),
    "Unsqueeze": lambda x, axes: ax.with_axes(x, _numbers(axes)),
    "Upsample": old_resize,
}
