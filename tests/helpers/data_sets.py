"""Small data sets, written to the current folder."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

MLP = """
params: {classes: 2}
input: [1, 16, 16]
layers: [linear: {out: 64, act: relu}, linear: $classes]
"""
CONVS = """
params: {classes: 2}
input: [1, 16, 16]
defaults: {conv: {kernel: 3, padding: 1}}
layers:
  - conv: {out: 12, norm: batchnorm, act: relu}
  - conv: {out: 12, norm: batchnorm, act: relu}
"""
CLASSIFIER = CONVS + "  - global_maxpool\n  - linear: $classes\n"
SEGMENTER = CONVS + "  - conv: $classes\n"


def put(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".npy"):
        np.save(path, pixels)
    else:
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
            path, **options
        )
    return Path(path)


def table(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def noise(seed, shape=(16, 16), high=256):
    return np.random.default_rng(seed).integers(0, high, shape, dtype=np.uint8)


def with_square(seed, shape=(16, 16)):
    """Faint noise with a bright square somewhere, and that square's mask."""
    top, left = np.random.default_rng(seed).integers(np.subtract(shape, 5))
    mask = np.zeros(shape, np.uint8)
    mask[top : top + 5, left : left + 5] = 1
    return noise(seed, shape, 90) + 150 * mask, mask


def with_stripes(seed, kinds):
    """Faint noise with a bright row if 0 is among the kinds, and a bright column if 1 is."""
    pixels, (row, column) = noise(seed, high=90), np.random.default_rng(seed).integers(3, 13, 2)
    if 0 in kinds:
        pixels[row] = 240
    if 1 in kinds:
        pixels[:, column] = 240
    return pixels
