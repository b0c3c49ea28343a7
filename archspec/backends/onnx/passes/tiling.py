"""The cost model that picks a conv's Winograd tile, or finds that none is worth it.

Costs are in multiply-adds of ONNX Runtime's own conv, which runs near the processor's peak.
"""

from collections.abc import Sequence
from itertools import product
from math import ceil, prod
from typing import NamedTuple

import numpy as np
import onnx

from archspec.backends.onnx.passes.tile_conv import in_whole_blocks
from archspec.backends.onnx.passes.winograd import MOST_PRODUCTS, products
from archspec.backends.onnx.passes.writer import attributes_of

_GATHER = 2.0
"""Moves for putting one value into a tile."""
_REORDER = 1.0
"""Moves for taking one transformed value into the layout of ONNX Runtime's conv, or out of it."""
_FINISH = 2.0
"""Moves for the activation and the padding of one output, which ONNX Runtime's conv does free."""
_FETCH = 2.0
"""Moves for fetching one weight from memory."""
_LAYOUT_CHANGE = 5.0
"""Moves for turning one value into rows, or back."""
_LARGEST_TILE = 81
"""Input positions. The transforms are dense, so they grow as the square of this."""


class Costs(NamedTuple):
    """What the steps of a tiled conv cost on one processor, with one number of threads."""

    product: float
    """A multiply-add between channels."""
    transform: float
    """A multiply-add in a transform, whose matrix is small."""
    move: float
    """Copying one value."""
    threads: int = 1

    @property
    def layout_change(self) -> float:
        return _LAYOUT_CHANGE * self.move


class Axis(NamedTuple):
    """How the windows of a conv or a pool move along one axis."""

    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int
    """Before the first position."""

    def span(self, tile: int) -> int:
        """How many inputs a tile of outputs reads."""
        return (tile - 1) * self.stride + self.taps

    def starts(self, tile: int) -> list[int]:
        """Each tile's first output. A tile's outputs are as far apart as the taps."""
        step = self.dilation
        return [at for first in range(step) for at in range(first, self.outputs, tile * step)]

    def reads(self, tile: int) -> np.ndarray:
        """The input positions, as span × tiles."""
        firsts = np.array(self.starts(tile)) * self.stride - self.padding
        return np.asarray(np.add.outer(np.arange(self.span(tile)) * self.dilation, firsts))

    def writes(self, tile: int) -> np.ndarray:
        """The output positions, as tile × tiles. The last tiles may overhang."""
        return np.add.outer(np.arange(tile) * self.dilation, self.starts(tile))


def axes_of(node: onnx.NodeProto, out_size: Sequence[int]) -> list[Axis]:
    given, rank = attributes_of(node), len(out_size)
    steps = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    return list(map(Axis, out_size, given["kernel_shape"], *steps, given.get("pads", [0] * rank)))


class ConvShape(NamedTuple):
    """The sizes that decide what a dense conv costs."""

    batch: int
    in_channels: int
    out_channels: int
    axes: Sequence[Axis]

    @property
    def positions(self) -> int:
        return self.batch * prod(axis.outputs for axis in self.axes)

    @property
    def direct_cost(self) -> float:
        taps = prod(axis.taps for axis in self.axes)
        return self.positions * taps * self.in_channels * self.out_channels

    def cost(self, tile: Sequence[int], costs: Costs) -> float:
        """In rows, with tiles of this many outputs along each axis."""
        pairs = list(zip(self.axes, tile, strict=True))
        span = prod(axis.span(size) for axis, size in pairs)
        finish = _FINISH * costs.move * self.positions * self.out_channels
        if span == 1:
            return self.direct_cost + finish
        tiles = self.batch * prod(len(axis.starts(size)) for axis, size in pairs)
        count = prod(sum(products(size, axis.taps, axis.stride)) for axis, size in pairs)
        ins, outs = in_whole_blocks(self.in_channels), in_whole_blocks(self.out_channels)
        transforms = count * (span * ins + prod(tile) * outs)
        weights = count * ins * outs
        moves = _GATHER * span * ins + _REORDER * count * (ins + outs)
        a_weight = costs.product * tiles + _FETCH * costs.move
        a_tile = costs.move * moves + costs.transform * transforms
        return tiles * a_tile + weights * a_weight + finish

    def best_tile(self, costs: Costs) -> tuple[int, ...] | None:
        """None if the kernel is too large for any."""
        tiles = [
            tile
            for tile in product(*map(_tile_sizes, self.axes))
            if prod(map(Axis.span, self.axes, tile)) <= _LARGEST_TILE
        ]
        return min(tiles, key=lambda tile: self.cost(tile, costs), default=None)


def _tile_sizes(axis: Axis) -> range:
    longest_phase = ceil(axis.taps / axis.stride)
    return range(1, 2 if longest_phase == 1 else max(MOST_PRODUCTS - longest_phase + 2, 2))
