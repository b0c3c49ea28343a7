"""The preprocessing nodes that `--preprocess` puts in front of a network.

A spec has no layers for them: the file's metadata says the same, as a `preprocess`. So they are
taken off the graph, and run only to see that the metadata still describes them.
"""

from pathlib import Path

import numpy as np
from onnx import ModelProto
from PIL import Image

from archspec.backends.onnx.front import FRONT_OUTPUT, remove_front
from archspec.backends.onnx.runtime import open_session, run_session
from archspec.data.pictures import LEVELS_OF_16_BITS
from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx.protos import submodel
from archspec.importers.preprocessing import agrees
from archspec.ir.preprocess import Preprocess
from archspec.ops.types import Type


def detach_front(model: ModelProto, folder: Path) -> ModelProto | None:
    """Take the front off a model whose nodes are in order, and give it as a model of its own."""
    graph = model.graph
    prepared = [value for value in graph.value_info if value.name == FRONT_OUTPUT]
    if not (prepared and graph.input):
        return None
    front = submodel(model, folder, graph.input[:1], prepared[0])
    for node in front.graph.node:  # Another tool's have names that `remove_front` would leave.
        graph.node.remove(node)
    remove_front(graph)
    return front


def front_agrees(front: ModelProto, preprocess: Preprocess, input: Type) -> bool:
    """Whether the front does what `preprocess` says, for a network with this input."""
    try:
        session = open_session(front.SerializeToString())
    except ArchspecError:
        return False

    def prepared(picture: Image.Image) -> object:
        frames = np.atleast_3d(np.asarray(picture))[None]
        if preprocess.bits == 16:
            frames = frames.astype(np.uint16) * LEVELS_OF_16_BITS
        (values,) = run_session(session, [frames])
        return np.moveaxis(values[0], -1, 0) if input.layout == "channels_last" else values[0]

    return agrees(preprocess, prepared, input.shape[0])
