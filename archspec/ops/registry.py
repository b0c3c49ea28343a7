"""Every operator by its keyword: the built-in ones, a program's own, and installed packages'."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import TypeVar

from archspec.diagnostics.errors import ArchspecError
from archspec.ops.base import Op
from archspec.ops.composite import COMMON_FIELDS, COMPOSITES
from archspec.ops.fields import field_specs
from archspec.ops.imports import Framework, ImportRule
from archspec.ops.keywords import KEYWORDS

ENTRY_POINT_GROUP = "archspec.operators"

OPERATOR_FILES = (
    *("conv", "linear", "attention.layer", "recurrent", "learned", "coordinates", "pool"),
    *("unpool", "adaptive", "norm", "rectifiers", "activation", "stochastic", "merge"),
    *("arithmetic", "functions", "reduction", "patterns", "layout", "sequence", "indexing"),
    *("padding", "resize", "upsample", "sampling"),
)
"""In the order of the layer reference."""


@cache
def operators_in(file: str) -> dict[str, type[Op]]:
    module = import_module(f"archspec.ops.{file}")
    classes = (each for each in vars(module).values() if isinstance(each, type))
    own = (each for each in classes if each.__module__ == module.__name__)
    return {op.keyword: op for op in own if issubclass(op, Op) and "keyword" in vars(op)}


class _BuiltIn(Mapping[str, type[Op]]):
    """Defining every class would take a sixth of `check`'s time, so a file is imported only when
    one of its keywords is asked for. Going through all of them doesn't rely on that index."""

    def __init__(self) -> None:
        self._files = {word: file for file, words in KEYWORDS.items() for word in words.split()}

    def __getitem__(self, keyword: str) -> type[Op]:
        return operators_in(self._files[keyword])[keyword]

    def __iter__(self) -> Iterator[str]:
        self._files = {word: file for file in OPERATOR_FILES for word in operators_in(file)}
        return iter(self._files)

    def __len__(self) -> int:
        return sum(1 for _ in self)


BUILT_IN = _BuiltIn()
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
    return {**BUILT_IN, **_registered}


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
