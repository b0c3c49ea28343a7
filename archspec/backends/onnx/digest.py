"""A digest of what an ONNX graph computes, by which an edit to a file is noticed.

It is value numbering with hashes. A value's digest covers its node's type and attributes and the
digests of that node's inputs, and a constant's covers its numbers. The names and the order of the
nodes don't count, nor does the width of floats, which the importer changes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

ReadTensor = Callable[[TensorProto], np.ndarray]

_FLOATS = TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE


def model_digest(
    model: ModelProto, is_weight: Callable[[str], bool], read: ReadTensor = numpy_helper.to_array
) -> str:
    """Covers the opset, the inputs' names and fixed sizes, and each output's name and value.

    Weights count by their names alone, since a file may be given other values for them.
    """
    graph = model.graph
    constants = {each.name: each for each in graph.initializer if not is_weight(each.name)}
    stored = {each.name for each in graph.initializer}
    inputs = [port for port in graph.input if port.name not in stored]
    shapes = [[axis.dim_value for axis in port.type.tensor_type.shape.dim][1:] for port in inputs]
    outputs = [port.name for port in graph.output]
    return _hashed(
        [entry.version for entry in model.opset_import if not entry.domain],
        [port.name for port in inputs],
        shapes if all(map(all, shapes)) else "free",
        outputs,
        _value_digests(graph.node, constants, outputs, read),
    )


def _value_digests(
    nodes: Iterable[NodeProto],
    constants: Mapping[str, TensorProto],
    values: Sequence[str],
    read: ReadTensor,
) -> list[str]:
    """The digests of `values`, from nodes that are in order. An input's is its name."""
    digests: dict[str, str] = {}

    def digest_of(name: str) -> str:
        if name not in digests and name in constants:
            digests[name] = _tensor_digest(read(constants[name]))
        return digests.get(name, name)

    for node in nodes:
        attributes = sorted((each.name, _attribute(each, read)) for each in node.attribute)
        call = _hashed(node.domain, node.op_type, attributes, [*map(digest_of, node.input)])
        for index, name in enumerate(node.output):
            if name:
                digests[name] = f"{call}[{index} of {len(node.output)}]"
    return [*map(digest_of, values)]


def _attribute(attribute: AttributeProto, read: ReadTensor) -> str:
    if attribute.HasField("t"):
        return _tensor_digest(read(attribute.t))
    if attribute.name == "to" and attribute.i in _FLOATS:
        return "float"
    return repr(helper.get_attribute_value(attribute))


def _tensor_digest(array: np.ndarray) -> str:
    if array.dtype.kind == "f":
        array = array.astype(np.float32)
    return _hashed(array.dtype.name, array.shape, sha256(array.tobytes()).hexdigest())


def _hashed(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()
