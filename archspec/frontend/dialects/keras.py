"""Keras 3's layers, and ours that compute the same.

Keras's tensor is our value with the channels moved last, however we store it. So `axis=-1` is the
channels, and `Flatten` reads the channels fastest.
"""

from math import prod
from typing import Literal, NamedTuple

from archspec.frontend.dialects.rules import (
    Count,
    Counts,
    Fields,
    Framework,
    Layers,
    NewLayer,
    Number,
    Refusal,
    Rule,
    Sizes,
    in_all_ranks,
    layer,
    per_axis,
    require_sequence,
    shared_rule,
    without_arguments,
)
from archspec.frontend.parse.names import legal_name
from archspec.ops.shapes import Shape, show
from archspec.ops.types import Type, in_layout

ChannelsLast = Literal["channels_last"] | None
Padding = Literal["valid", "same"]
Margins = int | list[int] | list[list[int]]

ACTIVATIONS = {
    **{
        name: layer(name)
        for name in ("relu", "relu6", "elu", "selu", "gelu", "silu", "mish", "sigmoid", "tanh")
    },
    **{name: layer(name) for name in ("softplus", "softsign", "softmax", "log_softmax")},
    "linear": layer("identity"),
    "swish": layer("silu"),
    "leaky_relu": layer("leaky_relu", slope=0.2),
    "hard_sigmoid": layer("hardsigmoid"),
    "hard_silu": layer("hardswish"),
    "hard_swish": layer("hardswish"),
    "exponential": layer("exp"),
}
INITIALIZERS = {
    "glorot_uniform": "xavier",
    "he_normal": "kaiming",
    "orthogonal": "orthogonal",
    "zeros": "zeros",
}
_AXIS_LETTERS = {1: "c", 2: "cl", 3: "chw", 4: "cdhw"}


class Wrapped(NamedTuple):
    """A layer that is another's argument, as in `Bidirectional(LSTM(8))`, already translated."""

    layers: Layers


def _keras_shape(x: Type) -> Shape:
    return in_layout(x.shape, "channels_last")


def _axis(x: Type, axis: int) -> str | None:
    """Our name for one of Keras's axes, of which 0 is the batch; None for the channels."""
    rank = len(x.shape)
    if axis in (-1, rank):
        return None
    if axis == 0 or abs(axis) > rank or rank not in _AXIS_LETTERS:
        raise Refusal(f"`axis={axis}` is no axis of one sample, which is {show(_keras_shape(x))}")
    return x.axis_names[axis % (rank + 1)]


def _require_channels(x: Type, axis: int) -> None:
    if name := _axis(x, axis):
        raise Refusal(f"`axis={axis}` is the {name} here, and ours acts on the channels")


def _activation(x: Type, activation: str) -> Layers:
    if activation not in ACTIVATIONS:
        raise Refusal(f"the activation `{activation}` has no equal here")
    return [ACTIVATIONS[activation]]


def _weighted(
    x: Type, activation: str | None, use_bias: bool, kernel: str | None, bias: str | None
) -> Fields:
    """The fields that convolutions and `Dense` have in common."""
    if kernel is not None and kernel not in INITIALIZERS:
        raise Refusal(f"`{kernel}` has no equal here; leave it out, or choose an `init` of ours")
    act: object = None
    if activation not in (None, "linear"):
        keyword, fields = _activation(x, str(activation))[0]
        act = {keyword: fields} if fields else keyword
    return {
        "bias": use_bias,
        "init": INITIALIZERS.get(kernel or ""),
        "bias_init": 0 if bias and use_bias else None,
        "act": act,
    }


def _input(
    x: Type,
    shape: list[int] | None = None,
    *,
    dtype: Literal["float32", "int32", "int64"] | None = None,
) -> Layers:
    _require_shape(x, shape)
    if dtype and not dtype.startswith(x.dtype):
        raise Refusal(f"it is of {dtype}, but `input` is of {x.dtype}")
    return []


def _require_shape(x: Type, shape: list[int] | None) -> None:
    if shape is not None and tuple(shape) != _keras_shape(x):
        raise Refusal(
            f"it expects {show(tuple(shape))} with the channels last, but receives "
            f"{show(_keras_shape(x))}"
        )


def _dense(
    x: Type,
    units: Count,
    activation: str | None = None,
    use_bias: bool = True,
    kernel_initializer: str | None = None,
    bias_initializer: Literal["zeros"] | None = None,
    *,
    input_dim: int | None = None,
) -> Layers:
    _require_shape(x, None if input_dim is None else [input_dim])
    is_map = len(x.shape) > 1 and x.layout == "channels_first"
    fields = _weighted(x, activation, use_bias, kernel_initializer, bias_initializer)
    return [layer("linear", out=units, per_position=is_map or None, **fields)]


def _conv(
    x: Type,
    filters: Count,
    kernel_size: Counts,
    strides: Counts = 1,
    padding: Padding | Literal["causal"] = "valid",
    data_format: ChannelsLast = None,
    dilation_rate: Counts = 1,
    groups: Count = 1,
    activation: str | None = None,
    use_bias: bool = True,
    kernel_initializer: str | None = None,
    bias_initializer: Literal["zeros"] | None = None,
) -> Layers:
    if padding == "causal":
        require_sequence(x)
    window = _window(kernel_size, strides, padding, dilation_rate)
    fields = _weighted(x, activation, use_bias, kernel_initializer, bias_initializer)
    return [layer("conv", out=filters, **window, groups=groups, **fields)]


def _window(kernel: object, stride: object, padding: str, dilation: object = 1) -> Fields:
    given = None if padding == "valid" else padding
    return {"kernel": kernel, "stride": stride, "padding": given, "dilation": dilation}


def _depthwise_conv(
    x: Type,
    kernel_size: Counts,
    strides: Counts = 1,
    padding: Padding = "valid",
    depth_multiplier: int = 1,
    data_format: ChannelsLast = None,
    dilation_rate: Counts = 1,
    activation: str | None = None,
    use_bias: bool = True,
) -> Layers:
    out = "$in" if depth_multiplier == 1 else f"$in * {depth_multiplier}"
    window = _window(kernel_size, strides, padding, dilation_rate)
    fields = _weighted(x, activation, use_bias, None, None)
    return [layer("conv", **window, out=out, groups="depthwise", **fields)]


def _separable_conv(
    x: Type,
    filters: Count,
    kernel_size: Counts,
    strides: Counts = 1,
    padding: Padding = "valid",
    data_format: ChannelsLast = None,
    dilation_rate: Counts = 1,
    depth_multiplier: int = 1,
    activation: str | None = None,
    use_bias: bool = True,
) -> Layers:
    depthwise = _depthwise_conv(
        x, kernel_size, strides, padding, depth_multiplier, None, dilation_rate, use_bias=False
    )
    return depthwise + _conv(x, filters, 1, activation=activation, use_bias=use_bias)


def _conv_transpose(
    x: Type,
    filters: Count,
    kernel_size: Sizes,
    strides: Sizes = 1,
    padding: Padding = "valid",
    *,
    data_format: ChannelsLast = None,
    activation: str | None = None,
    use_bias: bool = True,
    kernel_initializer: str | None = None,
    bias_initializer: Literal["zeros"] | None = None,
) -> Layers:
    # Keras gives each input position a whole stride, even where the kernel is shorter.
    axes = zip(per_axis(kernel_size, x), per_axis(strides, x), strict=False)
    gaps = [max(stride - kernel, 0) for kernel, stride in axes]
    window = _window(kernel_size, strides, padding)
    if any(gaps) and padding == "valid":
        window["output_padding"] = gaps
    fields = _weighted(x, activation, use_bias, kernel_initializer, bias_initializer)
    return [layer("conv_transpose", out=filters, **window, **fields)]


def _pool(
    keyword: str,
    x: Type,
    pool_size: Counts = 2,
    strides: Counts | None = None,
    padding: Padding = "valid",
    data_format: ChannelsLast = None,
) -> Layers:
    return [layer(keyword, **_window(pool_size, strides, padding))]


def _global_pool(
    keyword: str, x: Type, data_format: ChannelsLast = None, keepdims: bool = False
) -> Layers:
    return [layer(keyword)] if keepdims else [layer(keyword), layer("flatten")]


def _learned(center: bool, scale: bool) -> Fields:
    if center and not scale:
        raise Refusal("ours has no shift without a scale; write `affine: false`, then `layer_bias`")
    return {"affine": scale, "bias": center or not scale}


def _batch_norm(
    x: Type,
    axis: int = -1,
    momentum: float = 0.99,
    epsilon: Number = 0.001,
    center: bool = True,
    scale: bool = True,
) -> Layers:
    _require_channels(x, axis)
    # Keras's momentum is the share of the old statistics, and ours that of the batch.
    share = round(1 - momentum, 12)
    return [layer("batchnorm", momentum=share, eps=epsilon, **_learned(center, scale))]


def _layer_norm(
    x: Type, axis: int = -1, epsilon: Number = 0.001, center: bool = True, scale: bool = True
) -> Layers:
    _require_channels(x, axis)
    return [layer("layernorm", eps=epsilon, **_learned(center, scale))]


def _group_norm(
    x: Type,
    groups: int = 32,
    axis: int = -1,
    epsilon: Number = 0.001,
    center: bool = True,
    scale: bool = True,
) -> Layers:
    _require_channels(x, axis)
    count = "$in" if groups == -1 else groups
    return [layer("groupnorm", groups=count, eps=epsilon, **_learned(center, scale))]


def _relu(
    x: Type, max_value: float | None = None, negative_slope: float = 0, threshold: Literal[0] = 0
) -> Layers:
    if negative_slope:
        cap = [] if max_value is None else [layer("clamp", max=max_value)]
        return [layer("leaky_relu", slope=negative_slope), *cap]
    if max_value is None:
        return [layer("relu")]
    return [layer("relu6") if max_value == 6 else layer("clamp", min=0, max=max_value)]


def _leaky_relu(x: Type, negative_slope: Number = 0.3, *, alpha: Number | None = None) -> Layers:
    return [layer("leaky_relu", slope=negative_slope if alpha is None else alpha)]


def _elu(x: Type, alpha: Number = 1) -> Layers:
    return [layer("elu", alpha=None if alpha == 1 else alpha)]


def _softmax(x: Type, axis: int = -1) -> Layers:
    return [layer("softmax", axis=_axis(x, axis))]


def _dropout(x: Type, rate: Number) -> Layers:
    return [layer("dropout", p=rate)]


def _spatial_dropout(x: Type, rate: Number) -> Layers:
    return [layer("channel_dropout", p=rate)]


def _gaussian_noise(x: Type, stddev: Number) -> Layers:
    return [layer("noise", std=stddev)]


def _rescaling(x: Type, scale: Number, offset: Number = 0) -> Layers:
    return [layer("affine", mul=scale, add=offset)]


def _flatten(x: Type, data_format: ChannelsLast = None) -> Layers:
    if len(x.shape) == 1 or x.shape[0] == 1 or x.layout == "channels_last":
        return [layer("flatten")]
    return [layer("channels_last"), layer("flatten")]


def _reshape(x: Type, target_shape: list[int]) -> Layers:
    letters = _AXIS_LETTERS.get(len(target_shape))
    known = prod(size for size in target_shape if size != -1)
    shape = [prod(x.shape) // max(known, 1) if size == -1 else size for size in target_shape]
    if letters is None or prod(shape) != prod(x.shape) or target_shape.count(-1) > 1:
        raise Refusal(f"{show(_keras_shape(x))} can't take the shape {target_shape}")
    flat = _flatten(x) if len(x.shape) > 1 else []
    if len(shape) == 1:
        return flat or [layer("identity")]
    theirs = in_layout(tuple(letters), "channels_last")
    sizes = {letter: size for letter, size in zip(theirs, target_shape, strict=True) if size != -1}
    pattern = f"({' '.join(theirs)}) -> {' '.join(letters)}"
    return [*flat, layer("rearrange", pattern=pattern, sizes=sizes, layout="channels_first")]


def _upsampling_1d(x: Type, size: int = 2) -> Layers:
    return [layer("upsample", scale=size)]


def _upsampling_3d(x: Type, size: Sizes = 2, data_format: ChannelsLast = None) -> Layers:
    return [layer("upsample", scale=size)]


def _upsampling_2d(
    x: Type,
    size: Sizes = 2,
    data_format: ChannelsLast = None,
    interpolation: Literal["nearest", "bilinear"] = "nearest",
) -> Layers:
    return [layer("upsample", scale=size, mode=interpolation)]


def _margins(x: Type, margins: Margins) -> list[list[int]]:
    """A [before, after] pair for each axis. A sequence's one pair is written bare."""
    if isinstance(margins, int):
        return [[margins, margins] for _ in x.shape[1:]]
    pairs = [each if isinstance(each, list) else [each, each] for each in margins]
    if len(x.shape) == 2 and len(pairs) == 2:
        return [[pairs[0][0], pairs[1][0]]]
    if len(pairs) != len(x.shape) - 1 or any(len(pair) != 2 for pair in pairs):
        raise Refusal(f"{margins} doesn't fit the axes of {show(_keras_shape(x))}")
    return pairs


def _zero_padding(x: Type, padding: Margins = 1, data_format: ChannelsLast = None) -> Layers:
    return [layer("pad", padding=padding if isinstance(padding, int) else _margins(x, padding))]


def _embedding(
    x: Type, input_dim: Count, output_dim: Count, *, input_length: int | None = None
) -> Layers:
    if len(x.shape) != 1:
        raise Refusal(f"it takes a sequence of integers, but receives {x}")
    _require_shape(x, None if input_length is None else [input_length])
    return [layer("embedding", count=input_dim, out=output_dim)]


def _recurrent(
    keyword: str,
    x: Type,
    units: Count,
    activation: Literal["tanh"] = "tanh",
    recurrent_activation: Literal["sigmoid"] = "sigmoid",
    use_bias: bool = True,
    *,
    dropout: Literal[0] = 0,
    recurrent_dropout: Literal[0] = 0,
    return_sequences: bool = False,
) -> Layers:
    require_sequence(x)
    return [layer(keyword, out=units, bias=use_bias, last=not return_sequences)]


def _bidirectional(x: Type, layer: Wrapped, merge_mode: Literal["concat"] = "concat") -> Layers:
    if [each.keyword for each in layer.layers] not in (["lstm"], ["gru"]):
        raise Refusal("only `lstm` and `gru` take `bidirectional: true`")
    keyword, fields = layer.layers[0]
    return [NewLayer(keyword, fields | {"bidirectional": True})]


def _attention(
    x: Type,
    num_heads: Count,
    key_dim: Count,
    value_dim: Count | None = None,
    dropout: Number = 0,
    use_bias: bool = True,
) -> Layers:
    require_sequence(x)
    widths = {"heads": num_heads, "key_dim": key_dim, "value_dim": value_dim}
    return [layer("attention", **widths, dropout=dropout, bias=use_bias, out_bias=use_bias)]


def _concatenate(x: Type, axis: int = -1) -> Layers:
    return [layer("concat", axis=_axis(x, axis))]


def _common(
    x: Type,
    layers: Layers,
    *,
    name: str | None = None,
    trainable: bool = True,
    input_shape: list[int] | None = None,
) -> Layers:
    _require_shape(x, input_shape)
    if not trainable:
        layers = [NewLayer(keyword, fields | {"freeze": True}) for keyword, fields in layers]
    if name:
        *before, (keyword, fields) = layers or [layer("identity")]
        layers = [*before, NewLayer(keyword, fields | {"name": legal_name(name)})]
    return layers


_RULES = {
    "Input": Rule("input", _input),
    "InputLayer": Rule("input", _input),
    "Dense": Rule("linear", _dense),
    "Conv#D": Rule("conv", _conv),
    "Convolution#D": Rule("conv", _conv),
    "Conv#DTranspose": Rule("conv_transpose", _conv_transpose),
    "DepthwiseConv1D": Rule("conv", _depthwise_conv),
    "DepthwiseConv2D": Rule("conv", _depthwise_conv),
    "SeparableConv1D": Rule("conv", _separable_conv),
    "SeparableConv2D": Rule("conv", _separable_conv),
    "MaxPooling#D": shared_rule("maxpool", _pool),
    "MaxPool#D": shared_rule("maxpool", _pool),
    "AveragePooling#D": shared_rule("avgpool", _pool),
    "AvgPool#D": shared_rule("avgpool", _pool),
    "GlobalAveragePooling#D": shared_rule("global_avgpool", _global_pool),
    "GlobalAvgPool#D": shared_rule("global_avgpool", _global_pool),
    "GlobalMaxPooling#D": shared_rule("global_maxpool", _global_pool),
    "GlobalMaxPool#D": shared_rule("global_maxpool", _global_pool),
    "BatchNormalization": Rule("batchnorm", _batch_norm),
    "LayerNormalization": Rule("layernorm", _layer_norm),
    "GroupNormalization": Rule("groupnorm", _group_norm),
    "Activation": Rule("relu", _activation),
    "ReLU": Rule("relu", _relu),
    "LeakyReLU": Rule("leaky_relu", _leaky_relu),
    "ELU": Rule("elu", _elu),
    "Softmax": Rule("softmax", _softmax),
    "Dropout": Rule("dropout", _dropout),
    "SpatialDropout#D": Rule("channel_dropout", _spatial_dropout),
    "GaussianNoise": Rule("noise", _gaussian_noise),
    "Rescaling": Rule("affine", _rescaling),
    "Flatten": Rule("flatten", _flatten),
    "Reshape": Rule("rearrange", _reshape),
    "UpSampling1D": Rule("upsample", _upsampling_1d),
    "UpSampling2D": Rule("upsample", _upsampling_2d),
    "UpSampling3D": Rule("upsample", _upsampling_3d),
    "ZeroPadding#D": Rule("pad", _zero_padding),
    "Embedding": Rule("embedding", _embedding),
    "LSTM": shared_rule("lstm", _recurrent),
    "GRU": shared_rule("gru", _recurrent),
    "Bidirectional": Rule("lstm", _bidirectional),
    "MultiHeadAttention": Rule("attention", _attention),
    "Concatenate": Rule("concat", _concatenate),
    "Add": shared_rule("add", without_arguments),
    "Subtract": shared_rule("sub", without_arguments),
    "Multiply": shared_rule("mul", without_arguments),
    "Identity": shared_rule("identity", without_arguments),
}
_ADVICE = {
    "PReLU": "Keras learns a slope for every value; `prelu` learns one, or one for each channel",
    "Permute": "Keras counts axes from 1, with the channels last; write a `rearrange`",
    "Cropping#D": "write `crop` to keep the centre, or a `slice` for each axis",
    "TimeDistributed": "a `linear` acts on each token as it is",
    "SimpleRNN": "the recurrent layers here are `lstm` and `gru`",
    "Attention": "write `attention` with `project: false` and `scale: 1`",
    "RandomFlip": "write `random_flip`, which flips left and right",
    "RandomRotation": "write `random_rotate`, which takes degrees where Keras takes turns",
}
KERAS = Framework(
    "Keras",
    ("keras", "layers", "tf", "tensorflow"),
    in_all_ranks(_RULES),
    in_all_ranks(_ADVICE),
    _common,
)
