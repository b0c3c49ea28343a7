"""Random inputs on which networks are compared."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from archspec.ir.graph import Graph
from archspec.ops.shapes import Shape

BATCH = 3
"""Not one that is traced, so a batch size that was taken for a constant shows."""


def random_inputs(
    graph: Graph, batch: int = BATCH, seed: int = 0, shapes: Sequence[Shape] | None = None
) -> list[Tensor]:
    """A batch for each of a graph's inputs, at its own logical shape or at that in `shapes`."""
    return noise(shapes or [node.shape for node in graph.inputs], batch, seed)


def noise(shapes: Iterable[Shape], batch: int = BATCH, seed: int = 0) -> list[Tensor]:
    """Floats whose samples differ in colour and contrast too, which survives global pooling."""
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for shape in shapes:
        per_channel = (batch, *shape[:1], *[1] * len(shape[1:]))
        contrast = torch.rand(per_channel, generator=generator) + 0.5
        colour = torch.randn(per_channel, generator=generator) / 2
        inputs.append(torch.randn(batch, *shape, generator=generator) * contrast + colour)
    return inputs
