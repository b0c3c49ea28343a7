"""Reading picture files as a viewer shows them, in all their precision."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from archspec.data.files import Unreadable
from archspec.data.pictures import LEVELS_OF_16_BITS, WHITE, Picture

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What sets a picture upright, by its EXIF orientation."""

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
"""For the last letter of a 16-bit raw mode, the one that takes each number's other byte."""
_MIN_IS_WHITE = 0
_SEPARATE_PLANES = 2
_WEBP_HEADER = 4096
_MOST_OVERSHOOT = 2
"""Filters and corrections leave floats somewhat beyond white, or as far below black."""
_DARKEST_IN_LEVELS = 16
"""Floats that reach this are certain to run to 255, and not to 1."""


def load_picture(path: Path, channels: int) -> Picture:
    """A picture upright and with so many channels. Raises `Unreadable`."""
    with opened(path) as image:
        raw_mode = _raw_mode(image)
        if ";16" in raw_mode and raw_mode.startswith(("RGB;", "RGBA;", "RGBX;", "LA;")):
            return Picture.of_levels(_colour_levels(path, raw_mode, image), channels)
        lossy = is_lossy(image, path)
        is_inverted = _is_min_is_white(image)
        turned = upright(image)
    if turned.mode.startswith(("I", "F")):
        levels = _grey_levels(turned, path)
        return Picture.of_levels((WHITE - levels if is_inverted else levels)[..., None], channels)
    try:
        return Picture.of_image(turned, channels)._replace(is_lossy=lossy or turned.mode == "P")
    except ValueError as error:
        raise Unreadable(path, f"can't be read: {error}") from None


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """A picture file for the block to decode, whose errors become `Unreadable`."""
    try:
        # Given the path, Pillow would map a raw TIFF into memory with its sides swapped.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except UnidentifiedImageError:
        raise Unreadable(path, "isn't a picture that Pillow can read") from None
    except (MemoryError, Unreadable):
        raise
    except Exception as error:  # Each decoder has errors of its own kinds.
        reason = os.strerror(number) if (number := getattr(error, "errno", None)) else error
        raise Unreadable(path, f"can't be read: {reason}") from None


def upright(image: Image.Image) -> Image.Image:
    """The image decoded, and turned as its EXIF orientation says."""
    image.load()
    # `ImageOps.exif_transpose` also rewrites the EXIF data, which fails where that is malformed.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def is_lossy(image: Image.Image, path: Path) -> bool:
    """Whether its compression changes values."""
    if image.format == "WEBP":
        with path.open("rb") as file:
            return b"VP8L" not in file.read(_WEBP_HEADER)
    is_jpeg_inside = "jpeg" in str(image.info.get("compression"))
    return image.format in ("JPEG", "MPO", "AVIF", "JPEG2000") or is_jpeg_inside


def silence_pillow() -> None:
    """For commands: Pillow warns of large pictures and odd EXIF data, yet reads them well."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _is_min_is_white(image: Image.Image) -> bool:
    """Pillow heeds this tag of a TIFF only up to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(ExifTags.Base.PhotometricInterpretation) == _MIN_IS_WHITE)


def _grey_levels(image: Image.Image, path: Path) -> np.ndarray:
    """Whole numbers are white at 65,535. Floats are white at 1, or plainly at 255."""
    values: np.ndarray = np.asarray(image, np.float32)
    least, most = float(values.min()), float(values.max())
    if image.mode != "F":
        if least >= 0 and most <= WHITE * LEVELS_OF_16_BITS:
            return np.asarray(values / LEVELS_OF_16_BITS)
        problem = "beyond a picture's range of 0 to 65,535"
    elif _MOST_OVERSHOOT < most < _DARKEST_IN_LEVELS:
        problem = "which leaves open whether white is 1 or 255"
    else:
        white = 1 if most <= _MOST_OVERSHOOT else WHITE
        if -white / _MOST_OVERSHOOT < least and most <= white * _MOST_OVERSHOOT:
            return np.asarray(values * (WHITE / white))
        problem = "beyond a picture's range"
    raise Unreadable(
        path, f"has values from {least:g} to {most:g}, {problem}; give it as an .npy array"
    )


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How a PNG, PPM or TIFF that isn't decoded yet stores its pixels, such as `RGB;16B`."""
    if image.format not in ("PNG", "PPM", "TIFF") or not image.tile:
        return ""
    if _white_of_ppm(image) > WHITE:
        return f"{image.mode};16B"
    tags: Any = getattr(image, "tag_v2", None)
    if _has_planes(image) and set(tags.get(ExifTags.Base.BitsPerSample, ())) == {16}:
        return f"{image.mode};16{'B' if tags.prefix == b'MM' else 'L'}"
    arguments = image.tile[0][3]
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _white_of_ppm(image: ImageFile.ImageFile) -> int:
    """The greatest value of a binary PPM that Pillow would scale to 8 bits, or else 0."""
    codec, *_, arguments = image.tile[0]
    return int(arguments[-1]) if codec == "ppm" and isinstance(arguments, tuple) else 0


def _has_planes(image: Image.Image) -> bool:
    """Whether it is a TIFF that stores one channel after the other."""
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES)


def _colour_levels(path: Path, raw_mode: str, image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colours. Told the other byte order, it keeps the low."""
    if _has_planes(image) and image.tile[0][0] != "raw":
        raise Unreadable(
            path,
            "has 16-bit colours in compressed planes, of which Pillow reads only 8 bits; "
            "save it uncompressed or with its colours interleaved",
        )
    if raw_mode.startswith("LA;"):
        both = _decoded_as(path, "RGBA")
        high, low = both[..., 0::2], both[..., 1::2]
    else:
        high = _decoded_as(path, raw_mode)
        low = _decoded_as(path, raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]])
    white = _white_of_ppm(image) or WHITE * LEVELS_OF_16_BITS
    levels: np.ndarray = (high * 256 + low) / (white / WHITE)
    return levels


def _decoded_as(path: Path, raw_mode: str) -> np.ndarray:
    with opened(path) as image:
        for index, tile in enumerate(image.tile):
            codec, extents, offset, given = tile
            arguments: Any = raw_mode
            if codec == "ppm":
                codec = "raw"
            elif isinstance(given, tuple) and _has_planes(image):  # A tile is of one channel.
                arguments = f"{given[0][0]};{raw_mode.partition(';')[2]}", *given[1:]
            elif isinstance(given, tuple):
                arguments = raw_mode, *given[1:]
            # Pillow 11 made tiles named tuples.
            make: Any = getattr(tile, "_make", tuple)
            image.tile[index] = make([codec, extents, offset, arguments])
        return np.asarray(upright(image), np.float32)
