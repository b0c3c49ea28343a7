"""The modules of `torch.nn`, and our layers that compute the same.

PyTorch's tensor is our value as it is stored. A convolution takes its first axis for the channels
and `nn.Linear` its last, so where we keep the channels at the other end, a `rearrange` that moves
nothing says which axis they are from here on.
"""

from math import prod
from string import ascii_lowercase
from typing import Annotated, Literal

from archspec.frontend.dialects.rules import (
    Count,
    Counts,
    Fields,
    Framework,
    Inferred,
    Layers,
    Number,
    Refusal,
    Rule,
    Sizes,
    in_all_ranks,
    layer,
    require_sequence,
    shared_rule,
    without_arguments,
)
from archspec.ops.types import Layout, Type

PadMode = Literal["zeros", "reflect", "replicate", "circular"]
NormalizedShape = Annotated[Sizes | None, "inferred"]

_FLOAT32_EPSILON = 2.0**-23


def _channels_at(layout: Layout, x: Type, expected: int | None = None) -> Layers:
    """The layers, mostly none, after which the first or the last stored axis is the channels."""
    end, size = ("first", x.stored[0]) if layout == "channels_first" else ("last", x.stored[-1])
    if expected not in (None, size):
        hint = "; put `nn.Flatten()` before it" if expected == prod(x.shape) else ""
        raise Refusal(f"it expects {expected} on the {end} axis, but receives {x}{hint}")
    if len(x.shape) == 1 or x.layout == layout:
        return []
    axes = " ".join(ascii_lowercase[: len(x.shape)])
    return [layer("rearrange", pattern=f"{axes} -> {axes}", layout=layout)]


def _first(x: Type, expected: int | None = None) -> Layers:
    return _channels_at("channels_first", x, expected)


def _last(x: Type, expected: int | None = None) -> Layers:
    return _channels_at("channels_last", x, expected)


def _axis(x: Type, dim: int) -> int | None:
    """Our place for one of PyTorch's dimensions, of which 0 is the batch; None for the channels."""
    rank = len(x.shape)
    if dim == 0 or abs(dim) > rank:
        raise Refusal(f"`dim={dim}` is no axis of one sample, which is {x}")
    place = dim - 1 if dim > 0 else dim + rank
    return None if x.axis_index(place) == 0 else place


def _linear(x: Type, in_features: Inferred, out_features: Count, bias: bool = True) -> Layers:
    if in_features is None and _last(x):
        raise Refusal(f"it would act on the last axis of {x}; put `nn.Flatten()` before it")
    return [*_last(x, in_features), layer("linear", out=out_features, bias=bias)]


def _lazy_linear(x: Type, out_features: Count, bias: bool = True) -> Layers:
    return _linear(x, x.stored[-1], out_features, bias)


def _conv(
    x: Type,
    in_channels: Inferred,
    out_channels: Count,
    kernel_size: Counts,
    stride: Counts = 1,
    padding: Counts | Literal["valid", "same"] = 0,
    dilation: Counts = 1,
    groups: Count = 1,
    bias: bool = True,
    padding_mode: PadMode = "zeros",
) -> Layers:
    window = {"kernel": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    if padding == "valid":
        del window["padding"]
    conv = layer(
        "conv", out=out_channels, **window, groups=groups, bias=bias, pad_mode=padding_mode
    )
    return [*_first(x, in_channels), conv]


def _conv_transpose(
    x: Type,
    in_channels: Inferred,
    out_channels: Count,
    kernel_size: Counts,
    stride: Counts = 1,
    padding: Counts = 0,
    output_padding: Counts = 0,
    groups: Count = 1,
    bias: bool = True,
    dilation: Counts = 1,
) -> Layers:
    window = {"kernel": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    window["output_padding"] = output_padding
    conv = layer("conv_transpose", out=out_channels, **window, groups=groups, bias=bias)
    return [*_first(x, in_channels), conv]


def _pool_window(kernel: Counts, stride: Counts | None, padding: Counts, ceil: bool) -> Fields:
    rounding = "ceil" if ceil else None
    return {"kernel": kernel, "stride": stride, "padding": padding, "round": rounding}


def _max_pool(
    x: Type,
    kernel_size: Counts,
    stride: Counts | None = None,
    padding: Counts = 0,
    dilation: Counts = 1,
    return_indices: Literal[False] = False,
    ceil_mode: bool = False,
) -> Layers:
    window = _pool_window(kernel_size, stride, padding, ceil_mode)
    return [*_first(x), layer("maxpool", **window, dilation=dilation)]


def _avg_pool(
    x: Type,
    kernel_size: Counts,
    stride: Counts | None = None,
    padding: Counts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Layers:
    window = _pool_window(kernel_size, stride, padding, ceil_mode)
    return [*_first(x), layer("avgpool", **window, count_pad=None if count_include_pad else False)]


def _adaptive_pool(keyword: str, x: Type, output_size: Counts) -> Layers:
    return [*_first(x), layer(keyword, size=output_size)]


def _batch_norm(
    x: Type,
    num_features: Inferred,
    eps: Number = 1e-5,
    momentum: Number | None = 0.1,
    affine: bool = True,
    track_running_stats: Literal[True] = True,
) -> Layers:
    share = "cumulative" if momentum is None else momentum
    return [*_first(x, num_features), layer("batchnorm", eps=eps, momentum=share, affine=affine)]


def _instance_norm(
    x: Type, num_features: Inferred, eps: Number = 1e-5, *, affine: bool = False
) -> Layers:
    return [*_first(x, num_features), layer("instancenorm", eps=eps, affine=affine)]


def _group_norm(
    x: Type, num_groups: Count, num_channels: Inferred, eps: Number = 1e-5, affine: bool = True
) -> Layers:
    return [*_first(x, num_channels), layer("groupnorm", groups=num_groups, eps=eps, affine=affine)]


def _normalized_axis(x: Type, shape: Sizes | None) -> Layers:
    if shape is None and _last(x):
        raise Refusal(f"it would normalise the last axis of {x}, and ours does the channels")
    if isinstance(shape, list) and len(shape) != 1:
        raise Refusal("ours normalises one axis; `groupnorm: 1` takes statistics over all")
    return _last(x, shape[0] if isinstance(shape, list) else shape)


def _layer_norm(
    x: Type,
    normalized_shape: NormalizedShape,
    eps: Number = 1e-5,
    elementwise_affine: bool = True,
    bias: bool = True,
) -> Layers:
    norm = layer("layernorm", eps=eps, affine=elementwise_affine, bias=bias)
    return [*_normalized_axis(x, normalized_shape), norm]


def _rms_norm(
    x: Type,
    normalized_shape: NormalizedShape,
    eps: Number | None = None,
    elementwise_affine: bool = True,
) -> Layers:
    norm = layer("rmsnorm", eps=_FLOAT32_EPSILON if eps is None else eps, affine=elementwise_affine)
    return [*_normalized_axis(x, normalized_shape), norm]


def _local_response_norm(
    x: Type, size: Count, alpha: Number = 1e-4, beta: Number = 0.75, k: Number = 1
) -> Layers:
    return [*_first(x), layer("lrn", size=size, alpha=alpha, beta=beta, k=k, alpha_over_size=True)]


def _activation(keyword: str, x: Type, inplace: bool = False) -> Layers:
    return [layer(keyword)]


def _leaky_relu(x: Type, negative_slope: Number = 0.01, inplace: bool = False) -> Layers:
    return [layer("leaky_relu", slope=negative_slope)]


def _elu(x: Type, alpha: Number = 1, inplace: bool = False) -> Layers:
    return [layer("elu", alpha=None if alpha == 1 else alpha)]


def _gelu(x: Type, approximate: Literal["none", "tanh"] | None = "none") -> Layers:
    return [layer("gelu", approximate="tanh" if approximate == "tanh" else None)]


def _prelu(x: Type, num_parameters: int = 1) -> Layers:
    if num_parameters == 1:
        return [layer("prelu")]
    return [*_first(x, num_parameters), layer("prelu", per_channel=True)]


def _hardtanh(x: Type, min_val: Number = -1, max_val: Number = 1, inplace: bool = False) -> Layers:
    return [layer("clamp", min=min_val, max=max_val)]


def _softmax(keyword: str, x: Type, dim: int | None = None) -> Layers:
    if dim is None and len(x.shape) == 2:
        raise Refusal("without `dim`, PyTorch takes it over the batch here; give the `dim`")
    return [layer(keyword, axis=_axis(x, 1 if dim is None else dim))]


def _glu(x: Type, dim: int = -1) -> Layers:
    return [layer("glu", axis=_axis(x, dim))]


def _dropout(x: Type, p: Number = 0.5, inplace: bool = False) -> Layers:
    return [layer("dropout", p=p)]


def _channel_dropout(x: Type, p: Number = 0.5, inplace: bool = False) -> Layers:
    return [*_first(x), layer("channel_dropout", p=p)]


def _flatten(x: Type, start_dim: int = 1, end_dim: int = -1) -> Layers:
    rank = len(x.shape)
    if start_dim not in (1, -rank) or end_dim not in (-1, rank):
        raise Refusal("`flatten` joins all axes of a sample; a `rearrange` joins some")
    return [layer("flatten")]


def _unflatten(x: Type, dim: int, unflattened_size: list[int]) -> Layers:
    if len(x.shape) != 1 or dim not in (1, -1):
        raise Refusal("`reshape` takes the whole new shape; a `rearrange` splits one axis")
    return [layer("reshape", shape=unflattened_size)]


def _pad(mode: str, x: Type, padding: Sizes) -> Layers:
    margins: object = padding
    if isinstance(padding, list):
        if len(padding) != 2 * (len(x.shape) - 1):
            raise Refusal(f"it needs two margins for each axis of {x} but the first")
        # PyTorch lists the last axis first.
        margins = [padding[start : start + 2] for start in range(0, len(padding), 2)][::-1]
    return [*_first(x), layer("pad", padding=margins, pad_mode=mode)]


def _upsample(
    x: Type,
    size: Counts | None = None,
    scale_factor: Number | list[Number] | None = None,
    mode: Literal["nearest", "linear", "bilinear", "bicubic", "trilinear"] = "nearest",
    align_corners: bool | None = None,
) -> Layers:
    resize = layer(
        "upsample", size=size, scale=scale_factor, mode=mode, align_corners=align_corners
    )
    return [*_first(x), resize]


def _pixel_shuffle(x: Type, upscale_factor: Count) -> Layers:
    return [*_pictures(x), layer("pixel_shuffle", factor=upscale_factor)]


def _pixel_unshuffle(x: Type, downscale_factor: Count) -> Layers:
    return [*_pictures(x), layer("pixel_unshuffle", factor=downscale_factor)]


def _pictures(x: Type) -> Layers:
    if len(x.shape) != 3:
        raise Refusal(f"it takes a picture, but receives {x}")
    return _first(x)


def _channel_shuffle(x: Type, groups: Count) -> Layers:
    return [*_first(x), layer("channel_shuffle", groups=groups)]


def _embedding(
    x: Type, num_embeddings: Count, embedding_dim: Count, padding_idx: int | None = None
) -> Layers:
    if len(x.shape) != 1:
        raise Refusal(f"it takes a sequence of integers, but receives {x}")
    return [layer("embedding", count=num_embeddings, out=embedding_dim, padding_index=padding_idx)]


def _tokens(x: Type, width: int | None, batch_first: bool) -> Layers:
    require_sequence(x)
    if not batch_first:
        raise Refusal("without `batch_first=True` it runs along the batch; add that")
    return _last(x, width)


def _recurrent(
    keyword: str,
    x: Type,
    input_size: Inferred,
    hidden_size: Count,
    num_layers: Count = 1,
    bias: bool = True,
    batch_first: bool = False,
    dropout: Number = 0,
    bidirectional: bool = False,
) -> Layers:
    fields = {"layers": num_layers, "bias": bias, "dropout": dropout}
    recurrent = layer(keyword, out=hidden_size, **fields, bidirectional=bidirectional)
    return [*_tokens(x, input_size, batch_first), recurrent]


def _attention(
    x: Type,
    embed_dim: Inferred,
    num_heads: Count,
    dropout: Number = 0,
    bias: bool = True,
    *,
    batch_first: bool = False,
) -> Layers:
    attention = layer("attention", heads=num_heads, dropout=dropout, bias=bias, out_bias=bias)
    return [*_tokens(x, embed_dim, batch_first), attention]


def _common(x: Type, layers: Layers) -> Layers:
    return layers


def _padding_rule(mode: str) -> Rule:
    return shared_rule(mode, _pad)._replace(keyword="pad")


_RULES = {
    "Linear": Rule("linear", _linear),
    "LazyLinear": Rule("linear", _lazy_linear),
    "Conv#d": Rule("conv", _conv),
    "ConvTranspose#d": Rule("conv_transpose", _conv_transpose),
    "MaxPool#d": Rule("maxpool", _max_pool),
    "AvgPool#d": Rule("avgpool", _avg_pool),
    "AdaptiveAvgPool#d": shared_rule("adaptive_avgpool", _adaptive_pool),
    "AdaptiveMaxPool#d": shared_rule("adaptive_maxpool", _adaptive_pool),
    "BatchNorm#d": Rule("batchnorm", _batch_norm),
    "InstanceNorm#d": Rule("instancenorm", _instance_norm),
    "GroupNorm": Rule("groupnorm", _group_norm),
    "LayerNorm": Rule("layernorm", _layer_norm),
    "RMSNorm": Rule("rmsnorm", _rms_norm),
    "LocalResponseNorm": Rule("lrn", _local_response_norm),
    **{
        name: shared_rule(name.lower(), _activation)
        for name in ("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid")
    },
    **{
        name: shared_rule(name.lower(), without_arguments)
        for name in ("Sigmoid", "Tanh", "Softplus", "Softsign", "Identity")
    },
    "LeakyReLU": Rule("leaky_relu", _leaky_relu),
    "ELU": Rule("elu", _elu),
    "GELU": Rule("gelu", _gelu),
    "PReLU": Rule("prelu", _prelu),
    "Hardtanh": Rule("clamp", _hardtanh),
    "Softmax": shared_rule("softmax", _softmax),
    "LogSoftmax": shared_rule("log_softmax", _softmax),
    "GLU": Rule("glu", _glu),
    "Dropout": Rule("dropout", _dropout),
    "Dropout#d": Rule("channel_dropout", _channel_dropout),
    "Flatten": Rule("flatten", _flatten),
    "Unflatten": Rule("reshape", _unflatten),
    "ZeroPad#d": _padding_rule("zeros"),
    "ReflectionPad#d": _padding_rule("reflect"),
    "ReplicationPad#d": _padding_rule("replicate"),
    "Upsample": Rule("upsample", _upsample),
    "PixelShuffle": Rule("pixel_shuffle", _pixel_shuffle),
    "PixelUnshuffle": Rule("pixel_unshuffle", _pixel_unshuffle),
    "ChannelShuffle": Rule("channel_shuffle", _channel_shuffle),
    "Embedding": Rule("embedding", _embedding),
    "LSTM": shared_rule("lstm", _recurrent),
    "GRU": shared_rule("gru", _recurrent),
    "MultiheadAttention": Rule("attention", _attention),
}
_ADVICE = {
    "RNN": "the recurrent layers here are `lstm` and `gru`",
    "TransformerEncoderLayer": "write `attention` and two `linear`s, each in a `residual`",
    "MaxUnpool#d": "write `maxunpool`, with the name of the pool under `of`",
}
PYTORCH = Framework(
    "PyTorch", ("nn", "torch"), in_all_ranks(_RULES), in_all_ranks(_ADVICE), _common
)
