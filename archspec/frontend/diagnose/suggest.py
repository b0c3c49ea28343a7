"""What an unknown word was meant to be: a spelling, or another framework's name for it."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from keyword import iskeyword

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.parse.syntax import resolve

_MOST_COMPARED = 2_000

_SYNONYMS = {
    # Fields
    "out": "filters out_channels out_features units channels features num_filters num_output "
    "outputs planes",
    "kernel": "kernel_size ksize k pool_size size filter_size kernel_shape window",
    "stride": "strides s",
    "padding": "pad pads p",
    "dilation": "dilation_rate dilations",
    "groups": "group num_groups",
    "bias": "use_bias bias_term",
    "act": "activation nonlinearity act_layer",
    "norm": "normalization norm_layer bn batchnorm",
    "pad_mode": "padding_mode mode",
    "init": "kernel_initializer weight_init",
    "p": "rate prob probability drop_prob",
    "eps": "epsilon",
    "slope": "negative_slope alpha",
    "scale": "scale_factor factor",
    "factor": "upscale_factor downscale_factor scale",
    "size": "output_size local_size n",
    "ratio": "reduction r",
    "axis": "dim",
    "mode": "interpolation",
    "count_pad": "count_include_pad",
    "repeat": "repeats times n count",
    "from": "input inputs",
    "body": "layers",
    "layers": "model network net backbone architecture body",
    "input": "input_shape input_size",
    "params": "parameters args vars",
    "use": "import imports include",
    # Layer types, as `_plain` leaves them
    "conv": "convolution",
    "conv_transpose": "deconv transposedconv deconvolution",
    "linear": "dense fc fullyconnected innerproduct",
    "maxpool": "pool",
    "avgpool": "meanpool",
    "global_avgpool": "gap",
    "batchnorm": "bn",
    "lrn": "localresponsenorm",
    "silu": "swish",
    "hardswish": "hswish",
    "concat": "concatenate cat",
    "mul": "multiply",
    "sub": "subtract",
    "add": "sum",
    "upsample": "upsampling interpolate resize",
    "pad": "zeropad zeropadding",
    "crop": "cropping centercrop",
    "channel_dropout": "spatialdropout",
    "drop_path": "stochasticdepth",
    "group": "sequential",
    "se": "squeezeexcite squeezeexcitation seblock",
    # Values
    "zeros": "constant zero",
    "replicate": "edge",
    "kaiming": "he henormal kaimingnormal",
    "xavier": "glorot glorotuniform xavieruniform",
}


def _plain(word: str) -> str:
    """`nn.MaxPooling2D` and `max_pool` are both `maxpool`."""
    word = re.sub(r"^.*\.|[_\- ]|[123]d(?=$|transpose)", "", word.lower())
    return word.replace("pooling", "pool").replace("average", "avg").replace("alization", "")


def closest(word: str, known: Collection[str]) -> str | None:
    word = word[:60]
    by_plain = {_plain(name): name for name in list(known)[-_MOST_COMPARED:]}
    if _plain(word) in by_plain:
        return by_plain[_plain(word)]
    for name, synonyms in _SYNONYMS.items():
        if name in known and _plain(word) in map(_plain, synonyms.split()):
            return name
    swapped = [plain for plain in by_plain if sorted(plain) == sorted(_plain(word))]
    matches = swapped or get_close_matches(_plain(word), by_plain, 1, 0.65)
    return by_plain[matches[0]] if matches else None


def respell(
    word: str, known: Collection[str], span: Span, prefix: str = ""
) -> tuple[str, list[Fix]]:
    """The end of a message about an unknown word at `span`, and the fix if there is a guess."""
    guess = closest(word, known)
    if guess is None:
        listed = ", ".join(f"`{prefix}{name}`" for name in known)
        return (f"; the choices are {listed}" if 0 < len(known) <= 24 else ""), []
    pattern = re.escape(prefix + word) + r"(?!\w)"
    edits = tuple(
        Edit(span.start + found.start(), span.start + found.end(), prefix + guess)
        for found in re.finditer(pattern, span.text)
    )
    fixes = [Fix(f"write `{prefix}{guess}`", edits)] if edits else []
    return f"; did you mean `{prefix}{guess}`?", fixes


def add_dollars(span: Span, params: Collection[str]) -> list[Fix]:
    """The fix for params written without their `$`."""
    words = [w for w in re.finditer(r"(?<![$\w])[A-Za-z]\w*", span.text) if w[0] in params]
    edits = tuple(Edit(span.start + word.start(), span.start + word.start(), "$") for word in words)
    return [Fix(f"write `${words[0][0]}`", edits)] if words else []


def add_quotes(span: Span) -> list[Fix]:
    """The fix for words that stand bare in an expression."""

    def quoted(word: re.Match[str]) -> str:
        is_word = not iskeyword(word[0]) and isinstance(resolve(word[0]), str)
        return f"'{word[0]}'" if is_word else word[0]

    text = re.sub(r"(?<![$\w'.])[A-Za-z]\w*(?![\w'(])", quoted, span.text.strip('"'))
    return (
        [Fix("quote the words", (Edit(span.start, span.end, f'"{text}"'),))] if "$" in text else []
    )
