"""The input shapes that a caller gives for a source, read as a spec's would be."""

from collections.abc import Mapping, Sequence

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


def _type(written: object) -> Type:
    """One input's type, read by the front end as the `input` of a spec."""
    written = list(written) if isinstance(written, tuple) else written
    spec = {"input": written, "layers": ["identity"]}
    try:
        return network_of(draft_of(spec, Options())).graph.inputs[0].type
    except SpecError as error:
        raise ArchspecError(f"the given input won't do: {error.diagnostics[0].message}") from None
