"""The submodules that multiply by a matrix, and their inputs as the rows that they multiply."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.analysis.channel_groups import ChannelGroups
from archspec.ir.graph import Node
from archspec.ops.capabilities import LinearMap
from archspec.passes.rewriter import linear_map

Batches = Sequence[Sequence[np.ndarray]]
"""Each batch has an array for each of the network's inputs."""

_PAD_MODES = {"zeros": "constant"}


class Matrix(NamedTuple):
    """A conv or a linear layer, which may be a part of its `node`, as in attention."""

    node: Node
    name: str
    """Its weight's name within the node."""

    @property
    def key(self) -> str:
        return f"{(self.node.owner or self.node).path}.{self.name}"

    @property
    def is_conv(self) -> bool:
        return self.node.op.family == "conv"

    @property
    def can_be_fitted(self) -> bool:
        """An embedding's table can't, nor one under weight norm, nor that of a deformable conv."""
        is_whole_layer = self.node.op.family in ("conv", "linear")
        return not (self.node.is_tied or (is_whole_layer and not linear_map(self.node)))

    @property
    def is_recurrent(self) -> bool:
        """It takes a recurrent layer's input to the gates, so no submodule gives its result."""
        return self.name.startswith("weight_ih_l0")

    def tensors_in(self, layer: nn.Module) -> tuple[Tensor, Tensor | None]:
        """Its weight and any bias, given its node's submodule."""
        tensors = dict(layer.named_parameters())
        return tensors[self.name], tensors.get(self.name.replace("weight", "bias"))

    def module_in(self, layer: nn.Module) -> nn.Module:
        """Its submodule, given its node's."""
        return layer.get_submodule(self.name.rpartition(".")[0])

    def channels_last(self, value: Tensor) -> Tensor:
        """Its input or its output as batch × positions × channels."""
        moved = value.flatten(2).mT if self.is_conv else value
        return moved.reshape(len(value), -1, moved.shape[-1])


def matrices_of(node: Node, channels: ChannelGroups) -> list[Matrix]:
    """In the order in which they act. Of a recurrent layer, those that read its input."""
    if linear_map(node):
        return [Matrix(node, "weight")]
    if node.op.family not in ("conv", "linear", "attention", "recurrent"):
        return []
    matrices = []
    for key, weight in node.weights.items():
        matrix = Matrix(node, weight.name)
        is_matrix = key in channels.weights and channels.weights[key].reads is not None
        if is_matrix and (node.op.family != "recurrent" or matrix.is_recurrent):
            matrices.append(matrix)
    return matrices


def count_of(batches: Batches) -> int:
    return sum(len(batch[0]) for batch in batches)


def patches(x: Tensor, conv: LinearMap, rows: Tensor) -> Tensor:
    """What a conv's filters meet at some positions of its output, as rows × (channels · taps).

    `rows` count through the batch and the positions. A transposed conv is a plain one on an input
    with zeros between its values, whose taps are in reverse.
    """
    is_transposed, margins = conv.kind == "conv_transpose", []
    for window in reversed(conv.windows):
        ends = [window.before, window.after]
        margins += [window.span - 1 - end for end in ends] if is_transposed else ends
    if is_transposed:
        spaced = x.new_zeros(*x.shape[:2], *((w.size - 1) * w.stride + 1 for w in conv.windows))
        steps = [slice(None, None, window.stride) for window in conv.windows]
        spaced[(slice(None), slice(None), *steps)] = x
        x = spaced
    if any(margins):
        x = functional.pad(x, margins, _PAD_MODES.get(conv.pad_mode, conv.pad_mode))
    for axis, window in enumerate(conv.windows, 2):
        x = x.unfold(axis, window.span, 1 if is_transposed else window.stride)
        x = x[..., :: window.dilation]
    rank = len(conv.windows)
    x = x.movedim(1, rank + 1)
    taken = x[torch.unravel_index(rows, x.shape[: rank + 1])]
    return (taken.flip(list(range(2, rank + 2))) if is_transposed else taken).flatten(1)


def some_rows(count: int, most: int, generator: torch.Generator) -> Tensor:
    """At most so many of `count` rows, at random and in order."""
    if count <= most:
        return torch.arange(count)
    return torch.randperm(count, generator=generator)[:most].sort().values
