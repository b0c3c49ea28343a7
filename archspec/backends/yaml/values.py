"""The values that a field can hold while a spec is being written."""

from dataclasses import dataclass
from typing import Any

from archspec.ir.structure.columns import Choice
from archspec.ir.structure.parameters import Formula
from archspec.ir.structure.quantities import RATE, quantity_of
from archspec.ops.composite import COMPOSITES
from archspec.ops.fields import FieldSpec, field_specs
from archspec.ops.registry import BUILT_IN, operators

CHANNELS = Formula("$in")
RATE_NOISE = 1e-6
"""How far a chance that only training uses may move, so that a schedule can be a formula."""


@dataclass(frozen=True)
class Row:
    """A value for each repetition."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class SizedFormula:
    """A formula in the sizes of values. `{2}` in it stands for the name of the layer's input 2."""

    template: str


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


def is_rate(field: str) -> bool:
    """Whether a field, or the param that is named after it, is a chance of dropping."""
    return quantity_of(field) == RATE


def portable(value: Any) -> Any:
    """The best option that keeps its meaning when it is passed as an argument."""
    if not isinstance(value, Choice):
        return value
    return next(option for option in value.options if option not in (None, CHANNELS))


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
