"""Laying a network's map over the sample that it came from.

A picture is resized and cropped into the input, of which the map may again cover only a part. So
along each axis, each of the sample's positions lies under one of the map's, or under none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archspec.analysis.coverage import Coverage, Stretch
from archspec.ir.preprocess import Cut

NOTHING = -1
"""In a map of classes: no class is predicted, or none is given."""


class Placement(NamedTuple):
    """For each axis: the sample's size, how it was cut into the input, and what the map covers."""

    sizes: Sequence[int]
    cuts: Sequence[Cut]
    coverage: Coverage

    def map_positions(self, map_sizes: Sequence[int], scale: float = 1) -> list[np.ndarray]:
        """For each axis, where in the map the centre of each of the sample's positions lies, or
        NaN. With a `scale`, the sample is taken to be that much larger."""
        axes = zip(self.sizes, self.cuts, self.coverage, map_sizes, strict=True)
        return [
            _positions(max(round(size * scale), 1), cut, stretch, map_size)
            for size, cut, stretch, map_size in axes
        ]

    def laid_over(self, classes: np.ndarray) -> np.ndarray:
        """A map of classes at the sample's size, with `NOTHING` where it doesn't reach."""
        return gathered(classes, self.map_positions(classes.shape), NOTHING)

    def under_the_map(self, classes: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
        """The inverse: the part of a sample's own classes that the map covers, at these sizes."""
        positions = []
        for own, cut, stretch, size in zip(
            self.sizes, self.cuts, self.coverage, sizes, strict=True
        ):
            in_input = float(stretch.start) + _centres(size) * float(stretch.length)
            in_sample = (in_input + cut.start) * own / cut.resized
            positions.append(np.where((in_sample >= 0) & (in_sample < own), in_sample, np.nan))
        return gathered(classes, positions, NOTHING)


def uncut(sizes: Sequence[int]) -> list[Cut]:
    """The cuts of a sample that is the input as it stands."""
    return [Cut(size, 0, size) for size in sizes]


def gathered(values: np.ndarray, positions: Sequence[np.ndarray], outside: float) -> np.ndarray:
    """The values at these positions along each of the first axes, and `outside` for NaN."""
    for axis, along in enumerate(positions):
        values = values.take(np.nan_to_num(along).astype(np.intp), axis)
        np.moveaxis(values, axis, 0)[np.isnan(along)] = outside
    return values


def _positions(size: int, cut: Cut, stretch: Stretch, map_size: int) -> np.ndarray:
    in_input = _centres(size) * cut.resized - cut.start
    in_map = (in_input - float(stretch.start)) * (map_size / float(stretch.length))
    is_seen = (in_input >= 0) & (in_input < cut.size)
    return np.where(is_seen & (in_map >= 0) & (in_map < map_size), in_map, np.nan)


def _centres(count: int) -> np.ndarray:
    """The centres of so many equal parts of the interval from 0 to 1."""
    return (np.arange(count) + 0.5) / count
