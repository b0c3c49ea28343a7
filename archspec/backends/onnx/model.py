"""A graph as an ONNX model in memory, with its weights still apart."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from math import prod
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from archspec.backends.onnx.layer_list import add_layer_list
from archspec.backends.onnx.lowering import Lowered, lower
from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.graph import Graph
from archspec.ops.onnx_site import Constant, OnnxNode
from archspec.ops.shapes import Shape
from archspec.passes.decompose import decompose
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.version import __version__
from archspec.weights.tensors import Tensors

OLDEST_OPSET = 13
_BATCH_AXIS = "batch"
_STRIP_ROWS = 16
_ADVICE = "; export this network as float32"


class OnnxOptions(NamedTuple):
    """With `dynamic` the spatial axes are free, and without a `batch` so is the batch."""

    opset: int = 18
    dynamic: bool = False
    dtype: Literal["float32", "float16"] = "float32"
    batch: int | None = None


class Initializer(NamedTuple):
    """A weight that a model reads: its `state_dict` key, and the shape and type that it takes.

    Pickles from 0.2.0 name this class: add fields only at the end, with defaults.
    """

    key: str
    shape: Shape
    dtype: np.dtype
    transposed: bool = False

    def read(self, tensors: Tensors) -> np.ndarray:
        """Its values, which must be finite. They may be the tensor's own memory."""
        values = tensors[self.key].read()
        values = _transposed(values) if self.transposed else values
        return _cast(values, self.dtype, self.key).reshape(self.shape)

    def pieces(self, tensors: Tensors) -> Iterator[np.ndarray]:
        """The same values in their order, in as little memory as the tensor allows."""
        if self.transposed:
            yield self.read(tensors)
            return
        for piece in tensors[self.key].pieces():
            yield _cast(piece, self.dtype, self.key)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class OnnxModel(NamedTuple):
    """`structure` has everything but the `initializers`, which are by name.

    Pickles from 0.2.0 name this class: add fields only at the end, with defaults.
    """

    structure: onnx.ModelProto
    initializers: Mapping[str, Initializer]


def for_inference(
    graph: Graph, tensors: Tensors, options: OnnxOptions
) -> tuple[OnnxModel, Tensors]:
    """The model with its norms folded and its branches merged, and the tensors that it reads."""
    model = decompose(Model(graph, finite(tensors)))
    # Dividing weights by a constant as large as a pixel's range would cost float16 its precision.
    fused = fuse(model, constants=options.dtype == "float32")
    exported = onnx_model(fused.graph, options)
    add_layer_list(exported.structure, fused.graph)
    return exported, fused.tensors


def finite(tensors: Tensors) -> Tensors:
    """The same tensors, each of which raises when it is read if it holds NaN or infinity."""

    def checked(key: str, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise WeightsError(
                f"`{key}` holds NaN or infinity, as after training that diverged; "
                "use weights from before that"
            )
        return values

    return {key: each.mapped(partial(checked, key)) for key, each in tensors.items()}


def onnx_model(graph: Graph, options: OnnxOptions) -> OnnxModel:
    """The graph's eval-mode layers, just as they are."""
    newest = helper.VERSION_TABLE[-1][2]
    if not OLDEST_OPSET <= options.opset <= newest:
        raise ArchspecError(
            f"the opset must be from {OLDEST_OPSET} to {newest}, not {options.opset}"
        )
    real = np.dtype(options.dtype)
    lowered = lower(graph, options.opset, options.dynamic, helper.np_dtype_to_tensor_dtype(real))
    initializers = {
        name: Initializer(use.key, use.shape or graph.weights[use.key].shape, real, use.transposed)
        for name, use in lowered.weights.items()
    }
    opsets = [helper.make_opsetid("", options.opset)]
    structure = helper.make_model(
        _graph_proto(graph.name, lowered, real),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="archspec",
        producer_version=__version__,
    )
    if options.batch:
        _fix_batch(structure, options.batch)
    if any(
        value not in lowered.shapes for node in lowered.nodes.values() for value in node.outputs
    ):
        structure = with_inner_shapes(structure, initializers)
    return OnnxModel(structure, initializers)


def tensor_header(name: str, shape: Iterable[int], dtype: np.dtype) -> TensorProto:
    """A tensor without its values."""
    return TensorProto(name=name, dims=shape, data_type=helper.np_dtype_to_tensor_dtype(dtype))


def node_proto(name: str, node: OnnxNode) -> onnx.NodeProto:
    return helper.make_node(node.type, node.inputs, node.outputs, name, **node.attributes)  # type: ignore[arg-type]


def constant_proto(constant: Constant, real: np.dtype) -> TensorProto:
    return numpy_helper.from_array(_constant(constant, real), constant.name)


def _graph_proto(name: str, lowered: Lowered, real: np.dtype) -> onnx.GraphProto:
    element = helper.np_dtype_to_tensor_dtype(real)
    infos = {
        value: helper.make_tensor_value_info(value, lowered.element_types.get(value, element), dims)
        for value, dims in lowered.shapes.items()
    }
    return helper.make_graph(
        [node_proto(path, node) for path, node in lowered.nodes.items()],
        name,
        [infos.pop(value) for value in lowered.inputs],
        [infos.pop(value) for value in lowered.outputs],
        [constant_proto(each, real) for each in lowered.constants],
        value_info=list(infos.values()),
    )


def _fix_batch(model: onnx.ModelProto, batch: int) -> None:
    """Give the batch axis of every value this size."""
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param == _BATCH_AXIS:
                axis.dim_value = batch


def with_inner_shapes(
    structure: onnx.ModelProto, initializers: Mapping[str, Initializer]
) -> onnx.ModelProto:
    """ONNX works out the values inside layers, with the weights standing in as inputs."""
    inputs = len(structure.graph.input)
    structure.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in initializers.items()
    )
    inferred = onnx.shape_inference.infer_shapes(structure, data_prop=True)
    del inferred.graph.input[inputs:]
    return inferred


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """Copied in strips that stay in the cache, which is several times as fast as all at once."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for row in range(0, len(matrix), _STRIP_ROWS):
        result[..., row : row + _STRIP_ROWS] = matrix[row : row + _STRIP_ROWS].T
    return result


def _cast(values: np.ndarray, real: np.dtype, name: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        array = np.asarray(values, real, "C")
    if np.isfinite(array).all():
        return array
    if not np.isfinite(values).all():
        raise WeightsError(f"`{name}` holds NaN or infinity once any norms are folded in")
    raise _overflow(name, values, real)


def _constant(constant: Constant, real: np.dtype) -> np.ndarray:
    """Unlike a weight, a constant may be infinite on purpose, as in a mask."""
    name, values, shape, kind = constant
    if kind != "real":
        return np.array(values, kind).reshape(shape)
    exact = np.array(values, np.float64)
    with np.errstate(all="ignore"):
        array = exact.astype(real)
    if (overflowed := exact[np.isinf(array) & np.isfinite(exact)]).size:
        raise _overflow(name, overflowed, real)
    if real != np.float32 and (lost := exact[(array == 0) & (exact != 0)]).size:
        raise ArchspecError(f"`{name}` is {lost[0]:.3g}, which {real} rounds to 0{_ADVICE}")
    return array.reshape(shape)


def _overflow(name: str, values: np.ndarray, real: np.dtype) -> ArchspecError:
    return ArchspecError(
        f"`{name}` reaches {np.abs(values).max():.3g} once any norms are folded in, but {real} "
        f"ends at {np.finfo(real).max:.5g}{_ADVICE if real == np.float16 else ''}"
    )
