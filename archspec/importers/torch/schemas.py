"""A call's arguments under the names of its operator's schema, with the defaults filled in.

x.permute(0, 2, 1)    {"self": x, "dims": (0, 2, 1)}
x.mean(axis=1)        {"self": x, "dim": 1, "keepdim": False, "dtype": None}
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from archspec.importers.core.terms import Const
from archspec.importers.core.views import View
from archspec.importers.rules.pools import PoolIndices
from archspec.support.torch_private import operator_schema

_SYNONYMS = {
    "input": "self",
    "x": "self",
    "a": "self",
    "x1": "self",
    "x2": "other",
    "axis": "dim",
    "keepdims": "keepdim",
}
_TENSOR, _NUMBER = (View, Const), (int, float)
_CLASSES: dict[str, tuple[type, ...]] = {
    "Tensor": (*_TENSOR, *_NUMBER, PoolIndices),
    "bool": (int,),
    "float": (*_NUMBER, Const),
    "int": (int, Const, torch.dtype, torch.layout, torch.memory_format),
    "number": (*_NUMBER, Const),
    "str": (str,),
}


class Bound(NamedTuple):
    """A call's `arguments` by name, in the schema's order, and the `defaults` of optional ones."""

    arguments: dict[str, Any]
    defaults: dict[str, Any]


def bound(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Bound | None:
    """A call's arguments, bound to the first overload of the operator that takes them, if any."""
    for parameters in _overloads(name):
        names = [each.name for each in parameters]
        given = {key if key in names else _SYNONYMS.get(key, key): kwargs[key] for key in kwargs}
        positional = [each for each in parameters if not each.kwarg_only]
        values = list(args)
        if len(positional) == 2 and str(positional[1].type) == "List[int]" and len(args) > 1:
            values[1:] = [args[1] if isinstance(args[1], tuple | list) else tuple(args[1:])]
        if len(values) > len(positional) or not given.keys() <= set(names[len(values) :]):
            continue
        given |= zip(names, values, strict=False)
        defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
        if all(
            _fits(given[p.name], str(p.type), p.name in defaults)
            if p.name in given
            else p.name in defaults or str(p.type).startswith("Optional")
            for p in parameters
        ):
            return Bound({key: given.get(key, defaults.get(key)) for key in names}, defaults)
    return None


@cache
def _overloads(name: str) -> list[list[Any]]:
    """The parameters of each form that takes tensors and returns new ones."""
    packet: Any = getattr(torch.ops.aten, name, None)
    names = packet.overloads() if hasattr(packet, "overloads") else ()
    schemas = [operator_schema(getattr(packet, overload)) for overload in names]
    return [
        schema.arguments
        for schema in schemas
        if not schema.is_mutable and any("Tensor" in str(each.type) for each in schema.returns)
    ]


def _fits(value: object, kind: str, has_default: bool) -> bool:
    """Whether a value can be an argument of this type, as schemas spell types."""
    if value is None:
        return has_default or kind.startswith("Optional")
    kind = kind.removeprefix("Optional[").rstrip("]")
    if kind.startswith("List["):
        item = kind.removeprefix("List[")
        if not isinstance(value, tuple | list):
            return item == "int" and isinstance(value, int) and not isinstance(value, bool)
        return all(_fits(each, item, False) for each in value)
    if kind == "bool":
        return value in (True, False)
    return isinstance(value, _CLASSES.get(kind, object))
