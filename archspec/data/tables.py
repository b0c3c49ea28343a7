"""Tables as spreadsheets save them: their cells, and the numbers in those."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from archspec.data.files import Unreadable

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",;\t|"
_SAMPLED_LINES = 50
_NOT_GIVEN = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—"}
_NUMBER = (
    r"[+-]?(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+|(?={point}\d))(?:{point}\d*)?(?:[eE][+-]?\d+)?"
)
_WITH_POINT = re.compile(_NUMBER.format(group=r"[,\s'’]", point=r"\."))
_WITH_COMMA = re.compile(_NUMBER.format(group=r"[.\s'’]", point=","))


class Row(NamedTuple):
    """`line` counts from 1, as editors do."""

    line: int
    cells: list[str]


class Table(NamedTuple):
    """Rows of equal length. The first may be a header, which only the cells' meaning can tell."""

    path: Path
    rows: list[Row]
    delimiter: str


def read_table(path: Path) -> Table:
    """The rows without titles above them, empty rows and columns, or spaces around cells."""
    try:
        decoded = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    except OSError as error:
        raise Unreadable(path, f"can't be read: {error.strerror}") from None
    if decoded is None or "\0" in (text := str(decoded)):
        raise Unreadable(path, "isn't a table as text; save it as CSV in UTF-8")
    try:
        delimiter = max(_DELIMITERS, key=lambda each: _regularity(text, each))
        rows = _rows(text, delimiter)
    except csv.Error as error:
        raise Unreadable(path, f"isn't a well-formed table: {error}") from None
    if not rows:
        raise Unreadable(path, "is empty")
    return Table(path, _rectangular(path, _without_titles(rows)), delimiter)


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(Row(reader.line_num, cells))
        if len(rows) == most:
            break
    return rows


def _regularity(text: str, delimiter: str) -> tuple[int, bool]:
    """How many of the first rows this delimiter splits alike. Commas may be decimal, so they lose
    a tie."""
    widths = Counter(len(row.cells) for row in _rows(text, delimiter, _SAMPLED_LINES))
    del widths[1]
    return max(widths.values(), default=0), delimiter != ","


def _without_titles(rows: list[Row]) -> list[Row]:
    """A title, a comment or Excel's `sep=;` fills fewer cells than the first row of the table."""
    filled = [sum(map(bool, row.cells)) for row in rows[:_SAMPLED_LINES]]
    usual = max(Counter(filled).most_common(1)[0][0], min(max(filled), 2))
    start = next(index for index, count in enumerate(filled) if count >= usual)
    # A header may lack one name, above an index; no title is nearly as wide as a wide table.
    if start and filled[start - 1] == usual - 1 and not rows[start - 1].cells[0]:
        start -= 1
    return rows[start:]


def _rectangular(path: Path, rows: list[Row]) -> list[Row]:
    width = len(rows[0].cells)
    for row in rows:
        if any(row.cells[width:]):
            raise Unreadable(
                path,
                f"has {len(row.cells)} cells in line {row.line}, but {width} in line "
                f"{rows[0].line}; put quotes around a cell that holds the delimiter",
            )
        row.cells.extend([""] * (width - len(row.cells)))
    used = [index for index in range(width) if any(row.cells[index] for row in rows)]
    return [Row(row.line, [row.cells[index] for index in used]) for row in rows]


def is_missing(cell: str) -> bool:
    return cell.lower() in _NOT_GIVEN


def is_number(cell: str) -> bool:
    cell = cell.replace("−", "-")
    return bool(_WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell))


def numbers_in(cells: Sequence[str], table: Table) -> np.ndarray | None:
    """The numbers in cells that are written alike, with NaN where one is missing, or else None.

    The cells together decide between a decimal point and a decimal comma.
    """
    if table.delimiter != ";":
        with suppress(ValueError):
            if not np.isinf(plain := np.array(cells, np.float64)).any():
                return plain
    given = {cell: cell.replace("−", "-") for cell in set(cells) if not is_missing(cell)}
    has_point = all(map(_WITH_POINT.fullmatch, given.values()))
    has_comma = all(map(_WITH_COMMA.fullmatch, given.values()))
    if not (has_point or has_comma):
        return None
    if has_point and has_comma:
        # Only spreadsheets that separate cells by semicolons group digits by points.
        marks = ",." if table.delimiter == ";" else ","
        if unclear := next((x for x in cells if any(mark in x for mark in marks)), None):
            raise Unreadable(
                table.path,
                f"has numbers such as `{unclear}`, whose mark may be decimal or may group "
                "thousands; save them without grouping, or with another number of decimals",
            )
    point = "." if has_point else ","
    values = {
        cell: float(re.sub(rf"[^\d{point}eE+-]", "", text).replace(point, "."))
        for cell, text in given.items()
    }
    return np.array([values.get(cell, np.nan) for cell in cells])
