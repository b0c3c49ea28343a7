"""An ONNX file in the one form that the translator takes.

That is in float32, with its nodes in order, its functions inlined, and the default domain unnamed.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import (
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    inliner,
    numpy_helper,
)

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.onnx.front import detach_front
from archspec.importers.onnx.protos import REAL_TYPES, array_of, graphs_in, reads
from archspec.importers.results import brief

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "softmax_precision")


class ModelFile(NamedTuple):
    """A file's network, and the preprocessing in `front` of it if archspec put any there."""

    network: ModelProto
    front: ModelProto | None


def read_model(path: Path) -> ModelFile:
    """Read and normalise a file. Its external data stays on disk, unless it must be converted."""
    model = _parsed(path)
    if not all(isinstance(text, str) for text in _texts(model)):
        raise ArchspecError(f"`{path}` is damaged: one of its names isn't text")
    nodes: list[Any] = [node for graph in graphs_in(model.graph) for node in graph.node]
    for each in *model.opset_import, *nodes:
        if each.domain == "ai.onnx":
            each.domain = ""
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.add(version=1)
    _sort(model.graph, path)
    front = detach_front(model, path.parent)
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:
        raise ArchspecError(f"the functions of `{path}` can't be read: {brief(error)}") from None
    for graph in graphs_in(model.graph):
        graph.initializer.extend(_dense(each, path.parent) for each in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
        graph.ClearField("value_info")  # It is often stale, and holds the file to one size.
        _to_float32(graph, path.parent)
    return ModelFile(model, front)


def _parsed(path: Path) -> ModelProto:
    if not path.is_file():
        raise ArchspecError(
            f"there is no file `{path}`; a source is an `.onnx`, `.cfg` or `.prototxt` file, "
            "`torchvision:NAME`, `timm:NAME`, `hf://owner/repo` or `package.module:factory`"
        )
    hint = "it is cut short or damaged"
    if path.suffix.lower() != ".onnx":
        hint = "for weights in a checkpoint, import the module as `package.module:factory`"
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            hint = "it is Git LFS's stand-in for one; fetch the file with `git lfs pull`"
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, UnicodeError):
        raise ArchspecError(f"`{path}` isn't an ONNX model; {hint}") from None
    if not model.graph.output:
        raise ArchspecError(f"`{path}` isn't an ONNX model; it holds no graph with outputs")
    return model


def _texts(model: ModelProto) -> Iterator[object]:
    """Every name in the model. Protocol buffers gives one that isn't UTF-8 as bytes."""
    yield from (entry.domain for entry in model.opset_import)
    yield from (text for entry in model.metadata_props for text in (entry.key, entry.value))
    for graph in graphs_in(model.graph):
        yield from (port.name for port in (*graph.input, *graph.output, *graph.value_info))
        yield from (tensor.name for tensor in graph.initializer)
        for node in graph.node:
            yield from (node.name, node.op_type, node.domain, node.doc_string)
            yield from (*node.input, *node.output, *(each.name for each in node.attribute))


def _sort(graph: GraphProto, path: Path) -> None:
    """Put each node after those that it reads, and otherwise keep their order."""
    producers: dict[str, int] = {}
    for index, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise ArchspecError(f"`{path}` is damaged: two of its nodes give `{name}`")
    waiting = [
        {producers[name] for name in reads(node) if name in producers} for node in graph.node
    ]
    if all(max(sources, default=-1) < index for index, sources in enumerate(waiting)):
        return
    readers = defaultdict[int, list[int]](list)
    for index, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(index)
    ready, order = [index for index, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(graph.node[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(graph.node):
        stuck = next(name for name, index in producers.items() if waiting[index])
        raise ArchspecError(f"`{path}` is damaged: its nodes form a circle before `{stuck}`")
    graph.node.extend(order)
    del graph.node[: len(order)]


def _dense(sparse: SparseTensorProto, folder: Path) -> TensorProto:
    values, places = array_of(sparse.values, folder), array_of(sparse.indices, folder)
    try:
        dense = np.zeros(sparse.dims, values.dtype)
        dense[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, dense.shape)] = (
            values
        )
    except (IndexError, MemoryError, TypeError, ValueError) as error:
        name = sparse.values.name
        raise ArchspecError(f"the tensor `{name}` can't be read: {brief(error)}") from None
    return numpy_helper.from_array(dense, sparse.values.name)


def _to_float32(graph: GraphProto, folder: Path) -> None:
    """Convert every float type in the graph to float32, in which specs compute."""
    others = REAL_TYPES - {TensorProto.FLOAT}
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in *graph.initializer, *(each.t for each in attributes if each.HasField("t")):
        if tensor.data_type in others:
            with np.errstate(over="ignore"):
                array = (given := array_of(tensor, folder)).astype(np.float32)
            if np.isinf(array).sum() > np.isinf(given).sum():
                raise ArchspecError(f"`{tensor.name}` is beyond float32, in which a spec computes")
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for each in attributes:
        if each.name in _TYPE_ATTRIBUTES and each.i in others:
            each.i = TensorProto.FLOAT
    for port in *graph.input, *graph.output:
        if port.type.tensor_type.elem_type in others:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
