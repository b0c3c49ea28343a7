"""Convolutions, pools, padding and resizing."""

from functools import partial
from math import prod
from typing import Any

from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import windows
from archspec.importers.rules.elementwise import multiply
from archspec.importers.rules.windows import Maxima, Slide
from archspec.importers.torch.aten.table import Ints, listed, rule, rules


def _each(values: int | Ints, rank: int) -> list[int]:
    given = listed(values)
    return given * rank if len(given) == 1 else given


def _slide(kernel: Ints, stride: Ints, padding: Ints | str, dilation: int | Ints) -> Slide:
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


@rule("im2col")
def _im2col(x: View, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> View:
    patches = windows.patches(x, _slide(_each(kernel, 2), stride, padding, dilation))
    return reshape(patches, (*patches.shape[:2], -1))


@rule("col2im")
def _col2im(x: View, size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> View:
    slide, size = _slide(_each(kernel, 2), stride, padding, dilation), _each(size, 2)
    axes = zip(size, slide.kernel, slide.dilation, _each(padding, 2), slide.stride, strict=True)
    counts = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in axes]
    return windows.overlaid(reshape(x, (*x.shape[:2], *counts)), slide, size)


def _max_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> tuple[View, Maxima]:
    stride, padding, dilation, ceil = settings
    slide = _slide(_each(kernel, rank), stride, padding, dilation)._replace(ceil=ceil)
    return windows.max_pool(x, slide), Maxima(x, slide)


def _avg_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> View:
    stride, padding, ceil, counts_padding = settings[:4]
    divisor = settings[4] if rank > 1 else None
    slide = _slide(_each(kernel, rank), stride, padding, 1)._replace(ceil=ceil)
    if divisor is None:
        return windows.avg_pool(x, slide, counts_padding)
    if ceil:
        raise Inexpressible("it has both `ceil_mode` and `divisor_override`")
    return multiply(windows.avg_pool(x, slide, True), prod(slide.kernel) / divisor)


def _adaptive(rank: int, largest: bool, x: View, size: Ints) -> tuple[View, Inexpressible]:
    pooled = windows.adaptive_pool(x, _each(size, rank), largest=largest)
    return pooled, Inexpressible("it reads the indices of an adaptive pool")


def _resize(fields: dict[str, Any], x: View, size: Any, *settings: Any) -> View:
    """Only modes that interpolate have `align_corners`."""
    given: Any = (False, *settings) if fields["mode"] == "nearest" else settings
    corners, scale = given[:2]
    others = {name: value for name, value in fields.items() if name != "mode"}
    resized = windows.resize(x, size, scale, fields["mode"], corners, **others)
    if "rounding" in fields and scale and all(float(each).is_integer() for each in scale):
        return windows.resize(x, size, scale, "nearest", False)
    return resized


@rule("pad")
def _pad(x: View, amounts: Ints, mode: str, fill: float | None) -> View:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    pairs += [(0, 0)] * (x.rank - len(pairs))
    return windows.pad(x, pairs[::-1], "zeros" if mode == "constant" else mode, fill or 0)


_EXACT = {"mode": "nearest", "coordinates": "half_pixel", "rounding": "half_up"}

for _n, _linear in (1, "linear"), (2, "bilinear"), (3, "trilinear"):
    rules(
        {
            f"max_pool{_n}d max_pool{_n}d_with_indices": partial(_max_pool, _n),
            f"max_unpool{_n}d": lambda x, maxima, *_: windows.max_unpool(x, maxima),
            f"avg_pool{_n}d": partial(_avg_pool, _n),
            f"adaptive_avg_pool{_n}d": partial(_adaptive, _n, False),
            f"adaptive_max_pool{_n}d": partial(_adaptive, _n, True),
            f"adaptive_max_pool{_n}d_with_indices": partial(_adaptive, _n, True),
            f"upsample_nearest{_n}d": partial(_resize, {"mode": "nearest"}),
            f"_upsample_nearest_exact{_n}d": partial(_resize, _EXACT),
            f"upsample_{_linear}{_n}d": partial(_resize, {"mode": "linear"}),
        }
    )
rules(
    {
        "constant_pad_nd": lambda x, amounts, fill: _pad(x, amounts, "constant", fill),
        "upsample_bicubic2d": partial(_resize, {"mode": "bicubic"}),
        "_upsample_bicubic2d_aa": partial(_resize, {"mode": "bicubic", "antialias": True}),
        "_upsample_bilinear2d_aa": partial(_resize, {"mode": "linear", "antialias": True}),
    }
)
