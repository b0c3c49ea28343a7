"""What Keras, PyTorch and others call our layers and fields."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

TRANSLATIONS = {
    # Fields
    "out": "filters out_channels out_features units features num_filters num_output hidden_size "
    "output_dim embedding_dim",
    "kernel": "kernel_size ksize pool_size filter_size kernel_shape",
    "stride": "strides",
    "dilation": "dilation_rate dilations",
    "groups": "num_groups",
    "bias": "use_bias bias_term",
    "act": "activation nonlinearity act_layer",
    "norm": "normalization norm_layer",
    "pad_mode": "padding_mode",
    "init": "kernel_initializer weight_init",
    "p": "rate prob probability drop_prob",
    "eps": "epsilon",
    "affine": "elementwise_affine",
    "slope": "negative_slope alpha",
    "scale": "scale_factor",
    "factor": "upscale_factor downscale_factor",
    "size": "output_size local_size",
    "ratio": "reduction",
    "mode": "interpolation",
    "count_pad": "count_include_pad",
    "heads": "num_heads nhead n_heads",
    "causal": "is_causal use_causal_mask",
    "key_dim": "head_dim dim_head",
    "rotary": "rope",
    "count": "num_embeddings vocab_size vocab",
    "padding_index": "padding_idx",
    "keep": "keepdim keepdims",
    "repeat": "repeats",
    "layers": "num_layers model network net architecture",
    "input": "input_shape input_size",
    "params": "parameters",
    # Layer types
    "conv": "convolution",
    "conv_transpose": "deconv transposedconv deconvolution",
    "linear": "fc fullyconnected innerproduct",
    "avgpool": "meanpool",
    "global_avgpool": "gap",
    "batchnorm": "bn",
    "silu": "swish",
    "hardswish": "hswish",
    "concat": "cat",
    "mul": "multiply",
    "sub": "subtract",
    "drop_path": "stochasticdepth",
    "group": "sequential",
    "se": "squeezeexcite squeezeexcitation seblock",
    "attention": "selfattention mha",
    # Values
    "replicate": "edge",
    "kaiming": "henormal kaimingnormal",
    "xavier": "glorotuniform xavieruniform",
    "int": "int64 long",
    "float": "float32",
}
"""For our words, those that other frameworks have for the same thing."""
NEAR = {
    "out": "channels outputs planes dim",
    "kernel": "k size window",
    "stride": "s",
    "padding": "pad pads p",
    "groups": "group",
    "norm": "bn batchnorm",
    "pad_mode": "mode",
    "scale": "factor",
    "factor": "scale",
    "size": "n shape max_len max_length",
    "ratio": "r",
    "axis": "dim",
    "repeat": "times n count",
    "from": "input inputs",
    "of": "like indices",
    "mask": "attn_mask attention_mask padding_mask key_padding_mask",
    "recompute": "checkpoint gradient_checkpointing",
    "body": "layers",
    "layers": "backbone body",
    "params": "args vars",
    "use": "import imports include",
    "linear": "dense",
    "maxpool": "pool",
    "add": "sum",
    "upsample": "interpolate resize",
    "crop": "cropping centercrop",
    "split": "chunk",
    "permute": "transpose",
    "einsum": "matmul bmm dot",
    "lstm": "rnn simplernn",
    "zeros": "constant zero",
    "int": "int32 integer",
    "kaiming": "he",
    "xavier": "glorot",
}
"""And the words that may mean the same."""

Fields = dict[str, Any]
Conversion = Callable[[Any, Fields], Fields | None]
"""From a field's value and all the written fields, ours; or None if this value has no equal."""


def _needless(*harmless: object) -> Conversion:
    """A field that says nothing here, at any value or at one of these."""
    return lambda value, _: {} if not harmless or value in harmless else None


def _renamed(name: str) -> Conversion:
    return lambda value, _: {name: value}


def _dim(value: Any, _: Fields) -> Fields | None:
    """PyTorch counts the batch as an axis."""
    if type(value) is not int or value == 0:
        return None
    return {"axis": "channels" if value == 1 else value - (value > 0)}


def _even_padding(value: Any, _: Fields) -> Fields | None:
    """PyTorch lists the last axis first."""
    if not isinstance(value, list):
        return {"padding": value}
    return {"padding": [value[n : n + 2] for n in range(0, len(value), 2)][::-1]}


_INFERRED = """in in_channels in_features in_planes inplanes in_ch in_dim input_dim input_shape
    input_size input_length num_features num_channels embed_dim normalized_shape"""
INFERRED = _INFERRED.split()
ANY_LAYER: dict[str, Conversion] = {
    **dict.fromkeys([*INFERRED, "inplace", "batch_first", "data_format"], _needless()),
    "normalized_shape": lambda value, _: None if isinstance(value, list) and value[1:] else {},
    "start_dim": _needless(1),
    "end_dim": _needless(-1),
    "dim": _dim,
    "ceil_mode": lambda value, _: {"round": "ceil" if value else "floor"},
    "trainable": lambda value, _: {} if value else {"freeze": True},
    "activation": lambda value, _: {"act": None if value == "linear" else value},
    "spectral_norm": lambda value, _: {"reparam": "spectral"} if value is True else None,
    "weight_norm": lambda value, _: {"reparam": "weight"} if value is True else None,
}
_RECURRENT: dict[str, Conversion] = {
    # Keras gives the last state unless it is asked for all.
    "units": lambda value, all: (
        {"out": value} | ({} if "return_sequences" in all else {"last": True})
    ),
    "return_sequences": lambda value, _: {} if value else {"last": True},
    "activation": _needless("tanh"),
}
BY_TYPE: dict[str, dict[str, Conversion]] = {
    "lstm": _RECURRENT,
    "gru": _RECURRENT,
    "global_avgpool": {"keepdims": _needless()},
    "global_maxpool": {"keepdims": _needless()},
    "embedding": {"input_dim": _renamed("count")},
    "prelu": {"num_parameters": lambda value, _: {"per_channel": value != 1}},
    "batchnorm": {"track_running_stats": _needless(True), "center": _renamed("bias")},
}


class Foreign(NamedTuple):
    """Another framework's layer: our type, the names of its arguments in order, the fields that it
    implies, and those whose meaning differs from ours."""

    keyword: str
    positional: str = ""
    implied: Fields = {}  # noqa: RUF012
    differing: Mapping[str, Conversion] = {}


_KERAS_AXIS: dict[str, Conversion] = {"axis": _needless(-1, 3)}
_KERAS_POOL = "pool_size strides padding", {"kernel": 2}
KERAS = {
    "conv": Foreign("conv", "filters kernel_size strides padding"),
    "convtranspose": Foreign("conv_transpose", "filters kernel_size strides padding"),
    "depthwiseconv": Foreign(
        "conv",
        "kernel_size strides padding",
        {"out": "$in", "groups": "depthwise"},
        {"depth_multiplier": lambda value, _: {"out": f"$in * {value}"}},
    ),
    "dense": Foreign("linear", "units activation use_bias"),
    "maxpool": Foreign("maxpool", *_KERAS_POOL),
    "avgpool": Foreign("avgpool", *_KERAS_POOL),
    "batchnorm": Foreign(
        "batchnorm",
        "axis momentum epsilon",
        differing=_KERAS_AXIS
        | {
            "momentum": lambda v, _: {"momentum": round(1 - v, 9)} if isinstance(v, float) else None
        },
    ),
    "layernorm": Foreign("layernorm", "axis epsilon", differing=_KERAS_AXIS),
    "concatenate": Foreign("concat", differing=_KERAS_AXIS),
    "upsampling": Foreign("upsample", "size", {"scale": 2}, {"size": _renamed("scale")}),
    "zeropadding": Foreign("pad", "padding", {"padding": 1}),
    "spatialdropout": Foreign("channel_dropout", "rate"),
    "gaussiannoise": Foreign("noise", "std", differing={"stddev": _renamed("std")}),
    "rescaling": Foreign(
        "affine", "scale offset", differing={"scale": _renamed("mul"), "offset": _renamed("add")}
    ),
    "lstm": Foreign("lstm", "units"),
    "gru": Foreign("gru", "units"),
    "multiheadattention": Foreign("attention", "num_heads key_dim"),
}
_TORCH_WINDOW = "in_channels out_channels kernel_size stride padding"
_TORCH_PAD = {"padding": _even_padding}
TORCH = {
    "conv": Foreign("conv", f"{_TORCH_WINDOW} dilation groups bias"),
    "convtranspose": Foreign("conv_transpose", f"{_TORCH_WINDOW} output_padding groups bias"),
    "linear": Foreign("linear", "in_features out_features bias"),
    "lazylinear": Foreign("linear", "out_features bias"),
    "maxpool": Foreign("maxpool", "kernel_size stride padding dilation"),
    "avgpool": Foreign("avgpool", "kernel_size stride padding"),
    "batchnorm": Foreign("batchnorm", "num_features eps momentum"),
    "instancenorm": Foreign("instancenorm", "num_features eps"),
    "layernorm": Foreign("layernorm", "normalized_shape eps"),
    "rmsnorm": Foreign("rmsnorm", "normalized_shape eps"),
    "groupnorm": Foreign("groupnorm", "num_groups num_channels eps"),
    "localresponsenorm": Foreign("lrn", "size alpha beta k", {"k": 1, "alpha_over_size": True}),
    "zeropad": Foreign("pad", "padding", {}, _TORCH_PAD),
    "reflectionpad": Foreign("pad", "padding", {"pad_mode": "reflect"}, _TORCH_PAD),
    "replicationpad": Foreign("pad", "padding", {"pad_mode": "replicate"}, _TORCH_PAD),
    "softmax": Foreign("softmax", "dim"),
    "logsoftmax": Foreign("log_softmax", "dim"),
    "glu": Foreign("glu", "dim"),
    "relu": Foreign("relu", "inplace"),
    "flatten": Foreign("flatten", "start_dim end_dim"),
    "upsample": Foreign("upsample", "size scale_factor mode"),
    "embedding": Foreign("embedding", "num_embeddings embedding_dim"),
    "lstm": Foreign("lstm", "input_size hidden_size num_layers"),
    "gru": Foreign("gru", "input_size hidden_size num_layers"),
    "multiheadattention": Foreign("attention", "embed_dim num_heads dropout"),
}
OTHER_MEANING = ("reshape", "permute")
"""Keras's count their axes with the channels last."""
ADVICE = {
    "separableconv": "write a `conv` with `groups: depthwise`, then one with `kernel: 1`",
    "bidirectional": "write `lstm` or `gru` with `bidirectional: true`",
    "timedistributed": "a `linear` acts on each token as it is",
    "transformerencoderlayer": "write `attention` and two `linear`s, each in a `residual`",
    "crossattention": "write `attention: {from: [prev, context]}`, with your name for `context`",
    "swiglu": "write `glu: silu` after a `linear` of twice the width",
    "geglu": "write `glu: gelu` after a `linear` of twice the width",
    "mean": "write `reduce: {op: mean, axis: positions}`, or `global_avgpool`",
}
"""For layers that take several of ours, or none, what to write."""
