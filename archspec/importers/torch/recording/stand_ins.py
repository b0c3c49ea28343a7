"""Stand-ins for the functions of Python that would lose a traced size's formula.

`int(h * 0.5)` must return a real `int`, and `max(h, 8)` may return the plain 8. Instrumented code
(see `instrumenting`) calls these instead. On other values each does what its original does.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.torch.recording.numbers import computed, is_traced
from archspec.importers.torch.recording.trace import TracedShape, leaves

StandIns = dict[Callable[..., Any], Callable[..., Any]]


def _on_sizes(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    """`traced` for a call with a traced size among its arguments, and else `original`."""

    def stand_in(*arguments: Any, **options: Any) -> Any:
        if not options and any(map(is_traced, arguments)):
            return traced(*arguments)
        return original(*arguments, **options)

    return stand_in


def _extreme(original: Any, pairwise: Callable[..., Any], *items: Any, **options: Any) -> Any:
    values = tuple(items[0]) if len(items) == 1 else items
    are_numbers = all(isinstance(each, int | float) for each in values)
    if options or not are_numbers or not any(map(is_traced, values)):
        return original(values, **options)
    return reduce(partial(computed, pairwise), values)


def _type(*arguments: Any, **options: Any) -> Any:
    if len(arguments) == 1 and (is_traced(arguments[0]) or type(arguments[0]) is TracedShape):
        return arguments[0].__class__
    return type(*arguments, **options)


def _len(value: Any) -> Any:
    return value.shape[0] if type(value) is torch.Tensor and value.ndim else len(value)


_WITH_FORMULAS: StandIns = {
    int: partial(computed, math.trunc),
    float: partial(computed, traced_sizes.as_float),
    math.sqrt: partial(computed, traced_sizes.sqrt),
    math.isqrt: lambda number: math.floor(computed(traced_sizes.sqrt, number)),
    math.pow: lambda base, exponent: computed(traced_sizes.as_float, base) ** exponent,
    math.log: partial(computed, traced_sizes.log),
    math.log2: lambda number: computed(traced_sizes.log, number, 2),
}
FOR_SIZES: StandIns = {
    **{original: _on_sizes(original, traced) for original, traced in _WITH_FORMULAS.items()},
    max: partial(_extreme, max, traced_sizes.maximum),
    min: partial(_extreme, min, traced_sizes.minimum),
    str: _on_sizes(str, lambda number: str(number.converted())),
    type: _type,
    len: _len,
}

FOR_EXPORT: StandIns = {
    getattr(torch.compiler, name): lambda: True
    for name in ("is_compiling", "is_exporting")
    if hasattr(torch.compiler, name)
}
"""Libraries leave out their short cuts for special values when they are told of an export."""


def has_sizes(value: object) -> bool:
    return any(map(is_traced, leaves(value)))


class ComparedKeys:
    """A set or a mapping, for one lookup. A hashed lookup that misses compares nothing, so it would
    leave no guard for `w in {640, 1280}`. This first compares a traced key with every other."""

    def __init__(self, keys: Any) -> None:
        self._keys = keys

    def __contains__(self, key: object) -> bool:
        return bool(self.look_up(self._keys.__contains__, key))

    def __getitem__(self, key: object) -> Any:
        return self.look_up(self._keys.__getitem__, key)

    def look_up(self, method: Callable[..., Any], key: object, /, *more: Any, **named: Any) -> Any:
        if has_sizes(key):
            list(self._keys).count(key)
        return method(key, *more, **named)
