"""From what a user names to a module with the types of its inputs."""

from collections.abc import Iterator, Mapping
from itertools import product

import torch
from torch import nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.input_shapes import given_numbers, given_types, scalar_advice, without
from archspec.importers.results import Types
from archspec.importers.torch.calling import required_arguments, scalar_arguments
from archspec.importers.torch.factories import OpenedModule, opened
from archspec.importers.torch.failures import ModuleFails, WrongSize
from archspec.importers.torch.torch_source import TorchSource
from archspec.ops.types import Type


def open_source(
    source: object, name: str, input: object, until: str | None, pretrained: bool
) -> tuple[OpenedModule, TorchSource]:
    """Open a module or what names one, and trace it. `name` is for the graph.

    It gets the first reading of `input` on which it runs. If there is none, the error is that of
    the run that came furthest.
    """
    if not isinstance(source, nn.Module | str):
        raise ArchspecError(f"a {type(source).__name__} is no source; give a module or its name")
    found = opened(source, pretrained=pretrained)
    failures = []
    for types, scalars in _readings(found, input):
        try:
            return found, TorchSource(found.module, types, name, until, found.notes, scalars)
        except ModuleFails as failure:
            failures.append(failure)
    furthest = max(failures, key=lambda failure: failure.progress)
    *others, last = required_arguments(found.module) or [""]
    if others and not isinstance(input, Mapping) and not isinstance(furthest, WrongSize):
        raise ModuleFails(f"{furthest}\nIf `{last}` is a number, {scalar_advice(last, others)}.")
    if others and given_numbers(input).get(last) == 1:
        advice = f"If `{last}` has one number for each sample, write `--input '{last}=[]'`."
        raise ModuleFails(f"{furthest}\n{advice}")
    raise furthest


def _readings(found: OpenedModule, input: object) -> Iterator[tuple[Types, Mapping[str, object]]]:
    """What `input` may mean, the likeliest first: the types of tensors, and the values of scalars.

    A bare length is that of floats or else of integers. After the first input, it may also be a
    number that `forward` doesn't mark as one, or a tensor with no axes.
    """
    numbers, marked = given_numbers(input), scalar_arguments(found.module)
    required = required_arguments(found.module)
    for name in marked:
        if name in required and name not in numbers:
            advice = scalar_advice(name, [each for each in required if each not in marked])
            raise ArchspecError(f"the source's `{name}` is a number; {advice}")
    scalars = {k: x for k, x in numbers.items() if k in marked or type(x) is not int or x < 1}
    doubtful = {k: x for k, x in numbers.items() if k in required[1:] and k not in scalars}
    yield from ((types, scalars) for types in _types(found, input, scalars))
    for more in _subsets(doubtful):
        yield from ((types, scalars | more) for types in _types(found, input, scalars | more))
    if as_tensors := {k: torch.tensor(x) for k, x in (scalars | doubtful).items()}:
        yield from ((types, as_tensors) for types in _types(found, input, as_tensors))


def _subsets(numbers: Mapping[str, float]) -> Iterator[dict[str, float]]:
    """The last one, the last two, and so on: scalars usually follow the tensors."""
    items = [*numbers.items()]
    for first in reversed(range(len(items))):
        yield dict(items[first:])


def _types(found: OpenedModule, input: object, scalars: Mapping[str, object]) -> Iterator[Types]:
    """The types of the inputs that aren't `scalars`: as they are given, and then with integers."""
    input, types = without(input, scalars), found.inputs
    if input is not None or not types:
        names = [name for name in required_arguments(found.module) if name not in scalars]
        types = given_types(input, names)
    yield types
    _, *with_integers = product(*(dict.fromkeys([x, _as_integers(x)]) for x in types.values()))
    for row in reversed(with_integers):
        yield dict(zip(types, row, strict=True))


def _as_integers(each: Type) -> Type:
    return each._replace(dtype="int") if len(each.shape) < 2 else each
