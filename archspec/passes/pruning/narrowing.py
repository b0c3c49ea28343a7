"""Removing units from a model: each layer gets narrower, and its weights lose those slices."""

from collections.abc import Iterable, Set
from functools import partial

import numpy as np

from archspec.analysis.channel_groups import ChannelGroups, IndexMap
from archspec.ir.graph import Node
from archspec.passes.pruning.blocks import Block
from archspec.passes.rewriter import Model, Rewriter
from archspec.weights.tensors import Tensor


def narrow(
    model: Model, channels: ChannelGroups, removed: Set[int], blocks: Iterable[Block] = ()
) -> Model:
    """The model without these units of its `channels`, and without these blocks."""
    indices, rewriter = channels.kept_indices(removed), Rewriter(model)
    shortcuts = {block.sum: block.shortcut for block in blocks}
    for node in model.graph.layers:
        if node in shortcuts:
            rewriter.values[node] = rewriter.values[shortcuts[node]]
        elif node.op.is_idempotent and node.inputs[0] in shortcuts and _repeats(node, rewriter):
            rewriter.skip(node)
        else:
            weights = {
                weight.name: _sliced(model.tensors[key], indices.get(key, ()))
                for key, weight in node.weights.items()
            }
            rewriter.replace(node, channels.narrowed_op(node, removed), weights=weights)
    return rewriter.finish()


def _repeats(node: Node, rewriter: Rewriter) -> bool:
    """Whether it now follows its like, as the ReLU of a block that has gone follows the last's."""
    return rewriter.inputs_of(node)[0].op == node.op


def _sliced(tensor: Tensor, indices: IndexMap) -> Tensor:
    shape = list(tensor.shape)
    for axis, kept in enumerate(indices):
        if kept is not None:
            shape[axis] = len(kept)
    if tuple(shape) == tensor.shape:
        return tensor
    return Tensor(tuple(shape), partial(_read_sliced, tensor, indices))


def _read_sliced(tensor: Tensor, indices: IndexMap) -> np.ndarray:
    values = tensor.read()
    for axis, kept in enumerate(indices):
        if kept is not None:
            values = values.take(kept, axis)
    return values
