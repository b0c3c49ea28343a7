"""One small function for each type of Caffe layer, with the defaults of `caffe.proto`."""

from collections.abc import Callable, Sequence
from math import log, prod
from typing import Any

from archspec.importers.formats.assembly import shape_of
from archspec.importers.formats.caffe_layer import (
    MIXES_SAMPLES,
    CaffeLayer,
    Param,
    Rule,
    kind_of,
    params_of,
)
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
from archspec.ops.rectifiers import Relu, Relu6
from archspec.ops.reduction import Softmax
from archspec.ops.shapes import axis_index
from archspec.ops.stochastic import Dropout


def _convolution(layer: CaffeLayer) -> Node:
    layer.require_channels()
    settings, kind = layer.settings, kind_of(layer.record)
    fields = layer.window()
    fields["dilation"] = layer.sizes("dilation", 1)
    fields["groups"] = settings.count("group", layer.x.shape[0] if "depthwise" in kind else 1)
    fields["out"] = settings.count("num_output", 0)
    if kind == "deconvolution":
        return _with_bias(layer, lambda bias: ConvTranspose(**fields, bias=bias))
    return _with_bias(layer, lambda bias: Conv(**fields, bias=bias, round="floor"))


def _inner_product(layer: CaffeLayer) -> Node:
    layer.require_channels()
    out, is_transposed = layer.settings.count("num_output", 0), layer.settings.boolean("transpose")
    return _with_bias(layer, lambda bias: Linear(out=out, bias=bias), is_transposed)


def _with_bias(layer: CaffeLayer, make: Callable[[bool], Op], is_transposed: bool = False) -> Node:
    """A conv or a linear layer, from a function that makes it with or without a bias.

    A bias that is shared or frozen otherwise than the weight becomes a layer of its own.
    """
    has_bias = layer.settings.boolean("bias_term", True)
    weight, bias = params_of(layer.record, 2)
    is_one_layer = has_bias and layer.sharing.go_together(weight, bias)
    params, form = (
        [weight, bias] if is_one_layer else [weight],
        "transposed" if is_transposed else "",
    )
    product = biased = layer.weighted(make(is_one_layer), layer.x, params, form=form)
    if has_bias and not is_one_layer:
        biased = layer.weighted(LayerBias(per_channel=True), product, [bias])
    shape = shape_of(product, "weight")
    shapes = [shape[::-1] if is_transposed else shape]
    if has_bias:
        shapes.append(product.shape[:1])
    if arrays := layer.arrays(shapes):
        layer.fill(product, weight=arrays[0].reshape(shapes[0]).T if is_transposed else arrays[0])
        if has_bias:
            layer.fill(biased, bias=arrays[1])
    return biased


def _pooling(layer: CaffeLayer) -> Node:
    settings, window = layer.settings, layer.window()
    method = settings.choice("pool", ("MAX", "AVE", "STOCHASTIC"))
    if method == "STOCHASTIC":
        raise FormatError(f"no layer pools by `{method}`")
    is_max = method == "MAX"
    round_mode = settings.choice("round_mode", ("CEIL", "FLOOR"))
    rounds_up = settings.boolean("ceil_mode", True) and round_mode == "CEIL"
    if settings.boolean("global_pooling"):
        if window != {"kernel": 0, "stride": 1, "padding": 0}:
            raise FormatError("`global_pooling` takes no `kernel_size`, `stride` or `pad`")
        return layer.chain(GlobalMaxPool() if is_max else GlobalAvgPool())
    window["round"] = "ceil" if rounds_up and window["stride"] != 1 else "floor"
    op = MaxPool(**window) if is_max else AvgPool(**window)
    windows = op.geometry.windows(layer.x.shape)
    if window["padding"] == 0 and any(w.ceil and w.out < w.travel / w.stride + 1 for w in windows):
        raise FormatError("Caffe starts its last window beyond the input, where it holds nothing")
    return layer.chain(op)


def _batch_norm(layer: CaffeLayer) -> Node:
    """`BatchNorm`, with the `Scale` after it if there is one.

    Caffe stores sums of the statistics, and a third number by which they are divided.
    """
    settings, channels = layer.settings, layer.x.shape[:1]
    layer.require_test_phase()
    if not settings.boolean("use_global_stats", True):
        raise FormatError(
            "with `use_global_stats: false` it normalises by each batch's own statistics even at "
            "test time, and a spec treats each sample alone. Delete that to use the stored ones"
        )
    fields: dict[str, Any] = {"eps": settings.number("eps", 1e-5), "affine": bool(layer.scale)}
    # A deployed net rarely says how it was trained, and Caffe's default would suit no fine-tuning.
    if "moving_average_fraction" in settings:
        fields["momentum"] = round(1 - settings.number("moving_average_fraction", 0), 7)
    learned = params_of(layer.scale, 2) if layer.scale else []
    has_fixed_statistics = "use_global_stats" in settings
    is_frozen = has_fixed_statistics and all(param.is_frozen for param in learned)
    if has_fixed_statistics and not is_frozen:
        layer.assembly.note("in training, batch norms use each batch's statistics, not stored ones")
    # Statistics get no gradient, so their `lr_mult` says nothing.
    statistics = [Param(param.name, is_frozen) for param in params_of(layer.record, 3)]
    node = layer.weighted(BatchNorm(**fields), layer.x, statistics + learned)
    if arrays := layer.arrays([channels, channels, (1,)]):
        count = arrays[2].item()
        mean, variance = (total / count if count else total * 0 for total in arrays[:2])
        layer.fill(node, running_mean=mean, running_var=variance)
    if layer.scale and (arrays := layer.arrays([channels, channels], layer.scale)):
        layer.fill(node, weight=arrays[0], bias=arrays[1])
    return node


def _scale(layer: CaffeLayer) -> Node:
    """`Scale` and `Bias`: by the second input if there is one, and else by a weight."""
    is_scale, settings, x = kind_of(layer.record) == "scale", layer.settings, layer.x
    has_bias, axes = settings.boolean("bias_term"), settings.integer("num_axes", 1)
    if layer.inputs[1:]:
        if has_bias or settings.integer("axis", 1) != 0:
            raise FormatError("with two inputs it needs `axis: 0`, and no `bias_term`")
        other = _broadcastable(layer, layer.inputs[1], x)
        return layer.add(Mul() if is_scale else Add(broadcast=True), x, other)
    if axes != 0 and (axes != 1 or layer.axis()):
        raise FormatError("its weights must be one number, or one for each channel")
    kinds: list[type[LayerScale | LayerBias]] = [LayerScale] if is_scale else []
    if has_bias or not is_scale:
        kinds.append(LayerBias)
    arrays = layer.arrays([x.shape[:axes]] * len(kinds))
    for index, param in enumerate(params_of(layer.record, len(kinds))):
        x = layer.weighted(kinds[index](per_channel=bool(axes)), x, [param])
        if arrays:
            layer.fill(x, **{kinds[index].weight_name: arrays[index]})
    return x


def _broadcastable(layer: CaffeLayer, small: Node, x: Node) -> Node:
    """`small` with as many axes as `x`. A gate that was flattened for Caffe is taken as it was."""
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
    return layer.add(Add(), layer.add(Mul(), x, _broadcastable(layer, gate, x)), y)


def _eltwise(layer: CaffeLayer) -> Node:
    merges = {"PROD": Mul, "SUM": Add, "MAX": Maximum}
    operation, inputs = layer.settings.choice("operation", [*merges], default=1), layer.inputs
    factors = layer.settings.numbers("coeff") or [1] * len(inputs)
    if not 2 <= len(inputs) == len(factors):
        raise FormatError("it needs two or more bottoms, and a `coeff` for each or for none")
    if operation != "SUM" and set(factors) != {1}:
        raise FormatError("Caffe applies `coeff` only to a `SUM`")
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
    """`Reshape`, of `num_axes` axes from `axis` on. A size of 0 keeps the input's."""
    settings, old = layer.settings, [0, *layer.x.shape]
    sizes, first = settings.record("shape").integers("dim"), settings.integer("axis", 0)
    count = settings.integer("num_axes", -1)
    if not -len(old) - 1 <= first <= len(old):
        raise FormatError(f"its input has no axis {first}")
    first %= len(old) + 1
    if not -1 <= count <= len(old) - first:
        raise FormatError(f"its `num_axes` can't be {count}")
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
    if settings.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL")) == "ACROSS_CHANNELS":
        op = LocalResponseNorm(size=size, alpha=alpha, beta=beta, k=k, alpha_over_size=True)
        return layer.chain(op)
    mean = AvgPool(kernel=size, stride=1, padding=size // 2)
    factor = layer.chain(Pow(exponent=2), mean, Affine(mul=alpha, add=1), Pow(exponent=-beta))
    return layer.add(Mul(), layer.x, factor)


def _relu(layer: CaffeLayer) -> Node:
    slope = layer.settings.number("negative_slope", 0)
    return layer.chain(act.LeakyRelu(slope=slope) if slope else Relu())


def _prelu(layer: CaffeLayer) -> Node:
    op = act.Prelu(per_channel=not layer.settings.boolean("channel_shared"))
    node = layer.weighted(op, layer.x, params_of(layer.record, 1))
    if arrays := layer.arrays([shape_of(node, "weight")]):
        layer.fill(node, weight=arrays[0])
    return node


def _dropout(layer: CaffeLayer) -> Node:
    layer.require_test_phase()
    return layer.chain(Dropout(p=layer.settings.number("dropout_ratio", 0.5)))


def _clip(layer: CaffeLayer) -> Node:
    settings = layer.settings
    if "min" not in settings or "max" not in settings:
        raise FormatError("it needs `min` and `max`")
    return layer.chain(Clamp(min=settings.number("min", 0), max=settings.number("max", 0)))


def _affine(mul: float, add: float) -> list[Op]:
    return [] if (mul, add) == (1, 0) else [Affine(mul=mul, add=add)]


def _power(layer: CaffeLayer) -> Node:
    number = layer.settings.number
    powers = [] if number("power", 1) == 1 else [Pow(exponent=number("power", 1))]
    return layer.chain(*_affine(number("scale", 1), number("shift", 0)), *powers)


def _exp(layer: CaffeLayer) -> Node:
    number = layer.settings.number
    base = number("base", -1)
    if base <= 0 and base != -1:
        raise FormatError("its `base` must be above 0, or -1 for e")
    factor = 1 if base == -1 else log(base)
    return layer.chain(*_affine(number("scale", 1) * factor, number("shift", 0) * factor), Exp())


RULES: dict[str, Rule] = {
    "absval": lambda layer: layer.chain(act.Abs()),
    "axpy": _axpy,
    "batchnorm": _batch_norm,
    "bias": _scale,
    "bnll": lambda layer: layer.chain(act.Softplus()),
    "clip": _clip,
    "concat": _concat,
    "convolution": _convolution,
    "convolutiondepthwise": _convolution,
    "deconvolution": _convolution,
    "depthwiseconvolution": _convolution,
    "dropout": _dropout,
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
    "relu6": lambda layer: layer.chain(Relu6()),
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
