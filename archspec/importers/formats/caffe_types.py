"""One small function for each type of Caffe layer, with the defaults of `caffe.proto`."""

from collections.abc import Sequence
from math import log, prod
from typing import Any

from archspec.importers.formats.caffe_layer import MIXES_SAMPLES, CaffeLayer, Rule, kind_of
from archspec.importers.formats.records import FormatError
from archspec.ir.graph import Node
from archspec.ops import activation as act
from archspec.ops.adaptive import GlobalAvgPool, GlobalMaxPool
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale
from archspec.ops.base import Op
from archspec.ops.conv import Conv, ConvTranspose
from archspec.ops.functions import Clamp, Exp, Pow
from archspec.ops.layout import ChannelShuffle, Flatten, Permute, Reshape, Slice
from archspec.ops.linear import Linear
from archspec.ops.merge import Add, Concat, Maximum, Mul
from archspec.ops.norm import BatchNorm, LocalResponseNorm
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.reduction import Softmax
from archspec.ops.shapes import axis_index
from archspec.ops.stochastic import Dropout


def _convolution(layer: CaffeLayer) -> Node:
    layer.require_channels()
    settings, kind = layer.settings, kind_of(layer.record)
    bias = settings.flag("bias_term", True)
    groups = settings.count("group", layer.x.shape[0] if "depthwise" in kind else 1)
    fields: dict[str, Any] = layer.window() | {
        "dilation": layer.sizes("dilation", 1),
        "groups": groups,
    }
    fields |= {"out": settings.count("num_output", 0), "bias": bias}
    op = ConvTranspose(**fields) if kind == "deconvolution" else Conv(**fields, round="floor")
    return layer.filled(layer.weighted(op, layer.x), "weight", *["bias"] * bias)


def _inner_product(layer: CaffeLayer) -> Node:
    layer.require_channels()
    out, bias = layer.settings.count("num_output", 0), layer.settings.flag("bias_term", True)
    node = layer.weighted(Linear(out=out, bias=bias), layer.x)
    if not layer.settings.flag("transpose"):
        return layer.filled(node, "weight", *["bias"] * bias)
    arrays = layer.arrays([(prod(layer.x.shape), out), *[(out,)] * bias])
    for name, array in zip(("weight", "bias"), () if node.owner else arrays, strict=False):
        layer.assembly.fill(node, name, array.reshape(-1, out).T)
    return node


def _pooling(layer: CaffeLayer) -> Node:
    settings, window = layer.settings, layer.window()
    method = settings.text("pool", "MAX")
    if method not in ("MAX", "0", "AVE", "1"):
        raise FormatError(f"no layer pools by `{method}`")
    is_max = method in ("MAX", "0")
    rounds_up = settings.flag("ceil_mode", True) & (settings.text("round_mode") != "FLOOR")
    if settings.flag("global_pooling"):
        return layer.chain(GlobalMaxPool() if is_max else GlobalAvgPool())
    window["round"] = "ceil" if rounds_up and window["stride"] != 1 else "floor"
    op = MaxPool(**window) if is_max else AvgPool(**window)
    windows = op.geometry.windows(layer.x.shape)
    if window["padding"] == 0 and any(w.ceil and w.out < w.travel / w.stride + 1 for w in windows):
        raise FormatError("Caffe starts its last window beyond the input, where it holds nothing")
    return layer.chain(op)


def _batch_norm(layer: CaffeLayer) -> Node:
    """Caffe stores sums of statistics, and a third number by which they are divided."""
    settings, channels = layer.settings, layer.x.shape[:1]
    kept = settings.number("moving_average_fraction", 0.999)
    # A deployed net rarely says how it was trained, and Caffe's default would suit no fine-tuning.
    momentum: dict[str, Any] = (
        {"momentum": round(1 - kept, 7)} if "moving_average_fraction" in settings else {}
    )
    op = BatchNorm(eps=settings.number("eps", 1e-5), affine=bool(layer.scale), **momentum)
    node = layer.add(op, layer.x)
    if arrays := layer.arrays([channels, channels, (1,)]):
        count = arrays[2].item()
        for name, total in zip(("running_mean", "running_var"), arrays, strict=False):
            layer.assembly.fill(node, name, total / count if count else total * 0)
    return layer.filled(node, "weight", "bias", record=layer.scale) if layer.scale else node


def _scale(layer: CaffeLayer) -> Node:
    """`Scale` and `Bias`: by the second input if there is one, and else by a weight."""
    is_scale, settings, x = kind_of(layer.record) == "scale", layer.settings, layer.x
    has_bias, axes = settings.flag("bias_term"), settings.integer("num_axes", 1)
    if layer.inputs[1:]:
        if has_bias or settings.integer("axis", 1) != 0:
            raise FormatError("with two inputs it needs `axis: 0`, and no `bias_term`")
        other = _stretchable(layer, layer.inputs[1], x)
        return layer.add(Mul() if is_scale else Add(broadcast=True), x, other)
    if axes != 0 and (axes != 1 or layer.axis()):
        raise FormatError("its weights must be one number, or one for each channel")
    kinds = [LayerScale] * is_scale + [LayerBias] * (has_bias or not is_scale)
    arrays = layer.arrays([x.shape[:axes]] * len(kinds))
    for index, kind in enumerate(kinds):
        x = layer.add(kind(per_channel=bool(axes)), x)
        if arrays:
            layer.assembly.fill(x, kind.weight_name, arrays[index])
    return x


def _stretchable(layer: CaffeLayer, small: Node, x: Node) -> Node:
    """With as many axes as `x`. A gate that was flattened for Caffe's sake is taken as it was."""
    shape = (*small.shape, *[1] * (len(x.shape) - len(small.shape)))
    if shape == small.shape:
        return small
    is_flattened = small.op.only_reshapes and small.input_shapes == (shape,)
    return small.inputs[0] if is_flattened else layer.add(Reshape(shape=shape), small)


def _axpy(layer: CaffeLayer) -> Node:
    """SENet's `a · x + y`."""
    if len(layer.inputs) != 3:
        raise FormatError("it needs three bottoms")
    gate, x, y = layer.inputs
    return layer.add(Add(), layer.add(Mul(), x, _stretchable(layer, gate, x)), y)


def _eltwise(layer: CaffeLayer) -> Node:
    operation, inputs = layer.settings.text("operation", "SUM"), layer.inputs
    merges = {"SUM": Add, "PROD": Mul, "MAX": Maximum, "1": Add, "0": Mul, "2": Maximum}
    factors = layer.settings.numbers("coeff") or [1] * len(inputs)
    if operation not in merges or not 2 <= len(inputs) == len(factors):
        raise FormatError("it needs two or more bottoms, a known `operation` and a `coeff` each")
    pairs = zip(inputs, factors, strict=True)
    scaled = [layer.assembly.chain(x, *_affine(factor, 0)) for x, factor in pairs]
    return layer.add(merges[operation](), *scaled)


def _concat(layer: CaffeLayer) -> Node:
    op = Concat(axis=layer.axis_name("concat_dim"))
    return layer.add(op, *layer.inputs) if layer.inputs[1:] else layer.x


def _slice(layer: CaffeLayer) -> list[Node]:
    name = layer.axis_name("slice_dim")
    size, count = layer.x.shape[axis_index(name, layer.x.shape)], max(len(layer.tops), 1)
    if not (points := layer.settings.integers("slice_point")):
        if size % count:
            raise FormatError(f"{size} positions can't be cut into {count} equal parts")
        points = list(range(size // count, size, size // count))
    cuts = zip([0, *points], [*points, None], strict=True)
    return [layer.chain(Slice(start=start, end=end, axis=name)) for start, end in cuts]


def _reshaped(layer: CaffeLayer, shape: Sequence[int]) -> Node:
    op = Reshape(shape=tuple(shape))
    return layer.chain(Flatten() if len(op.output_shape(layer.x.shape)) == 1 else op)


def _flatten(layer: CaffeLayer) -> Node:
    first, last, shape = layer.axis(), layer.axis("end_axis", -1), layer.x.shape
    return _reshaped(layer, [*shape[:first], -1, *shape[last + 1 :]])


def _reshape(layer: CaffeLayer) -> Node:
    """A size of 0 keeps the input's."""
    settings, old = layer.settings, [0, *layer.x.shape]
    sizes, first = settings.record("shape").integers("dim"), settings.integer("axis", 0)
    first, count = first % (len(old) + 1), settings.integer("num_axes", -1)
    new = [size or kept for size, kept in zip(sizes, old[first:] + [0] * len(sizes), strict=False)]
    batch, *shape = [*old[:first], *new, *(old[first + count :] if count >= 0 else ())] or [0]
    if batch > 1 or (batch and prod(shape) not in (-abs(prod(shape)), prod(old[1:]))):
        raise FormatError(MIXES_SAMPLES)
    return _reshaped(layer, shape)


def _permute(layer: CaffeLayer) -> Node:
    order = layer.settings.integers("order")
    order += [axis for axis in range(len(layer.x.shape) + 1) if axis not in order]
    if order[0]:
        raise FormatError(MIXES_SAMPLES)
    return layer.chain(Permute(order=tuple(axis - 1 for axis in order[1:])))


def _lrn(layer: CaffeLayer) -> Node:
    settings = layer.settings
    size, alpha = settings.count("local_size", 5), settings.number("alpha", 1)
    beta, k = settings.number("beta", 0.75), settings.number("k", 1)
    if size % 2 == 0:
        raise FormatError("its `local_size` must be odd")
    if settings.text("norm_region", "0") in ("ACROSS_CHANNELS", "0"):
        op = LocalResponseNorm(size=size, alpha=alpha, beta=beta, k=k, alpha_over_size=True)
        return layer.chain(op)
    mean = AvgPool(kernel=size, stride=1, padding=size // 2)
    factor = layer.chain(Pow(exponent=2), mean, Affine(mul=alpha, add=1), Pow(exponent=-beta))
    return layer.add(Mul(), layer.x, factor)


def _relu(layer: CaffeLayer) -> Node:
    slope = layer.settings.number("negative_slope", 0)
    return layer.chain(act.LeakyRelu(slope=slope) if slope else act.Relu())


def _prelu(layer: CaffeLayer) -> Node:
    op = act.Prelu(per_channel=not layer.settings.flag("channel_shared"))
    return layer.filled(layer.weighted(op, layer.x), "weight")


def _affine(mul: float, add: float) -> list[Op]:
    return [Affine(mul=mul, add=add)] * ((mul, add) != (1, 0))


def _power(layer: CaffeLayer) -> Node:
    number = layer.settings.number
    powers = [Pow(exponent=number("power", 1))] * (number("power", 1) != 1)
    return layer.chain(*_affine(number("scale", 1), number("shift", 0)), *powers)


def _exp(layer: CaffeLayer) -> Node:
    number = layer.settings.number
    factor = log(base) if (base := number("base", -1)) > 0 else 1
    return layer.chain(*_affine(number("scale", 1) * factor, number("shift", 0) * factor), Exp())


RULES: dict[str, Rule] = {
    "absval": lambda layer: layer.chain(act.Abs()),
    "axpy": _axpy,
    "batchnorm": _batch_norm,
    "bias": _scale,
    "bnll": lambda layer: layer.chain(act.Softplus()),
    "clip": lambda layer: layer.chain(
        Clamp(min=layer.settings.number("min", 0), max=layer.settings.number("max", 0))
    ),
    "concat": _concat,
    "convolution": _convolution,
    "convolutiondepthwise": _convolution,
    "deconvolution": _convolution,
    "depthwiseconvolution": _convolution,
    "dropout": lambda layer: layer.chain(Dropout(p=layer.settings.number("dropout_ratio", 0.5))),
    "eltwise": _eltwise,
    "elu": lambda layer: layer.chain(act.Elu(alpha=layer.settings.number("alpha", 1))),
    "exp": _exp,
    "flatten": _flatten,
    "innerproduct": _inner_product,
    "lrn": _lrn,
    "permute": _permute,
    "pooling": _pooling,
    "power": _power,
    "prelu": _prelu,
    "relu": _relu,
    "relu6": lambda layer: layer.chain(act.Relu6()),
    "reshape": _reshape,
    "scale": _scale,
    "shufflechannel": lambda layer: layer.chain(
        ChannelShuffle(groups=layer.settings.count("group", 1))
    ),
    "sigmoid": lambda layer: layer.chain(act.Sigmoid()),
    "silence": lambda layer: [],
    "slice": _slice,
    "softmax": lambda layer: layer.chain(Softmax(axis=layer.axis_name())),
    "split": lambda layer: [layer.x] * len(layer.tops),
    "tanh": lambda layer: layer.chain(act.Tanh()),
}
