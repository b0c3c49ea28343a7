"""Finding the layer whose values are too large for float16.

A runtime may hide this: on a CPU, ONNX Runtime computes most of a float16 file in float32. So the
values are read from the float32 export.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.export import write_model
from archspec.backends.onnx.model import OnnxOptions, for_inference
from archspec.backends.onnx.runtime import open_session, run_session
from archspec.ir.graph import Graph
from archspec.support.files import scratch_folder
from archspec.weights.tensors import Tensors

_LARGEST = float(np.finfo(np.float16).max)


class Overflow(NamedTuple):
    layer: str
    size: float

    def __str__(self) -> str:
        return f"`{self.layer}` reaches {self.size:.3g}, but float16 ends at {_LARGEST:,.0f}"


def first_overflow(
    graph: Graph, tensors: Tensors, options: OnnxOptions, inputs: Sequence[np.ndarray]
) -> Overflow | None:
    """The earliest layer that overflows on any sample of these inputs."""
    model, fused = for_inference(graph, tensors, options._replace(dtype="float32", batch=None))
    paths = {node.path for node in graph.nodes}
    layers = [node for node in model.structure.graph.node if node.name in paths]
    names = [*(node.name for node in graph.inputs), *(node.name for node in layers)]
    outputs = model.structure.graph.output
    del outputs[:]
    for node in layers:
        outputs.add(name=node.output[0])
    sizes = np.zeros(len(names))
    with scratch_folder() as folder:
        write_model(model, fused, folder / "layers.onnx")
        session = open_session(folder / "layers.onnx")
        for index in range(len(inputs[0])):
            sample = [x[index : index + 1] for x in inputs]
            sizes = np.maximum(sizes, list(map(_size, [*sample, *run_session(session, sample)])))
    for name, size in zip(names, sizes, strict=True):
        if size > _LARGEST:
            return Overflow(name, size)
    return None


def _size(values: np.ndarray) -> float:
    """The largest finite float. Indices aren't floats, and a mask is infinite on purpose."""
    if values.dtype.kind != "f":
        return 0
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
