"""The pass that makes an input too small for a pool an error. ONNX to ONNX.

ONNX Runtime doesn't check that a pool's window fits. It gives values from beyond the map, or an
empty map on which a later kernel kills the process. So each pool that can fail gets a guard:

    x → pool      becomes      x → Reshape(x, shape of x + zeros[is it too small?]) → pool

`zeros` has one element, so the `Gather` that reads it fails cleanly, and the error has its name.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

_POOLS = "MaxPool", "AveragePool", "LpPool"
_GUARD = "pool-guard"
_FAILED_GUARD = re.compile(rf"{_GUARD}\[(.*?)\]\[([\d×]+)\]")


def needs_guards(model: onnx.ModelProto) -> bool:
    """Whether a pool may fail. Our own files of a fixed size were checked as they were written."""
    axes = (x for port in model.graph.input for x in port.type.tensor_type.shape.dim[1:])
    if model.producer_name == "archspec" and all(axis.dim_value for axis in axes):
        return False
    in_functions = (node for function in model.functions for node in function.node)
    return any(node.op_type in _POOLS for node in _at_any_depth(in_functions)) or any(
        map(_can_fail, _at_any_depth(model.graph.node))
    )


def with_guarded_pools(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each pool that can fail is guarded, and functions are written out."""
    guarded = inline_local_functions(model)
    _guard_graph(guarded.graph, _GUARD)
    return guarded


def _guard_graph(graph: onnx.GraphProto, prefix: str) -> None:
    nodes = []
    for index, node in enumerate(graph.node):
        for number, body in enumerate(_bodies(node)):
            _guard_graph(body, f"{prefix}/{index}.{number}")
        if _can_fail(node):
            nodes += _guard(node, _least_sizes(node), f"{prefix}/{index}")
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def explain_failed_guard(message: str) -> str | None:
    """What an error of ONNX Runtime means, if it comes from a guard."""
    if found := _FAILED_GUARD.search(message):
        return f"the input is too small: the pool `{found[1]}` needs a map of at least {found[2]}"
    return None


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The graphs inside an `If`, a `Loop` or a `Scan`."""
    return [each.g for each in node.attribute if each.HasField("g")]


def _at_any_depth(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for body in _bodies(node):
            yield from _at_any_depth(body.node)


def _can_fail(node: onnx.NodeProto) -> bool:
    return node.op_type in _POOLS and max(_least_sizes(node), default=0) > 1


def _least_sizes(pool: onnx.NodeProto) -> list[int]:
    """The smallest input for which a pool has one window."""
    attributes = {each.name: helper.get_attribute_value(each) for each in pool.attribute}
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        return []
    kernel = np.array(attributes.get("kernel_shape", []))
    span = (kernel - 1) * attributes.get("dilations", 1) + 1
    padding = np.reshape(attributes.get("pads", [0, 0]), (2, -1)).sum(0)
    overhang = np.array(attributes.get("strides", 1)) - 1 if attributes.get("ceil_mode") else 0
    return [max(int(size), 1) for size in span - padding - overhang]


def _guard(pool: onnx.NodeProto, least: list[int], prefix: str) -> list[onnx.NodeProto]:
    """The guard's nodes. The pool is changed to read their result."""
    nodes: list[onnx.NodeProto] = []

    def op(kind: str, *inputs: str, name: str = "", **attributes: object) -> str:
        result = f"{prefix}/{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [result], name or result, **attributes))  # type: ignore[arg-type]
        return result

    def constant(values: list[int], dtype: type) -> str:
        return op("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    shape = op("Shape", pool.input[0])
    sizes = op("Cast", shape, to=TensorProto.FLOAT)  # Old opsets compare only floats.
    is_short = op("Less", sizes, constant([0, 0, *least], np.float32))
    name = f"{_GUARD}[{pool.name or pool.output[0]}][{'×'.join(map(str, least))}]{prefix}"
    index = op("Cast", is_short, to=TensorProto.INT64)
    zeros = op("Gather", constant([0], np.int64), index, name=name)
    pool.input[0] = op("Reshape", pool.input[0], op("Add", shape, zeros))
    return nodes
