"""Folding scalings into the convs or linear layers after them.

    normalize(x · s + t) → conv(weight=W, bias=b)    becomes    conv(weight=W · s, bias=b + W t)

The scaling may pass through average pools and flattening on its way.
"""

from collections.abc import Set

import numpy as np

from archspec.ir.graph import Node
from archspec.passes.rewriter import Model, linear_map
from archspec.passes.scaling import (
    bias_of,
    by_group,
    cancels,
    composed,
    fold_chains,
    may_shift,
    weight_of,
)


def fold_forward(model: Model, scalings: Set[Node]) -> Model:
    """The model without those of `scalings` that only convs and linear layers read."""
    return fold_chains(
        model, _chains(model, scalings), _weight, _bias, "folded into the layer after"
    )


def _chains(model: Model, scalings: Set[Node]) -> dict[Node, list[Node]]:
    """For each host, the scalings that it can absorb, in the order in which they run."""
    graph = model.graph
    outputs = {output.node for output in graph.outputs}
    owners = {node.owner for node in graph.layers}
    chains: dict[Node, list[Node]] = {}
    hosts_of: dict[Node, list[Node]] = {}  # What would absorb a scaling of this node's input.
    for node in reversed(graph.layers):
        if linear_map(node):
            if not (node.op.flattens and node.inputs[0].type.layout == "channels_last"):
                hosts_of[node] = [node]
        elif node not in outputs and all(reader in hosts_of for reader in graph.readers[node]):
            hosts = [host for reader in graph.readers[node] for host in hosts_of[reader]]
            if _commutes(node):
                hosts_of[node] = hosts
            elif node in scalings and (not may_shift(node) or all(map(_takes_shift, hosts))):
                # A shared layer may yet back out, which would leave the others scaling twice.
                shared = len(hosts) > 1 and any(host.owner or host in owners for host in hosts)
                if shared or cancels(model, node):
                    continue
                hosts_of[node] = hosts
                for host in hosts:
                    chains.setdefault(host, []).insert(0, node)
    return chains


def _commutes(node: Node) -> bool:
    """Whether a scaling of its input is the same scaling of its output, channel after channel."""
    flattens = node.op.only_reshapes and len(node.shape) == len(node.inputs) == 1
    in_channel_order = flattens and node.inputs[0].type.layout == "channels_first"
    return in_channel_order or node.op.bin_statistic == "Average"


def _takes_shift(node: Node) -> bool:
    """A shift becomes a bias only if every tap sees it: zero padding isn't shifted."""
    product = linear_map(node)
    assert product
    sees_zeros = product.is_padded and product.pad_mode == "zeros"
    return not (sees_zeros or product.kind == "conv_transpose")


def _weight(model: Model, node: Node, chain: list[Node]) -> np.ndarray:
    grouped = by_group(node, weight := weight_of(model, node))
    groups, _, width, _ = grouped.shape
    scale, _ = composed(model, chain, groups * width)
    grouped *= scale.astype(np.float32).reshape(groups, 1, width, 1)
    return weight


def _bias(model: Model, node: Node, chain: list[Node]) -> np.ndarray:
    grouped = by_group(node, model.weights_of(node)["weight"].read())
    groups, _, width, _ = grouped.shape
    _, shift = composed(model, chain, groups * width)
    response = np.einsum("goit,gi->go", grouped, shift.reshape(groups, width))
    return np.asarray(bias_of(model, node) + response.ravel(), np.float32)
