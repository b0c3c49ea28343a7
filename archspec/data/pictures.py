"""A picture in memory, and its preparation for a network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from archspec.ir.preprocess import Cut, Preprocess, Size

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""Pillow's mode for a network with so many input channels."""
WHITE = 255
LEVELS_OF_16_BITS = 257
"""How many levels of a 16-bit picture make one of an 8-bit picture."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Picture(NamedTuple):
    """A picture's channels, as one of Pillow's images or as several of one channel each.

    Values run from 0 to `WHITE` at any depth. A *deep* picture, of more than 8 bits, keeps its
    further precision as fractions. One that `is_lossy` comes from a file that changed its values.
    """

    planes: Sequence[Image.Image]
    is_lossy: bool = False

    @staticmethod
    def of_image(image: Image.Image, channels: int) -> "Picture":
        """An image of 8 bits with so many channels, on white if it loses its transparency."""
        mode = MODES[channels]
        if image.has_transparency_data and not mode.endswith("A"):
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image if image.mode == mode else image.convert(mode)
        # Given alpha, Pillow would multiply the colours by it, and lose them where it is 0.
        return Picture(image.split() if mode.endswith("A") else [image])

    @staticmethod
    def of_levels(levels: np.ndarray, channels: int) -> "Picture":
        """A deep picture from height × width × 1 to 4 numbers, converted as `of_image` does."""
        has_alpha = levels.shape[-1] in (2, 4)
        colours = levels[..., :-1] if has_alpha else levels
        alpha = levels[..., -1:] if has_alpha else np.full_like(levels[..., :1], WHITE)
        if channels < 3 and colours.shape[-1] == 3:
            colours = (colours @ _LUMA)[..., None]
        if channels in (2, 4):
            last = [alpha[..., 0]]
        else:
            last = []
            if has_alpha:
                colours = colours * (alpha / WHITE) + (WHITE - alpha)
        first = [colours[..., index % colours.shape[-1]] for index in range(channels - len(last))]
        return Picture([Image.fromarray(np.array(x, np.float32)) for x in (*first, *last)])

    @staticmethod
    def of_frame(frame: np.ndarray) -> "Picture":
        """From height × width × channels numbers of 8 or 16 bits."""
        channels = frame.shape[-1]
        if frame.dtype != np.uint8:
            return Picture.of_levels(frame / np.float32(LEVELS_OF_16_BITS), channels)
        image = Image.fromarray(frame[..., 0] if channels == 1 else frame)
        return Picture.of_image(image, channels)

    @property
    def size(self) -> Size:
        return self.planes[0].height, self.planes[0].width

    @property
    def is_deep(self) -> bool:
        return self.planes[0].mode == "F"

    def levels(self) -> np.ndarray:
        """Height × width × channels: bytes, or floats if it is deep."""
        if len(self.planes) == 1:
            return np.atleast_3d(np.asarray(self.planes[0]))
        return np.dstack([np.asarray(plane) for plane in self.planes])

    def resized(
        self, size: Size, interpolation: str, box: tuple[float, float, float, float] | None = None
    ) -> "Picture":
        """`box` is the left, top, right and bottom of the part to resize."""
        resample = Image.Resampling[interpolation.upper()]
        return Picture([plane.resize(size[::-1], resample, box) for plane in self.planes])


def pixels_of(picture: Picture, preprocess: Preprocess) -> np.ndarray:
    """The picture's levels once it is resized, and cropped or padded."""
    rows, columns = preprocess.cuts(picture.size)
    (top, bottom), (left, right) = _kept(rows), _kept(columns)
    height, width = picture.size
    box = (
        left * width / columns.resized,
        top * height / rows.resized,
        right * width / columns.resized,
        bottom * height / rows.resized,
    )
    kept = picture.resized((bottom - top, right - left), preprocess.interpolation, box).levels()
    if picture.is_deep and preprocess.interpolation in ("bicubic", "lanczos"):
        kept = kept.clip(0, WHITE)  # These filters overshoot, which bytes can't.
    if kept.shape[:2] == (rows.size, columns.size):
        return kept
    canvas = np.empty((rows.size, columns.size, kept.shape[-1]), kept.dtype)
    canvas[:] = fill_levels(preprocess)
    down = slice(top - rows.start, bottom - rows.start)
    canvas[down, left - columns.start : right - columns.start] = kept
    return canvas


def _kept(cut: Cut) -> tuple[int, int]:
    """Where the part of the resized picture that the network sees starts and ends."""
    return max(cut.start, 0), min(cut.start + cut.size, cut.resized)


def kept_share(size: Size, preprocess: Preprocess) -> float:
    """The share of a picture's area that the network sees."""
    share = 1.0
    for cut in preprocess.cuts(size):
        start, end = _kept(cut)
        share *= (end - start) / cut.resized
    return share


def fill_levels(preprocess: Preprocess) -> np.ndarray:
    """The padding's colour. Pictures of 8 bits are padded in whole levels."""
    levels: np.ndarray = np.atleast_1d(preprocess.fill) * WHITE
    return levels.round() if preprocess.bits == 8 else levels


def scale_and_shift(preprocess: Preprocess) -> tuple[np.ndarray, np.ndarray]:
    """What takes levels to the network's values. Each has one number, or one per channel."""
    mean, std = np.atleast_1d(preprocess.mean, preprocess.std)
    return (1 / (WHITE * std)).astype(np.float32), (-mean / std).astype(np.float32)


def prepared_picture(picture: Picture | Image.Image, preprocess: Preprocess) -> np.ndarray:
    """What a network receives for a picture, as height × width × channels floats."""
    if isinstance(picture, Image.Image):
        picture = Picture.of_image(picture, len(picture.getbands()))
    scale, shift = scale_and_shift(preprocess)
    values: np.ndarray = pixels_of(picture, preprocess) * scale + shift
    return values
