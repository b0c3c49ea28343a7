"""Writing an ONNX file, one piece of a weight at a time."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import TensorProto

from archspec.backends.onnx.model import (
    Initializer,
    OnnxModel,
    OnnxOptions,
    for_inference,
    tensor_header,
)
from archspec.ir.graph import Graph
from archspec.weights.tensors import Tensors

SINGLE_FILE_BYTES = 2**31 - 1
"""What protobuf can hold. Larger weights go into `<file>.data`."""

_HEADER_BYTES = 100
_PAGE_BYTES = 4096
_RUN_BYTES = 2**21

_Bytes = bytes | memoryview


def write_onnx(graph: Graph, tensors: Tensors, path: Path, options: OnnxOptions) -> None:
    """Write the graph as it is fused for inference, straight to `path`."""
    write_model(*for_inference(graph, tensors, options), path)


def write_model(model: OnnxModel, tensors: Tensors, path: Path) -> None:
    """Write straight to `path` and, if the weights don't fit there, to its `data_file`."""
    structure, inside = onnx.ModelProto(), model.initializers
    structure.CopyFrom(model.structure)
    if not fits_one_file(model):
        _write_external(structure, model.initializers, tensors, data_file(path))
        inside = {}
    with path.open("wb") as file:
        _write_all(_serialised(structure, inside, tensors), file)


def fits_one_file(model: OnnxModel) -> bool:
    weights = sum(x.nbytes + len(name) + _HEADER_BYTES for name, x in model.initializers.items())
    return weights + model.structure.ByteSize() < SINGLE_FILE_BYTES


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _write_external(
    model: onnx.ModelProto, weights: Mapping[str, Initializer], tensors: Tensors, path: Path
) -> None:
    """Write the weights to a file of their own, and list their places in the model."""
    with path.open("wb") as file:
        for name, weight in weights.items():
            file.write(bytes(-file.tell() % _PAGE_BYTES))  # Runtimes can map aligned data.
            header = tensor_header(name, weight.shape, weight.dtype)
            header.data_location = TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                header.external_data.add(key=key, value=str(value))
            model.graph.initializer.append(header)
            _write_all((piece.data for piece in weight.pieces(tensors)), file)


def _serialised(
    model: onnx.ModelProto, weights: Mapping[str, Initializer], tensors: Tensors
) -> Iterator[_Bytes]:
    """The model's own fields, then its graph with `weights` added. This empties the model.

    Serialising it whole would hold three more copies of the weights, so the three fields that
    enclose their bytes are framed here.
    """
    heads = {}
    for name, weight in weights.items():
        head = tensor_header(name, weight.shape, weight.dtype).SerializeToString()
        head += _frame(TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
        frame = _frame(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + weight.nbytes)
        heads[name] = frame + head
    structure = model.graph.SerializeToString()
    model.ClearField("graph")
    length = len(structure) + sum(len(heads[name]) + x.nbytes for name, x in weights.items())
    yield model.SerializeToString() + _frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, length)
    yield structure
    for name, weight in weights.items():
        yield heads[name]
        for piece in weight.pieces(tensors):
            yield piece.data


def _write_all(parts: Iterable[_Bytes], file: BinaryIO) -> None:
    """Write each run of parts in another thread, while the next is made."""
    with ThreadPoolExecutor(1) as writer:
        writing, run, size = writer.submit(file.flush), list[_Bytes](), 0
        for part in parts:
            run.append(part)
            size += memoryview(part).nbytes
            if size >= _RUN_BYTES:
                writing.result()
                writing, run, size = writer.submit(file.writelines, run), [], 0
        writing.result()
        file.writelines(run)


def _frame(field: int, length: int) -> bytes:
    """A length-delimited field's tag, and its length as a varint that is always five bytes."""
    groups = [(length >> shift) & 0x7F for shift in range(0, 35, 7)]
    return bytes([field << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
