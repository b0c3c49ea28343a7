"""The pictures to train on, each decoded once and kept as bytes for as long as memory lasts.

Augmentation is done by the network's own layers, so a picture's pixels are the same every epoch.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from archspec.data.decoding import load_picture
from archspec.data.files import Unreadable
from archspec.data.pictures import pixels_of
from archspec.ir.preprocess import Preprocess
from archspec.training.folders import Example

Batch = tuple[np.ndarray, np.ndarray]
"""Pixels, as batch × height × width × channels bytes, and labels."""

_FILES_AT_ONCE = 256


class Pictures:
    """Reads pictures as `archspec run` does, and keeps up to `budget` bytes of them."""

    def __init__(self, channels: int, preprocess: Preprocess, budget: int) -> None:
        self._channels, self.preprocess, self._budget = channels, preprocess, budget
        self._kept: dict[Path, np.ndarray] = {}
        self.unreadable: list[Path] = []

    def readable(self, examples: Sequence[Example], advance: Callable[[], None]) -> list[Example]:
        """Read each one, and leave out those that can't be. `advance` is called for each."""
        good = []
        with _threads() as pool:
            for start in range(0, len(examples), _FILES_AT_ONCE):
                some = examples[start : start + _FILES_AT_ONCE]
                readings = [pool.submit(self._read, example.path) for example in some]
                for example, reading in zip(some, readings, strict=True):
                    try:
                        self._keep(example.path, reading.result())
                        good.append(example)
                    except Unreadable:
                        self.unreadable.append(example.path)
                    advance()
        return good

    def batches(self, groups: Iterable[Sequence[Example]]) -> Iterator[Batch]:
        """Pictures that weren't kept are read again, one batch ahead of their use."""
        with _threads() as pool:
            pending = None
            for group in groups:
                paths = [example.path for example in group if example.path not in self._kept]
                readings = {path: pool.submit(self._read, path) for path in paths}
                if pending:
                    yield self._batch(*pending)
                pending = group, readings
            if pending:
                yield self._batch(*pending)

    def _batch(self, group: Sequence[Example], readings: dict[Path, Future[np.ndarray]]) -> Batch:
        pixels = [readings[x].result() if x in readings else self._kept[x] for x, _ in group]
        return np.stack(pixels), np.array([label for _, label in group], np.int64)

    def _read(self, path: Path) -> np.ndarray:
        return pixels_of(load_picture(path, self._channels), self.preprocess)

    def _keep(self, path: Path, pixels: np.ndarray) -> None:
        if pixels.nbytes <= self._budget:
            self._kept[path] = pixels
            self._budget -= pixels.nbytes


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Pillow decodes outside Python's lock. After Ctrl-C, what hasn't begun is dropped."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
