"""The writer's naming modes, and the spelling of the names that it writes."""

import re
from enum import Enum, auto

from archspec.frontend.parse.names import RESERVED, legal_name
from archspec.frontend.parse.syntax import resolve

GENERIC_LABELS = ("block", "Sequential", "ModuleList", "ModuleDict", "Module")
"""Class names of scopes that say nothing about what the scope is for."""

_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,199}")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")
_WORD_ENDING = re.compile(r"(?<=[a-z])(NeXt|Net|Lab|LU)|(?<=U)Net|(?<=Vi)T")
"""The ends of words such as ConvNeXt, ResNet, ReLU, UNet and ViT."""


class Naming(Enum):
    """How much of a graph's names and scopes the spec must reproduce.

    Names are `state_dict` keys, so keeping them lets a checkpoint load as it is. But each scope
    that must stay costs lines. Each mode serves graphs that the other two serve badly.
    """

    EXACT = auto()
    """All names, for a graph that came from a spec, as in `convert`. Its scopes say which construct
    made them, so each is written as that construct again, and outputs such as `backbone.layer2`
    keep their names."""
    KEPT = auto()
    """The names of layers with weights, for an import. Its scopes are the source's modules, so the
    writer looks for constructs that happen to give the same keys."""
    FREE = auto()
    """Names only where they cost no clarity. Scopes may be inlined and new blocks outlined, which
    keeps the spec short where the source has no scopes, as in Darknet, or awkward ones."""


def usable_name(text: str) -> str:
    """The name itself where a spec can write it, and otherwise one like it."""
    name = text
    if not _LEGAL.fullmatch(text) or text in RESERVED:
        name = legal_name(text)
    if not isinstance(resolve(name), str):  # YAML would read `none` or `true` as a value.
        name += "_"
    return name


def stem_of(name: str) -> str:
    """A name without its number: `conv` for `conv1` and for `conv_1`."""
    return re.sub(r"_?[0-9]+$", "", name)


def snake_case(label: str) -> str:
    """A class name as a spec's name: `convnext_block` for `ConvNeXtBlock`."""
    label = _WORD_ENDING.sub(lambda ending: ending[0].lower(), label)
    return usable_name(_WORD_START.sub("_", label).lower())
