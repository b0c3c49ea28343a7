"""The input shapes that a caller gives for a source, read as a spec's would be."""

from collections.abc import Mapping, Sequence

from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.frontend.draft import Options
from archspec.network import draft_of, network_of
from archspec.ops.shapes import Shape


def given_shapes(input: object, names: Sequence[str]) -> dict[str, Shape]:
    """`names` are the source's inputs. One shape serves them all; several go by name, or in order
    where the names are the caller's own."""
    if input is None:
        example = " ".join(f"--input {name}=3x224x224" for name in names[:2])
        example = example if len(names) > 1 else "--input 3x224x224"
        raise ArchspecError(
            f"the source doesn't say how large its input is; give that, as with `{example}` "
            "(in Python, `input=`)"
        )
    if not isinstance(input, Mapping) or "channels" in input:
        return dict.fromkeys(names if len(names) > 1 else ["input"], _shape(input))
    if len(input) < len(names):
        listed = ", ".join(f"`{name}`" for name in names)
        raise ArchspecError(f"the source takes {listed}; give a shape for each")
    order = [*names, *(n for n in input if n not in names)] if input.keys() >= {*names} else input
    return {str(name): _shape(input[name]) for name in order}


def _shape(written: object) -> Shape:
    written = list(written) if isinstance(written, tuple) else written
    spec = {"input": written, "layers": ["identity"]}
    try:
        return network_of(draft_of(spec, Options())).graph.inputs[0].shape
    except SpecError as error:
        raise ArchspecError(f"the given input won't do: {error.diagnostics[0].message}") from None
