"""Files that archspec wrote, whose layers come back as themselves."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from archspec.backends.onnx.layer_list import listed_graph
from archspec.importers.onnx.protos import array_of
from archspec.importers.source import Imported
from archspec.ops.base import Op
from archspec.ops.registry import operators
from archspec.ops.shapes import Fault, Shape
from archspec.ops.types import Type
from archspec.weights.tensors import Tensor

_MARK = re.compile(r"/(T|[\dx]+)$")
"""After a weight's key, it says that the file holds the weight transposed or in another shape."""


def from_layer_list(
    model: ModelProto, folder: Path, name: str, inputs: Sequence[Type]
) -> Imported | None:
    if not (graph := listed_graph(model, name, inputs)):
        return None
    stored = {weight_key(tensor.name): tensor for tensor in model.graph.initializer}
    tensors = {
        key: Tensor(weight.shape, partial(_values, stored[key], folder, weight.shape))
        for key, weight in graph.weights.items()
        if key in stored and np.prod(stored[key].dims) == np.prod(weight.shape)
    }
    is_whole = all(key in tensors or w.role == "counter" for key, w in graph.weights.items())
    return Imported(graph, tensors, is_declared=True) if is_whole else None


def weight_key(initializer: str) -> str:
    return _MARK.sub("", initializer)


def _values(stored: TensorProto, folder: Path, shape: Shape) -> np.ndarray:
    array = array_of(stored, folder)
    return (array.T if stored.name.endswith("/T") else array).reshape(shape)


def noted_layer(node: NodeProto) -> tuple[Op, list[str]] | None:
    """The files of 0.1.0 name a weightless layer and its inputs on the last of its nodes."""
    if node.doc_string.startswith('{"layer"'):
        with suppress(Fault, KeyError, TypeError, ValueError):
            note = json.loads(node.doc_string)
            op = operators()[note["layer"]].model_validate_json(json.dumps(note["fields"]))
            return op, [str(name) for name in note["from"]]
    return None
