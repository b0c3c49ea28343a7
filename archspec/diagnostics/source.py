"""Spec files and places in them."""

import re
from bisect import bisect_right
from copy import copy
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

_SURROGATE = re.compile("[\ud800-\udfff]")


class Source:
    """A decoded file. `name` is how messages call it, and `stem` names its network by default.

    A spec given as a dict or as text has no `path`. One that comes with archspec `is_bundled`.
    """

    is_bundled = False

    def __init__(self, name: str, text: str, path: Path | None = None) -> None:
        # A file's name need not be valid Unicode, but this one is written into other files.
        self.name = _SURROGATE.sub("\ufffd", name)
        self.text = text
        self.path = path
        self.stem = _SURROGATE.sub("_", path.stem) if path else "model"

    def with_text(self, text: str) -> "Source":
        """The same file after an edit."""
        edited = copy(self)
        vars(edited).pop("lines", None)
        vars(edited).pop("_line_starts", None)
        edited.text = text
        return edited

    @cached_property
    def lines(self) -> list[str]:
        """The lines with their endings. Unlike `splitlines`, this breaks only where editors do."""
        unified = self.text.replace("\r\n", " \n").replace("\r", "\n")
        ends = accumulate(len(line) + 1 for line in unified.split("\n"))
        start = 0
        return [self.text[start : (start := end)] for end in ends]

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate(map(len, self.lines[:-1]), initial=0))

    def locate(self, offset: int) -> tuple[int, int]:
        """The line and the column of a character, both from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1


class Span(NamedTuple):
    """The characters of a file from `start` up to `end`."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.locate(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.locate(self.start)[1]

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]
