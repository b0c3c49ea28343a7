"""A table's rows as examples. Each names a file, or else holds a signal."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np

from archspec.data.examples import DataOptions, Example, Part
from archspec.data.files import Unreadable, files_under, is_sample, some_of
from archspec.data.tables import Row, Table, is_missing, is_number, numbers_in, read_table
from archspec.diagnostics.errors import ArchspecError
from archspec.support.names import UniqueNames

TARGET_NAMES = {"label", "labels", "class", "classes", "category", "target", "targets", "tags", "y"}
"""What a column of targets is commonly called."""

_INDEX_NAME = re.compile(r"id|idx|index|row|unnamed: \d+|")
_NUMBER_IN_A_NAME = re.compile(r"(?:(?<![^\s=(:_])-)?\d+(?:\.\d+)?")
_GROUP_NAME = "group"
_LEAST_SIGNAL = 4
"""Fewer numbered columns than this are taken for targets."""
_SAMPLED_ROWS = 200


class FileIndex:
    """The samples below a folder, to be found by any ending of their path, with or without suffix.

    Of namesakes, one in the `preferred` folders wins, and none in the `excluded` ones counts.
    """

    def __init__(self, root: Path, preferred: Sequence[Path] = (), excluded: Sequence[Path] = ()):
        self.root, self._preferred, self._excluded = root, preferred, excluded

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in filter(is_sample, files_under(self.root)):
            by_name[_folded(path.name)].append(path)
            by_name[_folded(path.stem)].append(path)
        return dict(by_name)

    def find(self, cell: str) -> list[Path]:
        """The files that a cell may mean."""
        written = PurePosixPath(cell.replace("\\", "/"))
        if is_sample(Path(written.name)) and _is_file(direct := self.root / written):
            return [direct]
        found = self._by_name.get(_folded(written.name), [])
        if not found and re.fullmatch(r"\d+\.0", cell):  # A spreadsheet's idea of a whole number.
            found = self._by_name.get(cell[:-2], [])
        if written.parent.name:
            folder = _folded(written.parent.name)
            return [path for path in found if _folded(path.parent.name) == folder] or found
        found = [x for x in found if not any(map(x.is_relative_to, self._excluded))]
        return [x for x in found if any(map(x.is_relative_to, self._preferred))] or found


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False


def table_part(path: Path, files: FileIndex, options: DataOptions) -> Part:
    """A table's examples, with the columns that may hold their targets."""
    table = read_table(path)
    names, rows = _named(table, files)
    columns = _Columns(table, names, rows)
    group = columns.given(options.group_column, "--group-column") or columns.called(_GROUP_NAME)
    chosen = [columns.given(name, "--column") or "" for name in options.columns]
    free = [name for name in names if name not in chosen]
    file = columns.given(options.file_column, "--file-column") or columns.of_files(free, files)
    candidates = [name for name in free if name != group]
    signal = [] if file else columns.of_signal(candidates, options.signal)
    others = [name for name in names if name not in {file, group, *signal}]
    targets = chosen or [name for name in others if not columns.is_index(name)]
    notes: list[str] = []
    sources = _files(columns, file, files, notes) if file else list(columns.signals(signal))
    cells = {name: columns.cells(name) for name in targets}
    groups = columns.cells(group) if group else [""] * len(rows)
    examples = [
        Example(
            _name_of(source, files.root, path, row),
            source,
            {name: column[index] for name, column in cells.items()},
            group="" if is_missing(groups[index]) else groups[index],
        )
        for index, (row, source) in enumerate(zip(rows, sources, strict=True))
        if source is not None
    ]
    part = Part(path, "table", examples, tuple(targets), table._replace(rows=[]), notes=notes)
    return part._replace(signal=tuple(signal)) if columns.has_header else part


def table_signals(path: Path, learned: Sequence[str] = ()) -> np.ndarray:
    """The signal in each row of a table. A model has `learned` from the columns of these names."""
    table = read_table(path)
    columns = _Columns(table, *_named(table, None))
    return columns.signals(columns.of_signal(columns.names, learned))


def _named(table: Table, files: FileIndex | None) -> tuple[list[str], list[Row]]:
    """The columns' names, and the rows below them. Without a header, columns are numbered."""
    first, *rest = table.rows
    is_counting = first.cells[-_LEAST_SIGNAL:] == _counted_to(first.cells[-1])
    has_data = sum(map(is_number, first.cells)) > len(first.cells) / 2 and not is_counting
    if has_data or (files and any(is_sample(Path(x)) and files.find(x) for x in first.cells)):
        return [str(number) for number in range(1, len(first.cells) + 1)], table.rows
    if not rest:
        raise Unreadable(table.path, "has no rows below its header")
    unique = UniqueNames(ignore_case=True)
    names = [unique.unique(cell, separator=".") for cell in first.cells]
    return names, [row for row in rest if row.cells != first.cells]


def _counted_to(last: str) -> list[str]:
    """How a header ends that numbers its columns, as pandas writes one."""
    if not last.isdecimal():
        return []
    return [str(int(last) - back) for back in reversed(range(_LEAST_SIGNAL))]


class _Columns:
    """Works out what each of a table's columns is for."""

    def __init__(self, table: Table, names: list[str], rows: list[Row]) -> None:
        self.table, self.names, self.rows = table, names, rows
        self._places = {name: place for place, name in enumerate(names)}
        self._by_folded_name = {name.casefold(): name for name in names}
        self.has_header = rows[0] is not table.rows[0]

    def cells(self, name: str) -> list[str]:
        place = self._places[name]
        return [row.cells[place] for row in self.rows]

    def called(self, name: str) -> str | None:
        return self._by_folded_name.get(name.casefold())

    def given(self, name: str | None, option: str) -> str | None:
        """The column that an option names."""
        if name is None or (found := self.called(name)):
            return name and found
        raise ArchspecError(
            f"{option} names `{name}`, but the columns of `{self.table.path}` are "
            f"{quoted(self.names)}"
        )

    def is_index(self, name: str) -> bool:
        return bool(_INDEX_NAME.fullmatch(name.lower())) and len(set(self.cells(name))) > 2

    def of_files(self, candidates: Sequence[str], files: FileIndex) -> str | None:
        """The column that names the most files."""
        sampled = self.rows[:: max(len(self.rows) // _SAMPLED_ROWS, 1)]
        series = set(_longest_series(candidates))
        found = {}
        for name in candidates:
            if name not in series and name.lower() not in TARGET_NAMES:
                cells = [row.cells[self._places[name]] for row in sampled]
                found[name] = [next(iter(files.find(cell)), None) for cell in cells]
        counts = {name: len(set(paths) - {None}) for name, paths in found.items()}
        most = max(counts.values(), default=0)
        if not most or (series and most < len(sampled) / 2):
            return None
        best = [name for name, count in counts.items() if count == most]
        # A column with suffixes is meant as files; numbers beside it match only by chance.
        best = [name for name in best if is_sample(Path(self.cells(name)[0]))] or best
        if any(found[name] != found[best[0]] for name in best):
            raise ArchspecError(
                f"in `{self.table.path}`, each of {quoted(best)} names files; "
                "choose one with --file-column"
            )
        return best[0]

    def of_signal(self, candidates: Sequence[str], learned: Sequence[str]) -> list[str]:
        """The columns of a signal: those that a model has `learned` from, or else the longest
        numbered series, or else the numbers that are no target."""
        found = [self.called(name) for name in learned]
        if self.has_header and any(found):
            if absent := [name for name, own in zip(learned, found, strict=True) if not own]:
                raise Unreadable(
                    self.table.path, f"lacks {quoted(absent)}, which the model was trained on"
                )
            return list(filter(None, found))
        if not self.has_header and len(candidates) > _LEAST_SIGNAL:
            is_chosen = len(candidates) < len(self.names)
            ends = [] if is_chosen else [candidates[0], candidates[-1]]
            labels = [name for name in ends if self._holds_labels(name)]
            return [name for name in candidates if name not in labels]
        if series := _longest_series(candidates):
            return series
        numeric = [name for name in candidates if is_number(self.cells(name)[0])]
        signal = [x for x in numeric if x.lower() not in TARGET_NAMES and not self.is_index(x)]
        if len(signal) < 2:
            example = f", and no file beside it is called `{self.rows[0].cells[0]}`"
            raise ArchspecError(
                f"no column of `{self.table.path}` names pictures or .npy files, and its rows hold "
                f"no signals. Its columns are {quoted(self.names)}{example}"
            )
        return signal

    def signals(self, names: Sequence[str]) -> np.ndarray:
        places = [self._places[name] for name in names]
        cells = [row.cells[place] for row in self.rows for place in places]
        values = numbers_in(cells, self.table)
        if values is None or np.isnan(values).any():
            at = next((index for index, cell in enumerate(cells) if not is_number(cell)), None)
            if at is None:
                raise Unreadable(self.table.path, "mixes decimal points and decimal commas")
            row, name = self.rows[at // len(names)], names[at % len(names)]
            problem = f"has `{cells[at]}`" if cells[at] else "has nothing"
            raise Unreadable(
                self.table.path,
                f"{problem} for `{name}` in line {row.line}, where a number belongs",
            )
        return values.astype(np.float32).reshape(len(self.rows), len(names))

    def _holds_labels(self, name: str) -> bool:
        cells = set(self.cells(name))
        numbers = numbers_in(list(cells), self.table)
        is_whole = numbers is None or bool((numbers % 1 == 0).all())
        return is_whole and 1 < len(cells) <= len(self.rows) / 2


def _longest_series(names: Sequence[str]) -> list[str]:
    """Columns whose names differ only in their numbers, such as `t0`, `t1` and so on.

    Several series of one length, such as `x0, y0, x1, y1`, are channels, and follow each other.
    """
    by_pattern = defaultdict(list)
    for name in names:
        if _NUMBER_IN_A_NAME.search(name):
            by_pattern[_NUMBER_IN_A_NAME.sub("#", name)].append(name)
    length = max(map(len, by_pattern.values()), default=0)
    if length < _LEAST_SIGNAL:
        return []
    longest = [series for series in by_pattern.values() if len(series) == length]
    return [name for series in longest for name in _in_order(series)]


def _in_order(series: list[str]) -> list[str]:
    """By their numbers, since sorting as text puts `t10` before `t2`. A spectrum may count down."""
    ascending = sorted(series, key=lambda name: list(map(float, _NUMBER_IN_A_NAME.findall(name))))
    return series if series == ascending[::-1] else ascending


def _files(columns: _Columns, name: str, files: FileIndex, notes: list[str]) -> list[Path | None]:
    """The file of each row, or None where there is none."""
    paths: list[Path | None] = []
    absent, table = [], columns.table.path
    for row, cell in zip(columns.rows, columns.cells(name), strict=True):
        found = files.find(cell)
        if len(found) > 1:
            raise ArchspecError(
                f"`{cell}` in line {row.line} of `{table}` may be `{found[0]}` or `{found[1]}`; "
                "write its folder and its suffix too"
            )
        paths.append(found[0] if found else None)
        if not found:
            absent.append(f"`{cell}` (line {row.line})")
    if len(absent) == len(paths):
        raise ArchspecError(f"no cell of the column `{name}` in `{table}` names a file beside it")
    if absent:
        notes.append(
            f"left out {len(absent):,} of the {len(paths):,} rows of `{table}`, whose files "
            f"aren't there: {some_of(absent)}"
        )
    return paths


def _name_of(source: Path | np.ndarray, root: Path, table: Path, row: Row) -> str:
    if not isinstance(source, Path):
        return f"{table.name}:{row.line}"
    return (source.relative_to(root) if source.is_relative_to(root) else source).as_posix()


def quoted(names: Sequence[str]) -> str:
    return some_of([f"`{name}`" for name in names], 12)
