"""Making use of weights that were trained for another input."""

from math import ceil

import numpy as np

from archspec.ir.graph import Node
from archspec.matching.report import Loaded
from archspec.matching.target import Target
from archspec.ops.shapes import Shape
from archspec.weights.tensors import Tensor


def adapt(target: Target, loaded: Loaded) -> None:
    """Move the misfits that can be adapted among the tensors, each with a note."""
    holders = {key: node for node in target.nodes if not node.owner for key in node.weights}
    for misfit in loaded.misfits[:]:
        key, given, wanted = misfit
        if _is_first_conv(holders[key], target) and _has_other_channels(given.shape, wanted):
            loaded.tensors[key] = _with_channels(given, wanted)
            loaded.notes.append(
                f"adapted `{key}` from {given.shape[1]} input channels to {wanted[1]}"
            )
            loaded.misfits.remove(misfit)


def _is_first_conv(node: Node, target: Target) -> bool:
    product = node.op.linear_map(node.input_shape)
    if not (product and product.kind == "conv" and product.groups == 1):
        return False
    before = node.inputs[0]
    while before not in target.entering and before.inputs and not before.weights:
        before = before.inputs[0]
    return before in target.entering


def _has_other_channels(given: Shape, wanted: Shape) -> bool:
    is_otherwise_alike = (given[:1], given[2:]) == (wanted[:1], wanted[2:]) and len(given) > 2
    return is_otherwise_alike and (wanted[1] == 1 or given[1] in (1, 3))


def _with_channels(kernel: Tensor, shape: Shape) -> Tensor:
    """As timm does it: summed for a grey input, and else repeated and scaled to the same sum.

    [r, g, b] → [r + g + b]        [r, g, b] → [r, g, b, r] · 3/4
    """
    old, new = kernel.shape[1], shape[1]

    def read() -> np.ndarray:
        values = kernel.read()
        if new == 1:
            return np.asarray(values.sum(1, keepdims=True))
        return np.concatenate([values] * ceil(new / old), 1)[:, :new] * np.float32(old / new)

    return Tensor(shape, read)
