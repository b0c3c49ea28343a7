"""How much is lost with each unit and each block, and an estimate of that from the weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from archspec.analysis.channel_groups import ChannelGroups, Units
from archspec.ir.graph import Node
from archspec.passes.pruning.blocks import Block
from archspec.passes.rewriter import Model, sole_readers
from archspec.weights.tensors import Tensor


class Importance(NamedTuple):
    """Losses on one scale for the whole network.

    A unit's is what is lost with it once the lesser ones of its group have gone. Units that have
    none can't be judged, and stay. A block's is what is lost with it while it is still whole.
    """

    units: Mapping[int, float]
    blocks: Mapping[Block, float] = {}


def weight_importance(model: Model, channels: ChannelGroups) -> Importance:
    """Each unit's strength in the matrices that write it, times that in those that read it.

    Its loss is its share of what is left of the group when its turn comes, so the last ones of any
    group are dear.
    """
    written, read = defaultdict[int, float](float), defaultdict[int, float](float)
    readers = sole_readers(model.graph)
    for node in model.graph.layers:
        for key in node.weights.keys() & channels.weights.keys():
            axes, reads = channels.weights[key]
            if reads is None:
                continue
            squares = np.square(model.tensors[key].read(), dtype=np.float32)
            squares = squares.reshape(*squares.shape[:2], -1).sum(2)
            rows, scale = squares.sum(reads), scale_after(model, node, readers)[0]
            if axes[1 - reads] == channels.values[node]:
                rows = rows * np.square(scale)
            _add_shares(written, axes[1 - reads] or [], rows)
            _add_shares(read, axes[reads] or [], squares.sum(1 - reads))
    losses: dict[int, float] = {}
    for group in channels.groups:
        if group.units[0] in read:
            strengths = np.array([read[unit] * written.get(unit, 1) for unit in group.units])
            strengths = np.nan_to_num(strengths) + np.finfo(np.float32).tiny
            order = np.argsort(strengths, kind="stable")
            shares = strengths[order] / np.cumsum(strengths[order][::-1])[::-1]
            losses.update(zip(np.take(group.units, order).tolist(), shares.tolist(), strict=True))
    return Importance(losses)


def scale_after(model: Model, node: Node, readers: Mapping[Node, Node]) -> tuple[np.ndarray, Node]:
    """The factor on each channel of the scaling layers that alone follow a node, and their last."""
    scale = np.ones(1)
    for follower in _followers(node, readers):
        if not (follower.op.training_only or follower.op.is_identity):
            arrays = {name: tensor.read() for name, tensor in _vectors(model, follower)}
            scaling = follower.op.scale_and_shift(arrays)
            if scaling is None:
                break
            scale = scale * np.asarray(scaling[0])
        node = follower
    return scale, node


def _followers(node: Node, readers: Mapping[Node, Node]) -> Iterator[Node]:
    while node in readers and len(readers[node].inputs) == 1:
        node = readers[node]
        yield node


def _vectors(model: Model, node: Node) -> list[tuple[str, Tensor]]:
    """A layer that only scales has no other weights, so matrices needn't be read."""
    return [(name, x) for name, x in model.weights_of(node).items() if len(x.shape) == 1]


def _add_shares(totals: dict[int, float], units: Units, values: np.ndarray) -> None:
    shares = values / (np.sum(values) or 1)
    for unit, share in zip(units, shares.tolist(), strict=True):
        totals[unit] += share
