"""Doing something again whenever a file that it read is saved.

The files are few, so their status is polled. Unlike events, that follows a file that is replaced
by renaming, that doesn't exist yet, or that is reached through a link or a network mount.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

_PAUSE = 0.03
_RENAMING_PAUSE = 0.25

T = TypeVar("T")
_Stamps = dict[Path, tuple[int, ...] | None]


def on_every_save(read: Callable[[], T], files_of: Callable[[T], Iterable[Path]]) -> Iterator[T]:
    """What `read` gives now, and again after each change to the files that it then came from."""
    paths: set[Path] = set()
    while True:
        # Stamps come before reading, so that a save in between isn't missed.
        stamps = _stamps(paths)
        result = read()
        paths = set(files_of(result))
        if paths <= stamps.keys():
            yield result
            _await_change({path: stamps[path] for path in paths})


def _await_change(old: _Stamps) -> None:
    """Returns once the files have changed and come to rest: a save can take several steps."""
    before = old
    while True:
        is_gone = any(old[path] and not before[path] for path in old)
        time.sleep(_RENAMING_PAUSE if is_gone else _PAUSE)
        now = _stamps(old)
        if now == before != old:
            return
        before = now


def _stamps(paths: Iterable[Path]) -> _Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
