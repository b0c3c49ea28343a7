"""A data set as it lies on disk: its examples with their annotations, before any is decoded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from archspec.data.tables import Table, numbers_in

Layout = Literal["classes", "table", "masks", "targets", "samples"]
"""Class folders; a table; `images/` with `masks/`, or with `targets/`; or samples alone."""

CLASS_FOLDER = "class folder"
"""The column that class folders stand for."""


class Example(NamedTuple):
    """One sample: a file, or the numbers of a table's row.

    `cells` are its annotations by column, and `partner` is its mask or its target. Examples of one
    `group` stay on one side of a split.
    """

    name: str
    source: Path | np.ndarray
    cells: Mapping[str, str] = {}
    partner: Path | None = None
    group: str = ""


class Part(NamedTuple):
    """The examples in one folder or table. `columns` are those that may hold the targets.

    `strays` are files that are no samples, and `notes` tell what else was left out. `signal` names
    the columns that make a row's signal, if the table has a header.
    """

    place: Path
    layout: Layout
    examples: list[Example]
    columns: tuple[str, ...] = ()
    table: Table | None = None
    strays: Sequence[Path] = ()
    notes: Sequence[str] = ()
    signal: tuple[str, ...] = ()

    @property
    def has_labels(self) -> bool:
        return bool(self.columns) or self.layout in ("masks", "targets")

    def cells(self, column: str) -> list[str]:
        return [example.cells[column] for example in self.examples]

    def numbers(self, column: str) -> np.ndarray | None:
        """A column's numbers with NaN for the missing, or None if it holds other text."""
        return numbers_in(self.cells(column), self.table or Table(self.place, [], ","))


class DataOptions(NamedTuple):
    """What a user says where the data doesn't: which columns hold what, and what masks mean.

    `signal` names the columns from which a model has learned, in their order.
    """

    columns: Sequence[str] = ()
    file_column: str | None = None
    group_column: str | None = None
    masks: str | None = None
    signal: Sequence[str] = ()


def recorded_columns(training: Mapping[str, object] | None, role: str) -> tuple[str, ...]:
    """The names that a model's record of its training has under `columns` or `signal`."""
    names = (training or {}).get(role)
    return tuple(map(str, names)) if isinstance(names, list) else ()
