"""The table of PyTorch's operators, and those of them that have windows or weights."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

from archspec.importers.core.terms import Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import linear, windows
from archspec.importers.rules.elementwise import (
    multiply,
)
from archspec.importers.rules.windows import Slide

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[str, Rule] = {}
"""By name, without the overload or the underscore of an in-place form."""

Ints = Sequence[int]


def rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _each(values: int | Ints, rank: int) -> list[int]:
    given = listed(values)
    return given * rank if len(given) == 1 else given


def listed(values: int | Ints | None) -> list[int]:
    return [values] if isinstance(values, int) else list(values or ())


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


def _max_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> View:
    stride, padding, dilation, ceil = settings
    slide = _slide(_each(kernel, rank), stride, padding, dilation)
    return windows.max_pool(x, slide._replace(ceil=ceil))


def _avg_pool(rank: int, x: View, kernel: Ints, *settings: Any) -> View:
    stride, padding, ceil, counts_padding = settings[:4]
    divisor = settings[4] if rank > 1 else None
    slide = _slide(_each(kernel, rank), stride, padding, 1)._replace(ceil=ceil)
    if divisor is None:
        return windows.avg_pool(x, slide, counts_padding)
    if ceil:
        raise Inexpressible("it has both `ceil_mode` and `divisor_override`")
    return multiply(windows.avg_pool(x, slide, True), prod(slide.kernel) / divisor)


def _adaptive(rank: int, x: View, size: Ints, *, largest: bool) -> View:
    return windows.adaptive_pool(x, _each(size, rank), largest=largest)


def _with_indices(pool: Rule) -> Rule:
    return lambda *arguments: (pool(*arguments), Inexpressible("its indices are used"))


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
        raise Inexpressible("only by a whole factor is it the same as `nearest`")
    return resized


def _interpolate(mode: str, x: View, size: Any, corners: bool, scale: Any, *_: Any) -> View:
    return windows.resize(x, size, scale, mode, corners)


rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(partial(_interpolate, "linear"))
rule("upsample_bicubic2d")(partial(_interpolate, "bicubic"))


@rule("constant_pad_nd")
def _constant_pad(x: View, amounts: Ints, fill: float) -> View:
    return _pad(x, amounts, "constant", fill)


@rule("pad")
def _pad(x: View, amounts: Ints, mode: str, fill: float | None) -> View:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    pairs += [(0, 0)] * (x.rank - len(pairs))
    return windows.pad(x, pairs[::-1], "zeros" if mode == "constant" else mode, fill or 0)


@rule("batch_norm")
def _batch_norm(x: View, *settings: Any) -> View:
    scale, shift, mean, variance, uses_batch, momentum, eps = settings[:7]
    if uses_batch:
        raise Inexpressible("it uses the batch's statistics in eval mode too")
    weights = {"weight": scale, "bias": shift, "running_mean": mean, "running_var": variance}
    # A cumulative average is traced as a momentum of 0, which would never learn.
    return linear.batch_norm(x, weights, eps, momentum or 0.1)


@rule("_native_batch_norm_legit_no_training")
def _functional_batch_norm(x: View, *settings: Any) -> tuple[View]:
    return (_batch_norm(x, *settings[:4], False, *settings[4:]),)


@rule("instance_norm")
def _instance_norm(x: View, *settings: Any) -> Any:
    scale, shift, _, _, uses_input, _, eps = settings[:7]
    if not uses_input:
        return _batch_norm(x, *settings)
    return linear.rescaled(
        linear.normalised(x, range(2, x.rank), eps), scale, shift, by_channel=True
    )


@rule("group_norm")
def _group_norm(x: View, groups: int, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    return linear.rescaled(linear.group_norm(x, groups, eps), scale, shift, by_channel=True)


@rule("layer_norm")
def _layer_norm(x: View, shape: Ints, scale: Any, shift: Any, eps: float, *_: Any) -> View:
    x = linear.normalised(x, range(-len(shape), 0), eps)
    return linear.rescaled(x, scale, shift, by_channel=False)


@rule("rms_norm")
def _rms_norm(x: View, shape: Ints, scale: Any, eps: float | None) -> View:
    return linear.rms_norm(x, range(-len(shape), 0), scale, 2**-23 if eps is None else eps)
