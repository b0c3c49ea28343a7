"""Augmenting whole batches, and their masks or targets with them.

Batches have their channels last. Each sample has a row of *draws* from 0 to 1, so that its target
can be moved in just the same way, and several processes can share one batch.
"""

from typing import NamedTuple

import numpy as np

CROP = 1 / 8
BRIGHTNESS = 0.2
DRAWS = 5
"""One for the flip, one for the brightness, and one for each of up to three axes."""


class Augmentation(NamedTuple):
    """A `flip` mirrors the last axis. A `crop` moves a sample by up to that share of each side, as
    padding and then cropping it does. Its `brightness` changes by up to that share."""

    flip: bool = False
    crop: float = 0.0
    brightness: float = 0.0

    def moved(self, batch: np.ndarray, draws: np.ndarray, outside: int | None = None) -> np.ndarray:
        """The batch cropped and flipped. What enters is `outside`, or else mirrored."""
        sizes = batch.shape[1:-1]
        if self.crop and sizes:
            margins = [round(self.crop * size) for size in sizes]
            padding = [(0, 0), *((margin, margin) for margin in margins), (0, 0)]
            if outside is None:
                padded = np.pad(batch, padding, "reflect")
            else:
                padded = np.pad(batch, padding, constant_values=outside)
            starts = window_starts(draws, [2 * margin for margin in margins])
            batch = np.stack([window(x, at, sizes) for x, at in zip(padded, starts, strict=True)])
        if self.flip and sizes:
            is_flipped = draws[:, 0] < 0.5
            batch = batch.copy()
            batch[is_flipped] = batch[is_flipped][..., ::-1, :]
        return batch

    def gains(self, draws: np.ndarray) -> np.ndarray:
        """The factor on each sample's brightness."""
        return np.asarray(1 + self.brightness * (2 * draws[:, 1] - 1), np.float32)

    def __str__(self) -> str:
        parts = ["flip"] if self.flip else []
        if self.crop:
            parts.append(f"crop (by up to {self.crop:.0%})")
        if self.brightness:
            parts.append(f"brightness (±{self.brightness:.0%})")
        return ", ".join(parts) or "none"


def window_starts(draws: np.ndarray, slack: list[int]) -> list[list[int]]:
    """For each sample, a place from 0 to the `slack` of each axis."""
    starts = (draws[:, 2 : 2 + len(slack)] * (np.array(slack) + 1)).astype(int)
    return list(starts.tolist())


def window(values: np.ndarray, starts: list[int], sizes: tuple[int, ...]) -> np.ndarray:
    return values[tuple([slice(at, at + size) for at, size in zip(starts, sizes, strict=True)])]
