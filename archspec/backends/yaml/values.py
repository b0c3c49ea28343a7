"""The values that a field can hold while a spec is being written.

Beside plain constants, those are the classes here, a `Formula` in params, and a `Choice` among
spellings that mean the same.
"""

from dataclasses import dataclass
from typing import Any

from archspec.ir.structure.columns import Choice
from archspec.ir.structure.parameters import Formula
from archspec.ir.structure.quantities import RATE, quantity_of
from archspec.ops.composite import COMPOSITES
from archspec.ops.fields import FieldSpec, field_specs
from archspec.ops.registry import BUILT_IN, operators

IN_CHANNELS = Formula("$in")
RATE_TOLERANCE = 1e-6
"""How far a drop rate may move, so that a schedule of them can be a formula."""


@dataclass(frozen=True)
class PerRepetition:
    """A value for each repetition of a `repeat`. It is written as a formula in `$i`."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class SizeFormula:
    """A formula in the sizes of values. `{2}` in it stands for the name of the layer's input 2."""

    template: str


@dataclass(frozen=True)
class Attached:
    """The layer under `norm`, `act` or `gate`."""

    kind: str
    fields: dict[str, Any]

    @property
    def is_bare_word(self) -> bool:
        """Whether its type alone says it all, as `relu` does, whatever `defaults` the file gets."""
        if self.kind not in BUILT_IN or BUILT_IN[self.kind].family != "activation":
            return False
        specs = specs_of(self.kind)
        for name, value in self.fields.items():
            default = specs[name].default if name in specs else False
            if value != default:
                return False
        return True


def specs_of(kind: str) -> dict[str, FieldSpec]:
    """The fields of a layer type, by their written names."""
    return field_specs(BUILT_IN.get(kind) or COMPOSITES.get(kind) or operators()[kind])


def is_rate(field: str) -> bool:
    """Whether a field, or the param that is named after it, is a drop rate."""
    return quantity_of(field) == RATE


def as_argument(value: Any) -> Any:
    """A value's best spelling that keeps its meaning at a call, which `$in` and `none` don't."""
    if not isinstance(value, Choice):
        return value
    return next(option for option in value.options if option not in (None, IN_CHANNELS))


def expression_text(value: Any) -> str | None:
    """A value as part of an expression, or None if an expression can't hold it."""
    match as_argument(value):
        case Formula(text):
            return f"({text})" if " if " in text else text
        case Attached(kind) as layer:
            return f"'{kind}'" if layer.is_bare_word else None
        case str(word):
            return f"'{word}'" if word.isidentifier() else None
        case tuple(items):
            texts = [expression_text(item) for item in items]
            return None if None in texts else f"[{', '.join(map(str, texts))}]"
        case bool() | int() | float() | None as scalar:
            return scalar_text(scalar)
    return None


def scalar_text(value: bool | int | float | None) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower()


def whole_if_exact(value: float) -> int | float:
    """2 for 2.0. A spec writes both as 2, so they must count as one value."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
