"""Files that archspec wrote, whose layers come back as themselves."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from archspec.backends.onnx.unedited import listed_graph, weight_key
from archspec.importers.onnx.protos import array_of
from archspec.importers.results import Imported
from archspec.ir.graph import Graph
from archspec.ir.preprocess import CLASSES_KEY
from archspec.ops.shapes import Shape
from archspec.ops.types import Type
from archspec.weights.tensors import Tensor


def from_layer_list(
    model: ModelProto, folder: Path, name: str, inputs: Sequence[Type]
) -> Imported | None:
    """The listed layers with the file's weights, or None if there is no list that still holds."""
    graph = listed_graph(model, name, inputs, partial(array_of, folder=folder))
    if graph is None:
        return None
    tensors = {}
    for key, forms in _stored_weights(model, graph).items():
        shape = graph.weights[key].shape
        if any(np.prod(each.dims) != np.prod(shape) for each in forms):
            return None
        first, *others = (partial(_values, each, folder, shape) for each in forms)
        if not all(np.array_equal(first(), other()) for other in others):
            return None
        tensors[key] = Tensor(shape, first)
    needed = {key for key, weight in graph.weights.items() if weight.role != "counter"}
    if not needed <= tensors.keys():
        return None
    has_classes = any(entry.key == CLASSES_KEY for entry in model.metadata_props)
    return Imported(graph, tensors, is_declared=True, has_classes=has_classes)


def _stored_weights(model: ModelProto, graph: Graph) -> dict[str, list[TensorProto]]:
    """The initializers of each weight. One that is used in two forms has two."""
    stored: dict[str, list[TensorProto]] = {}
    for tensor in model.graph.initializer:
        if (key := weight_key(tensor.name)) in graph.weights:
            stored.setdefault(key, []).append(tensor)
    return stored


def _values(stored: TensorProto, folder: Path, shape: Shape) -> np.ndarray:
    array = array_of(stored, folder)
    return (array.T if stored.name.endswith("/T") else array).reshape(shape)
