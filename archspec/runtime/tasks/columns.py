"""Which of a table's columns hold the targets, and what kind of thing they hold."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from archspec.data.examples import CLASS_FOLDER, Part, recorded_columns
from archspec.data.table_examples import TARGET_NAMES, quoted
from archspec.data.tables import is_missing
from archspec.diagnostics.errors import ArchspecError
from archspec.runtime.tasks.base import Context

FLAGS = {"1": True, "1.0": True, "1,0": True, "true": True, "yes": True, "x": True}
FLAGS |= {"0": False, "0.0": False, "0,0": False, "false": False, "no": False, "": False}
"""How a column says that a sample has a label, or lacks it."""

CERTAIN_SEPARATORS, POSSIBLE_SEPARATORS = ";|", ", "
"""What may stand between several labels in a cell. Commas and spaces also occur within one."""

_LEAST_SAMPLES_A_CLASS, _FEW_CLASSES = 3, 10


def target_columns(part: Part, context: Context, *, wants_numbers: bool = False) -> tuple[str, ...]:
    """Those that were chosen, that the model was trained on, or that can only be meant."""
    columns, table = part.columns, f"`{part.place}`"
    if context.options.columns or part.layout != "table":
        return columns
    if not columns:
        raise ArchspecError(f"{table} has no column for the targets; name one with --column")
    recorded = recorded_columns(context.training, "columns")
    for known in recorded, context.labels:
        if known and set(known) <= set(columns):
            return known
    if context.is_trained and lacks_targets(part, recorded, context.labels):
        raise ArchspecError(
            f"the model was trained on {quoted(recorded)}, but {table} has {quoted(columns)}; if "
            "the targets are among those, name them with --column"
        )
    if len(columns) == 1:
        return columns
    named = [name for name in columns if name.lower() in TARGET_NAMES]
    if len(named) == 1:
        return (named[0],)
    if all(holds_flags(part, name) for name in columns):
        return columns
    numeric = tuple(name for name in columns if part.numbers(name) is not None)
    if numeric == columns and (wants_numbers or len(columns) == context.outputs):
        return columns
    if wants_numbers and len(numeric) == context.outputs:
        return numeric
    raise ArchspecError(
        f"in {table}, the targets may be in any of {quoted(columns)}; choose with --column, "
        "once for each"
    )


def lacks_targets(part: Part, expected: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether a table has neither the `expected` columns nor one that plainly holds targets.

    A competition's test table has other columns, such as each picture's width, and no targets.
    """
    if set(expected) <= {*part.columns, CLASS_FOLDER}:
        return not part.columns
    names = {label for label in labels if not label.isdecimal()}
    return not any(
        column.lower() in TARGET_NAMES or set(part.cells(column)) <= names
        for column in part.columns
    )


def require_columns(parts: Sequence[Part], columns: Sequence[str]) -> None:
    for part in parts:
        if absent := [name for name in columns if name not in part.columns]:
            raise ArchspecError(
                f"`{part.place}` lacks {quoted(absent)}, which `{parts[0].place}` has"
            )


def holds_flags(part: Part, column: str) -> bool:
    return all(cell.lower() in FLAGS for cell in set(part.cells(column)))


def holds_measurements(part: Part, column: str) -> bool:
    """Whether its cells are numbers that can't be classes: fractions, or nearly all different."""
    numbers = part.numbers(column) if part.layout == "table" else None
    if numbers is None:
        return False
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if (distinct % 1 != 0).any():
        return True
    is_counting = len(distinct) > 0 and np.ptp(distinct) < len(distinct) and distinct[0] <= 1
    most = max(len(numbers) / _LEAST_SAMPLES_A_CLASS, _FEW_CLASSES)
    return not is_counting and len(distinct) > most


def separator_in(cells: Sequence[str], candidates: str) -> str | None:
    """The first of these that separates labels, as is seen from a label in several sets.

    Names share words too, as `golden retriever` and `labrador retriever` do. So with a comma or a
    space, some label must also stand alone.
    """
    distinct = {cell for cell in cells if not is_missing(cell)}
    for separator in candidates:
        uses = Counter(label for cell in distinct for label in split_labels(cell, separator))
        shared = {label for label, count in uses.items() if count > 1}
        if shared and (separator in CERTAIN_SEPARATORS or not shared.isdisjoint(distinct)):
            return separator
    return None


def split_labels(cell: str, separator: str | None) -> list[str]:
    """The labels in a cell, which may be written as a Python list."""
    if is_missing(cell):
        return []
    if cell.startswith("[") and cell.endswith("]"):
        pieces = [piece.strip(" '\"") for piece in cell[1:-1].split(",")]
    else:
        pieces = cell.split(separator) if separator else [cell]
    return [piece.strip() for piece in pieces if piece.strip()]
