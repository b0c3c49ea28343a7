"""Which file defines each built-in keyword. Run `make docs` to write this anew."""

# fmt: off
KEYWORDS = {
    "conv": "conv conv_transpose",
    "linear": "linear",
    "attention.layer": "attention",
    "recurrent": "lstm gru",
    "learned": "parameter embedding class_token position",
    "coordinates": "grid sinusoidal sinusoidal_position",
    "pool": "maxpool avgpool medianpool",
    "unpool": "maxunpool",
    "adaptive": "global_avgpool global_maxpool adaptive_avgpool adaptive_maxpool",
    "norm": "batchnorm groupnorm instancenorm layernorm rmsnorm grn lrn",
    "rectifiers": "relu relu6",
    "activation": "leaky_relu prelu elu gelu silu mish softplus hardsigmoid hardswish "
    "sigmoid tanh selu softsign glu abs identity",
    "stochastic": "dropout channel_dropout drop_path noise random_flip random_rotate "
    "random_brightness",
    "merge": "add sub mul div maximum minimum concat",
    "arithmetic": "affine normalize layer_scale layer_bias l2norm",
    "functions": "pow exp log sqrt neg sin cos atan erf sign floor ceil round detach "
    "to_float clamp",
    "reduction": "reduce softmax log_softmax",
    "patterns": "einsum rearrange",
    "layout": "flatten reshape permute slice select channel_shuffle pixel_shuffle "
    "pixel_unshuffle",
    "sequence": "channels_last channels_first tokens to_map",
    "indexing": "flip roll gather cumsum compare where fill",
    "padding": "pad",
    "resize": "crop broadcast require_size",
    "upsample": "upsample",
    "sampling": "grid_sample deform_conv",
}
