"""The layers that a module may be the lowering of, by what it states and holds.

A helper class in generated source states its layers (see `codegen.helpers`):

    class MedianPool(nn.Module):
        archspec_layers = ({"type": "medianpool", "kernel": 2},)

A plug-in's module, or a helper from a release that stated nothing, is read by its attributes.
Either way the result is a suggestion, which `whole_layers` then tries out.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from archspec.importers.core.operator_modules import module_of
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
    if is_generated(module) and next(module.children(), None) is None:
        kinds += [kind for kind in BUILT_IN.values() if kind.__name__ in type(module).__name__]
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
    """The fields that have an attribute's name: alone, and with any value for one more field."""
    specs, attributes = field_specs(kind), {**attributes, **_window_fields(attributes)}
    known = {name: attributes[name] for name in specs if name in attributes}
    known |= {name: name for name, each in specs.items() if each.holds == "name" and name != "like"}
    yield known
    unused = [value for name, value in attributes.items() if name not in known]
    for name in [each for each in specs if each not in known]:
        booleans = (True, False) if specs[name].boolean else ()
        for value in (*sorted(specs[name].keywords), *booleans, *unused):
            yield known | {name: value}


def _window_fields(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a pool, from attributes under PyTorch's names."""
    if "kernel_size" not in attributes:
        return {}
    fields = {"kernel": attributes["kernel_size"]}
    fields["round"] = "ceil" if attributes.get("ceil_mode") else "floor"
    if isinstance(pad := attributes.get("pad"), tuple):  # It runs from the last axis.
        fields["padding"] = tuple(zip(pad[::2], pad[1::2], strict=False))[::-1]
    elif pad is not None:
        fields["padding"] = pad
    return fields


def lowered_alike(
    module: nn.Module, inputs: Sequence[Tensor], suggested: Sequence[Suggestion]
) -> Iterator[tuple[Op, Sequence[Type]]]:
    """The suggested layers that are constructed as this module was, with their inputs' types."""
    wanted, is_guess = description(module), not hasattr(module, STATED_LAYERS)
    for layout in _LAYOUTS if inputs[0].ndim > 2 else _LAYOUTS[:1]:
        types = [_type_of(x, layout) for x in inputs]
        for kind, fields in suggested:
            if layout == "channels_last" and is_guess and kind in BUILT_IN.values():
                continue  # The rules read the steps of such a helper.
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
