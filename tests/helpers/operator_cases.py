"""One row for each way to use an operator. Adding an operator takes its class and a row here.

A row has the layer's fields, the numbers of spatial axes that it works with, and a reference that
computes it from the input `x` and the built layer `m` without archspec. `other` is a second value:
the input's tanh, or for `like` the input max-pooled to a smaller size.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from references import adaptive, conv, conv_transpose, lrn, pad, per_channel, pool, smaller

ALL, SPATIAL = (0, 1, 2, 3), (1, 2, 3)


class Case(NamedTuple):
    fields: str
    ranks: tuple[int, ...]
    reference: Callable
    dynamic: bool = True


def same(function):
    return Case("", ALL, lambda x, m: function(x))


def unchanged(fields, ranks=ALL):
    return Case(fields, ranks, lambda x, m: x)


def resized(mode, **options):
    def reference(x, m):
        name = ("linear", "bilinear", "trilinear")[x.ndim - 3] if mode == "linear" else mode
        return F.interpolate(x, mode=name, **options)

    return reference


def layer_norm(x, m):
    normal = (x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt()
    return normal * per_channel(m.weight, x) + per_channel(m.bias, x)


def centre(x, sizes):
    starts = [(have - size) // 2 for have, size in zip(x.shape[2:], sizes, strict=True)]
    return x[(..., *(slice(at, at + size) for at, size in zip(starts, sizes, strict=True)))]


def shuffled(x, m):
    rank = x.ndim - 2
    out = x.new_zeros(len(x), x.shape[1] // 2**rank, *(2 * size for size in x.shape[2:]))
    for cell in range(2**rank):
        out[(..., *corner(cell, rank))] = x[:, cell :: 2**rank]
    return out


def unshuffled(x, m):
    rank = x.ndim - 2
    return torch.stack([x[(..., *corner(cell, rank))] for cell in range(2**rank)], 2).flatten(1, 2)


def corner(cell, rank):
    return [slice(int(bit), None, 2) for bit in f"{cell:0{rank}b}"]


def convolved(fields, ranks=SPATIAL, **options):
    return Case(fields, ranks, lambda x, m: conv(x, m.weight, m.bias, **options))


def transposed(fields, **options):
    return Case(fields, SPATIAL, lambda x, m: conv_transpose(x, m.weight, m.bias, **options))


def pools(kind, ceil=True):
    rows = {
        "kernel: 2": {"kernel": 2},
        "kernel: 3, stride: 2, padding: 1": {"kernel": 3, "stride": 2, "padding": 1},
        "kernel: 3, stride: 2, padding: same": {"kernel": 3, "stride": 2, "padding": "same"},
        "kernel: 4, stride: 1, padding: same": {"kernel": 4, "stride": 1, "padding": "same"},
        "kernel: 3, stride: 1, padding: full": {"kernel": 3, "stride": 1, "padding": "full"},
        "kernel: 3, stride: 3, padding: causal, round: floor": {"kernel": 3, "padding": "causal"},
    }
    if ceil:
        for padding in 0, 1, 2:
            fields = f"kernel: 3, stride: 3, padding: {padding}, round: ceil"
            rows[fields] = {"kernel": 3, "padding": padding, "ceil": True}
    return [
        Case(fields, SPATIAL, lambda x, m, options=options: pool(x, kind, **options))
        for fields, options in rows.items()
    ]


CASES = {
    "conv": [
        convolved("out: 6, kernel: 3"),
        convolved("out: 6, kernel: 3, stride: 2, padding: half", stride=2, padding="half"),
        convolved("out: 6, kernel: 4, stride: 3, padding: same", stride=3, padding="same"),
        convolved("out: 6, kernel: 2, dilation: 3, padding: same", dilation=3, padding="same"),
        convolved("out: 6, kernel: 3, padding: causal, groups: 2", padding="causal"),
        convolved("out: 16, kernel: 2, padding: full, groups: depthwise", padding="full"),
        convolved(
            "out: 2, kernel: [1, 3], padding: [[0, 1], 2], bias: false",
            (2,),
            padding=[(0, 1), (2, 2)],
        ),
        *(
            convolved(
                f"out: 3, kernel: {kernel}, stride: {stride}, padding: same, pad_mode: {mode}",
                stride=stride,
                padding="same",
                mode=mode,
            )
            for mode in ("reflect", "replicate", "circular")
            for kernel, stride in ((3, 1), (5, 2))
        ),
    ],
    "conv_transpose": [
        transposed("out: 3, kernel: 2, stride: 2", stride=2),
        transposed(
            "out: 4, kernel: 3, stride: 2, padding: 1, output_padding: 1, groups: 2",
            stride=2,
            crop=(1, 0),
            groups=2,
        ),
        transposed("out: 3, kernel: 3, stride: 2, padding: same", stride=2, crop=(0, 1)),
        transposed("out: 3, kernel: 1, stride: 3, padding: same", stride=3, crop=(0, -2)),
        transposed("out: 3, kernel: 2, dilation: 2, padding: causal", dilation=2, crop=(2, 0)),
        transposed("out: 3, kernel: 2, dilation: 3, output_padding: 2", dilation=3, crop=(0, -2)),
    ],
    "linear": [Case("out: 5", ALL, lambda x, m: x.flatten(1) @ m.weight.T + m.bias, False)],
    "maxpool": pools("max"),
    "avgpool": [
        *pools("mean"),
        Case(
            "kernel: 3, stride: 2, padding: 1, count_pad: false, round: ceil",
            SPATIAL,
            lambda x, m: pool(x, "mean", 3, 2, 1, ceil=True, count_pad=False),
        ),
        Case(
            "kernel: 3, stride: 2, padding: same, count_pad: true",
            SPATIAL,
            lambda x, m: pool(x, "mean", 3, 2, "same", count_pad=True),
        ),
    ],
    "medianpool": pools("median", ceil=False),
    "global_avgpool": [Case("", SPATIAL, lambda x, m: adaptive(x, 1, torch.mean))],
    "global_maxpool": [Case("", SPATIAL, lambda x, m: adaptive(x, 1, torch.amax))],
    "adaptive_avgpool": [
        Case(f"size: {n}", SPATIAL, lambda x, m, n=n: adaptive(x, n, torch.mean))
        for n in (2, 5, 13)
    ],
    "adaptive_maxpool": [
        Case(f"size: {n}", SPATIAL, lambda x, m, n=n: adaptive(x, n, torch.amax))
        for n in (2, 5, 13)
    ],
    "batchnorm": [
        Case(
            f"eps: 0.1, affine: {affine}",
            ALL,
            lambda x, m: F.batch_norm(x, m.running_mean, m.running_var, m.weight, m.bias, eps=0.1),
        )
        for affine in (True, False)
    ],
    "groupnorm": [
        Case("groups: 2", ALL, lambda x, m: F.group_norm(x, 2, m.weight, m.bias)),
        Case("groups: 2, affine: false, eps: 0.1", ALL, lambda x, m: F.group_norm(x, 2, eps=0.1)),
    ],
    "instancenorm": [
        Case("", SPATIAL, lambda x, m: F.instance_norm(x)),
        Case(
            "affine: true", SPATIAL, lambda x, m: F.instance_norm(x, None, None, m.weight, m.bias)
        ),
    ],
    "layernorm": [
        Case("", ALL, layer_norm),
        Case("affine: false", (0,), lambda x, m: F.layer_norm(x, [8])),
    ],
    "lrn": [
        Case("alpha: 0.3", SPATIAL, lambda x, m: lrn(x, 5, 0.3, 0.75, 2)),
        Case("size: 4, alpha: 0.3, k: 1, beta: 1", SPATIAL, lambda x, m: lrn(x, 4, 0.3, 1, 1)),
        Case("alpha: 2, alpha_over_size: true", SPATIAL, lambda x, m: lrn(x, 5, 0.4, 0.75, 2)),
    ],
    "relu": [same(F.relu)],
    "relu6": [same(F.relu6)],
    "leaky_relu": [same(F.leaky_relu), Case("slope: 0.3", ALL, lambda x, m: F.leaky_relu(x, 0.3))],
    "prelu": [
        Case(fields, ALL, lambda x, m: F.prelu(x, m.weight)) for fields in ("", "per_channel: true")
    ],
    "elu": [same(F.elu), Case("alpha: 2", ALL, lambda x, m: F.elu(x, 2))],
    "gelu": [
        same(F.gelu),
        Case("approximate: tanh", ALL, lambda x, m: F.gelu(x, approximate="tanh")),
    ],
    "silu": [same(F.silu)],
    "mish": [same(F.mish)],
    "hardswish": [same(F.hardswish)],
    "hardsigmoid": [same(F.hardsigmoid)],
    "sigmoid": [same(torch.sigmoid)],
    "tanh": [same(torch.tanh)],
    "softmax": [same(lambda x: x.softmax(1))],
    "log_softmax": [same(lambda x: x.log_softmax(1))],
    "abs": [same(torch.abs)],
    "identity": [unchanged("")],
    "dropout": [unchanged("p: 0.3")],
    "channel_dropout": [unchanged("")],
    "drop_path": [unchanged("p: 0.3")],
    "random_flip": [unchanged("", SPATIAL)],
    "random_rotate": [unchanged("degrees: 10", (2, 3))],
    "random_brightness": [unchanged("amount: 0.2")],
    "add": [Case("from: [input, other, input]", ALL, lambda x, m: 2 * x + x.tanh())],
    "sub": [Case("from: [other, input]", ALL, lambda x, m: x.tanh() - x)],
    "mul": [Case("from: [input, other]", ALL, lambda x, m: x * x.tanh())],
    "concat": [
        Case("from: [input, other]", ALL, lambda x, m: torch.cat([x, x.tanh()], 1)),
        Case(
            "from: [other, input], axis: width", (2, 3), lambda x, m: torch.cat([x.tanh(), x], -1)
        ),
    ],
    "affine": [
        Case("mul: 2, add: -1", ALL, lambda x, m: 2 * x - 1),
        Case(
            "add: [0, 1, 2, 3, 4, 5, 6, 7]", ALL, lambda x, m: x + per_channel(torch.arange(8), x)
        ),
    ],
    "normalize": [
        Case(
            "mean: 0.5, std: [1, 2, 3, 4, 5, 6, 7, 8]",
            ALL,
            lambda x, m: (x - 0.5) / per_channel(torch.arange(1, 9), x),
        )
    ],
    "layer_scale": [Case("init: 1e-6", ALL, lambda x, m: x * per_channel(m.weight, x))],
    "layer_bias": [
        Case(fields, ALL, lambda x, m: x + per_channel(m.bias, x))
        for fields in ("init: 0.5", "per_channel: false")
    ],
    "softplus": [same(F.softplus)],
    "exp": [same(torch.exp)],
    "pow": [Case("exponent: 3", ALL, lambda x, m: x**3)],
    "clamp": [
        Case("min: -1, max: 0.5", ALL, lambda x, m: x.clamp(-1, 0.5)),
        Case("max: 2", ALL, lambda x, m: x.clamp(max=2)),
    ],
    "div": [Case("from: [input, other]", ALL, lambda x, m: x / x.tanh())],
    "maximum": [Case("from: [input, other]", ALL, lambda x, m: x.maximum(x.tanh()))],
    "permute": [
        Case(f"order: {order}", (len(order) - 1,), lambda x, m: x.movedim(1, -1))
        for order in ([0], [1, 0], [1, 2, 0], [1, 2, 3, 0])
    ],
    "reduce": [
        Case("op: mean", ALL, lambda x, m: x.mean(1, True)),
        Case("op: max, axis: height", (2, 3), lambda x, m: x.amax(-2, True)),
        Case("op: sum, axis: length", (1,), lambda x, m: x.sum(2, True)),
    ],
    "l2norm": [same(lambda x: x / x.norm(dim=1, keepdim=True))],
    "flatten": [same(lambda x: x.flatten(1))],
    "reshape": [
        Case("shape: [2, -1, 2]", ALL, lambda x, m: x.reshape(len(x), 2, -1, 2)),
        Case("shape: [2, 2, 2]", (0,), lambda x, m: x.reshape(-1, 2, 2, 2)),
    ],
    "slice": [
        Case("start: 2, end: -1", ALL, lambda x, m: x[:, 2:-1]),
        Case("start: -5, step: 2, axis: width", (2, 3), lambda x, m: x[..., -5::2]),
    ],
    "channel_shuffle": [Case("groups: 2", ALL, lambda x, m: x[:, [0, 4, 1, 5, 2, 6, 3, 7]])],
    "pixel_shuffle": [Case("factor: 2", SPATIAL, shuffled)],
    "pixel_unshuffle": [Case("factor: 2", SPATIAL, unshuffled)],
    "pad": [
        *(
            Case(f"padding: 2, pad_mode: {mode}", SPATIAL, lambda x, m, mode=mode: pad(x, 2, mode))
            for mode in ("zeros", "reflect", "replicate", "circular")
        ),
        Case("channels: [1, 2]", ALL, lambda x, m: F.pad(x, (0, 0) * (x.ndim - 2) + (1, 2))),
        Case(
            "padding: [[0, 1], [2, 0]], pad_mode: reflect, channels: [1, 0]",
            (2,),
            lambda x, m: F.pad(F.pad(x, (2, 0, 0, 1), "reflect"), (0, 0, 0, 0, 1, 0)),
        ),
    ],
    "crop": [
        Case("size: 3", SPATIAL, lambda x, m: centre(x, [3] * (x.ndim - 2))),
        Case("like: small", SPATIAL, lambda x, m: centre(x, smaller(x))),
    ],
    "upsample": [
        *(
            Case(f"scale: {scale}, mode: {mode}", ranks, resized(mode, scale_factor=scale))
            for mode, ranks in (("nearest", SPATIAL), ("linear", SPATIAL), ("bicubic", (2,)))
            for scale in (2, 3, 1.25, 0.5)
        ),
        Case("size: 23", SPATIAL, resized("nearest", size=23)),
        Case("size: 1, mode: linear", SPATIAL, resized("linear", size=1)),
        Case(
            "scale: 2, mode: bilinear, align_corners: true",
            SPATIAL,
            resized("linear", scale_factor=2, align_corners=True),
        ),
        Case("like: small", SPATIAL, lambda x, m: F.interpolate(x, smaller(x))),
        Case(
            "like: small, mode: bicubic",
            (2,),
            lambda x, m: F.interpolate(x, smaller(x), mode="bicubic"),
        ),
    ],
}
