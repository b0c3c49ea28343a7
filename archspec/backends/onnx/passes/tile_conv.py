"""Winograd's three steps as ONNX nodes, from tiles of a conv's input to tiles of its output.

    MatMul → Transpose → Conv 1×1, with one group for each product → Transpose → MatMul

The sum over channels is a grouped conv because ONNX Runtime lays a conv's weights out once, while
a batched `MatMul` packs its own anew at every call. It merges the transposes into the conv's own
changes of layout.
"""

from math import ceil

import numpy as np

from archspec.backends.onnx.passes.winograd import Transforms
from archspec.backends.onnx.passes.writer import BLOCK, ModelWriter


def in_whole_blocks(channels: int) -> int:
    return ceil(channels / BLOCK) * BLOCK


class TileConv:
    """One conv's transformed weights, and the nodes that apply them to any number of tiles."""

    def __init__(
        self, writer: ModelWriter, matrices: Transforms, kernel: np.ndarray, bias: np.ndarray | None
    ) -> None:
        self._writer = writer
        self._out_channels, self._in_channels = kernel.shape[:2]
        self._outputs, self._products = matrices.output.shape
        self._into, self._out_of = writer.weight(matrices.input), writer.weight(matrices.output)
        taps = _padded(kernel.reshape(*kernel.shape[:2], -1), axes=2)
        mixed = matrices.kernel.astype(np.float32) @ taps.reshape(-1, taps.shape[2]).T
        self._weights = [writer.weight(mixed.reshape(-1, taps.shape[1], 1, 1))]
        if bias is not None:
            # Each product gets such a share of the bias that every output ends up with all of it.
            shares = np.linalg.lstsq(matrices.output, np.ones(self._outputs), rcond=None)[0]
            self._weights.append(writer.weight(np.outer(shares, _padded(bias, axes=1)).ravel()))

    def write(self, x: str, tiles: int) -> str:
        """From batch × tiles × positions × channels, to batch × (tiles · outputs) × channels."""
        writer = self._writer
        ins, outs = in_whole_blocks(self._in_channels), in_whole_blocks(self._out_channels)
        if ins > self._in_channels:
            x = writer.op("Pad", x, writer.ints([0] * 7 + [ins - self._in_channels]))
        x = writer.reshape(writer.op("MatMul", self._into, x), 1, 1, -1, self._products * ins)
        x = writer.op("Transpose", x, perm=[0, 3, 1, 2])
        x = writer.op("Conv", x, *self._weights, group=self._products)
        x = writer.op("Transpose", x, perm=[0, 2, 3, 1])
        x = writer.op("MatMul", self._out_of, writer.reshape(x, -1, self._products, outs))
        x = writer.reshape(x, -1, tiles * self._outputs, outs)
        if outs > self._out_channels:
            x = writer.op("Slice", x, *(writer.ints([n]) for n in (0, self._out_channels, 2)))
        return x


def _padded(weights: np.ndarray, axes: int) -> np.ndarray:
    """With zeros up to whole blocks along the first few axes."""
    extra = [(0, in_whole_blocks(size) - size) for size in weights.shape[:axes]]
    return np.pad(weights, extra + [(0, 0)] * (weights.ndim - axes))
