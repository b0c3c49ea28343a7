"""Finding copies: samples that differ only in their encoding or their size.

Equal content is found by its digest. Two pictures of one size that are both stored without loss are
copies only then, however alike they look. Any other pair is compared where their thumbnails are
close: a copy's differences average out over a few pixels, and those of another picture don't.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from PIL import Image

from archspec.data.pictures import Picture
from archspec.ir.preprocess import Size

_THUMBNAIL = 4, 4
_MOST_THUMBNAIL_DISTANCE = 3.0
"""In levels, as a root mean square."""
_SMALL_SIDE, _MOST_SMALL_DISTANCE = 64, 16.0
"""Resizing a small picture without a filter moves its thumbnail further."""
_NEIGHBOURS = 3
_ROWS_AT_ONCE = 1024
_LONGEST_COMPARED_SIDE = 512
_CELL = 8
_MOST_CELL_DIFFERENCE, _CELL_SHARE_OF_CONTRAST = 1.5, 0.04
_MOST_DETAIL_LOST = 0.5
_COMPARED_KEPT = 64


class Fingerprint(NamedTuple):
    """A digest of a sample's content and, for a picture, what finds its near copies."""

    digest: bytes
    size: Size = 0, 0
    is_lossy: bool = False
    thumbnail: np.ndarray | None = None


def digest_of(values: np.ndarray) -> bytes:
    content = sha256(repr(values.shape).encode())
    content.update(np.ascontiguousarray(values).data)
    return content.digest()[:16]


def fingerprint_of(picture: Picture) -> Fingerprint:
    levels = picture.levels()
    if picture.is_deep and np.array_equal(whole := levels.astype(np.uint8), levels):
        levels = whole
    thumbnail = picture.resized(_THUMBNAIL, "bilinear").levels().astype(np.float32).mean(-1).ravel()
    return Fingerprint(digest_of(levels), picture.size, picture.is_lossy, thumbnail)


class Clusters:
    """Disjoint sets of the numbers below some count (union–find)."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find(self, member: int) -> int:
        """The lowest member of its set."""
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.find(first), self.find(second)))
        self._parents[high] = low


def originals(fingerprints: Sequence[Fingerprint], load: Callable[[int], Picture]) -> list[int]:
    """For each sample, the index of the first that it is a copy of, or its own."""
    clusters, first_with = Clusters(len(fingerprints)), dict[bytes, int]()
    for index, fingerprint in enumerate(fingerprints):
        clusters.join(index, first_with.setdefault(fingerprint.digest, index))
    pictures = [index for index in first_with.values() if fingerprints[index].thumbnail is not None]
    grey = lru_cache(_COMPARED_KEPT)(lambda index: _grey(load(index)))
    for pair in _close_pairs([fingerprints[index] for index in pictures]):
        first, second = pictures[pair[0]], pictures[pair[1]]
        if clusters.find(first) != clusters.find(second) and _is_copy(grey(first), grey(second)):
            clusters.join(first, second)
    return [clusters.find(index) for index in range(len(fingerprints))]


def _close_pairs(fingerprints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Each picture with its nearest few that may be copies. Those lie close in brightness too."""
    sizes = {size: kind for kind, size in enumerate({each.size for each in fingerprints})}
    # Pictures of one kind can't be copies. Each lossy one is a kind of its own.
    kinds = np.array([-1 - n if x.is_lossy else sizes[x.size] for n, x in enumerate(fingerprints)])
    if len(set(kinds.tolist())) < 2:
        return
    thumbnails = np.array([each.thumbnail for each in fingerprints], np.float64)
    order = np.argsort(thumbnails.mean(1), kind="stable")
    thumbnails, kinds = thumbnails[order], kinds[order]
    means, squares = thumbnails.mean(1), (thumbnails**2).sum(1)
    is_small = np.array([min(each.size) <= _SMALL_SIDE for each in fingerprints])[order]
    radii = np.where(is_small & (len(sizes) > 1), _MOST_SMALL_DISTANCE, _MOST_THUMBNAIL_DISTANCE)
    limits, seen = radii**2 * thumbnails.shape[1], set()
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        reach = means[rows][[0, -1]] + radii[rows].max() * np.array([-1, 1])
        near = slice(*np.searchsorted(means, reach))
        distances = squares[rows, None] + squares[near] - 2 * thumbnails[rows] @ thumbnails[near].T
        is_close = (distances <= limits[rows, None]) & (kinds[rows, None] != kinds[near])
        for row in np.flatnonzero(is_close.any(1)):
            close = np.flatnonzero(is_close[row])
            for column in close[np.argsort(distances[row, close], kind="stable")[:_NEIGHBOURS]]:
                low, high = sorted((int(order[start + row]), int(order[near.start + column])))
                if (low, high) not in seen:
                    seen.add((low, high))
                    yield low, high


def _grey(picture: Picture) -> Image.Image:
    grey = Picture.of_levels(picture.levels().astype(np.float32), 1).planes[0]
    grey.thumbnail((_LONGEST_COMPARED_SIDE,) * 2, Image.Resampling.BILINEAR, reducing_gap=None)
    return grey


def _is_copy(first: Image.Image, second: Image.Image) -> bool:
    """Whether two grey pictures agree in each cell of a few pixels, and mostly in their detail."""
    width, height = min(first.width, second.width), min(first.height, second.height)
    ours, theirs = (
        np.asarray(x.resize((width, height), Image.Resampling.NEAREST)) for x in (first, second)
    )
    if np.array_equal(ours, theirs):
        return True

    def both_at(divisor: int) -> tuple[np.ndarray, np.ndarray]:
        size = max(width // divisor, 2), max(height // divisor, 2)
        ours, theirs = (x.resize(size, Image.Resampling.BILINEAR) for x in (first, second))
        return np.asarray(ours), np.asarray(theirs)

    ours, theirs = both_at(2)
    contrast = float(max(ours.std(), theirs.std()))
    if (ours - theirs).std() > _MOST_DETAIL_LOST * contrast:
        return False
    ours, theirs = both_at(_CELL)
    allowed = min(_MOST_CELL_DIFFERENCE, contrast / 4) + _CELL_SHARE_OF_CONTRAST * contrast
    return bool(np.abs(ours - theirs).max() <= allowed)
