"""The notes by which release 0.1.0 named a layer that became several nodes.

    doc_string of the last node:  {"layer": "medianpool", "fields": {"kernel": 2}, "from": ["x"]}

Another tool may have edited the nodes since, so they are run beside the layer before a note is
believed. They can't be compared with the layer's own, which have changed since that release.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from archspec.backends.onnx.model import OnnxOptions, onnx_model
from archspec.backends.onnx.runtime import open_session, run_session
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx.protos import submodel
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Output
from archspec.ops.base import Op
from archspec.ops.registry import operators
from archspec.ops.shapes import Fault
from archspec.ops.types import Type

_INPUT_SCALES = 0.01, 1, 10, 1000
"""An edit to a limit or a threshold shows only for inputs that reach it."""
_TOLERANCE = 1e-4


class NotedLayer(NamedTuple):
    """A layer without weights, and the names of the values that it reads."""

    op: Op
    inputs: list[str]


def noted_layer(node: NodeProto) -> NotedLayer | None:
    """The layer that this node ends, if it has a note."""
    if node.doc_string.startswith('{"layer"'):
        with suppress(Fault, KeyError, TypeError, ValueError):
            note = json.loads(node.doc_string)
            op = operators()[note["layer"]].model_validate_json(json.dumps(note["fields"]))
            return NotedLayer(op, [str(name) for name in note["from"]])
    return None


def note_holds(
    noted: NotedLayer, types: Mapping[str, Type], result: str, model: ModelProto, folder: Path
) -> bool:
    """Whether the model's value `result` is what the layer gives, for inputs of these types."""
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *each.shape])
        for name, each in types.items()
    ]
    random = np.random.default_rng(0)
    try:
        parts = submodel(model, folder, ports, ValueInfoProto(name=result)), _lowered(noted, types)
        sessions = [open_session(part.SerializeToString()) for part in parts]
        for scale in _INPUT_SCALES:
            inputs = [random.normal(0, scale, (2, *x.shape)).astype("f") for x in types.values()]
            found, wanted = (run_session(session, inputs)[0] for session in sessions)
            error = _TOLERANCE * np.abs(wanted).max()
            if found.shape != wanted.shape or not np.allclose(found, wanted, 0, error):
                return False
    except (ArchspecError, Fault):
        return False
    return True


def _lowered(noted: NotedLayer, types: Mapping[str, Type]) -> ModelProto:
    """The layer alone, as a model."""
    builder = GraphBuilder()
    inputs = {name: builder.input(f"x{i}", types[name].shape) for i, name in enumerate(types)}
    layer = builder.add(noted.op, [inputs[name] for name in noted.inputs], "layer")
    return onnx_model(builder.finish("noted", [Output("y", layer)]), OnnxOptions()).structure
