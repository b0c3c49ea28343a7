"""Writing an ONNX file, one weight at a time."""

from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto

from archspec.backends.onnx.model import OnnxModel, OnnxOptions, for_inference, tensor_header
from archspec.ir.graph import Graph
from archspec.weights.tensors import Tensors

SINGLE_FILE_BYTES = 2**31 - 1
"""What protobuf can hold. Larger weights go into `<file>.data`."""

_HEADER_BYTES = 100
_PAGE_BYTES = 4096


def write_onnx(graph: Graph, tensors: Tensors, path: Path, options: OnnxOptions) -> None:
    """Write the graph as it is fused for inference, straight to `path`."""
    write_model(*for_inference(graph, tensors, options), path)


def write_model(model: OnnxModel, tensors: Tensors, path: Path) -> None:
    """Write straight to `path` and, if the weights don't fit there, to its `data_file`."""
    weights = ((name, each.read(tensors)) for name, each in model.initializers.items())
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    if not fits_one_file(model):
        data = data_file(path)
        with data.open("wb") as file:
            for name, array in weights:
                structure.graph.initializer.append(_external(name, array, file, data.name))
    with path.open("wb") as file:
        _stream(structure, weights, file)


def fits_one_file(model: OnnxModel) -> bool:
    weights = sum(
        prod(each.shape) * each.dtype.itemsize + len(name) + _HEADER_BYTES
        for name, each in model.initializers.items()
    )
    return weights + model.structure.ByteSize() < SINGLE_FILE_BYTES


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _external(name: str, array: np.ndarray, file: BinaryIO, location: str) -> TensorProto:
    tensor = tensor_header(name, array.shape, array.dtype)
    tensor.data_location = TensorProto.EXTERNAL
    file.write(bytes(-file.tell() % _PAGE_BYTES))  # Runtimes can map aligned data.
    for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.data)
    return tensor


def _stream(
    model: onnx.ModelProto, weights: Iterable[tuple[str, np.ndarray]], file: BinaryIO
) -> None:
    """Write the model's own fields, then its graph with `weights` added. This empties the model.

    Serialising it whole would hold three more copies of the weights, so the three fields that
    enclose their bytes are framed here.
    """
    structure = model.graph.SerializeToString()
    model.ClearField("graph")
    file.write(model.SerializeToString())
    frame = file.tell()
    file.write(_frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, 0))
    start = file.tell()
    file.write(structure)
    for name, array in weights:
        head = tensor_header(name, array.shape, array.dtype).SerializeToString()
        head += _frame(TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        file.write(
            _frame(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + array.nbytes) + head
        )
        file.write(array.data)
    length = file.tell() - start
    file.seek(frame)
    file.write(_frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, length))


def _frame(field: int, length: int) -> bytes:
    """A length-delimited field's tag, and its length as a varint that is always five bytes."""
    groups = [(length >> shift) & 0x7F for shift in range(0, 35, 7)]
    return bytes([field << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
