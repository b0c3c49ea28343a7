"""Folding batch norms into the layers before them."""

from functools import partial

import numpy as np

from archspec.graph import Graph, GraphBuilder, Node
from archspec.ops.conv import ConvTranspose, Projection
from archspec.ops.norm import BatchNorm
from archspec.weights.tensors import Tensor, Tensors


def fold_for_inference(graph: Graph, tensors: Tensors) -> tuple[Graph, Tensors]:
    kept = {output.node for output in graph.outputs} | {node.owner for node in graph.layers}
    norms = {
        node.inputs[0]: node
        for node in graph.layers
        if isinstance(node.op, BatchNorm)
        and isinstance(node.inputs[0].op, Projection)
        and len(graph.readers[node.inputs[0]]) == 1
        and node.inputs[0] not in kept
        and not node.inputs[0].owner
    }
    builder, copies, folded = GraphBuilder(graph.root), dict[Node, Node](), dict(tensors)
    for node in graph.nodes:
        inputs = [copies[source] for source in node.inputs]
        if node in copies:
            continue
        if norm := norms.get(node):
            copies[node] = copies[norm] = builder.copy(
                node, inputs, op=node.op.model_copy(update={"bias": True})
            )
            folded[f"{node.path}.weight"] = Tensor(
                node.typing.weights[0].shape, partial(_weight, node, norm, tensors)
            )
            folded[f"{node.path}.bias"] = Tensor(
                node.shape[:1], partial(_bias, node, norm, tensors)
            )
        else:
            copies[node] = builder.copy(node, inputs, owner=node.owner and copies[node.owner])
    outputs = [output._replace(node=copies[output.node]) for output in graph.eval_outputs]
    return builder.finish(graph.name, outputs, graph.description), folded


def _scale_and_shift(norm: Node, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
    assert isinstance(norm.op, BatchNorm)
    read = {
        w.name: tensors[key].read().astype(np.float64)
        for key, w in norm.weights.items()
        if w.role != "counter"
    }
    scale = read.get("weight", 1) / np.sqrt(read["running_var"] + norm.op.eps)
    return scale, read.get("bias", 0) - read["running_mean"] * scale


def _weight(node: Node, norm: Node, tensors: Tensors) -> np.ndarray:
    weight = tensors[f"{node.path}.weight"].read()
    scale = _scale_and_shift(norm, tensors)[0].astype(np.float32)
    if isinstance(node.op, ConvTranspose):
        groups = node.op.group_count(weight.shape[0])
        return (
            weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
            * scale.reshape(groups, 1, -1, 1)
        ).reshape(weight.shape)
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))


def _bias(node: Node, norm: Node, tensors: Tensors) -> np.ndarray:
    scale, shift = _scale_and_shift(norm, tensors)
    bias = tensors.get(f"{node.path}.bias")
    return shift + (bias.read() * scale if bias else 0)
