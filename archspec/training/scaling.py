"""The layers that standardise signals and predicted numbers (see `models/scaling.py`)."""

from typing import NamedTuple

import numpy as np

from archspec.models.scaling import INPUT_SCALE, OUTPUT_SCALE


class Moments(NamedTuple):
    """Each channel's mean and deviation. One that never varies has the deviation 1."""

    mean: np.ndarray
    std: np.ndarray

    @staticmethod
    def of(rows: np.ndarray) -> "Moments":
        rows = rows.astype(np.float64)
        return Moments(rows.mean(0), np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1))

    def written(self) -> tuple[float | tuple[float, ...], float | tuple[float, ...]]:
        """As a spec has them: a deviation to four digits, and its mean to the same place."""
        places = 3 - np.floor(np.log10(self.std)).astype(int)
        means = [round(float(x), int(place)) for x, place in zip(self.mean, places, strict=True)]
        stds = [float(f"{std:.4g}") for std in self.std]
        return (means[0], stds[0]) if len(means) == 1 else (tuple(means), tuple(stds))


def input_layer(moments: Moments) -> dict[str, object]:
    mean, std = moments.written()
    return {"normalize": {"name": INPUT_SCALE, "mean": mean, "std": std}}


def output_layer(moments: Moments) -> dict[str, object]:
    mean, std = moments.written()
    return {"affine": {"name": OUTPUT_SCALE, "mul": std, "add": mean}}
