"""Feature maps as tables with one row a position, so that one `Gather` can cut any windows.

A 2×2 map, and the same value as rows. A row holds one position's channels:

    a b        row 0: a        where = [[0, 2],
    c d        row 1: c                 [1, 3]]
               row 2: b
               row 3: d

The rows may lie in any order, so a layer leaves its result as it falls out of its matrix product,
and the next layer's `Gather` undoes that order, pads and cuts its own windows in one pass. Each
sample has a table of its own, so the same indices serve every batch size.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.passes.writer import ModelWriter, WeightedModel

PADDING = -1
"""As a row number: the row of zeros after the last."""


class Rows(NamedTuple):
    """A value in bands: ONNX tensors of batch × rows × channels, which together are its table.

    Rows that no position names are spare: tiles overhang a map's edge, and crops drop positions.
    """

    bands: tuple[str, ...]
    lengths: tuple[int, ...]
    """The number of rows in each band."""
    channels: int
    where: np.ndarray
    """The row of each position. Its shape is the map's size."""

    @property
    def spare_share(self) -> float:
        return 1 - self.where.size / sum(self.lengths)

    def lies_like(self, other: "Rows") -> bool:
        return self.lengths == other.lengths and np.array_equal(self.where, other.where)


class RowWriter(ModelWriter):
    """Writes a model in which some values are `Rows`."""

    def __init__(self, model: WeightedModel) -> None:
        super().__init__(model, "rows")
        self._tables: dict[tuple[tuple[str, ...], bool], str] = {}
        self._batch = self.op("Shape", model.structure.graph.input[0].name, end=1)

    def to_rows(self, x: str) -> Rows:
        channels, *size = self.shapes[x]
        moved = self.op("Transpose", x, perm=[0, *range(2, len(size) + 2), 1])
        return in_order(self.reshape(moved, -1, prod(size), channels), channels, size)

    def to_map(self, x: Rows, name: str) -> None:
        """Turn rows back into the ordinary value `name`."""
        moved = self.reshape(self.compacted(x).bands[0], -1, *x.where.shape, x.channels)
        self.op("Transpose", moved, perm=[0, x.where.ndim + 1, *range(1, x.where.ndim + 1)])
        self.give(name)

    def compacted(self, x: Rows) -> Rows:
        """One band, in the order of the positions and without spare rows."""
        wanted = in_order("", x.channels, x.where.shape)
        return self.aligned(x, wanted)

    def aligned(self, x: Rows, pattern: Rows) -> Rows:
        """The value `x`, lying as `pattern` does."""
        if x.lies_like(pattern):
            return x
        sources = np.zeros(sum(pattern.lengths), np.int64)
        sources[pattern.where] = x.where
        ends = pairwise(accumulate(pattern.lengths, initial=0))
        bands = (self.gather(x, sources[start:end]) for start, end in ends)
        return pattern._replace(bands=tuple(bands), channels=x.channels)

    def gather(self, x: Rows, rows: np.ndarray) -> str:
        """These rows of the table, between an axis for the batch and one for the channels."""
        padded = (x.bands, True) in self._tables or bool((rows == PADDING).any())
        if (x.bands, padded) not in self._tables:
            self._tables[x.bands, padded] = self._table(x, padded)
        return self.op("Gather", self._tables[x.bands, padded], self.ints(rows), axis=1)

    def _table(self, x: Rows, padded: bool) -> str:
        parts = list(x.bands)
        if padded:
            shape = self.op("Concat", self._batch, self.ints([1, x.channels]), axis=0)
            parts.append(self.op("ConstantOfShape", shape))
        return self.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]


def in_order(band: str, channels: int, size: Sequence[int]) -> Rows:
    return Rows((band,), (prod(size),), channels, np.arange(prod(size)).reshape(size))


def windows(where: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """The rows under each window, as taps × windows, both flattened.

    `positions` has a matrix of taps × windows for each axis. Those outside the map are padding.
    """
    rank, border = where.ndim, np.pad(where, (0, 1), constant_values=PADDING)
    index = []
    for axis, (size, at) in enumerate(zip(where.shape, positions, strict=True)):
        others = tuple(other for other in range(2 * rank) if other % rank != axis)
        index.append(np.expand_dims(np.where((at >= 0) & (at < size), at, size), others))
    rows: np.ndarray = border[tuple(index)].reshape(prod(len(at) for at in positions), -1)
    return rows
