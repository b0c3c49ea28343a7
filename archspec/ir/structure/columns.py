"""Columns: the values that one constant has in several blocks that are to be written as one.

[3, 3, ABSENT]                  constant: 3 serves for all three
[Choice("same", 1), 1, 1]       constant: 1 is one of the first block's spellings
[64, 128, 256]                  needs a parameter
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

ABSENT: Any = object()
"""A don't-care: it stands for a value that nothing depends on, so that any will do."""

Column = Sequence[Any]


@dataclass(frozen=True)
class Choice:
    """Ways to write a value that all mean the same here, the best first."""

    options: tuple[Any, ...]


def options_of(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def choice(options: Iterable[Any]) -> Any:
    """A `Choice`, or the option itself if there is only one."""
    listed = tuple(options)
    return listed[0] if len(listed) == 1 else Choice(listed)


def known(column: Column) -> list[Any]:
    return [value for value in column if value is not ABSENT]


def map_known(function: Callable[[Any], Any], column: Column) -> list[Any]:
    """The function of each value. What is `ABSENT` stays so."""
    return [value if value is ABSENT else function(value) for value in column]


def first_known(column: Column) -> Any:
    return next((value for value in column if value is not ABSENT), ABSENT)


def is_constant(column: Column) -> bool:
    """Whether one value serves for the whole column."""
    return first_known(column) is ABSENT or common(column) is not ABSENT


def common(column: Column) -> Any:
    """The value that serves for the whole column, or else `ABSENT`."""
    first = first_known(column)
    options: Sequence[Any] = options_of(first)
    for other in column:
        if other is not first and other is not ABSENT:
            options = [option for option in options if serves(option, other)]
            if not options:
                return ABSENT
    return choice(options)


def serves(argument: Any, value: Any) -> bool:
    """Whether writing `argument` gives `value`. 1 doesn't serve for `True`, nor for 1.0."""
    return value is ABSENT or any(
        type(option) is type(argument) and option == argument for option in options_of(value)
    )


def fits(arguments: Column, column: Column) -> bool:
    """Whether a parameter with these arguments gives the column."""
    return all(map(serves, arguments, column))
