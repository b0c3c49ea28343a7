"""Keeping OpenVINO from moving a quantisation past the operators where it gets that wrong.

    DequantizeLinear → Transpose → Gather        DequantizeLinear → Transpose → Max lowest → Gather

OpenVINO rounds values as early as it can, and scales the codes back as late as it can. Past some
operators, it then gives wrong values or refuses the file. A *fence*, a `Max` with the lowest float,
changes nothing and is an operator that it stops at.
"""

from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from archspec.support.names import UniqueNames

_PASSED = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "Div", "Neg", "Sum"),
    *("Relu", "LeakyRelu", "PRelu", "Clip", "BatchNormalization", "InstanceNormalization"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize", "DepthToSpace"),
    *("ReduceMax", "ReduceMin", "ReduceMean", "Concat", "Split", "Slice", "Pad", "Expand"),
    *("Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"),
)
"""The operators that it may move a dequantisation past."""
_ROUNDING = ("DequantizeLinear", "QuantizeLinear", "Mul", "Relu")


def add_fences(graph: GraphProto, names: UniqueNames) -> None:
    readers = {node.name for node in (*_after_codes(graph), *_after_joined_tokens(graph))}
    if not readers:
        return
    lowest = names.unique("lowest")
    graph.initializer.append(numpy_helper.from_array(np.array(np.finfo(np.float32).min), lowest))
    nodes, fenced = [], {}
    for node in graph.node:
        if node.name in readers:
            value = node.input[0]
            if value not in fenced:
                fenced[value] = name = names.unique(f"{value}/fenced")
                nodes.append(helper.make_node("Max", [value, lowest], [name], name))
            node.input[0] = fenced[value]
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _after_codes(graph: GraphProto) -> Iterator[NodeProto]:
    """Each `Gather` and `ReduceSum` that a dequantisation could reach."""
    reached: set[str] = set()
    for node in graph.node:
        if node.op_type in ("Gather", "ReduceSum") and node.input[0] in reached:
            yield node
        is_passed = node.op_type in _PASSED and not reached.isdisjoint(node.input)
        if is_passed or node.op_type == "DequantizeLinear":
            reached.update(node.output)


def _after_joined_tokens(graph: GraphProto) -> Iterator[NodeProto]:
    """The first node by which a `Concat` is rounded for a `MatMul`."""
    producers = {value: node for node in graph.node for value in node.output}
    for node in graph.node:
        if node.op_type == "MatMul":
            first = node
            while (before := producers.get(first.input[0])) and before.op_type in _ROUNDING:
                first = before
            if first is not node and before and before.op_type == "Concat":
                yield first
