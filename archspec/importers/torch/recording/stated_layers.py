"""The layers that a module may be the lowering of, by what it states and holds.

A helper class in generated source states its layers (see `codegen.helpers`):

    class MedianPool(nn.Module):
        archspec_layers = ({"type": "medianpool", "kernel": 2},)

A plug-in's module, or a helper from a release that stated nothing, is read by its attributes.
Either way the result is a suggestion, which `whole_layers` then tries out.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from archspec.importers.core.lowering import module_of
from archspec.ir.builder import infer
from archspec.ops.base import Op
from archspec.ops.fields import field_specs
from archspec.ops.registry import BUILT_IN, operators
from archspec.ops.torch_site import STATED_LAYERS
from archspec.ops.types import Layout, Type
from archspec.ops.wrapped import Wrapped

Suggestion = tuple[type[Op], Mapping[str, Any]]
"""An operator and its fields."""

_LAYOUTS: tuple[Layout, ...] = "channels_first", "channels_last"


def plug_ins() -> list[type[Op]]:
    """Without the layers that are registered modules, each of which would be found as itself."""
    added = (kind for keyword, kind in operators().items() if keyword not in BUILT_IN)
    return [kind for kind in added if not issubclass(kind, Wrapped)]


def is_generated(module: nn.Module) -> bool:
    """Whether its class stands in a file that archspec wrote."""
    names = getattr(type(module).forward, "__globals__", {})
    return hasattr(module, STATED_LAYERS) or ("INPUTS" in names and "Model" in names)


def suggestions(module: nn.Module, added: Sequence[type[Op]]) -> list[Suggestion]:
    """The operators and fields that are worth trying. `added` are those of plug-ins."""
    attributes = _attributes(module)
    if hasattr(module, STATED_LAYERS):
        return [*_stated(getattr(module, STATED_LAYERS), attributes)]
    kinds = list(added)
    if is_generated(module):
        stem = re.sub(r"(\dd)?_?\d*$", "", type(module).__name__)
        kinds += [kind for kind in BUILT_IN.values() if kind.__name__ == stem]
    return [(kind, fields) for kind in kinds for fields in _guessed(kind, attributes)]


def _stated(
    layers: Sequence[Mapping[str, Any]], attributes: Mapping[str, Any]
) -> Iterator[Suggestion]:
    for layer in layers:
        if kind := operators().get(layer["type"]):
            given = {name: value for name, value in layer.items() if name != "type"}
            read = {name: attributes.get(name) for name, value in given.items() if value is ...}
            yield kind, given | read


def _guessed(kind: type[Op], attributes: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The fields that have an attribute's name, alone and with any attribute as one more."""
    names = field_specs(kind).keys()
    namesakes = {name: attributes[name] for name in names if name in attributes}
    yield namesakes
    for name in [each for each in names if each not in namesakes]:
        for attribute, value in attributes.items():
            if attribute not in namesakes:
                yield namesakes | {name: value}


def lowered_alike(
    module: nn.Module, inputs: Sequence[Tensor], suggested: Sequence[Suggestion]
) -> Iterator[tuple[Op, Sequence[Type]]]:
    """The suggested layers that are constructed as this module was, with their inputs' types."""
    wanted = description(module)
    for kind, fields in suggested:
        for layout in _LAYOUTS if inputs[0].ndim > 2 else _LAYOUTS[:1]:
            types = [_type_of(x, layout) for x in inputs]
            with suppress(Exception):  # A suggestion may hold any values.
                op = infer(kind.model_validate(fields), types).op
                is_as_stored = op.operand_layouts(types)[0] == types[0].layout
                if is_as_stored and description(module_of(op, types)) == wanted:
                    yield op, types


def _type_of(x: Tensor, layout: Layout) -> Type:
    return Type.of_stored(tuple(x.shape[1:]), layout, "float" if x.is_floating_point() else "int")


def description(module: nn.Module) -> str:
    """The classes, settings and weights' shapes of a module and its parts, for comparing."""
    parts = [
        (path, type(part).__name__.rstrip("0123456789_"), sorted(_attributes(part).items()))
        for path, part in module.named_modules()
    ]
    return repr([parts, {key: each.shape for key, each in module.state_dict().items()}])


def _attributes(module: nn.Module) -> dict[str, Any]:
    """Its public settings."""
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and name not in ("training", "inplace") and _is_plain(value)
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
