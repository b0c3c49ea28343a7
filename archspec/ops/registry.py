"""Every operator by its keyword: the built-in ones, a program's own, and installed packages'."""

import re
from functools import cache
from typing import TypeVar

from archspec.diagnostics.errors import ArchspecError
from archspec.ops import (
    activation,
    adaptive,
    arithmetic,
    conv,
    coordinates,
    functions,
    indexing,
    layout,
    learned,
    linear,
    merge,
    norm,
    padding,
    patterns,
    pool,
    recurrent,
    reduction,
    resize,
    sequence,
    stochastic,
    unpool,
    upsample,
)
from archspec.ops.attention import layer as attention
from archspec.ops.base import Op
from archspec.ops.composite import COMMON_FIELDS, COMPOSITES
from archspec.ops.fields import field_specs
from archspec.ops.imports import Framework, ImportRule

ENTRY_POINT_GROUP = "archspec.operators"

_FAMILIES = (
    *(conv, linear, pool, unpool, adaptive, norm, activation, stochastic),
    *(attention, recurrent, learned, coordinates, patterns, indexing),
    *(merge, arithmetic, functions, layout, padding, reduction, resize, sequence, upsample),
)
BUILT_IN: dict[str, type[Op]] = {
    member.keyword: member
    for family in _FAMILIES
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and "keyword" in vars(member)
}
_registered: dict[str, type[Op]] = {}

OpClass = TypeVar("OpClass", bound=type[Op])


def register(op: OpClass) -> OpClass:
    """A class decorator that makes an operator usable in specs, under its `keyword`."""
    keyword = getattr(op, "keyword", "")
    if not (issubclass(op, Op) and re.fullmatch(r"[a-z][a-z0-9_]*", keyword)):
        raise ValueError(f"{op.__name__} must be an Op with a lower-case `keyword`")
    earlier = BUILT_IN.get(keyword) or COMPOSITES.get(keyword) or _registered.get(keyword, op)
    # The same class defined again, as by running a notebook cell twice, replaces itself.
    if (earlier.__module__, earlier.__qualname__) != (op.__module__, op.__qualname__):
        raise ValueError(f"`{keyword}` is already {earlier.__module__}.{earlier.__qualname__}")
    if clashes := field_specs(op).keys() & COMMON_FIELDS:
        raise ValueError(f"every layer has a field `{min(clashes)}`; `{keyword}` can't redefine it")
    _registered[keyword] = op
    return op


def operators() -> dict[str, type[Op]]:
    """All operators. This imports the packages that provide some."""
    _load_plugins()
    return BUILT_IN | _registered


def import_rules(framework: Framework) -> dict[str, list[tuple[type[Op], ImportRule]]]:
    """The rules that operators declare, by operation. Users' own come before the built-in ones."""
    rules: dict[str, list[tuple[type[Op], ImportRule]]] = {}
    for op in reversed(operators().values()):
        for rule in vars(op).get("imports", ()):
            if rule.framework == framework:
                rules.setdefault(rule.operation, []).append((op, rule))
    return rules


@cache
def _load_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
            if isinstance(loaded, type):
                register(loaded)
        except Exception as error:
            message = f"the installed operator `{entry.name}` ({entry.value}) failed to load"
            raise ArchspecError(f"{message}: {error}") from error
