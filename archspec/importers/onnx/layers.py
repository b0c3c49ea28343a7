"""The ONNX operators that have windows or weights, in the manner of `onnx_ops`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from archspec.importers.core.terms import Const, Inexpressible, shortest
from archspec.importers.core.views import Value, View
from archspec.importers.rules import axes as ax
from archspec.importers.rules import elementwise, linear, reductions, windows
from archspec.importers.rules.elementwise import add, divide, multiply, scalar
from archspec.importers.rules.windows import Slide
from archspec.ops.arithmetic import L2Norm
from archspec.ops.norm import LocalResponseNorm


def numbers_in(value: Any) -> list[Any]:
    if isinstance(value, View):
        raise Inexpressible("one of its settings depends on the input")
    return list(value.tensor.flatten().tolist() if isinstance(value, Const) else value or ())


def names_parameter(name: str) -> bool:
    return bool(re.search(r"(weight|bias|gamma\w*|beta|alpha|scale|gain|tau)$", name))


def _learned(value: Value | None) -> Value | None:
    return replace(value, learned=True) if isinstance(value, Const) else value


def _unless_all(number: float, value: Value | None) -> Value | None:
    """Exporters fill in ones and zeros where the source had no weight."""
    if not isinstance(value, Const) or names_parameter(value.origin):
        return value
    return None if (value.tensor == number).all() else _learned(value)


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
    return windows.conv(x, _learned(w) or w, _learned(b), slide, group)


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
        raise Inexpressible("its padding isn't given in `pads`")
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    filters = _learned(w) or w
    return windows.conv_transpose(x, filters, _learned(b), slide, group, output_padding)


def _gemm(a: Value, b: Value, c: Any = None, **settings: Any) -> View:
    def turned(value: Value, flag: str) -> Value:
        if not settings.get(flag):
            return value
        return value.swapped(0, 1) if isinstance(value, View) else value.holding(value.tensor.T)

    product = linear.matmul(turned(a, "transA"), _learned(turned(b, "transB")) or b)
    product = multiply(product, settings.get("alpha", 1))
    bias = _learned(c)
    return add(product, elementwise.times(bias, settings.get("beta", 1))) if bias else product


def _batch_norm(x: View, scale: Any, shift: Any, mean: Any, variance: Any, **settings: Any) -> View:
    if settings.get("training_mode"):
        raise Inexpressible("it uses the batch's statistics")
    weights = {"weight": _unless_all(1, scale), "bias": _unless_all(0, shift)}
    weights |= {"running_mean": mean, "running_var": variance}
    momentum = 1 - shortest(settings.get("momentum", 0.9))
    return linear.batch_norm(x, weights, settings.get("epsilon", 1e-5), momentum)


def _instance_norm(x: View, scale: Any, shift: Any, *, epsilon: float = 1e-5) -> View:
    x = linear.normalised(x, range(2, x.rank), epsilon)
    return linear.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=True)


def _group_norm(x: View, scale: Any, shift: Any, *, num_groups: int, **settings: Any) -> View:
    repeats = x.shape[1] // scale.shape[0]  # Opset 18 has one for each group.
    scale, shift = (w.holding(w.tensor.repeat_interleave(repeats)) for w in (scale, shift))
    x = linear.group_norm(x, num_groups, settings.get("epsilon", 1e-5))
    return linear.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=True)


def _layer_norm(x: View, scale: Any, shift: Any = None, *, axis: int = -1, **settings: Any) -> View:
    x = linear.normalised(x, range(axis % x.rank, x.rank), settings.get("epsilon", 1e-5))
    return linear.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=False)


def _rms_norm(x: View, scale: Any, *, axis: int = -1, **settings: Any) -> View:
    over = range(axis % x.rank, x.rank)
    return linear.rms_norm(x, over, _unless_all(1, scale), settings.get("epsilon", 1e-5))


def _lrn(x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> View:
    if size % 2 == 0:
        raise Inexpressible("an even window leans the other way from PyTorch's")
    constants = {"alpha": shortest(alpha), "beta": shortest(beta), "k": shortest(bias)}
    return windows.layer(LocalResponseNorm(size=size, alpha_over_size=True, **constants), x)


def _lp_norm(x: View, *, axis: int = -1, p: int = 2) -> View:
    if p == 2:
        return ax.over_axis(L2Norm(), x, axis)
    return divide(x, reductions.vector_norm(x, p, [axis], keep=True))


def _pad(
    x: View, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> View:
    numbers = numbers_in(pads)
    over = [axis % x.rank for axis in numbers_in(axes) or range(x.rank)]
    pairs = dict(zip(over, zip(numbers, numbers[len(over) :], strict=False), strict=True))
    modes = {"constant": "zeros", "edge": "replicate", "wrap": "circular"}
    amounts = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    return windows.pad(x, amounts, modes.get(mode, mode), scalar(value) if value else 0)


def _resize(x: View, roi: Any = None, scales: Any = None, sizes: Any = None, **how: Any) -> View:
    over = [axis % x.rank for axis in how.get("axes") or range(x.rank)]
    given = dict(zip(over, numbers_in(sizes) or map(shortest, numbers_in(scales)), strict=True))
    by_size = bool(numbers_in(sizes))
    target: list[Any] = [
        given.get(axis, size if by_size else 1) for axis, size in enumerate(x.shape)
    ]
    if target[:2] != ([*x.shape[:2]] if by_size else [1, 1]):
        raise Inexpressible("it resizes the batch or the channels")
    for name, usual in _PLAIN_RESIZE.items():
        if how.get(name, usual) != usual:
            raise Inexpressible(f"its `{name}` is {how[name]}")
    size, scale = (target[2:], None) if by_size else (None, target[2:])
    mode, coordinates = how.get("mode", "nearest"), how.get(_COORDINATES, "half_pixel")
    if mode != "nearest":
        if coordinates not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            raise Inexpressible(f"it interpolates between `{coordinates}` coordinates")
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
    raise Inexpressible(f"it picks neighbours by `{coordinates}` coordinates and `{rounding}`")


_COORDINATES = "coordinate_transformation_mode"
_PLAIN_RESIZE = {
    "antialias": 0,
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "keep_aspect_ratio_policy": "stretch",
}


def _old_resize(x: View, scales: Any, *, mode: str = "nearest") -> View:
    """`Upsample`, and `Resize` before opset 11."""
    return _resize(x, None, scales, mode=mode, nearest_mode="floor", **{_COORDINATES: "asymmetric"})


RULES: dict[str, Callable[..., Any]] = {
    # Windows and weights
    "AveragePool": lambda x, count_include_pad=0, **window: windows.avg_pool(
        x, _slide(x, **window), bool(count_include_pad)
    ),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: windows.adaptive_pool(x, [1] * (x.rank - 2), largest=False),
    "GlobalMaxPool": lambda x: windows.adaptive_pool(x, [1] * (x.rank - 2), largest=True),
    "MatMul": lambda a, b: linear.matmul(_learned(a) or a, _learned(b) or b),
    "MaxPool": lambda x, storage_order=0, **window: windows.max_pool(x, _slide(x, **window)),
    # Norms
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
    # Sizes
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _old_resize,
}
