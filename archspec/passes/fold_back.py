"""Folding scalings, such as batch norms, into the conv or linear layer before them.

    conv(weight=W, bias=b) → batchnorm(x · s + t)    becomes    conv(weight=W · s, bias=b · s + t)

This is exact wherever nothing else reads the value between them.
"""

from collections.abc import Set

import numpy as np

from archspec.ir.graph import Node
from archspec.passes.rewriter import Model, linear_map, sole_readers
from archspec.passes.scaling import bias_of, by_group, composed, fold_chains, weight_of


def fold_back(model: Model, scalings: Set[Node]) -> Model:
    """The model without those of `scalings` that directly follow a conv or a linear layer."""
    graph, reader_of = model.graph, sole_readers(model.graph)
    chains: dict[Node, list[Node]] = {}
    for node in graph.layers:
        end = node
        while reader_of.get(end) in scalings and linear_map(node):
            end = reader_of[end]
            chains.setdefault(node, []).append(end)
    return fold_chains(model, chains, _weight, _bias, "folded into the layer before")


def _weight(model: Model, node: Node, chain: list[Node]) -> np.ndarray:
    scale, _ = composed(model, chain, node.shape[0])
    grouped = by_group(node, weight := weight_of(model, node))
    grouped *= scale.astype(np.float32).reshape(len(grouped), -1, 1, 1)
    return weight


def _bias(model: Model, node: Node, chain: list[Node]) -> np.ndarray:
    scale, shift = composed(model, chain, node.shape[0])
    return np.asarray(bias_of(model, node) * scale + shift, np.float32)
