"""What the passes from ONNX to ONNX are written with: a copy of a model, made node by node."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from archspec.backends.onnx.model import OnnxModel
from archspec.ops.shapes import Shape
from archspec.weights.tensors import Tensors

BLOCK = 16
"""ONNX Runtime's fast convs take channels in blocks of this many, or of half as many."""


class WeightedModel(NamedTuple):
    """An ONNX model, and by name the initializers that it doesn't hold itself."""

    structure: onnx.ModelProto
    weights: Mapping[str, np.ndarray]


def with_weights(model: OnnxModel, tensors: Tensors) -> WeightedModel:
    weights = {name: each.read(tensors) for name, each in model.initializers.items()}
    return WeightedModel(model.structure, weights)


def with_fixed_batch(model: WeightedModel, batch: int) -> WeightedModel:
    """The model for just this batch size."""
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    for port in structure.graph.input:
        dims_of(port)[0].dim_value = batch
    return model._replace(structure=structure)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class ModelWriter:
    """Append an old node to `nodes` to keep it. New names start with `prefix`.

    `shapes` has the values whose first axis is the batch and whose other sizes are known, without
    the batch.
    """

    def __init__(self, model: WeightedModel, prefix: str) -> None:
        self.model, self._prefix = model, f"#{prefix}/"
        self.nodes: list[NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._weights: dict[str, np.ndarray] = {}
        graph = model.structure.graph
        batch = dims_of(graph.input[0])[0]
        self.shapes: dict[str, Shape] = {}
        for value in (*graph.input, *graph.value_info, *graph.output):
            dims = dims_of(value)
            if dims and dims[0] == batch and all(dim.dim_value for dim in dims[1:]):
                self.shapes[value.name] = tuple(dim.dim_value for dim in dims[1:])

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.like(helper.make_node(kind, [], [], **attributes), *inputs)

    def like(self, node: NodeProto, *inputs: str) -> str:
        """The same operation as `node`, on other inputs."""
        name = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(node.op_type, inputs, [name], name))
        self.nodes[-1].attribute.extend(node.attribute)
        return name

    def give(self, name: str) -> None:
        """The latest node's result is the old model's value `name`."""
        self.nodes[-1].output[0] = name

    def weight(self, values: np.ndarray | float, name: str = "") -> str:
        """A new weight, or one that replaces the model's own of this `name`."""
        name = name or f"{self._prefix}weight{len(self._weights)}"
        self._weights[name] = np.asarray(values, np.float32, "C")
        return name

    def ints(self, values: Sequence[int] | np.ndarray) -> str:
        return self.constant(np.asarray(values, np.int64))

    def constant(self, values: np.ndarray) -> str:
        """Unlike a weight, it lies in the model itself, where shape inference can read it."""
        name = f"{self._prefix}constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values, name))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(shape))

    def is_dense_conv(self, conv: NodeProto) -> bool:
        """Whether a conv or its transpose has one group, stored weights and known sizes."""
        given, (x, *weights) = attributes_of(conv), conv.input
        is_plain = given.get("group", 1) == 1 and "kernel_shape" in given
        is_stored = all(name in self.model.weights for name in weights)
        is_sized = x in self.shapes and conv.output[0] in self.shapes
        return is_plain and is_stored and is_sized and "auto_pad" not in given

    def finish(self) -> WeightedModel:
        new = onnx.ModelProto()
        new.CopyFrom(self.model.structure)
        del new.graph.node[:]
        new.graph.node.extend(self.nodes)
        new.graph.initializer.extend(self._constants)
        read = {name for node in self.nodes for name in node.input}
        weights = {**self.model.weights, **self._weights}
        return WeightedModel(new, {name: x for name, x in weights.items() if name in read})


def dims_of(value: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return value.type.tensor_type.shape.dim
