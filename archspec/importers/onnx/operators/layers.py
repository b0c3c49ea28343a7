"""The ONNX operators that have windows or weights, in the manner of `table`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import apply_layer
from archspec.importers.core.terms import Const, Inexpressible, shortest
from archspec.importers.core.views import CHANNELS, Value, View
from archspec.importers.onnx.constants import names_parameter
from archspec.importers.onnx.shape_arithmetic import numbers_in
from archspec.importers.rules import axes as ax
from archspec.importers.rules import convs, elementwise, linear, norms, pools, reductions, sampling
from archspec.importers.rules.einsum import einsum
from archspec.importers.rules.elementwise import add, apply, divide, multiply, power
from archspec.importers.rules.pools import PoolIndices
from archspec.importers.rules.windows import SlidingWindow
from archspec.ops.activation import Abs
from archspec.ops.arithmetic import L2Norm
from archspec.ops.norm import LocalResponseNorm
from archspec.ops.window import span_of, split


def learned(value: Any) -> Any:
    """A constant marked as a weight that trains; any other value as it is."""
    return replace(value, learned=True) if isinstance(value, Const) else value


def add_or_bias(a: Any, b: Any) -> View:
    """`Add`. A constant for each channel is a bias, after a layer that has only a weight."""
    x, other = (a, b) if isinstance(a, View) else (b, a)
    weights = x.term.weights if isinstance(x, View) else {}
    lacks_bias = weights.keys() == {"weight"} and weights["weight"].learned and x.term.inputs
    return add(x, learned(other)) if lacks_bias and _is_per_channel(other, x) else add(a, b)


def multiply_or_scale(a: Any, b: Any) -> View:
    """`Mul`. A constant for each channel is a weight, after a norm that lacks one."""
    x, other = (a, b) if isinstance(a, View) else (b, a)
    is_bare_norm = isinstance(x, View) and x.term.op.family == "norm" and not x.term.weights
    is_weight = is_bare_norm and _is_per_channel(other, x)
    return multiply(x, learned(other)) if is_weight else multiply(a, b)


def _is_per_channel(value: object, x: View) -> bool:
    if not isinstance(value, Const) or (value.tensor.numel(),) != x.term.shape[:1]:
        return False
    varying = [x.axes[axis] for axis in range(-min(value.rank, x.rank), 0) if value.shape[axis] > 1]
    return all(atom.axis == CHANNELS for atoms in varying for atom in atoms)


def _unless_all(number: float, value: Value | None) -> Value | None:
    """A weight, or None if it is all `number`, as exporters fill in for one that was absent."""
    if not isinstance(value, Const) or names_parameter(value.origin):
        return value
    return None if (value.tensor == number).all() else learned(value)


def _slide(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> SlidingWindow:
    """The window of a conv or a pool, from the node's attributes."""
    rank = len(kernel_shape)
    slide = SlidingWindow(kernel_shape, strides or [1] * rank, dilations or [1] * rank, None)
    if auto_pad == "SAME_UPPER":
        return slide
    if auto_pad == "SAME_LOWER":
        return slide._replace(padding=[pair[::-1] for pair in slide.same(x.shape[1:])])
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    return slide._replace(padding=padding, ceil=bool(ceil_mode) and auto_pad != "VALID")


def _conv(x: Value, w: Value, b: Any = None, *, group: int = 1, **window: Any) -> View:
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    if window.get("auto_pad") == "SAME_LOWER" and max(slide.stride) > 1:
        axes = zip(x.shape[2:], slide.kernel, slide.dilation, slide.stride, strict=True)
        totals = [
            traced_sizes.maximum(span_of(k, d) - 1 - (size - 1) % s, 0) for size, k, d, s in axes
        ]
        slide = slide._replace(padding=[split(total)[::-1] for total in totals])
    return convs.conv(x, learned(w), learned(b), slide, group)


def _conv_transpose(
    x: Value,
    w: Value,
    b: Any = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> View:
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    extra, mode = output_padding or [0] * len(slide.kernel), window.get("auto_pad", "")
    if output_shape or mode == "SAME_LOWER" or (mode == "SAME_UPPER" and any(extra)):
        old = traced_sizes.fixed(x.shape[2:])
        new = output_shape[-len(old) :] or [*map(operator.mul, old, slide.stride)]
        axes = zip(old, new, extra, slide.kernel, slide.dilation, slide.stride, strict=True)
        excess = [(size - 1) * s + e + span_of(k, d) - out for size, out, e, k, d, s in axes]
        pairs = [split(max(total, 0)) for total in excess]
        slide = slide._replace(padding=pairs if mode == "SAME_UPPER" else [x[::-1] for x in pairs])
        extra = [more - min(total, 0) for more, total in zip(extra, excess, strict=True)]
    return convs.conv_transpose(x, learned(w), learned(b), slide, group, extra)


def _avg_pool(x: View, *, count_include_pad: int = 0, **window: Any) -> View:
    slide = _slide(x, **window)
    if window.get("auto_pad", "").startswith("SAME") and max(slide.dilation) > 1:
        raise Inexpressible("runtimes disagree on `auto_pad` with dilations; give it `pads`")
    return pools.avg_pool(x, slide, bool(count_include_pad))


def _max_pool(x: View, *, storage_order: int = 0, **window: Any) -> tuple[View, PoolIndices]:
    slide = _slide(x, **window)
    return pools.max_pool(x, slide), PoolIndices(x, slide)


def _max_unpool(x: View, maxima: object, output_shape: Any = None, **window: Any) -> View:
    return pools.max_unpool(x, maxima)


def _lp_pool(x: View, *, p: float = 2, **window: Any) -> View:
    if window.get("ceil_mode"):
        raise Inexpressible("it rounds its size up")
    slide = _slide(x, **window)
    mean = pools.avg_pool(power(apply(Abs(), x), p), slide, counts_padding=True)
    return power(multiply(mean, traced_sizes.product(slide.kernel)), 1 / p)


def _matmul(a: Value, b: Value) -> View:
    return linear.matmul(*(learned(x) if x.rank <= 2 else x for x in (a, b)))


def _gemm(a: Value, b: Value, c: Any = None, **settings: Any) -> View:
    a, b = (
        ax.transposed(x) if settings.get(flag) else x for x, flag in ((a, "transA"), (b, "transB"))
    )
    product = multiply(_matmul(a, b), settings.get("alpha", 1))
    return add(product, elementwise.times(learned(c), settings.get("beta", 1))) if c else product


def _batch_norm(x: View, scale: Any, shift: Any, mean: Any, variance: Any, **settings: Any) -> View:
    if settings.get("training_mode"):
        raise Inexpressible("it uses the batch's statistics; export the model in eval mode")
    weights = {"weight": _unless_all(1, scale), "bias": _unless_all(0, shift)}
    weights |= {"running_mean": mean, "running_var": variance}
    momentum = 1 - shortest(settings.get("momentum", 0.9))
    return norms.batch_norm(x, weights, settings.get("epsilon", 1e-5), momentum)


def _rescaled(x: View, scale: Any, shift: Any, *, by_channel: bool) -> View:
    return norms.rescaled(x, _unless_all(1, scale), _unless_all(0, shift), by_channel=by_channel)


def _instance_norm(x: View, scale: Any, shift: Any, *, epsilon: float = 1e-5) -> View:
    return _rescaled(norms.normalised(x, range(2, x.rank), epsilon), scale, shift, by_channel=True)


def _group_norm(x: View, scale: Any, shift: Any, *, num_groups: int, **settings: Any) -> View:
    repeats = x.shape[1] // scale.shape[0]  # Opset 18 has one for each group.
    scale, shift = (w.holding(w.tensor.repeat_interleave(repeats)) for w in (scale, shift))
    x = norms.group_norm(x, num_groups, settings.get("epsilon", 1e-5))
    return _rescaled(x, scale, shift, by_channel=True)


def _layer_norm(
    x: View, scale: Any, shift: Any = None, *, axis: int = -1, num_outputs: int, **settings: Any
) -> list[View]:
    """`LayerNormalization`, whose further outputs are the mean and one over the deviation."""
    over, epsilon = range(axis % x.rank, x.rank), settings.get("epsilon", 1e-5)
    results = [_rescaled(norms.normalised(x, over, epsilon), scale, shift, by_channel=False)]
    if num_outputs > 1:
        mean, variance = (reductions.reduce(each, x, over, keep=True) for each in ("mean", "var"))
        results += [mean, power(add(variance, epsilon), -0.5)]
    return results


def _rms_norm(x: View, scale: Any, *, axis: int = -1, **settings: Any) -> View:
    over = range(axis % x.rank, x.rank)
    return norms.rms_norm(x, over, _unless_all(1, scale), settings.get("epsilon", 1e-5))


def _lrn(x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> View:
    if size % 2 == 0:
        raise Inexpressible("an even window leans the other way from PyTorch's")
    constants = {"alpha": shortest(alpha), "beta": shortest(beta), "k": shortest(bias)}
    return apply_layer(LocalResponseNorm(size=size, alpha_over_size=True, **constants), x)


def _lp_norm(x: View, *, axis: int = -1, p: int = 2) -> View:
    if p == 2:
        return ax.on_axis(L2Norm, x, axis)
    return divide(x, reductions.vector_norm(x, p, [axis], keep=True))


def _deform_conv(
    x: View, w: Value, offsets: Value, b: Any = None, mask: Any = None, **window: Any
) -> View:
    groups = window.pop("group", 1)
    window.pop("offset_group", None)  # The offsets' channels tell.
    window["kernel_shape"] = w.shape[2:]
    slide = _slide(x, **window)
    return sampling.deform_conv(x, learned(w), learned(b), offsets, mask, slide, groups)


def _grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> View:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)  # Opset 20 renamed them.
    return sampling.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


def _affine_grid(theta: View, size: Any, *, align_corners: int = 0) -> View:
    return sampling.affine_grid(theta, numbers_in(size), bool(align_corners))


RULES: dict[str, Callable[..., Any]] = {
    # Windows
    "AveragePool": _avg_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda x: pools.adaptive_pool(x, [1] * (x.rank - 2), largest=False),
    "GlobalLpPool": lambda x, p=2: reductions.vector_norm(x, p, range(2, x.rank), keep=True),
    "GlobalMaxPool": lambda x: pools.adaptive_pool(x, [1] * (x.rank - 2), largest=True),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    # Sampling
    "AffineGrid": _affine_grid,
    "DeformConv": _deform_conv,
    "GridSample": _grid_sample,
    # Products
    "Einsum": lambda *operands, equation: einsum(equation, operands),
    "Gemm": _gemm,
    "MatMul": _matmul,
    # Norms
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
}
