"""PyTorch's convolutions, pools, padding and resizing."""

from functools import partial
from math import prod
from typing import Any

from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import convs, pools, sampling
from archspec.importers.rules.constants import known
from archspec.importers.rules.elementwise import multiply
from archspec.importers.rules.padding import pad
from archspec.importers.rules.pools import PoolIndices
from archspec.importers.rules.windows import SlidingWindow
from archspec.importers.torch.aten.table import Ints, listed, rule, rules


def _per_axis(values: int | Ints, rank: int) -> list[int]:
    given = listed(values)
    return given * rank if len(given) == 1 else given


def _window(kernel: Ints, stride: Ints, padding: Ints | str, dilation: int | Ints) -> SlidingWindow:
    """A window from PyTorch's arguments. An empty stride means the kernel's size."""
    rank = len(kernel)
    window = SlidingWindow(
        kernel, _per_axis(stride or kernel, rank), _per_axis(dilation, rank), None
    )
    if padding == "same":
        return window
    amounts = _per_axis(0 if isinstance(padding, str) else padding, rank)
    return window._replace(padding=[(amount, amount) for amount in amounts])


@rule("conv1d conv2d conv3d")
def _conv(x: View, w: Value, b: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> View:
    return convs.conv(x, w, b, _window(w.shape[2:], stride, padding, dilation), groups)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(x: View, w: Value, b: Any, *settings: Any) -> View:
    stride, padding, extra, groups, dilation = settings
    window = _window(w.shape[2:], stride, padding, dilation)
    return convs.conv_transpose(x, w, b, window, groups, _per_axis(extra, x.rank - 2))


@rule("convolution _convolution")
def _convolution(x: View, w: Value, b: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = settings[:6]
    if transposed:
        return _conv_transpose(x, w, b, stride, padding, extra, groups, dilation)
    return _conv(x, w, b, stride, padding, dilation, groups)


@rule("deform_conv2d", python=True)
def _deform_conv(x: View, w: Value, offsets: Value, mask: Value, b: Value, *settings: Any) -> View:
    """torchvision's operator, which is given zeros for a mask or a bias that there isn't."""
    window = _window(w.shape[2:], settings[:2], settings[2:4], settings[4:6])
    groups, _, has_mask = settings[6:]
    constant = known(b)
    has_bias = not constant or constant.learned or constant.origin or constant.tensor.any()
    bias = b if has_bias else None
    return sampling.deform_conv(x, w, bias, offsets, mask if has_mask else None, window, groups)


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> View:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return sampling.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


@rule("im2col")
def _im2col(x: View, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> View:
    patches = convs.im2col(x, _window(_per_axis(kernel, 2), stride, padding, dilation))
    return reshape(patches, (*patches.shape[:2], -1))


@rule("col2im")
def _col2im(x: View, size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> View:
    window, size = _window(_per_axis(kernel, 2), stride, padding, dilation), _per_axis(size, 2)
    axes = zip(
        size, window.kernel, window.dilation, _per_axis(padding, 2), window.stride, strict=True
    )
    counts = [
        (length + 2 * margin - spacing * (width - 1) - 1) // step + 1
        for length, width, spacing, margin, step in axes
    ]
    return convs.col2im(reshape(x, (*x.shape[:2], *counts)), window, size)


def _max_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> tuple[View, PoolIndices]:
    stride, padding, dilation, ceil = settings
    window = _window(_per_axis(kernel, rank), stride, padding, dilation)._replace(ceil=ceil)
    return pools.max_pool(x, window), PoolIndices(x, window)


def _avg_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> View:
    stride, padding, ceil, counts_padding = settings[:4]
    divisor = settings[4] if rank > 1 else None
    window = _window(_per_axis(kernel, rank), stride, padding, 1)._replace(ceil=ceil)
    if divisor is None:
        return pools.avg_pool(x, window, counts_padding)
    if ceil:
        raise Inexpressible("it has both `ceil_mode` and `divisor_override`")
    return multiply(pools.avg_pool(x, window, True), prod(window.kernel) / divisor)


def _adaptive(rank: int, largest: bool, x: View, size: Ints) -> tuple[View, Inexpressible]:
    pooled = pools.adaptive_pool(x, _per_axis(size, rank), largest=largest)
    return pooled, Inexpressible("it reads the indices of an adaptive pool")


def _nearest(x: View, size: Any, scale: Any, *_: Any) -> View:
    return pools.resize(x, size, scale, "nearest", False)


def _nearest_exact(x: View, size: Any, scale: Any, *_: Any) -> View:
    if scale and all(float(factor).is_integer() for factor in scale):
        return _nearest(x, size, scale)  # With whole factors, the two modes pick the same.
    fields = {"coordinates": "half_pixel", "rounding": "half_up"}
    return pools.resize(x, size, scale, "nearest", False, **fields)


def _interpolate(
    mode: str, x: View, size: Any, corners: bool, scale: Any, *_: Any, **fields: Any
) -> View:
    return pools.resize(x, size, scale, mode, corners, **fields)


@rule("pad")
def _pad(x: View, amounts: Ints, mode: str, fill: float | None) -> View:
    """PyTorch lists the amounts from the last axis back."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    pairs += [(0, 0)] * (x.rank - len(pairs))
    return pad(x, pairs[::-1], "zeros" if mode == "constant" else mode, fill or 0)


for _n, _linear in (1, "linear"), (2, "bilinear"), (3, "trilinear"):
    rules(
        {
            f"max_pool{_n}d max_pool{_n}d_with_indices": partial(_max_pool, _n),
            f"max_unpool{_n}d": lambda x, maxima, *_: pools.max_unpool(x, maxima),
            f"avg_pool{_n}d": partial(_avg_pool, _n),
            f"adaptive_avg_pool{_n}d": partial(_adaptive, _n, False),
            f"adaptive_max_pool{_n}d": partial(_adaptive, _n, True),
            f"adaptive_max_pool{_n}d_with_indices": partial(_adaptive, _n, True),
            f"upsample_nearest{_n}d": _nearest,
            f"_upsample_nearest_exact{_n}d": _nearest_exact,
            f"upsample_{_linear}{_n}d": partial(_interpolate, "linear"),
        }
    )
rules(
    {
        "affine_grid_generator": sampling.affine_grid,
        "constant_pad_nd": lambda x, amounts, fill: _pad(x, amounts, "constant", fill),
        "upsample_bicubic2d": partial(_interpolate, "bicubic"),
        "_upsample_bicubic2d_aa": partial(_interpolate, "bicubic", antialias=True),
        "_upsample_bilinear2d_aa": partial(_interpolate, "linear", antialias=True),
    }
)
