"""What the folding passes share.

A *scaling* is a layer that in eval mode is `x · scale + shift`, channel by channel, such as a batch
norm. A *host* is a conv or a linear layer that absorbs other layers into its weights.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.passes.rewriter import (
    Model,
    Rewriter,
    fingerprint,
    keeping_weights_shared,
    linear_map,
)
from archspec.weights.tensors import Tensor

_LARGEST_SHIFT = 256


def is_scaling(node: Node) -> bool:
    """Whether the layer is a scaling, whatever its weights are."""
    overrides = type(node.op).scale_and_shift is not Op.scale_and_shift
    return (
        overrides
        and len(node.inputs) == 1
        and bool(node.shape)
        and _for_any_weights(node) is not None
    )


def may_shift(node: Node) -> bool:
    """Whether a scaling's shift can be other than 0."""
    return bool(np.any(_for_any_weights(node)[1]))


def _for_any_weights(node: Node) -> Any:
    """Its scale and shift, with NaN for whatever depends on the weights."""
    unknown = {weight.name: np.full(weight.shape, np.nan) for weight in node.tensors}
    return node.op.scale_and_shift(unknown)


def composed(model: Model, chain: Iterable[Node], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The one scale and shift that a chain of scalings comes to, for `size` features."""
    scale, shift = np.ones(size), np.zeros(size)
    for node in chain:
        weights = {name: t.read().astype(np.float64) for name, t in model.weights_of(node).items()}
        factor, offset = (
            np.repeat(part, size // np.size(part))
            for part in node.op.scale_and_shift(weights) or ()
        )
        scale, shift = scale * factor, shift * factor + offset
    return scale, shift


def cancels(model: Model, node: Node) -> bool:
    """Whether it takes away an offset so large that a conv which came first would lose the digits
    that matter, as with readings of 100,000 ± 1."""
    return bool(np.abs(composed(model, [node], node.shape[0])[1]).max() > _LARGEST_SHIFT)


def by_group(node: Node, weight: np.ndarray) -> np.ndarray:
    """A conv's or linear layer's weight, viewed as groups × outputs × inputs × taps."""
    product = linear_map(node)
    assert product
    groups = product.groups
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return grouped.swapaxes(1, 2) if product.kind == "conv_transpose" else grouped


def weight_of(model: Model, node: Node) -> np.ndarray:
    """A copy of its weight that may be changed."""
    return np.array(model.weights_of(node)["weight"].read(), np.float32, order="C")


def bias_of(model: Model, node: Node) -> np.ndarray:
    """Its bias in float64, or zeros if it has none."""
    bias = model.weights_of(node).get("bias")
    return bias.read().astype(np.float64) if bias else np.zeros(node.shape[0])


Compute = Callable[[Model, Node, list[Node]], np.ndarray]
"""A host's new weight or bias, from the model, the host and the layers that it absorbs."""


def absorb(
    rewriter: Rewriter, host: Node, absorbed: list[Node], weight: Compute, bias: Compute
) -> None:
    """Replace a conv or linear layer by one whose weights, computed when they are read, do the
    work of `absorbed` too."""
    model, op = rewriter.model, host.op
    old = model.weights_of(host)
    new = {"weight": Tensor(old["weight"].shape, partial(weight, model, host, absorbed))}
    if "bias" in old or any(map(_adds_bias, absorbed)):
        op = op.model_copy(update={"bias": True})
        new["bias"] = Tensor(host.shape[:1], partial(bias, model, host, absorbed))
    rewriter.replace(host, op, weights=new)
    for layer in absorbed:
        if layer.frozen != host.frozen and layer.inference.params:
            rewriter.note(f"now part of a {'frozen' if host.frozen else 'trainable'} layer", layer)


def fold_chains(
    model: Model, chains: Mapping[Node, list[Node]], weight: Compute, bias: Compute, what: str
) -> Model:
    """Have each layer absorb its chain of scalings, in the order in which they run, and drop them.

    With nothing to fold, this gives `model` itself.
    """
    chains = keeping_weights_shared(model.graph, chains, fingerprint)
    if not chains:
        return model
    rewriter, folded = Rewriter(model), {node for chain in chains.values() for node in chain}
    for node in model.graph.layers:
        if node in chains:
            absorb(rewriter, node, chains[node], weight, bias)
        elif node in folded:
            rewriter.skip(node, what)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _adds_bias(node: Node) -> bool:
    return may_shift(node) if is_scaling(node) else any(w.name == "bias" for w in node.tensors)
