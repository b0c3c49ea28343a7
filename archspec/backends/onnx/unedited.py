"""The layers that an ONNX file lists, for as long as no other tool has edited its graph."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from onnx import ModelProto, numpy_helper
from onnx.checker import ValidationError

from archspec.backends.onnx.digest import ReadTensor, model_digest
from archspec.backends.onnx.layer_list import read_layer_list
from archspec.backends.onnx.model import OnnxOptions, onnx_model
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ops.shapes import Fault
from archspec.ops.types import Type

_FORM_SUFFIX = re.compile(r"/(T|[\dx]+)$")
"""After a weight's key, it says that the file holds the weight transposed or in another shape."""


def listed_graph(
    model: ModelProto, name: str, inputs: Sequence[Type], read: ReadTensor = numpy_helper.to_array
) -> Graph | None:
    """The graph of a file that archspec wrote, for inputs of these stored shapes.

    There is none if the file no longer has the digest that it was written with. Release 0.2.0
    stored no digest, so its files are compared with their layers, lowered anew.
    """
    listed = read_layer_list(model, name, inputs)
    if listed is None:
        return None
    graph, written = listed

    def is_weight(initializer: str) -> bool:
        return weight_key(initializer) in graph.weights

    try:
        digest = model_digest(model, is_weight, read)
    except (ValidationError, ValueError, TypeError, OSError):  # A constant can't be read.
        return None
    digests = [written] if written else (model_digest(x, is_weight) for x in _exports(graph, model))
    return graph if digest in digests else None


def weight_key(initializer: str) -> str:
    """The `state_dict` key of the weight that an initializer holds."""
    return _FORM_SUFFIX.sub("", initializer)


def _exports(graph: Graph, model: ModelProto) -> Iterator[ModelProto]:
    """The graph as each kind of export would write it, in the opset of `model`."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    dtypes: Any = "float32", "float16"
    for dtype, dynamic in product(dtypes, (False, True)):
        with suppress(ArchspecError, Fault):
            yield onnx_model(graph, OnnxOptions(opset, dynamic, dtype)).structure
