"""Between offsets in a text, which count characters, and an editor's lines and columns."""

from bisect import bisect_right
from itertools import accumulate

from lsprotocol.types import Position, Range
from pygls.workspace import PositionCodec

from archspec.diagnostics.source import Source, Span


class Positions:
    """Columns count the units that the editor asked for: UTF-16's, unless it prefers others.

    Lines are `Source`'s, since pygls also breaks them where editors don't, as at U+2028.
    """

    def __init__(self, codec: PositionCodec) -> None:
        self._units = codec.client_num_units

    def position(self, source: Source, offset: int) -> Position:
        line, column = source.locate(offset)
        return Position(line - 1, self._units(source.lines[line - 1][: column - 1]))

    def range(self, span: Span) -> Range:
        return Range(self.position(span.source, span.start), self.position(span.source, span.end))

    def offset(self, source: Source, position: Position) -> int:
        """A position past the end of its line, or of the text, stands for that end."""
        if position.line >= len(source.lines):
            return len(source.text)
        ends = list(accumulate(map(self._units, source.lines[position.line].rstrip("\r\n"))))
        return sum(map(len, source.lines[: position.line])) + bisect_right(ends, position.character)

    def span(self, source: Source, range: Range) -> Span:
        return Span(source, self.offset(source, range.start), self.offset(source, range.end))


def line_around(source: Source, offset: int) -> Span:
    """The line that holds an offset, without its ending."""
    line, column = source.locate(offset)
    start = offset - column + 1
    return Span(source, start, start + len(source.lines[line - 1].rstrip("\r\n")))
