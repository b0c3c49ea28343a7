"""Factories such as `zeros` and `arange`.

These rules run only where an argument follows the input's size. Other calls are folded.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from archspec.importers.core.views import Value
from archspec.importers.rules import constants, elementwise, joins
from archspec.importers.torch.aten.table import rule, rules


def sizes_in(given: tuple[Any, ...], options: Mapping[str, Any] = {}) -> tuple[int, ...]:
    """A shape, given as one list or as several numbers."""
    given = given or (options.get("size", options.get("shape")),)
    return tuple(given[0]) if isinstance(given[0], tuple | list) else given


def _full(size: Any, fill_value: Any, **_: Any) -> Value:
    if elementwise.is_number(fill_value):
        return constants.filled(size, constants.scalar(fill_value))
    return elementwise.add(constants.filled(size, 0), fill_value).expanded(size)


def _filled(value: float, *size: Any, **options: Any) -> Value:
    return constants.filled(sizes_in(size, options), value)


def _new_filled(value: float, _: Value, *size: Any, **options: Any) -> Value:
    return _filled(value, *size, **options)


def _filled_like(value: float, x: Value, **_: Any) -> Value:
    return constants.filled(x.shape, value)


@rule("arange", python=True)
def _arange(*bounds: Any, **options: Any) -> Value:
    names = ("end",) if len(bounds) == 1 and "end" not in options else ("start", "end", "step")
    given = dict(zip(names, bounds, strict=False)) | options
    return constants.counting(given.get("start", 0), given["end"], given.get("step", 1))


@rule("linspace", python=True)
def _linspace(start: float, end: float, steps: int, **_: Any) -> Value:
    return constants.evenly_spaced(start, 1 / (steps - 1) * (end - start), steps)


@rule("tensor as_tensor scalar_tensor", python=True)
def _tensor(data: Any, *_: Any, **__: Any) -> Value:
    if isinstance(data, tuple | list):
        return joins.stack([*map(_tensor, data)], 0)
    return data if isinstance(data, Value) else _full((), data)


rules(
    {
        "zeros empty": partial(_filled, 0),
        "ones": partial(_filled, 1),
        "new_zeros new_empty": partial(_new_filled, 0),
        "new_ones": partial(_new_filled, 1),
        "zeros_like empty_like": partial(_filled_like, 0),
        "ones_like": partial(_filled_like, 1),
        "full": _full,
        "full_like": lambda x, fill_value, **_: _full(x.shape, fill_value),
        "new_full": lambda _, *given, **options: _full(*given, **options),
        "new_tensor": lambda _, data, **__: _tensor(data),
    },
    python=True,
)
