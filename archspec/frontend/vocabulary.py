"""What others call our sections, layers, fields and values.

Whole layers of Keras and PyTorch are translated by `dialects`, which knows their defaults too.
"""

FIELDS = {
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
    "kv_heads": "num_key_value_heads num_kv_heads n_kv_heads",
    "key_dim": "head_dim dim_head",
    "rotary": "rope",
    "count": "num_embeddings vocab_size vocab",
    "padding_index": "padding_idx",
    "keep": "keepdim keepdims",
    "repeat": "repeats",
    "layers": "num_layers",
    "axis": "dim",
    "round": "ceil_mode",
    "std": "stddev",
    "mul": "scale",
    "add": "offset",
}
"""For our fields, others' names. The same value may mean something else under those."""
SYNONYMS = {
    # Sections
    "layers": "model network net architecture",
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
    "group": "sequential",
    # Values
    "replicate": "edge",
    "kaiming": "kaimingnormal",
    "xavier": "glorotuniform xavieruniform",
    "int": "int64 long",
    "float": "float32",
}
"""For our words, others that mean the same."""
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
    "repeat": "times n count",
    "from": "input inputs",
    "of": "like indices",
    "mask": "attn_mask attention_mask padding_mask key_padding_mask",
    "recompute": "checkpoint gradient_checkpointing",
    "body": "layers",
    "layers": "backbone body",
    "params": "args vars",
    "input": "input_shape input_size",
    "use": "import imports include",
    "linear": "dense",
    "maxpool": "pool",
    "drop_path": "stochasticdepth",
    "attention": "selfattention mha",
    "se": "squeezeexcite squeezeexcitation seblock",
    "add": "sum",
    "upsample": "interpolate resize",
    "crop": "cropping centercrop",
    "broadcast": "expand expandas spread repeatvector",
    "deform_conv": "deformconv2d deformableconv dcn",
    "grid_sample": "warp",
    "state": "initial_state hx h0",
    "share": "tie tied",
    "split": "chunk",
    "permute": "transpose",
    "einsum": "matmul bmm dot",
    "lstm": "rnn simplernn",
    "zeros": "constant zero",
    "int": "int32 integer",
    "kaiming": "he henormal",
    "xavier": "glorot",
}
"""For our words, others that may mean the same."""

_INFERRED = """in in_channels in_features in_planes inplanes in_ch in_dim input_dim input_shape
    input_size input_length num_features num_channels embed_dim normalized_shape"""
INFERRED = _INFERRED.split()
"""Fields that others need, and that archspec works out from a layer's input."""
ADVICE = {
    "crossattention": "write `attention: {from: [prev, context]}`, with your name for `context`",
    "swiglu": "write `glu: silu` after a `linear` of twice the width",
    "geglu": "write `glu: gelu` after a `linear` of twice the width",
    "mean": "write `reduce: {op: mean, axis: positions}`, or `global_avgpool`",
}
"""For layers that take several of ours, or none, what to write."""
