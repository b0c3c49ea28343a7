"""The layers' definitions, written out slowly and without archspec."""

import math
from itertools import product

import numpy as np
import torch


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def smaller(x):
    """The sizes after an unpadded window of 4."""
    return [size - 3 for size in x.shape[2:]]


def each_axis(value, x):
    return list(value) if isinstance(value, list | tuple) else [value] * (x.ndim - 2)


def amounts(padding, size, span, stride):
    if isinstance(padding, tuple | list):
        return tuple(padding)
    total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
    words = {
        "valid": (0, 0),
        "same": (total // 2, total - total // 2),
        "half": ((span - 1) // 2,) * 2,
        "full": (span - 1,) * 2,
        "causal": (span - 1, 0),
    }
    return words.get(padding, (padding, padding))


def all_amounts(x, padding, spans, strides):
    axes = zip(each_axis(padding, x), x.shape[2:], spans, strides, strict=True)
    return [amounts(*axis) for axis in axes]


def padded(array, pairs, mode="zeros", fill=0.0):
    widths = [(0, 0), (0, 0), *pairs]
    if mode == "zeros":
        return np.pad(array, widths, constant_values=fill)
    return np.pad(array, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def pad(x, amount, mode):
    return torch.from_numpy(padded(x.numpy(), [(amount, amount)] * (x.ndim - 2), mode))


def conv(x, weight, bias, stride=1, padding=0, dilation=1, mode="zeros"):
    """A naive cross-correlation, one output position at a time."""
    weight, strides, dilations = weight.numpy(), each_axis(stride, x), each_axis(dilation, x)
    spans = [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    array = padded(x.double().numpy(), all_amounts(x, padding, spans, strides), mode)
    sizes = [(w - f) // s + 1 for w, f, s in zip(array.shape[2:], spans, strides, strict=True)]
    groups = x.shape[1] // weight.shape[1]
    filters = weight.reshape(groups, len(weight) // groups, -1)
    out = np.zeros((len(x), len(weight), *sizes))
    for at in np.ndindex(*sizes):
        axes = zip(at, strides, spans, dilations, strict=True)
        window = array[(..., *(slice(i * s, i * s + f, d) for i, s, f, d in axes))]
        sums = np.einsum("bgk,gok->bgo", window.reshape(len(x), groups, -1), filters)
        out[(..., *at)] = sums.reshape(len(x), -1)
    result = torch.from_numpy(out).float()
    return result if bias is None else result + per_channel(bias, x)


def conv_transpose(x, weight, bias, stride=1, dilation=1, crop=(0, 0), groups=1):
    """Each input position adds a copy of the kernel to the output."""
    spans = [dilation * (k - 1) + 1 for k in weight.shape[2:]]
    sizes = [(w - 1) * stride + f for w, f in zip(x.shape[2:], spans, strict=True)]
    out = torch.zeros(len(x), weight.shape[1] * groups, *(n + max(-crop[1], 0) for n in sizes))
    filters = weight.unflatten(0, (groups, -1))
    for at in np.ndindex(*x.shape[2:]):
        stamp = torch.einsum(
            "bgi,gio...->bgo...", x[(..., *at)].unflatten(1, (groups, -1)), filters
        )
        place = (
            slice(i * stride, i * stride + f, dilation) for i, f in zip(at, spans, strict=True)
        )
        out[(..., *place)] += stamp.flatten(1, 2)
    return out[(..., *(slice(crop[0], n - crop[1]) for n in sizes))] + per_channel(bias, x)


def window_starts(size, kernel, stride, pair, ceil):
    rounding = math.ceil if ceil else math.floor
    starts = [i * stride for i in range(rounding((size + sum(pair) - kernel) / stride) + 1)]
    return starts[:-1] if ceil and starts[-1] >= size + pair[0] else starts


def pool(x, kind, kernel, stride=None, padding=0, ceil=False, count_pad=None):
    kernels, strides = each_axis(kernel, x), each_axis(stride or kernel, x)
    pairs = all_amounts(x, padding, kernels, strides)
    counted = kind == "median" or (
        kind == "mean" and (padding != "same" if count_pad is None else count_pad)
    )
    array = padded(x.double().numpy(), pairs, fill=0 if counted else np.nan)
    axes = zip(x.shape[2:], kernels, strides, pairs, strict=True)
    starts = [window_starts(*axis, ceil and padding != "same") for axis in axes]
    statistic = {"max": np.nanmax, "mean": np.nanmean, "median": np.median}[kind]
    windows = (
        array[(..., *(slice(start, start + k) for start, k in zip(at, kernels, strict=True)))]
        for at in product(*starts)
    )
    values = [statistic(window.reshape(*x.shape[:2], -1), axis=-1) for window in windows]
    return torch.from_numpy(np.stack(values, -1)).float().reshape(*x.shape[:2], *map(len, starts))


def adaptive(x, bins, statistic):
    for axis, size in enumerate(x.shape[2:], 2):
        edges = [(i * size // bins, math.ceil((i + 1) * size / bins)) for i in range(bins)]
        x = torch.stack([statistic(x.narrow(axis, a, b - a), axis) for a, b in edges], axis)
    return x


def lrn(x, size, alpha, beta, k):
    neighbours = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha * torch.stack([(a**2).sum(1) for a in neighbours], 1)) ** beta
