"""Showing that a written spec equals its source, in ways that a dead network can't pass."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from archspec.analysis.memory import activation_bytes, require_memory, weight_bytes
from archspec.backends.pytorch.build import build_module
from archspec.backends.yaml.writer import write_spec
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.core.assemble import Imported
from archspec.ir.graph import Graph
from archspec.ops.shapes import Shape
from archspec.verify.compare import error_of, outputs_of, responds
from archspec.weights.tensors import Tensors

TOLERANCE = 1e-4
_NEAR_MISS = 1e-2
BATCH = 3
"""Not the traced one, so a batch size that was taken for a constant shows."""


class Spec(NamedTuple):
    """`keys` gives the spec's key for each of the captured graph's."""

    text: str
    graph: Graph
    tensors: Tensors
    keys: Mapping[str, str]


class Agreement(NamedTuple):
    """The largest error as a share of a value's scale, and whether the reference responded."""

    error: float
    responds: bool
    in_float64: bool = False

    def __str__(self) -> str:
        closeness = f"within {self.error:.0e} of their scale" if self.error else "exactly"
        return closeness + " in float64 (float32's rounding grows too much)" * self.in_float64


class Source(Protocol):
    shapes: Mapping[str, Shape]

    def capture(self) -> Imported: ...

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]: ...

    def look_inside(self, imported: Imported, spec: Spec) -> str:
        """Check what the outputs may hide, and say how. Raises if there is a difference."""


def spec_of(imported: Imported) -> Spec:
    text, graph, keys = write_spec(imported.graph)
    tensors = {keys[key]: tensor for key, tensor in imported.tensors.items()}
    return Spec(text, graph, tensors, keys)


def verify(source: Source, imported: Imported, spec: Spec) -> list[str]:
    """What was shown, a line for each check. Raises if the spec isn't its source."""
    graph = spec.graph
    require_memory(graph, 3 * weight_bytes(graph) + activation_bytes(graph, BATCH), "verifying")
    agreement = compare_outputs(source, spec)
    outputs = "outputs" if agreement.responds else "outputs, which hardly respond to the input,"
    return [
        f"verified: the {outputs} equal the source's {agreement}",
        source.look_inside(imported, spec),
    ]


def compare_outputs(source: Source, spec: Spec) -> Agreement:
    inputs = probes(source.shapes.values())
    wanted = source.run(inputs)
    if not all(output.isfinite().all() for output in wanted):  # It may take only positive values.
        inputs = [x.sigmoid() for x in inputs]
        wanted = source.run(inputs)
    names = [f"`{output.name}`" for output in spec.graph.outputs]
    model = build_module(spec.graph, spec.tensors).eval()
    got = outputs_of(model, [x.clone() for x in inputs])
    if TOLERANCE < max(map(error_of, got, wanted)) < _NEAR_MISS:
        # Deep random networks magnify rounding. That shrinks in float64, and a fault doesn't.
        inputs = [x.double() for x in inputs]
        with suppress(ArchspecError):
            precise = source.run(inputs)
            agreement = compare(names, outputs_of(model.double(), inputs), precise)
            return agreement._replace(in_float64=True)
    return compare(names, got, wanted)


def compare(names: Iterable[str], got: Sequence[Tensor], wanted: Sequence[Tensor]) -> Agreement:
    worst = 0.0
    for name, ours, theirs in zip(names, got, wanted, strict=True):
        if not theirs.isfinite().all():
            raise ArchspecError(f"the source's {name} isn't finite, so no import can be verified")
        error = error_of(ours, theirs)
        if not error <= TOLERANCE:
            how = f"by {error:.1e} of its scale" if ours.shape == theirs.shape else "in shape"
            raise ArchspecError(
                f"the spec differs from its source at {name}, {how}, on a batch of {len(ours)}; "
                "nothing was written. A source that depends on the batch size or on state of "
                "its own can't be imported"
            )
        worst = max(worst, error)
    return Agreement(worst, all(map(responds, wanted)))


def probes(shapes: Iterable[Shape], seed: int = 0) -> list[Tensor]:
    """Noise whose samples differ in colour and contrast too, which survives global pooling."""
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for shape in shapes:
        per_channel = (BATCH, shape[0], *[1] * len(shape[1:]))
        contrast = torch.rand(per_channel, generator=generator) + 0.5
        colour = torch.randn(per_channel, generator=generator) / 2
        inputs.append(torch.randn(BATCH, *shape, generator=generator) * contrast + colour)
    return inputs
