"""Writing class maps and pictures as PNG files."""

import struct
import zlib
from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import putchunk

from archspec.data.placement import NOTHING

_PALETTE_SIZE = 256
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def class_colours() -> np.ndarray:
    """Black for class 0, then hues that lie far from the ones before, and white for no class."""
    hues = range(1, _PALETTE_SIZE - 1)
    colours = [hsv_to_rgb(n * _GOLDEN_RATIO % 1, 0.8, 1 - n % 3 / 5) for n in hues]
    return np.asarray((np.array([(0, 0, 0), *colours, (1, 1, 1)]) * 255).round(), np.uint8)


def write_class_map(path: Path, classes: np.ndarray, count: int) -> None:
    """A picture whose values are the classes, out of `count`, and all ones for `NOTHING`."""
    dtype = np.uint8 if count < _PALETTE_SIZE else np.uint16
    values = np.where(classes == NOTHING, np.iinfo(dtype).max, classes).astype(dtype)
    picture = Image.fromarray(values)
    if dtype is np.uint8:
        picture.putpalette(class_colours().tobytes())
    picture.save(path, "PNG")


def write_picture(path: Path, values: np.ndarray, *, is_deep: bool) -> None:
    """Height × width × channels numbers from 0 to 1, in 8 or 16 bits. NaN becomes black."""
    white = 2**16 - 1 if is_deep else 2**8 - 1
    levels = (np.nan_to_num(values).clip(0, 1) * white).round()
    if is_deep:
        _write_16_bits(path, levels.astype(">u2", order="C"))
    else:
        frame = levels.astype(np.uint8)
        Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame).save(path, "PNG")


def _write_16_bits(path: Path, levels: np.ndarray) -> None:
    """Pillow has no mode for 16-bit colours."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    unfiltered_rows = b"".join(b"\0" + row.tobytes() for row in levels)
    with path.open("wb") as file:
        file.write(_PNG_SIGNATURE)
        putchunk(file, b"IHDR", header)
        putchunk(file, b"IDAT", zlib.compress(unfiltered_rows))
        putchunk(file, b"IEND")
