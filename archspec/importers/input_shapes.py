"""The input shapes that a caller gives for a source, read as a spec's would be, and scalars."""

import json
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.frontend.draft import Options, draft_of
from archspec.network import network_of
from archspec.ops.shapes import Shape
from archspec.ops.types import Type

_TYPE_FIELDS = {"channels", "length", "shape", "dtype"}
"""A mapping with one of these is one input, and not several by name."""


def given_shapes(input: object, names: Sequence[str]) -> dict[str, Shape]:
    """The shapes of `given_types`, with their axes in the stored order."""
    return {name: each.stored for name, each in given_types(input, names).items()}


def given_types(input: object, names: Sequence[str]) -> dict[str, Type]:
    """The types that a caller's `input` gives to a source whose inputs have these `names`.

    One shape serves them all. Several go by name, or in order where the names are the caller's own.
    """
    if input is None:
        example = " ".join(f"--input {name}=3x224x224" for name in names[:2])
        example = example if len(names) > 1 else "--input 3x224x224"
        raise ArchspecError(
            f"the source doesn't say how large its input is; give that, as with `{example}` "
            "(in Python, `input=`)"
        )
    if not isinstance(input, Mapping) or not _TYPE_FIELDS.isdisjoint(input):
        return dict.fromkeys(names if len(names) > 1 else ["input"], _type(input))
    if len(input) < len(names):
        listed = ", ".join(f"`{name}`" for name in names)
        raise ArchspecError(f"the source takes {listed}; give a shape for each")
    order = [*names, *(n for n in input if n not in names)] if input.keys() >= {*names} else input
    return {str(name): _type(input[name]) for name in order}


def given_numbers(input: object) -> dict[str, float]:
    """The inputs that a caller names with a lone number: each is a scalar's value, or a length."""
    numbers: dict[str, float] = {}
    if isinstance(input, Mapping) and _TYPE_FIELDS.isdisjoint(input):
        for name, given in input.items():
            with suppress(ValueError):
                number = json.loads(given.lower()) if isinstance(given, str) else given
                if isinstance(number, int | float):
                    numbers[name] = number
    return numbers


def without(input: object, names: Container[str]) -> object:
    """A caller's `input` without some of the inputs that it names, or None if none are left."""
    if not isinstance(input, Mapping):
        return input
    return {name: each for name, each in input.items() if name not in names} or None


def scalar_advice(name: str, others: Sequence[str]) -> str:
    """How to give a value to the scalar input `name`. The `others` need shapes."""
    example = " ".join([*(f"--input {each}=SHAPE" for each in others), f"--input {name}=16000"])
    return f"give its value, as with `{example}` (in Python, `input={{'{name}': 16000, ...}}`)"


def scalar_notes(scalars: Mapping[str, object]) -> list[str]:
    return [
        f"the source's `{name}` is fixed at {value}, and is no input of the spec"
        for name, value in scalars.items()
    ]


def _type(written: object) -> Type:
    """One input's type, read by the front end as the `input` of a spec."""
    written = list(written) if isinstance(written, tuple) else written
    spec = {"input": written, "layers": ["identity"]}
    try:
        return network_of(draft_of(spec, Options())).graph.inputs[0].type
    except SpecError as error:
        raise ArchspecError(f"the given input won't do: {error.diagnostics[0].message}") from None
