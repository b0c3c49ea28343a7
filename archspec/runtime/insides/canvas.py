"""The sample as it is shown, and heat maps laid over it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from archspec.analysis.coverage import Coverage
from archspec.data.decoding import load_picture
from archspec.data.files import is_array, is_table
from archspec.data.pictures import WHITE, Picture
from archspec.data.placement import Placement, uncut
from archspec.ir.preprocess import Cut
from archspec.runtime.insides.trial import Trial

_HEAT_COLOURS = np.array(
    [(20, 30, 140), (30, 170, 220), (120, 220, 90), (255, 210, 40), (230, 30, 20)]
)
"""From no evidence to the most."""
_UNSEEN_BRIGHTNESS = 0.3
_SIGNAL_SIZE = 1024, 320
_MOST_CURVES = 8


class Canvas(NamedTuple):
    """A sample's `values`, with the channels first, and how each axis was `cut` into the input.

    A `picture` shows a sample with two axes, or the middle slice of one with three.
    """

    values: np.ndarray
    cuts: Sequence[Cut]
    picture: Image.Image | None

    def heat_at(self, heat: np.ndarray, coverage: Coverage, sizes: Sequence[int]) -> np.ndarray:
        """A heat map spread over the sample at these sizes, with NaN where it doesn't reach."""
        positions = Placement(sizes, self.cuts, coverage).map_positions(heat.shape)
        for axis, along in enumerate(positions):
            heat = _interpolated(heat, along - 0.5, axis)
        return heat

    def with_heat(self, heat: np.ndarray, coverage: Coverage, longest: int | None) -> Image.Image:
        """The sample under a heat map. A picture is scaled so that its longer side is `longest`."""
        if self.picture is None:
            return self._signal_with_heat(self.heat_at(heat, coverage, _SIGNAL_SIZE[:1]))
        picture = scaled(self.picture, longest) if longest else self.picture
        depth = [1] if heat.ndim == 3 else []  # A single slice lies in the middle.
        spread = self.heat_at(heat, coverage, [*depth, picture.height, picture.width])
        spread, levels = spread.reshape(picture.height, picture.width), np.asarray(picture)
        blended = (levels + _coloured(spread)) / 2
        shown = np.where(np.isnan(spread)[..., None], levels * _UNSEEN_BRIGHTNESS, blended)
        return Image.fromarray(shown.round().astype(np.uint8))

    def _signal_with_heat(self, heat: np.ndarray) -> Image.Image:
        width, height = _SIGNAL_SIZE
        colours = np.where(np.isnan(heat)[:, None], WHITE, (_coloured(heat) + WHITE) / 2)
        image = Image.fromarray(np.tile(colours.astype(np.uint8), (height, 1, 1)))
        curves = self.values[:_MOST_CURVES]
        across = (np.arange(curves.shape[1]) + 0.5) * width / curves.shape[1]
        for index, curve in enumerate(curves):
            down = (index + 0.9 - 0.8 * _stretched(curve)) * height / len(curves)
            ImageDraw.Draw(image).line(np.c_[across, down].ravel().tolist(), "black", 2)
        return image


def canvas_of(trial: Trial) -> Canvas:
    reader, sample = trial.predictor.reader, trial.sample
    values = reader.ports[0].channels_first(sample.inputs[0])[0].astype(np.float32)
    if (
        sample.picture_size
        and reader.preprocess
        and not (is_array(trial.file) or is_table(trial.file))
    ):
        picture = _in_8_bits(load_picture(trial.file, 1 if len(values) < 3 else 3))
        return Canvas(values, reader.preprocess.cuts(sample.picture_size), picture)
    cuts = uncut(values.shape[1:])
    if values.ndim not in (3, 4):
        return Canvas(values, cuts, None)
    plane = values if values.ndim == 3 else values[:, values.shape[1] // 2]
    colours = plane if len(plane) == 3 else plane.mean(0, keepdims=True)
    levels = np.moveaxis(_stretched(colours), 0, -1) * WHITE
    return Canvas(values, cuts, _in_8_bits(Picture.of_levels(levels, 3)))


def scaled(picture: Image.Image, longest: int) -> Image.Image:
    """A picture with its longer side at this size. Enlarged pixels stay squares."""
    factor = longest / max(picture.size)
    width, height = (max(round(side * factor), 1) for side in picture.size)
    resample = Image.Resampling.NEAREST if factor >= 2 else Image.Resampling.LANCZOS
    return picture.resize((width, height), resample)


def _in_8_bits(picture: Picture) -> Image.Image:
    """A deep picture is stretched over all levels, since it may use only a few."""
    levels = _stretched(picture.levels()) * WHITE if picture.is_deep else picture.levels()
    frame = np.broadcast_to(levels.round().astype(np.uint8), (*picture.size, 3))
    return Image.fromarray(np.ascontiguousarray(frame))


def _stretched(values: np.ndarray) -> np.ndarray:
    """From 0 for the least to 1 for the greatest."""
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def _interpolated(values: np.ndarray, at: np.ndarray, axis: int) -> np.ndarray:
    """Linearly along one axis. The ends stay level, and NaN gives NaN."""
    last = values.shape[axis] - 1
    at = at.clip(0, last).astype(np.float32)
    below = np.nan_to_num(at).astype(np.intp)
    share = (at - below).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    lower, upper = values.take(below, axis), values.take(np.minimum(below + 1, last), axis)
    return np.asarray(lower + share * (upper - lower))


def _coloured(heat: np.ndarray) -> np.ndarray:
    stops, levels = np.linspace(0, WHITE, len(_HEAT_COLOURS)), np.arange(WHITE + 1)
    palette = np.stack([np.interp(levels, stops, each) for each in _HEAT_COLOURS.T], -1)
    return np.asarray(palette.astype(np.float32)[(np.nan_to_num(heat) * WHITE).astype(np.uint8)])
