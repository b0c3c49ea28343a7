"""A network as ONNX, for its own input sizes and for others."""

from contextlib import suppress
from itertools import compress
from math import ceil
from operator import ge
from typing import NamedTuple

import onnx

from archspec.analysis.sizes import fitting, leading, resized, with_channels, without_channels
from archspec.backends.onnx.model import OnnxModel, OnnxOptions, onnx_model, with_inner_shapes
from archspec.backends.onnx.passes.writer import dims_of
from archspec.diagnostics.errors import SpecError
from archspec.ir.graph import Graph
from archspec.ops.shapes import Shape
from archspec.ops.types import in_layout

_SIZE_STEPS = 32

Sizes = tuple[Shape, ...]
"""The inputs' shapes without the batch."""


class Program(NamedTuple):
    """It holds no weights. Saved pickles name this class."""

    fixed: OnnxModel
    dynamic: OnnxModel | None
    """With free spatial axes, if its layers allow that."""
    least: Sizes
    """About the smallest inputs that fit. On a map smaller than a window ONNX Runtime may crash."""
    macs: int

    @staticmethod
    def of(graph: Graph) -> "Program":
        """Raises `SpecError` if a layer has no ONNX form."""
        fixed, dynamic = onnx_model(graph, OnnxOptions()), None
        with suppress(SpecError):
            dynamic = onnx_model(graph, OnnxOptions(dynamic=True))
        return Program(fixed, dynamic, _least_sizes(graph), graph.macs)

    @property
    def own_sizes(self) -> Sizes:
        ports = self.fixed.structure.graph.input
        return tuple(tuple(dim.dim_value for dim in dims_of(port)[1:]) for port in ports)

    def model_for(self, sizes: Sizes, held: bool = False) -> OnnxModel:
        """One that takes these sizes. If it is `held` to them, its values' sizes are known."""
        if sizes == self.own_sizes or not self.dynamic:
            return self.fixed
        return _held_to(self.dynamic, sizes) if held else self.dynamic

    def takes_other(self, sizes: Sizes) -> bool:
        pairs = zip(sizes, self.least, strict=True)
        return bool(self.dynamic) and all(len(a) == len(b) and all(map(ge, a, b)) for a, b in pairs)


def _least_sizes(graph: Graph) -> Sizes:
    own, shares = with_channels(graph.inputs), [n / _SIZE_STEPS for n in range(1, _SIZE_STEPS + 1)]
    sizes = (tuple(ceil(size * share) for size in leading(own)[1:]) for share in shares)
    candidates = [without_channels(graph.inputs, resized(own, each)) for each in sizes]
    least = next(compress(candidates, fitting(graph.nodes, candidates)), candidates[-1])
    return tuple(
        in_layout(s, node.type.layout) for s, node in zip(least, graph.inputs, strict=True)
    )


def _held_to(model: OnnxModel, sizes: Sizes) -> OnnxModel:
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    graph = structure.graph
    for port, shape in zip(graph.input, sizes, strict=True):
        for dim, size in zip(dims_of(port)[1:], shape, strict=True):
            dim.dim_value = size
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    return model._replace(structure=with_inner_shapes(structure, model.initializers))
