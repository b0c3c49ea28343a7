"""Where an ONNX model begins and ends: its inputs' types, and cutting it at a value."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.input_shapes import given_numbers, given_shapes, scalar_advice
from archspec.importers.onnx.names import module_calls
from archspec.importers.onnx.protos import reads
from archspec.importers.results import Types, listing
from archspec.ops.shapes import MAX_AXES, Shape, show
from archspec.ops.types import DType, Layout, Type

_DTYPES: dict[int, DType] = dict.fromkeys(
    (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL), "int"
)
_DTYPES |= dict.fromkeys((TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT8), "float")
"""Bytes are a picture's, and a spec takes the same numbers as floats."""
_LARGEST_BATCH = 2**16


class Inputs(NamedTuple):
    """A file's inputs. `batch` is 0 unless it is fixed, and `is_free` if another axis is free."""

    types: Types
    batch: int
    is_free: bool


def input_types(model: ModelProto, given: object) -> Inputs:
    """The types of a model's inputs. The caller's shapes, `given`, fill in the free axes."""
    ports = _inputs(model)
    if not ports:
        raise ArchspecError("the file has no inputs")
    dtypes = {port.name: _dtype(port) for port in ports}
    declared = {port.name: _declared_shape(port) for port in ports}
    is_free = not all(shape and all(shape[1:]) for shape in declared.values())
    shapes = [shape[1:] for shape in declared.values()]
    if is_free or given is not None:
        shapes = [*_given_shapes(declared, given)]
    batches = {shape[0] for shape in declared.values() if shape} - {0}
    if len(batches) > 1:
        sizes = ", ".join(
            f"`{name}` has {shape[0] or 'any'}" for name, shape in declared.items() if shape
        )
        raise ArchspecError(f"every input needs the batch as its first axis, but {sizes}")
    if max(batches, default=0) > _LARGEST_BATCH:
        raise ArchspecError(f"the file's batch is fixed at over {_LARGEST_BATCH:,}; export it anew")
    types = {
        name: Type.of_stored(shape, _layout(model, name, shape), dtypes[name])
        for name, shape in zip(declared, shapes, strict=True)
    }
    return Inputs(types, max(batches, default=0), is_free)


def fix_scalars(model: ModelProto, given: object) -> dict[str, float]:
    """Store the values that the caller gives to scalar inputs in the model, and return them."""
    numbers, scalars = given_numbers(given), {}
    for port in _inputs(model):
        tensor = port.type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim]
        if not tensor.HasField("shape") or shape not in ([], [1]):
            continue
        if port.name in numbers:
            value = scalars[port.name] = numbers[port.name]
            array = np.full(shape, value).astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            if array.dtype.kind != "f" and array.item() != value:
                raise ArchspecError(f"the input `{port.name}` holds {array.dtype}, not {value}")
            # As a node, it can't be taken for a weight.
            stored = numpy_helper.from_array(array)
            model.graph.node.insert(0, helper.make_node("Constant", [], [port.name], value=stored))
            model.graph.input.remove(port)
        elif not shape:
            raise ArchspecError(
                f"the input `{port.name}` is one number for the whole batch, which a spec can't "
                f"take; {scalar_advice(port.name, [])}"
            )
    return scalars


def loosen(model: ModelProto, is_free: bool) -> None:
    """Let the model take bytes as floats, and if it `is_free`, any size that its nodes allow."""
    for port in _inputs(model):
        if _dtype(port) == "float":
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    if is_free:
        for port in *_inputs(model), *model.graph.output:
            for axis in port.type.tensor_type.shape.dim:
                axis.Clear()


def cut_at(model: ModelProto, name: str) -> None:
    """Make the only output a value, a node's first result or a module's last."""
    graph = model.graph
    nodes = [node for node in graph.node if node.output and node.op_type != "Constant"]
    stored = {tensor.name for tensor in graph.initializer}
    ends: dict[str, str] = {}
    for node, calls in zip(
        nodes, module_calls(nodes, stored, model.producer_name == "archspec"), strict=True
    ):
        names = [call.name for call in calls]
        ends |= {".".join(names[:depth]): node.output[0] for depth in range(1, len(names) + 1)}
    ends |= {node.name: node.output[0] for node in nodes if node.name}
    ends |= {value: value for node in nodes for value in node.output if value}
    if name not in ends:
        close = get_close_matches(name, ends, 3)
        hint = f"; did you mean {listing(close)}?" if close else ""
        raise ArchspecError(f"the file has no value, node or module `{name}`{hint}")
    live = {ends[name]}
    for index in reversed(range(len(graph.node))):
        if live.intersection(graph.node[index].output):
            live.update(reads(graph.node[index]))
        else:
            del graph.node[index]
    for port in [port for port in graph.input if port.name not in live]:
        graph.input.remove(port)
    graph.ClearField("output")
    graph.output.add(name=ends[name])


def _inputs(model: ModelProto) -> list[ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in stored]


def _dtype(port: ValueInfoProto) -> DType:
    if port.type.tensor_type.elem_type not in _DTYPES:
        raise ArchspecError(
            f"the input `{port.name}` isn't a tensor of floats, integers, bytes or booleans"
        )
    return _DTYPES[port.type.tensor_type.elem_type]


def _layout(model: ModelProto, name: str, shape: Shape) -> Layout:
    """An input's layout: the channels are last if the first conv after it takes that many."""
    reached, stored = {name}, {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Shape" or reached.isdisjoint(node.input):
            continue
        if node.op_type == "Conv" and len(dims := [*stored.get([*node.input, ""][1], [])]) > 2:
            groups = next((each.i for each in node.attribute if each.name == "group"), 1)
            is_last = shape[-1:] == (dims[1] * groups,) != shape[:1]
            return "channels_last" if is_last else "channels_first"
        reached.update(() if node.op_type in ("Gemm", "MatMul", "Gather") else node.output)
    return "channels_first"


def _declared_shape(port: ValueInfoProto) -> Shape:
    """An input's shape with the batch. A free axis is 0; there are none if it isn't given."""
    tensor = port.type.tensor_type
    if tensor.HasField("shape") and not 1 <= len(tensor.shape.dim) <= MAX_AXES + 1:
        raise ArchspecError(f"the input `{port.name}` must have a batch and up to {MAX_AXES} axes")
    return tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim)


def _as_stored(given: object) -> object:
    """The caller's shapes, marked as being in the file's order so that no layout is guessed."""
    if isinstance(given, str) and re.fullmatch(r"\d+([x×]\d+)+", given):
        given = [*map(int, re.split("[x×]", given))]
    if isinstance(given, Mapping) and not {"channels", "length", "shape"} & given.keys():
        return {name: _as_stored(each) for name, each in given.items()}
    return {"shape": [*given]} if isinstance(given, list | tuple) else given


def _given_shapes(declared: dict[str, Shape], given: object) -> list[Shape]:
    if given is None:
        name, shape = next(each for each in declared.items() if not (each[1] and all(each[1][1:])))
        example = "x".join(str(size or 224) for size in shape[1:] or (3, 0, 0))
        if len(declared) > 1:
            example = f"{name}={example}"
        raise ArchspecError(
            f"the file leaves the size of `{name}` open; give it, as with `--input {example}` "
            "(in Python, `input=`)"
        )
    shapes = [*given_shapes(_as_stored(given), [*declared]).values()]
    if len(shapes) != len(declared):
        raise ArchspecError(f"the file's inputs are {listing([*declared], len(declared))}")
    for (name, own), shape in zip(declared.items(), shapes, strict=True):
        fits = len(own[1:]) == len(shape) and all(
            a in (0, b) for a, b in zip(own[1:], shape, strict=True)
        )
        if own and not fits:
            raise ArchspecError(
                f"the file's input `{name}` is {show([size or '?' for size in own[1:]])}, not "
                f"{show(shape)}; import it as it is, then change the spec's `input`"
            )
    return shapes
