"""Storing the weights that spectral and weight norm compute at every call.

    conv(reparam=spectral, weight_orig=W, …)    becomes    conv(weight=W / ‖W‖₂)

The other passes, and ONNX, then meet a plain layer.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from archspec.ir.graph import Graph
from archspec.passes.rewriter import Model, Rewriter
from archspec.weights.tensors import Tensor, Tensors


def unparametrise(model: Model) -> Model:
    """The model with plain weights in the place of reparametrised ones."""
    if not any(node.op.unparametrised() for node in model.graph.layers):
        return model
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if plain := node.op.unparametrised():
            op, compute = plain
            stored, (weight, *_) = model.weights_of(node), op.weight_rule(node.input_shapes)
            computed = Tensor(weight.shape, partial(_weight, compute, stored))
            rewriter.replace(node, op, weights=stored | {weight.name: computed})
            rewriter.note("given the weight that its norm computes", node)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def reparametrise(model: Model, original: Graph) -> Model:
    """The way back, for a model that was made from `original` and has kept its layers' paths."""
    ops, rewriter = {node.path: node.op for node in original.layers}, Rewriter(model)
    for node in model.graph.layers:
        if normalised := ops[node.path].reparametrised(node.op):
            op, store = normalised
            weights = model.weights_of(node)
            for name, array in store(weights["weight"].read()).items():
                weights[name] = Tensor.of(array)
            rewriter.replace(node, op, weights=weights)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _weight(compute: Callable[[Mapping[str, Any]], Any], stored: Tensors) -> np.ndarray:
    arrays = {name: tensor.read().astype(np.float64) for name, tensor in stored.items()}
    return np.asarray(compute(arrays), np.float32)
