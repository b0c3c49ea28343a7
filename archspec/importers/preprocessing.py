"""Comparing a `Preprocess` with a source's own preprocessing, by running both on test pictures.

Libraries round sizes and offsets differently, so equal pixels are too much to ask. Three kinds of
picture each show one thing, whatever the rounding:

    flat colours      the normalisation and the order of the channels, to half a level of 255
    smooth blotches   the resizing, cropping and padding, to one pixel
    noise             the filter, by the contrast that it leaves
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from archspec.data.pictures import prepared_picture
from archspec.ir.preprocess import Preprocess, pair

Reference = Callable[[Image.Image], Any]
"""A source's preprocessing: from a picture to an array of channels × height × width."""

_COLOURS = (0, 0, 0, 255), (255, 200, 90, 255)
_PROPORTIONS = (1, 1), (2, 3), (5, 2)
_USUAL_SIDE, _LONGEST_SIDE = 224, 4096
_BLOTCH_PIXELS = 12
_COLOUR_TOLERANCE, _BLOTCH_TOLERANCE = 0.5, 3.0
"""In levels of 255. Each side rounds to whole levels once or twice as it resizes."""
_CONTRAST_TOLERANCE = 0.03
_MOST_COMPARED_ROWS = 256


def agrees(preprocess: Preprocess, reference: Reference, channels: int = 3) -> bool:
    """Whether `reference` prepares square, wide and tall pictures as `preprocess` says.

    It doesn't if it fails, or gives anything but one picture. The size of what it gives may follow
    the picture's only if `preprocess` has no `crop`.
    """
    sides = pair(preprocess.crop or _USUAL_SIDE)
    if not 1 <= channels <= 4 or max(*sides, *pair(preprocess.resize or 1)) > _LONGEST_SIDE:
        return False
    comparison = _Comparison(preprocess, reference, channels, min(sides))
    try:
        return comparison.same_colours() and comparison.same_places() and comparison.same_filter()
    except _NoPicture:
        return False


class _NoPicture(Exception):
    """The reference gave nothing that can be compared."""


class _Comparison:
    """The three tests. `side` is the shorter one of the input, which sets the pictures' scale."""

    def __init__(self, preprocess: Preprocess, reference: Reference, channels: int, side: int):
        self._preprocess = preprocess
        self._reference = reference
        self._channels = channels
        self._side = side
        self._picture_side = 32 * (side * 3 // 64 + 1)
        self._random = np.random.default_rng(0)

    def same_colours(self) -> bool:
        for colour in _COLOURS:
            pixels = np.full((self._picture_side, self._picture_side, 4), colour, np.uint8)
            ours, theirs = self._both(_picture(pixels[..., : self._channels]))
            centre = ours.shape[0] // 2, ours.shape[1] // 2
            if np.abs(ours[centre] - theirs[centre]).max() > _COLOUR_TOLERANCE:
                return False
        return True

    def same_places(self) -> bool:
        """Each of their values lies between the least and the greatest of ours around its place."""
        for proportions in _PROPORTIONS:
            height, width = (self._picture_side * each // min(proportions) for each in proportions)
            blotches = max(self._side // _BLOTCH_PIXELS, 2)
            picture = self._noise(blotches).resize((width, height), Image.Resampling.BICUBIC)
            ours, theirs = self._both(picture)
            step = len(ours) // _MOST_COMPARED_ROWS + 1
            padded = np.pad(ours, ((1, 1), (1, 1), (0, 0)), "edge")
            around = sliding_window_view(padded, (3, 3), (0, 1))[::step, ::step]
            theirs = theirs[::step, ::step]
            excess = np.maximum(around.min((3, 4)) - theirs, theirs - around.max((3, 4)))
            # A shift by one pixel brings values to the edge that ours doesn't have.
            if excess[1:-1, 1:-1].max(initial=0) > _BLOTCH_TOLERANCE:
                return False
        return True

    def same_filter(self) -> bool:
        ours, theirs = self._both(self._noise(self._picture_side))
        our_contrast, their_contrast = (x.std((0, 1)).mean() for x in (ours, theirs))
        sampling_error = 1 / self._side
        tolerance = (_CONTRAST_TOLERANCE + sampling_error) * our_contrast
        return bool(abs(our_contrast - their_contrast) <= tolerance)

    def _noise(self, side: int) -> Image.Image:
        """It stays clear of black and white, where filters would be clipped."""
        return _picture(self._random.integers(48, 208, (side, side, self._channels), np.uint8))

    def _both(self, picture: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """Our result and theirs, as height × width × channels, in levels of 255."""
        try:
            with warnings.catch_warnings(action="ignore"):
                theirs = np.asarray(self._reference(picture), np.float32).transpose(1, 2, 0)
        except Exception:  # It is another library's code, on settings from anywhere.
            raise _NoPicture from None
        height, width, channels = theirs.shape
        crop = pair(self._preprocess.crop or (height, width))
        if (*crop, self._channels) != theirs.shape or self._preprocess.misfit(channels):
            raise _NoPicture
        if not np.isfinite(theirs).all():
            raise _NoPicture
        ours = prepared_picture(picture, self._preprocess.at(crop, keep_whole=True))
        levels = 255 * np.asarray(self._preprocess.std, np.float32)
        return ours * levels, theirs * levels


def _picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
