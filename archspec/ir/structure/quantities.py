"""What a constant measures, told from its name: only related constants may share a parameter."""

import re
from functools import cache

WIDTH, RATE = "width", "rate"

_SYNONYMS = {
    **dict.fromkeys(("channels", "features", "out", "hidden", "groups", "cin"), WIDTH),
    **dict.fromkeys(("start", "end", "key_dim", "value_dim"), WIDTH),
    **dict.fromkeys(("drop_path", "drop", "dropout", "p"), RATE),
    "kernel_size": "kernel",
    "repeat": "depth",
}
_FOLLOWS = {
    "padding": ("kernel", "dilation"),
    "stride": ("kernel", "scale"),
    "kernel": ("stride", "scale"),
    "shift": ("window",),
}
_GEOMETRY = ("kernel", "stride", "padding", "dilation", "window", "depth", "heads")


@cache
def quantity_of(name: str) -> str:
    """What a name measures: `stride` for `conv2_stride`, and `width` for `out_channels`.

    A flag such as `has_se` is a quantity of its own.
    """
    if "has_" in name:
        return name[name.index("has_") :]
    words = re.sub(r"_?\d+$", "", name).split("_")
    return _SYNONYMS.get("_".join(words[-2:])) or _SYNONYMS.get(words[-1], words[-1])


def may_follow(quantity: str, other: str) -> bool:
    """Whether people work the one out from the other, as they do padding from a kernel."""
    return quantity == other or other in _FOLLOWS.get(quantity, ())


def may_widen(quantity: str) -> bool:
    """Whether it could be a factor between widths. A stride is 2 where they double, but isn't."""
    return quantity not in _GEOMETRY
