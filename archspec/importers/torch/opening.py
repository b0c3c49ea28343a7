"""From what a user names to a module with the types of its inputs."""

from contextlib import suppress
from itertools import product

from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.input_shapes import given_types
from archspec.importers.results import Types
from archspec.importers.torch.calling import required_arguments
from archspec.importers.torch.factories import OpenedModule, opened
from archspec.importers.torch.torch_source import ModuleFails, TorchSource
from archspec.ops.types import Type


def open_source(
    source: object, name: str, input: object, until: str | None, pretrained: bool
) -> tuple[OpenedModule, TorchSource]:
    """Open a module or what names one, and trace it. `name` is for the graph.

    Where the module fails on floats, a bare shape is tried as one of integers.
    """
    if not isinstance(source, nn.Module | str):
        raise ArchspecError(f"a {type(source).__name__} is no source; give a module or its name")
    found = opened(source, pretrained=pretrained)
    types = _types(found, input)
    try:
        return found, TorchSource(found.module, types, name, until, found.notes)
    except ModuleFails:
        choices = [dict.fromkeys([each, _as_integers(each)]) for each in types.values()]
        _, *with_integers = product(*choices)
        for row in reversed(with_integers):
            with suppress(ModuleFails):
                other = dict(zip(types, row, strict=True))
                return found, TorchSource(found.module, other, name, until, found.notes)
        raise


def _types(found: OpenedModule, input: object) -> Types:
    if input is None and found.inputs:
        return found.inputs
    return given_types(input, required_arguments(found.module))


def _as_integers(each: Type) -> Type:
    return each._replace(dtype="int") if len(each.shape) < 2 else each
