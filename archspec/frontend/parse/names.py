"""Which names are legal, and giving them out within a scope."""

import keyword
import re

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Span
from archspec.frontend.problems import Problem, brief
from archspec.ops.base import Layer
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import BUILT_IN
from archspec.support.names import UniqueNames

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,199}")
_NUMBERED_CONV = re.compile(r"conv([0-9]+)")

MODULE_ATTRIBUTES = frozenset(
    [
        "T_destination",
        "add_module",
        "apply",
        "bfloat16",
        "buffers",
        "call_super_init",
        "children",
        "compile",
        "cpu",
        "cuda",
        "double",
        "dump_patches",
        "eval",
        "extra_repr",
        "float",
        "forward",
        "get_buffer",
        "get_extra_state",
        "get_parameter",
        "get_submodule",
        "half",
        "ipu",
        "load_state_dict",
        "modules",
        "mtia",
        "named_buffers",
        "named_children",
        "named_modules",
        "named_parameters",
        "parameters",
        "register_backward_hook",
        "register_buffer",
        "register_forward_hook",
        "register_forward_pre_hook",
        "register_full_backward_hook",
        "register_full_backward_pre_hook",
        "register_load_state_dict_post_hook",
        "register_load_state_dict_pre_hook",
        "register_module",
        "register_parameter",
        "register_state_dict_post_hook",
        "register_state_dict_pre_hook",
        "requires_grad_",
        "set_extra_state",
        "set_submodule",
        "share_memory",
        "state_dict",
        "to",
        "to_empty",
        "train",
        "training",
        "type",
        "xpu",
        "zero_grad",
    ]
)
RESERVED = {
    **dict.fromkeys(MODULE_ATTRIBUTES, "`nn.Module` uses it"),
    **dict.fromkeys(keyword.kwlist, "Python reserves it"),
    **dict.fromkeys(["input", "prev"], "`from` gives it a meaning"),
}
_FIRST_TYPES = """
    abs adaptive_avgpool adaptive_maxpool add affine avgpool batchnorm channel_dropout
    channel_shuffle clamp concat conv conv_transpose crop div drop_path dropout elu exp flatten gelu
    global_avgpool global_maxpool group groupnorm hardsigmoid hardswish identity inception
    instancenorm l2norm layer_bias layer_scale layernorm leaky_relu linear log_softmax lrn maximum
    maxpool medianpool mish mul normalize pad parallel permute pixel_shuffle pixel_unshuffle pow
    prelu random_brightness random_flip random_rotate reduce relu relu6 reshape residual se sigmoid
    silu slice softmax softplus sub tanh upsample
"""
RESERVED_TYPES = frozenset(_FIRST_TYPES.split())
"""The layer types that no block can be called. The list never grows: a block hides any other type,
so that a new built-in layer changes no spec's meaning."""


def built_in(word: str) -> type[Layer] | None:
    """The operator or the container that comes with archspec under this keyword."""
    return COMPOSITES.get(word) or BUILT_IN.get(word)


def check_spelling(name: str, span: Span) -> str:
    """The name, if it has only the characters that a name can have."""
    if not _NAME.fullmatch(name):
        message = (
            f"{brief(name)} can't be a name: start with a letter, then use A-Z, a-z, 0-9 and _"
        )
        raise Problem("bad-name", message, span, _rename(name, legal_name(name), span))
    return name


def check_name(name: str, span: Span) -> str:
    """The name of a layer or an input."""
    if name in RESERVED:
        message = f"`{name}` can't be a name, because {RESERVED[name]}"
        raise Problem("bad-name", message, span, _rename(name, legal_name(name), span))
    return check_spelling(name, span)


def legal_name(text: str) -> str:
    """Any text made into a name that isn't reserved."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text[:100]).strip("_")
    name = name if name[:1].isalpha() else f"layer{name}"
    return f"{name}_" if name in RESERVED else name


def _rename(old: str, new: str, span: Span) -> list[Fix]:
    return [Fix(f"write `{new}`", (Edit(span.start, span.end, new),))] if old in span.text else []


def norm_names(layer: str, is_batchnorm: bool) -> list[str]:
    """What a layer's norm is called, and then what it is called if that is taken."""
    word = "bn" if is_batchnorm else "norm"
    numbered = _NUMBERED_CONV.fullmatch(layer)
    return [word + numbered[1], f"{layer}_{word}"] if numbered else [f"{layer}_{word}"]


class Namespace:
    """The names of one scope."""

    def __init__(self) -> None:
        self._names = UniqueNames()
        self._spans: dict[str, Span] = {}

    def claim(self, name: str, span: Span) -> str:
        """An explicit name."""
        if check_name(name, span) in self._names:
            first = self._spans.get(name)
            where = f"on line {first.line}" if first else "for another layer"
            raise Problem("bad-name", f"the name `{name}` is already used {where}", span)
        self.reserve(name, span)
        return name

    def reserve(self, name: str, span: Span) -> None:
        self._names.add(name)
        self._spans[name] = span

    def count(self, kind: str) -> str:
        """The name of the next unnamed layer of a type."""
        return self._names.numbered(kind)

    def derive(self, *candidates: str) -> str:
        """The first free one of these names, for a layer that the compiler makes."""
        return self._names.unique(*candidates, start=1)
