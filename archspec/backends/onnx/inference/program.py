"""A network as ONNX models without weights: one for its own input sizes, and one for others."""

from contextlib import suppress
from itertools import compress
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import onnx

from archspec.analysis.sizes import fitting, leading, resized, with_channels, without_channels
from archspec.backends.onnx.model import (
    Initializer,
    OnnxModel,
    OnnxOptions,
    onnx_model,
    with_inner_shapes,
)
from archspec.backends.onnx.passes.writer import dims_of
from archspec.diagnostics.errors import SpecError
from archspec.ir.graph import Graph, Node
from archspec.ops.resize import Crop
from archspec.ops.shapes import Shape
from archspec.ops.size_dependent import SizeDependent
from archspec.ops.types import in_layout

_SIZE_STEPS = 32

Sizes = tuple[Shape, ...]
"""The inputs' shapes without the batch."""


class Program(NamedTuple):
    """What the engine needs to know of a network, apart from its weights."""

    fixed: OnnxModel
    dynamic: OnnxModel | None
    """With free spatial axes, if its layers allow that."""
    safe_from: Sizes | None
    """On inputs at least this large, no map is smaller than a window. None if that isn't known."""
    macs: int

    @staticmethod
    def of(graph: Graph) -> "Program":
        """Raises `SpecError` if a layer has no ONNX form."""
        fixed, dynamic = onnx_model(graph, OnnxOptions()), None
        with suppress(SpecError):
            dynamic = onnx_model(graph, OnnxOptions(dynamic=True))
        is_monotonic = not any(map(_may_shrink_as_inputs_grow, graph.eval_nodes))
        return Program(fixed, dynamic, _least_sizes(graph) if is_monotonic else None, graph.macs)

    def to_data(self) -> dict[str, Any]:
        """The program in Python's built-in types. Pickles hold this, so it must stay readable."""
        return {
            "fixed": _model_to_data(self.fixed),
            "dynamic": _model_to_data(self.dynamic) if self.dynamic else None,
            "safe_from": self.safe_from,
            "macs": self.macs,
        }

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Program":
        dynamic = _model_from_data(data["dynamic"]) if data["dynamic"] else None
        return Program(_model_from_data(data["fixed"]), dynamic, data["safe_from"], data["macs"])

    @property
    def own_sizes(self) -> Sizes:
        ports = self.fixed.structure.graph.input
        return tuple(tuple(dim.dim_value for dim in dims_of(port)[1:]) for port in ports)

    @property
    def integers(self) -> list[bool]:
        """Which of the inputs hold integers."""
        ports = self.fixed.structure.graph.input
        return [port.type.tensor_type.elem_type == onnx.TensorProto.INT64 for port in ports]

    def specialised(self, sizes: Sizes) -> OnnxModel:
        """A model for just these sizes, in which the sizes of the inner values are known."""
        if sizes == self.own_sizes or not self.dynamic:
            return self.fixed
        return _with_input_sizes(self.dynamic, sizes)


def _may_shrink_as_inputs_grow(node: Node) -> bool:
    """A size expression may be any function, and a crop to more than there is keeps too little."""
    is_cropped_like = isinstance(node.op, Crop) and len(node.inputs) > 1
    return is_cropped_like or isinstance(node.op, SizeDependent)


def _least_sizes(graph: Graph) -> Sizes:
    """About the smallest inputs that fit, in the proportions of the spec's."""
    own, shares = with_channels(graph.inputs), [n / _SIZE_STEPS for n in range(1, _SIZE_STEPS + 1)]
    sizes = (tuple(ceil(size * share) for size in leading(own)[1:]) for share in shares)
    candidates = [without_channels(graph.inputs, resized(own, each)) for each in sizes]
    least = next(compress(candidates, fitting(graph.nodes, candidates)), candidates[-1])
    return tuple(
        in_layout(s, node.type.layout) for s, node in zip(least, graph.inputs, strict=True)
    )


def _with_input_sizes(model: OnnxModel, sizes: Sizes) -> OnnxModel:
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


def _model_to_data(model: OnnxModel) -> dict[str, Any]:
    initializers = {
        name: (each.key, tuple(each.shape), each.dtype.name, each.transposed)
        for name, each in model.initializers.items()
    }
    return {"structure": model.structure.SerializeToString(), "initializers": initializers}


def _model_from_data(data: dict[str, Any]) -> OnnxModel:
    initializers = {
        name: Initializer(key, shape, np.dtype(dtype), transposed)
        for name, (key, shape, dtype, transposed) in data["initializers"].items()
    }
    return OnnxModel(onnx.load_from_string(data["structure"]), initializers)
