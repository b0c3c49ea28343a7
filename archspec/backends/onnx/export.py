"""Writing an ONNX file, one weight at a time."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from archspec.backends.onnx.lowering import Lowered, lower
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ops.onnx_site import Constant
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.support.files import replacing
from archspec.version import __version__
from archspec.weights.tensors import Tensors

OLDEST_OPSET = 13
SINGLE_FILE_BYTES = 2**31 - 1
"""What protobuf can hold. Larger weights go into `<file>.data`."""

_WEIGHTS_KEY, _UNTRAINED = "archspec.weights", "untrained"
_ADVICE = "; export this network as float32"


class OnnxOptions(NamedTuple):
    opset: int = 18
    dynamic: bool = False
    dtype: Literal["float32", "float16"] = "float32"


def write_onnx(
    graph: Graph, tensors: Tensors, path: Path, options: OnnxOptions, *, trained: bool
) -> None:
    newest = helper.VERSION_TABLE[-1][2]
    if not OLDEST_OPSET <= options.opset <= newest:
        raise ArchspecError(
            f"the opset must be from {OLDEST_OPSET} to {newest}, not {options.opset}"
        )
    real = np.dtype(options.dtype)
    # Dividing weights by a constant as large as a pixel's range would cost float16 its precision.
    graph, tensors, _ = fuse(Model(graph, tensors), constants=options.dtype == "float32")
    lowered = lower(graph, options.opset, options.dynamic, helper.np_dtype_to_tensor_dtype(real))
    shapes = {n: use.shape or tensors[use.key].shape for n, use in lowered.weights.items()}
    model = _model(graph, lowered, shapes, options.opset, real)
    if not trained:
        helper.set_model_props(model, {_WEIGHTS_KEY: _UNTRAINED})
    weights = (
        (name, _cast(tensors[use.key].read(), real, use.key).reshape(shapes[name]))
        for name, use in lowered.weights.items()
    )
    size = sum(prod(shape) * real.itemsize + len(name) + 100 for name, shape in shapes.items())
    if size + model.ByteSize() < SINGLE_FILE_BYTES:
        with replacing(path) as (draft,), draft.open("wb") as file:
            _stream(model, weights, file)
    else:
        data = data_file(path)
        with replacing(data, path) as (data_draft, draft), data_draft.open("wb") as file:
            model.graph.initializer.extend(_external(n, a, file, data.name) for n, a in weights)
            with draft.open("wb") as structure:
                _stream(model, iter(()), structure)


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def is_untrained_export(path: Path) -> bool:
    """Only our own files have their metadata first: saving with `onnx` moves it to the end."""
    mark = onnx.StringStringEntryProto(key=_WEIGHTS_KEY, value=_UNTRAINED).SerializeToString()
    with path.open("rb") as file:
        return mark in file.read(256)


def _model(
    graph: Graph, lowered: Lowered, weights: dict[str, tuple[int, ...]], opset: int, real: np.dtype
) -> onnx.ModelProto:
    """Everything but the weights."""
    element = helper.np_dtype_to_tensor_dtype(real)
    infos = {
        n: helper.make_tensor_value_info(n, element, dims) for n, dims in lowered.shapes.items()
    }
    constants = [
        numpy_helper.from_array(_constant(each, real), each.name) for each in lowered.constants
    ]
    body = helper.make_graph(
        [
            helper.make_node(node.type, node.inputs, node.outputs, name, **node.attributes)  # type: ignore[arg-type]
            for name, node in lowered.nodes.items()
        ],
        graph.name,
        [infos.pop(name) for name in lowered.inputs],
        [infos.pop(name) for name in lowered.outputs],
        constants,
        value_info=list(infos.values()),
    )
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        body,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="archspec",
        producer_version=__version__,
    )
    if all(value in lowered.shapes for node in lowered.nodes.values() for value in node.outputs):
        return model
    # ONNX works out the values inside layers, with the weights standing in as inputs.
    model.graph.input.extend(
        helper.make_tensor_value_info(n, element, s) for n, s in weights.items()
    )
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    del model.graph.input[len(lowered.inputs) :]
    return model


def _cast(values: np.ndarray, real: np.dtype, name: str) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, real)
    except FloatingPointError:
        raise ArchspecError(
            f"`{name}` reaches {np.abs(values).max():.3g} once any norms are folded in, but {real} "
            f"ends at {np.finfo(real).max:.5g}{_ADVICE if real == np.float16 else ''}"
        ) from None


def _constant(constant: Constant, real: np.dtype) -> np.ndarray:
    name, values, shape, kind = constant
    if kind != "real":
        return np.array(values, kind).reshape(shape)
    array = _cast(exact := np.array(values, np.float64), real, name)
    if real != np.float32 and (lost := exact[(array == 0) & (exact != 0)]).size:
        raise ArchspecError(f"`{name}` is {lost[0]:.3g}, which {real} rounds to 0{_ADVICE}")
    return array.reshape(shape)


def _header(name: str, array: np.ndarray) -> TensorProto:
    return TensorProto(
        name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
    )


def _external(name: str, array: np.ndarray, file: BinaryIO, location: str) -> TensorProto:
    tensor = _header(name, array)
    tensor.data_location = TensorProto.EXTERNAL
    file.write(bytes(-file.tell() % 4096))  # Runtimes can map aligned data.
    for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.data)
    return tensor


def _stream(
    model: onnx.ModelProto, weights: Iterator[tuple[str, np.ndarray]], file: BinaryIO
) -> None:
    """Serialising the model whole would hold three more copies of the weights, so the three
    fields that enclose their bytes are framed here."""
    structure = model.graph.SerializeToString()
    model.ClearField("graph")
    file.write(model.SerializeToString())
    frame = file.tell()
    file.write(_frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, 0))
    start = file.tell()
    file.write(structure)
    for name, array in weights:
        head = _header(name, array).SerializeToString()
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
