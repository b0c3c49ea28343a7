"""Small modules as people write them, each with the layers that it should come out as.

Each of `CASES` is also imported from the files of both ONNX exporters, so both must take it.
"""

import math
from typing import NamedTuple

import torch
from support import assert_close, outputs_of
from torch import nn
from torch.nn import functional as F

import archspec
from archspec.importers.torch.torch_source import TorchSource
from archspec.ops.types import Type


class Net(nn.Module):
    """`function(self, x)` as a module. Tensors among `parts` become parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, x):
        return self.function(self, x)


class Case(NamedTuple):
    """Where it isn't `portable`, ONNX's exporters spell it with other steps than these `layers`."""

    module: nn.Module
    layers: str
    shape: tuple
    portable: bool


def case(function, layers, shape=(8, 6, 10), portable=True, **parts):
    if isinstance(function, nn.Module):
        return Case(function, layers, shape, portable)
    module = Net(function, **parts) if parts else Net(lambda _, x: function(x))
    return Case(module, layers, shape, portable)


_PASSING = "require_size", "identity"


def keywords(network):
    """Without the layers that only pass their input on."""
    return " ".join(layer.op for layer in network.layers if layer.op not in _PASSING)


def built_from(path, shape=None):
    """The module of an import's files. With a `shape`, `check` must take that input too."""
    weights = path.with_suffix(".safetensors")
    weights = weights if weights.exists() else None
    return archspec.build(path, weights=weights, input=shape and list(shape)).eval()


def assert_equals_module(path, module, *shapes):
    """Judged from the files alone, at a batch size that the importer never uses."""
    built = built_from(path, shapes[0] if len(shapes) == 1 else None)
    generator = torch.Generator().manual_seed(7)
    inputs = [3 * torch.randn(5, *shape, generator=generator) for shape in shapes]
    wanted = outputs_of(module.eval(), [x.clone() for x in inputs])
    assert_close(outputs_of(built, inputs), wanted)


def shuffle(x, groups):
    n, c, h, w = x.shape
    return x.view(n, groups, c // groups, h, w).transpose(1, 2).reshape(n, c, h, w)


def space_to_depth(x):
    n, c, h, w = x.shape
    cells = x.view(n, c, h // 2, 2, w // 2, 2).permute(0, 3, 5, 1, 2, 4)
    return cells.reshape(n, 4 * c, h // 2, w // 2)


def layer_norm_by_hand(m, x):
    mean = x.mean(1, keepdim=True)
    variance = (x - mean).pow(2).mean(1, keepdim=True)
    return (
        m.weight[:, None, None] * ((x - mean) / torch.sqrt(variance + 1e-6)) + m.bias[:, None, None]
    )


def response_norm(m, x):
    x = x.permute(0, 2, 3, 1)
    size = torch.norm(x, p=2, dim=(1, 2), keepdim=True)
    scaled = x * (size / (size.mean(-1, keepdim=True) + 1e-6))
    return (m.gamma * scaled + m.beta + x).permute(0, 3, 1, 2)


def coordinate_gates(m, x):
    rows, columns = x.mean(3, keepdim=True), x.mean(2, keepdim=True).permute(0, 1, 3, 2)
    rows, columns = m.conv(torch.cat([rows, columns], 2)).split([6, 10], 2)
    return x * (rows.sigmoid() * columns.permute(0, 1, 3, 2).sigmoid())


def selective_kernel(m, x):
    paths = torch.stack([m.a(x), m.b(x)], 1)
    shares = m.fc(paths.sum(1).mean((2, 3))).view(-1, 2, 8, 1, 1).softmax(1)
    return (paths * shares).sum(1)


def written_in_place(x):
    x = x + 1
    x[:, :2] *= 2
    x[:, 5] = x[:, 6].relu()
    return x


def standardised(m, x):
    centred = m.weight - m.weight.mean((1, 2, 3), keepdim=True)
    return F.conv2d(x, centred / m.weight.std((1, 2, 3), keepdim=True))


def cases():
    torch.manual_seed(0)
    conv, randn = nn.Conv2d, torch.randn
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in ([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]))
    gate = nn.Sequential(nn.Linear(8, 2), nn.ReLU(), nn.Linear(2, 8), nn.Sigmoid())
    return {
        # Activations
        "logit": case(lambda x: torch.logit(x, 0.1), "clamp affine div log", portable=False),
        "swish": case(lambda x: x * torch.sigmoid(x), "silu"),
        "swish with exp": case(lambda x: x / (1 + torch.exp(-x)), "silu"),
        "hardswish": case(lambda x: x * F.relu6(x + 3) / 6, "hardswish"),
        "hardsigmoid": case(lambda x: (x / 6 + 0.5).clamp(0, 1), "hardsigmoid"),
        "mish": case(lambda x: x * torch.tanh(torch.log(1 + x.exp())), "mish"),
        "gelu": case(lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))), "gelu"),
        "tanh gelu": case(
            lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
            "gelu",
        ),
        "leaky by max": case(lambda x: torch.max(x, 0.1 * x), "leaky_relu"),
        "leaky by where": case(lambda x: torch.where(x > 0, x, 0.2 * x), "leaky_relu"),
        "quick gelu is no gelu": case(lambda x: x * torch.sigmoid(1.702 * x), "affine sigmoid mul"),
        "a far bound is no relu": case(lambda x: x.clamp(0, 50_000), "clamp"),
        "relu6": case(nn.ReLU6(), "relu6"),
        "prelu": case(nn.PReLU(8), "prelu"),
        "selu and celu": case(
            lambda x: F.celu(F.selu(x), 0.5), "selu normalize elu affine", portable=False
        ),
        "log of softmax": case(lambda x: x.softmax(1).log(), "log_softmax"),
        "glu": case(lambda x: F.glu(x, 1), "glu", portable=False),
        # Constants and learned numbers
        "mean and std": case(lambda x: (x - mean) / std, "normalize", (3, 8, 8)),
        "layer scale": case(lambda m, x: x + m.g.view(-1, 1, 1) * x, "layer_scale add", g=randn(8)),
        "learned scalars": case(
            lambda m, x: m.scale * x + m.bias,
            "layer_scale layer_bias",
            scale=randn(()),
            bias=randn(1),
        ),
        "a weight for each position": case(
            lambda m, x: x + m.p, "position", portable=False, p=randn(1, 8, 6, 10)
        ),
        "standardised weights": case(standardised, "conv", weight=randn(4, 8, 3, 3)),
        # Norms
        "layer norm by hand": case(layer_norm_by_hand, "layernorm", weight=randn(8), bias=randn(8)),
        "layer norm of all": case(
            nn.LayerNorm((8, 6, 10)), "groupnorm parameter mul position", portable=False
        ),
        "group norm": case(nn.GroupNorm(2, 8), "groupnorm"),
        "instance norm": case(nn.InstanceNorm2d(8, affine=True), "instancenorm"),
        "l2": case(F.normalize, "l2norm"),
        "l2 along the width": case(lambda x: F.normalize(x, dim=-1), "l2norm"),
        "spread": case(
            lambda x: torch.cat([x, x.mean((2, 3), True).expand_as(x)], 1),
            "global_avgpool broadcast concat",
        ),
        "lrn": case(nn.LocalResponseNorm(3, alpha=0.5), "lrn", portable=False),
        "response norm": case(
            response_norm, "grn", portable=False, gamma=randn(1, 1, 1, 8), beta=randn(1, 1, 1, 8)
        ),
        "unbiased deviation": case(
            lambda x: x / x.std((2, 3), keepdim=True), "reduce div", portable=False
        ),
        # Windows
        "tensorflow padding": case(
            nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), conv(8, 4, 3, 2)), "conv"
        ),
        "reflection": case(conv(8, 4, 3, padding=1, padding_mode="reflect"), "conv"),
        "wrapping": case(conv(8, 4, 3, padding=1, padding_mode="circular"), "conv"),
        "channels in the batch": case(
            lambda x: F.conv2d(x.flatten(0, 1)[:, None], torch.ones(1, 1, 2, 2))[:, 0].unflatten(
                0, (-1, 8)
            ),
            "conv",
            portable=False,
        ),
        "even same": case(conv(8, 4, (2, 4), padding="same"), "conv"),
        "padded max pool": case(
            lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-math.inf), 3, 2), "maxpool"
        ),
        "zeros before a max pool": case(
            lambda x: F.max_pool2d(F.pad(x, [1] * 4), 3), "pad maxpool"
        ),
        "ceil pools": case(
            nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, 2, 1, True, False)),
            "maxpool avgpool",
        ),
        "cutting and filling": case(
            lambda x: F.pad(x, (-1, 2, 1, -2), value=0.5), "slice slice pad", portable=False
        ),
        "channel padding": case(
            lambda x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 2)), "slice slice pad"
        ),
        "transposed": case(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2), "conv_transpose"),
        "one axis": case(
            nn.Sequential(nn.Conv1d(4, 6, 3, dilation=2), nn.AvgPool1d(2)), "conv avgpool", (4, 21)
        ),
        "three axes": case(
            nn.Sequential(nn.Conv3d(2, 4, 3), nn.MaxPool3d(2)), "conv maxpool", (2, 6, 7, 8)
        ),
        "nearest": case(nn.Upsample(scale_factor=2), "upsample"),
        "bilinear": case(nn.Upsample((9, 7), mode="bilinear", align_corners=True), "upsample"),
        "bicubic": case(nn.Upsample(scale_factor=1.5, mode="bicubic"), "upsample"),
        "crop": case(lambda x: x[:, :, 1:5, 2:8], "slice slice", portable=False),
        # Layout
        "shuffle": case(lambda x: shuffle(x, 2), "channel_shuffle"),
        "shuffle through the batch": case(
            lambda x: (
                x.flatten(2)
                .flatten(0, 1)
                .unflatten(0, (-1, 2))
                .transpose(0, 1)
                .reshape(2, -1, 4, *x.shape[2:])[1]
            ),
            "slice",
            portable=False,
        ),
        "pixel shuffles": case(
            lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2).relu(), 2),
            "pixel_shuffle relu pixel_unshuffle",
        ),
        "space to depth": case(
            space_to_depth,
            "pixel_unshuffle channel_shuffle",
        ),
        "chunks": case(lambda x: torch.cat(x.chunk(3, 1)[::-1], 1), "slice slice slice concat"),
        "uneven parts": case(lambda x: x.tensor_split(3, 1)[1], "slice"),
        "roll and flip": case(lambda x: x.roll(2, 3).flip(2), "roll flip", portable=False),
        "colour order": case(lambda x: x[:, [2, 1, 0]], "gather", portable=False, shape=(3, 8, 8)),
        "grey to colour": case(lambda x: x.repeat(1, 3, 1, 1), "concat", (1, 8, 8)),
        "zero channels": case(lambda x: torch.cat([x, torch.zeros_like(x)], 1), "pad"),
        "channels last": case(lambda x: x.permute(0, 2, 3, 1), "channels_last"),
        "anchors": case(
            lambda x: x.view(-1, 2, 4, 6, 10).permute(0, 3, 4, 1, 2).reshape(-1, 120, 4),
            "rearrange",
            portable=False,
        ),
        "written in place": case(
            written_in_place,
            "affine slice affine slice concat slice slice relu slice concat",
            portable=False,
        ),
        # Linear layers and gates
        "linear at each position": case(
            lambda m, x: m.fc(m.norm(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2),
            "layernorm conv",
            norm=nn.LayerNorm(8),
            fc=nn.Linear(8, 5),
        ),
        "linear on tokens": case(
            lambda m, x: m.fc(x.flatten(2).transpose(1, 2)).mean(1),
            "linear global_avgpool flatten",
            fc=nn.Linear(8, 5),
        ),
        "einsum": case(lambda m, x: torch.einsum("oc,bchw->bohw", m.w, x), "conv", w=randn(3, 8)),
        "linear along the width": case(nn.Linear(10, 3), "linear", portable=False),
        "flattened channels last": case(
            lambda m, x: m.fc(x.permute(0, 2, 3, 1).flatten(1)), "linear", fc=nn.Linear(480, 5)
        ),
        "generator": case(
            lambda m, x: m.fc(x).view(-1, 2, 4, 4), "linear reshape", (9,), fc=nn.Linear(9, 32)
        ),
        "linear gate": case(
            lambda m, x: x * m.gate(x.mean((2, 3))).view(-1, 8, 1, 1).expand_as(x),
            "global_avgpool conv relu conv sigmoid mul",
            gate=gate,
        ),
        "spatial gate": case(
            lambda m, x: x * m.conv(torch.cat([x.mean(1, True), x.max(1, True)[0]], 1)),
            "reduce reduce concat conv mul",
            conv=conv(2, 1, 3, padding=1),
        ),
        "attention pooling": case(
            lambda m, x: x.flatten(2) @ m.conv(x).flatten(2).softmax(2).transpose(1, 2),
            "conv flatten softmax reshape einsum reshape",
            portable=False,
            conv=conv(8, 1, 1),
        ),
        "a pool of everything": case(lambda x: F.avg_pool2d(x, (6, 10)), "avgpool"),
        "coordinate gates": case(
            coordinate_gates,
            "reduce reduce reshape concat conv slice slice sigmoid sigmoid reshape mul mul",
            portable=False,
            conv=conv(8, 8, 1),
        ),
        "selective kernel": case(
            selective_kernel,
            "conv conv concat add global_avgpool linear reshape softmax reshape mul "
            "slice slice add",
            portable=False,
            a=conv(8, 8, 1),
            b=conv(8, 8, 1),
            fc=nn.Linear(8, 16),
        ),
    }


CASES = cases()


def capture(module, shapes):
    types = {name: Type(shape) for name, shape in shapes.items()}
    return TorchSource(module, types, type(module).__name__).capture()
