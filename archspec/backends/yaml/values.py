"""The values that a field can hold while a spec is being written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from archspec.ops.composite import COMPOSITES
from archspec.ops.fields import FieldSpec, field_specs
from archspec.ops.registry import BUILT_IN, operators

ABSENT: Any = object()
"""In place of a value that nothing depends on, so that any will do."""

Column = Sequence[Any]
"""One field's value in each of several layers that are to be written as one."""


@dataclass(frozen=True)
class Formula:
    text: str


CHANNELS = Formula("$in")


@dataclass(frozen=True)
class Choice:
    """Ways to write a value that all mean the same here, the best first."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
class Row:
    """A value for each repetition."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class Attached:
    """The layer under `norm`, `act` or `gate`."""

    kind: str
    fields: dict[str, Any]

    @property
    def is_word(self) -> bool:
        """Whether its type alone says it all, whatever `defaults` the file gets."""
        specs = specs_of(self.kind)
        plain = all(
            value == (specs[name].default if name in specs else False)
            for name, value in self.fields.items()
        )
        return plain and self.kind in BUILT_IN and BUILT_IN[self.kind].family == "activation"


def specs_of(kind: str) -> dict[str, FieldSpec]:
    return field_specs(BUILT_IN.get(kind) or COMPOSITES.get(kind) or operators()[kind])


def options_of(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def choice(options: Iterable[Any]) -> Any:
    listed = tuple(options)
    return listed[0] if len(listed) == 1 else Choice(listed)


def portable(value: Any) -> Any:
    """The best option that keeps its meaning when it is passed as an argument."""
    if not isinstance(value, Choice):
        return value
    return next(option for option in value.options if option not in (None, CHANNELS))


def known(column: Column) -> list[Any]:
    return [value for value in column if value is not ABSENT]


def is_constant(column: Column) -> bool:
    return not known(column) or common(column) is not ABSENT


def common(column: Column) -> Any:
    """The value that serves for the whole column, or else `ABSENT`."""
    first, *others = known(column) or [ABSENT]
    options: Sequence[Any] = options_of(first)
    for other in others:
        if other is not first:
            options = [option for option in options if option in options_of(other)]
        if not options:
            return ABSENT
    return choice(options)


def term(value: Any) -> str | None:
    """A value as part of an expression, if an expression can hold it."""
    match portable(value):
        case Formula(text):
            return f"({text})" if " if " in text else text
        case Attached(kind) as layer:
            return f"'{kind}'" if layer.is_word else None
        case str(word):
            return f"'{word}'" if word.isidentifier() else None
        case tuple(items):
            terms = [term(item) for item in items]
            return None if None in terms else f"[{', '.join(map(str, terms))}]"
        case bool() | int() | float() | None as atom:
            return atom_text(atom)
    return None


def atom_text(value: bool | int | float | None) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower()
