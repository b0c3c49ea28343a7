"""One row for each way to use an operator. Adding an operator takes its class and a row here.

A row has the layer's fields, the numbers of spatial axes that it works with, and a reference that
computes it from the input `x` and the built layer `m` without archspec. `other` is a second value:
the input's tanh, or for `like` the input max-pooled to a smaller size. A row's `before` lists
further layers, and its `input` replaces the usual 8 channels of floats.
"""

from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import einops
import pytest
import torch
import torch.nn.functional as F
from references import (
    adaptive,
    attention,
    conv,
    conv_transpose,
    dilated_pool,
    lrn,
    onnx_resize,
    pad,
    per_channel,
    pool,
    position_table,
    recurrent,
    resize_symmetrically,
    sinusoids,
    smaller,
    tokens,
)

ALL, SPATIAL = (0, 1, 2, 3), (1, 2, 3)
SIZES = {0: [], 1: [10], 2: [8, 10], 3: [6, 8, 10]}
AXES = {0: [], 1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


class Case(NamedTuple):
    fields: str
    ranks: tuple[int, ...]
    reference: Callable
    dynamic: bool = True
    before: tuple[str, ...] = ()
    input: str = ""
    other_sizes: tuple[int, ...] = (1, 5)
    """By how much its input can grow."""


def is_refused_channels_last(case):
    """ONNX Runtime 1.21 moves the transposes around a bicubic resize, then refuses its own work."""
    return "bicubic" in case.fields and version("onnxruntime").startswith("1.21.")


def spec_for(keyword, case, rank, channels_last=False):
    """The spec of a row, in which the layer is called `layer`."""
    sizes = "".join(f", {axis}: {n}" for axis, n in zip(AXES[rank], SIZES[rank], strict=True))
    layers, fields = list(case.before), ", ".join(filter(None, ["name: layer", case.fields]))
    if "other" in case.fields:
        layers.append("tanh: {name: other, from: input}")
    if "small" in case.fields:
        layers.append("maxpool: {name: small, kernel: 4, stride: 1, from: input}")
        fields += "" if "from" in case.fields else ", from: input"
    layers.append(f"{keyword}: {{{fields}}}")
    if keyword in (
        "parameter",
        "fill",
    ):  # These ignore the input's values, which would prove nothing.
        layers.append("mul: [prev, input]")
    if keyword == "compare":  # A mask alone has no gradient.
        layers.append("mul: [prev, input]")
    if keyword == "grid":
        layers += ["slice: {from: input, end: 1}", "mul: [prev, layer]"]
    shape = case.input or f"{{channels: 8{sizes}{', layout: channels_last' * channels_last}}}"
    return f"input: {shape}\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers)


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
        *(
            Case(fields, SPATIAL, lambda x, m, options=options: pool(x, kind, **options))
            for fields, options in rows.items()
        ),
        Case(
            "kernel: 3, stride: 1, dilation: 2, padding: 2",
            SPATIAL,
            lambda x, m: dilated_pool(x, kind, 3, 2, 2),
        ),
    ]


def attending(fields, ranks=SPATIAL, sources=lambda x: [x], before=(), heads=2, **options):
    def reference(x, m):
        mask = options["mask"](x) if "mask" in options else None
        return attention(m, sources(x), heads, **(options | {"mask": mask}))

    return Case(f"heads: {heads}, {fields}".strip(", "), ranks, reference, before=before)


def sampling(fields, ranks=(2, 3), **options):
    """The grid is a part of the input, halved, so some of its points lie outside."""

    def reference(x, m):
        grid = x[:, : x.ndim - 2, ..., 1:].movedim(1, -1) / 2
        return F.grid_sample(x, grid, **({"align_corners": False} | options))

    fields = f"from: [input, prev], {fields}".strip(", ")
    halved = "slice: {axis: width, start: 1}", "affine: {mul: 0.5}"
    return [
        Case(fields, (rank,), reference, before=(f"slice: {{end: {rank}}}", *halved))
        for rank in ranks
    ]


def deforming(fields, taps, masked=False, pad=lambda x: x, **options):
    """The offsets and the mask are the input's channels over again, at the result's positions."""
    stride = options.get("stride", 1)

    def reference(x, m):
        from torchvision.ops import deform_conv2d

        offsets = x[:, torch.arange(2 * taps) % 8, ::stride, ::stride]
        mask = offsets[:, :taps].sigmoid() if masked else None
        return deform_conv2d(pad(x), offsets, m.weight, m.bias, mask=mask, **options)

    before = (
        f"maxpool: {{kernel: 1, stride: {stride}, round: floor}}",
        f"gather: {{name: offsets, indices: {[n % 8 for n in range(2 * taps)]}}}",
        *((f"slice: {{end: {taps}}}", "sigmoid: {name: mask}") if masked else ()),
    )
    inputs = "input, offsets, mask" if masked else "input, offsets"
    return Case(f"from: [{inputs}], {fields}", (2,), reference, before=before)


def padded_to_halve(x):
    """TensorFlow's `same`, for a kernel of 3 and a stride of 2."""
    return F.pad(x, [side for size in x.shape[:1:-1] for side in (size % 2, 1)])


def spread(x, like):
    return x * torch.ones_like(like)


def resized_as_onnx(fields, **attributes):
    return Case(fields, (1, 2), lambda x, m: onnx_resize(x, **attributes))


def spectral(m, dim=0):
    matrix = m.weight_orig.transpose(0, dim).flatten(1)
    return m.weight_orig / (m.weight_u @ matrix @ m.weight_v)


def positions(x):
    return tuple(range(2, x.ndim))


def grn(x, m):
    lengths = x.square().sum(positions(x), True).sqrt()
    shares = lengths / (lengths.mean(1, True) + 1e-6)
    return x + per_channel(m.weight, x) * x * shares + per_channel(m.bias, x)


def unpooled(x, m):
    pool, unpool = (getattr(F, f"max_{name}{x.ndim - 2}d") for name in ("pool", "unpool"))
    values, indices = pool(x, 2, return_indices=True)
    return unpool(values.tanh(), indices, 2, output_size=x.shape[2:])


def grid(x, axis):
    planes = torch.meshgrid([axis(size) for size in x.shape[2:]], indexing="ij")
    return x[:, :1] * torch.stack(planes[::-1])


def with_sinusoids(x, order):
    planes = torch.meshgrid([torch.arange(size) for size in x.shape[2:]], indexing="ij")
    tables = [sinusoids(plane, x.shape[1] // len(planes), order) for plane in planes]
    return x + torch.cat(tables, -1).movedim(-1, 0)


def with_class_token(x, token):
    return torch.cat([token.expand(len(x), -1, -1), tokens(x)], 1)


POSITIVE = ("softplus",)
IDS = "{length: 10, dtype: int}"


CASES = {
    "conv": [
        Case(
            "out: 6, kernel: 3, stride: 2, padding: same, reparam: spectral, init: orthogonal",
            SPATIAL,
            lambda x, m: conv(x, spectral(m), m.bias, stride=2, padding="same"),
        ),
        Case(
            "out: 6, kernel: 3, reparam: weight, init: kaiming_out",
            SPATIAL,
            lambda x, m: conv(x, torch._weight_norm(m.weight_v, m.weight_g), m.bias),
        ),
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
        Case(
            "out: 3, kernel: 2, reparam: spectral",
            (2,),
            lambda x, m: F.conv_transpose2d(x, spectral(m, 1), m.bias),
        ),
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
    "linear": [
        Case("out: 5", ALL, lambda x, m: x.flatten(1) @ m.weight.T + m.bias, False),
        Case(
            "out: 5, per_position: true",
            ALL,
            lambda x, m: torch.einsum("bc...,oc->bo...", x, m.weight) + per_channel(m.bias, x),
        ),
        Case(
            "out: 5, bias: false", SPATIAL, lambda x, m: tokens(x) @ m.weight.T, before=("tokens",)
        ),
        Case("out: 5, reparam: spectral", (0,), lambda x, m: x @ spectral(m).T + m.bias),
    ],
    "attention": [
        attending(""),
        attending(
            "key_dim: 3, value_dim: 5, out: 6, bias: false, scale: 0.3, dropout: 0.1", scale=0.3
        ),
        attending("causal: true", causal=True),
        attending("window: 4", window=4),
        attending("window: 4, shift: true, relative_bias: true", window=4, shift=2, reach=4),
        attending("window: 9, shift: 2", (2,), window=9, shift=2),
        attending("dilation: 3, relative_bias: 2", dilation=3, reach=2),
        attending("causal: true, relative_bias: 3", causal=True, reach=3),
        attending("key_dim: 12, rotary: true", rotary="halves"),
        attending("window: 4, rotary: interleaved", (1, 2), window=4, rotary="pairs"),
        attending("project: false"),
        attending("kv_heads: 2, key_dim: 12, rotary: true", heads=4, sharing=2, rotary="halves"),
        attending("kv_heads: 1, value_dim: 3, window: 4", (2,), heads=4, sharing=4, window=4),
        attending(
            "kv_heads: 2, from: [input, part], project: false",
            (1,),
            sources=lambda x: [x, x[:, :4]],
            before=("slice: {name: part, end: 4}",),
            heads=4,
            sharing=2,
        ),
        attending(
            "from: [input, small], value_dim: 3",
            sources=lambda x: [x, getattr(F, f"max_pool{x.ndim - 2}d")(x, 4, 1)],
        ),
        attending("from: [other, other, input]", sources=lambda x: [x.tanh(), x.tanh(), x]),
        attending(
            "from: input, mask: scores",
            (1,),
            before=("reduce: {name: scores, op: mean, keep: false}",),
            mask=lambda x: x.mean(1)[:, None, None],
        ),
        attending(
            "from: input, mask: kept, mask_keeps: true",
            (1,),
            before=("reduce: mean", "relu: {name: kept}"),
            mask=lambda x: (x.mean(1) > 0)[:, None, None].log(),
        ),
    ],
    **{
        kind: [
            Case("out: 5", (1,), recurrent),
            Case("out: 3, layers: 2, bidirectional: true, dropout: 0.1", (1,), recurrent),
            Case("out: 3, bias: false, last: true", (1,), lambda x, m: recurrent(x, m, last=True)),
            Case(
                "out: 3, bidirectional: true, last: true",
                (1,),
                lambda x, m: recurrent(x, m, last=True),
            ),
        ]
        for kind in ("lstm", "gru")
    },
    "tokens": [Case("", SPATIAL, lambda x, m: tokens(x))],
    "to_map": [
        Case("like: input", SPATIAL, lambda x, m: x, before=("tokens",)),
        Case("size: [2, 5]", (1,), lambda x, m: x.view(-1, 8, 2, 5), False),
    ],
    "channels_last": [same(lambda x: x.movedim(1, -1))],
    "channels_first": [Case("", ALL, lambda x, m: x, before=("channels_last",))],
    "class_token": [
        Case("count: 2", SPATIAL, lambda x, m: with_class_token(x, m.weight), before=("tokens",))
    ],
    "position": [
        Case("", (1,), lambda x, m: x + m.weight.T, False),
        Case("size: 16, mode: truncate", (1,), lambda x, m: x + m.weight[: x.shape[2]].T),
        Case("", (2,), lambda x, m: x + position_table(m.weight, [8, 10], x, "bicubic")),
        Case(
            "size: 4, mode: linear",
            SPATIAL,
            lambda x, m: x + position_table(m.weight, [4] * (x.ndim - 2), x, "linear"),
        ),
        Case(
            "size: 12, like: input, antialias: true",
            (2,),
            lambda x, m: (
                with_class_token(
                    x + position_table(m.weight[1:], [12, 12], x, "bicubic", True), m.weight[:1]
                )
                + F.pad(tokens(x)[:, :1], (0, 0, 0, x[0, 0].numel()))
            ),
            before=(
                "tokens: {name: all}",
                "slice: {axis: length, end: 1}",
                "concat: {from: [prev, all], axis: length}",
            ),
        ),
    ],
    "parameter": [Case("shape: [8]", (0,), lambda x, m: x * m.weight)],
    "fill": [
        Case(f"value: 2, shape: {[8, *[1] * rank]}", (rank,), lambda x, m: 2 * x) for rank in ALL
    ],
    "embedding": [
        Case(fields, (0,), lambda x, m: m.weight[x], input=IDS)
        for fields in (
            "count: 7, out: 4",
            "count: 7, out: 4, padding_index: 0, init: {normal: 0.1}",
        )
    ],
    "to_float": [Case("", (0,), lambda x, m: x.float(), input=IDS)],
    "sinusoidal": [
        Case("out: 6", (0,), lambda x, m: sinusoids(x, 6, "interleaved"), input="[]"),
        Case(
            "out: 8, order: cos_sin, shift: 1",
            (0,),
            lambda x, m: sinusoids(x[:, 0], 8, "cos_sin", 1),
            input="[1]",
        ),
    ],
    "sinusoidal_position": [
        Case(f"order: {order}", (1, 2), lambda x, m, order=order: with_sinusoids(x, order))
        for order in ("interleaved", "sin_cos")
    ],
    "grid": [
        Case("offset: 0.5", SPATIAL, lambda x, m: grid(x, lambda n: torch.arange(n) + 0.5)),
        Case("normalize: true", SPATIAL, lambda x, m: grid(x, lambda n: torch.linspace(-1, 1, n))),
    ],
    "einsum": [
        Case(
            "from: [input, other], equation: 'c,d->cd'",
            (0,),
            lambda x, m: x[..., None] * x.tanh()[:, None],
        ),
        Case(
            "from: [input, other], equation: 'c n, c m -> n m'", (1,), lambda x, m: x.mT @ x.tanh()
        ),
        Case(
            "from: [input, other], equation: 'c h w, d h v -> d c h'",
            (2,),
            lambda x, m: torch.einsum("bchw,bdhv->bdch", x, x.tanh()),
        ),
        Case(
            "from: [input, other], equation: 'cdhw,edhw->ce'",
            (3,),
            lambda x, m: x.flatten(2) @ x.tanh().flatten(2).mT,
        ),
    ],
    "rearrange": [
        Case(
            f"pattern: {before} -> {after}, sizes: {{p: 2}}",
            (rank,),
            lambda x, m, pattern=f"b {before} -> b {after}": einops.rearrange(x, pattern, p=2),
            other_sizes=(2, 4),
        )
        for rank, (before, after) in enumerate(
            [
                ("(c p)", "p 1 c"),
                ("(p c) n", "c (n p)"),
                ("c (h p) w", "(c p) h w"),
                ("c d h (w p)", "p c w h d"),
            ]
        )
    ],
    "flip": [
        Case("", ALL, lambda x, m: x[:, [*range(7, -1, -1)]]),
        Case("axis: width", (2, 3), lambda x, m: x.flip(-1)),
    ],
    "roll": [
        Case("shift: 11", ALL, lambda x, m: torch.cat([x[:, -3:], x[:, :-3]], 1)),
        Case("shift: -2, axis: width", (2, 3), lambda x, m: x.roll(-2, -1)),
    ],
    "gather": [
        Case("indices: [2, 1, 1, 7]", ALL, lambda x, m: x[:, [2, 1, 1, 7]]),
        Case("indices: [3, 0], axis: length", (1,), lambda x, m: x[..., [3, 0]]),
    ],
    "cumsum": [
        Case("", ALL, lambda x, m: torch.stack([x[:, :n].sum(1) for n in range(1, 9)], 1)),
        Case("axis: width", (2, 3), lambda x, m: x.cumsum(-1)),
    ],
    "compare": [
        Case("op: ge, value: 0.5", ALL, lambda x, m: (x >= 0.5) * x),
        Case("op: lt, from: [input, other]", (2,), lambda x, m: (x < x.tanh()) * x),
        Case("op: ne, value: 0", (1,), lambda x, m: (x > 0) * x, before=("relu",)),
    ],
    "where": [
        Case(f"from: [mask, {values}", ranks, reference, before=("relu: {name: mask}",))
        for values, ranks, reference in (
            ("other], otherwise: 2", ALL, lambda x, m: x.tanh().masked_fill(x <= 0, 2)),
            ("input], then: -1", (2,), lambda x, m: x.masked_fill(x > 0, -1)),
            ("mask, input]", (1,), lambda x, m: x),
        )
    ],
    "select": [
        Case("index: -2, axis: 0", ALL, lambda x, m: x[:, -2]),
        Case("index: 0", (1,), lambda x, m: x[..., 0]),
    ],
    "require_size": [
        Case(f"size: {SIZES[rank] or 8}, reason: a test", (rank,), lambda x, m: x, False)
        for rank in ALL
    ],
    "maxunpool": [
        Case("of: input", SPATIAL, unpooled, before=("maxpool: {kernel: 2, round: floor}", "tanh"))
    ],
    "rmsnorm": [
        Case(
            "eps: 0.1",
            ALL,
            lambda x, m: x / (x.square().mean(1, True) + 0.1).sqrt() * per_channel(m.weight, x),
        )
    ],
    "grn": [Case("", SPATIAL, grn)],
    "glu": [
        same(lambda x: F.glu(x, 1)),
        Case("gate: gelu", ALL, lambda x, m: x[:, :4] * F.gelu(x[:, 4:])),
    ],
    "selu": [same(F.selu)],
    "softsign": [same(F.softsign)],
    **{
        name: [same(getattr(torch, name))]
        for name in ("neg", "sin", "cos", "atan", "erf", "sign", "floor", "ceil", "round")
    },
    "log": [Case("", ALL, lambda x, m: F.softplus(x).log(), before=POSITIVE)],
    "sqrt": [Case("", ALL, lambda x, m: F.softplus(x).sqrt(), before=POSITIVE)],
    "detach": [unchanged("")],
    "noise": [unchanged("std: 0.3"), unchanged("from: [input, other]")],
    "minimum": [Case("from: [input, other]", ALL, lambda x, m: x.minimum(x.tanh()))],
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
    ]
    + [
        Case(
            "bias: false, momentum: cumulative",
            ALL,
            lambda x, m: F.batch_norm(x, m.running_mean, m.running_var, m.weight),
        )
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
    "softmax": [
        same(lambda x: x.softmax(1)),
        Case("axis: -1", ALL, lambda x, m: x.softmax(-1)),
        Case("axis: positions", SPATIAL, lambda x, m: x.flatten(2).softmax(2).view_as(x)),
    ],
    "log_softmax": [
        same(lambda x: x.log_softmax(1)),
        Case("axis: [channels, length]", (1,), lambda x, m: x.flatten(1).log_softmax(1).view_as(x)),
    ],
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
        Case("op: min, keep: false", ALL, lambda x, m: x.amin(1)),
        Case("op: var", ALL, lambda x, m: x.var(1, False, True)),
        Case(
            "op: std, axis: positions, unbiased: true, keep: false",
            SPATIAL,
            lambda x, m: x.flatten(2).std(2),
        ),
        Case(
            "op: norm, axis: [channels, width]",
            (2, 3),
            lambda x, m: x.square().sum((1, -1), True).sqrt(),
        ),
    ],
    "l2norm": [
        same(lambda x: x / x.norm(dim=1, keepdim=True)),
        Case("axis: width", (2, 3), lambda x, m: x / x.square().sum(-1, True).sqrt()),
        Case(
            "axis: positions",
            SPATIAL,
            lambda x, m: x / x.square().sum([*range(2, x.ndim)], True).sqrt(),
        ),
    ],
    "broadcast": [
        Case(
            "like: input",
            SPATIAL,
            lambda x, m: spread(x.mean([*range(2, x.ndim)], True), x),
            before=("reduce: {op: mean, axis: positions, keep: false}",),
        ),
        Case(
            "like: input, from: rows",
            (2,),
            lambda x, m: spread(x.amax(-1, True), x),
            before=("reduce: {name: rows, op: max, axis: width}",),
        ),
        Case(
            "size: [2, 3]",
            (0,),
            lambda x, m: spread(x[..., None, None], torch.empty(1, 1, 2, 3)),
        ),
    ],
    "grid_sample": [
        *sampling(""),
        *sampling(
            "pad_mode: border, align_corners: true", padding_mode="border", align_corners=True
        ),
        *sampling("pad_mode: reflection", padding_mode="reflection"),
        *sampling("mode: nearest", mode="nearest"),
        *sampling("mode: bicubic", (2,), mode="bicubic"),
        *sampling("mode: bicubic, pad_mode: border", (2,), mode="bicubic", padding_mode="border"),
        *sampling(
            "mode: bicubic, pad_mode: reflection, align_corners: true",
            (2,),
            mode="bicubic",
            padding_mode="reflection",
            align_corners=True,
        ),
    ],
    "deform_conv": [
        deforming("out: 5, kernel: 3, padding: 1", 9, padding=1),
        deforming(
            "out: 6, kernel: [1, 3], dilation: 2, padding: [0, 2], groups: 2, bias: false",
            4 * 3,
            masked=True,
            padding=(0, 2),
            dilation=2,
        ),
        deforming("out: 3, kernel: 3, stride: 2, padding: same", 9, pad=padded_to_halve, stride=2),
    ],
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
    "pixel_unshuffle": [Case("factor: 2", SPATIAL, unshuffled, other_sizes=(2, 4))],
    "pad": [
        *(
            Case(f"padding: 2, pad_mode: {mode}", SPATIAL, lambda x, m, mode=mode: pad(x, 2, mode))
            for mode in ("zeros", "reflect", "replicate", "circular")
        ),
        Case(
            "padding: 1, value: 2", SPATIAL, lambda x, m: F.pad(x, (1, 1) * (x.ndim - 2), value=2)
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
            for scale in (2, 3, 1.25, 0.5, 1.11, 2.1)
        ),
        *(
            Case(
                f"{field}: {n}, mode: {mode}, antialias: true",
                (2,),
                resized(mode, antialias=True, **{option: n}),
            )
            for mode in ("linear", "bicubic")
            for field, option, n in (("size", "size", 3), ("scale", "scale_factor", 0.7))
        ),
        *(
            resized_as_onnx(
                f"scale: {scale}, mode: linear, coordinates: {rule}",
                scale=scale,
                mode="linear",
                coordinate_transformation_mode=rule,
            )
            for rule, scale in (
                ("asymmetric", 2),
                ("pytorch_half_pixel", 1.5),
            )
        ),
        resized_as_onnx(
            "scale: 2, coordinates: half_pixel, rounding: half_down",
            scale=2,
            nearest_mode="round_prefer_floor",
        ),
        resized_as_onnx(
            "size: 16, coordinates: align_corners, rounding: ceil",
            size=16,
            nearest_mode="ceil",
            coordinate_transformation_mode="align_corners",
        ),
        Case(
            "size: 7, mode: bicubic, coordinates: asymmetric",
            (2,),
            lambda x, m: onnx_resize(
                x, size=7, mode="cubic", coordinate_transformation_mode="asymmetric"
            ),
        ),
        Case(
            "scale: 0.75, mode: linear, coordinates: half_pixel_symmetric",
            (1, 2),
            lambda x, m: resize_symmetrically(x, 0.75),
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

QUICK_OPERATORS = {"batchnorm", "concat", "conv", "einsum", "linear", "lstm", "relu", "upsample"}
"""One of each kind, whose rows the quick tier runs at their highest rank."""


def _row(keyword, case, rank):
    is_quick = keyword in QUICK_OPERATORS and rank == case.ranks[-1]
    marks = [] if is_quick else [pytest.mark.slow]
    return pytest.param(keyword, case, rank, id=f"{keyword}({case.fields})-{rank}d", marks=marks)


ROWS = [
    _row(keyword, case, rank)
    for keyword, cases in CASES.items()
    for case in cases
    for rank in case.ranks
]
