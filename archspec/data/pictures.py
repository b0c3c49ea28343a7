"""Reading pictures as people have them, and preparing them for a network."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.preprocess import Preprocess

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga"}
)
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""Pillow's mode for a network with so many input channels."""

_16_TO_8_BITS = 257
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


class Unreadable(ArchspecError):
    """One input file can't be used. Others may still be."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"`{path}` {reason}")


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files at any depth, by name, without the hidden ones that systems leave about."""
    above = _above | {folder.resolve()}
    for path in visible(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:  # A link may lead back up.
            yield from files_under(path, above)


def visible(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))


def load_picture(path: Path, channels: int) -> Image.Image:
    """A picture as a viewer shows it: upright, on white if it is transparent, and in 8 bits."""
    try:
        with Image.open(path) as picture:
            picture.load()
            return _in_mode(_in_8_bits(_upright(picture), path), MODES[channels])
    except UnidentifiedImageError:
        raise Unreadable(path, "isn't a picture that Pillow can read") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        reason = os.strerror(number) if (number := getattr(error, "errno", None)) else error
        raise Unreadable(path, f"can't be read: {reason}") from None


def silence_pillow() -> None:
    """For commands: Pillow warns of large pictures and odd EXIF data, yet reads them well."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _upright(picture: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also rewrites the EXIF data, which fails where that is malformed.
    turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    return picture if turn is None else picture.transpose(turn)


def _in_8_bits(picture: Image.Image, path: Path) -> Image.Image:
    """Pillow itself would clip deep grey pictures to white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values: np.ndarray = np.asarray(picture, np.float32)
    if picture.mode != "F":
        values = values / _16_TO_8_BITS
    elif values.max() <= 1:
        values = values * 255
    if not 0 <= values.min() <= values.max() <= 255:
        raise Unreadable(path, "has values beyond a picture's range; give it as an .npy array")
    return Image.fromarray(values.round().astype(np.uint8))


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    if picture.has_transparency_data and not mode.endswith("A"):
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def kept_box(picture: Image.Image, preprocess: Preprocess) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the part of a picture that the network sees."""
    sides = picture.height, picture.width
    (top, bottom), (left, right) = (
        (start * side / resized, (start + size) * side / resized)
        for side, (resized, start, size) in zip(sides, preprocess.cuts(sides), strict=True)
    )
    return left, top, right, bottom


def pixels_of(picture: Image.Image, preprocess: Preprocess) -> np.ndarray:
    """The picture resized and cropped, as height × width × channels bytes."""
    rows, columns = preprocess.cuts((picture.height, picture.width))
    size, box = (columns.size, rows.size), kept_box(picture, preprocess)
    resample = Image.Resampling[preprocess.interpolation.upper()]
    # Given alpha, Pillow would multiply the colours by it, and lose them where it is 0.
    bands = picture.split() if picture.mode.endswith("A") else [picture]
    return np.dstack([np.asarray(band.resize(size, resample, box)) for band in bands])


def scale_and_shift(preprocess: Preprocess) -> tuple[np.ndarray, np.ndarray]:
    """What takes bytes to the network's values. Each has one number, or one per channel."""
    mean, std = np.atleast_1d(preprocess.mean, preprocess.std)
    return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)
