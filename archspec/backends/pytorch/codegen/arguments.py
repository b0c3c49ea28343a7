"""The parameters of a generated class: the constants that differ between its instances.

    nn.Conv2d(64, 256, 1)           def __init__(self, in_channels):
    nn.Conv2d(128, 512, 1)              self.conv = nn.Conv2d(in_channels, in_channels * 4, 1)

`ir.structure.parameters` infers them, as it does for the YAML writer. This is their Python syntax.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from archspec.backends.pytorch.codegen.text import Identifiers, Symbol, Text, flat, literal
from archspec.ir.structure.columns import ABSENT, Column, first_known, is_constant
from archspec.ir.structure.parameters import Formula, Parameters

_LONGEST_ITEMISED = 24
_OPERAND = re.compile(r"\w+(?= [-+*/]|\[)")


class Arguments(Parameters):
    """The parameters of one `__init__`. `declared` are the input's channels and the block's own."""

    rate_noise = 1e-12

    def __init__(self, declared: Mapping[str, Column], taken: Iterable[str]) -> None:
        numbers = _itemised(declared)
        super().__init__({name: x for name, x in numbers.items() if not is_constant(x)})
        self._names = Identifiers(taken)
        self._operands: set[str] = set()

    def new_name(self, hints: Sequence[str]) -> str:
        return self._names.new(*hints)

    def term(self, value: Any) -> str:
        return flat(literal(value))

    def item(self, sequence: Any) -> Any:
        listed = literal(sequence)
        if isinstance(listed, str):
            return Formula(f"{listed}[i]")
        return listed._replace(closing=f"{listed.closing}[i]")

    def fill(self, column: Column, hints: Sequence[str]) -> Text:
        """The expression that has these values. `hints` are names for a new argument."""
        return self._text(self.value(column, hints))

    def fill_by_index(self, rows: Sequence[Column], hints: Sequence[str]) -> Text:
        """An expression in `i`. `rows` has for each instance the value in each repetition."""
        value = self.by_index(rows, hints)
        return self._text(value) if isinstance(value, Formula) else value

    def flag(self, present: Column, name: str, constructors: Sequence[Text]) -> str:
        """The condition under which optional layers are built, given where they are `present`.

        It tests an argument that their `constructors` read, or else a new one, `has_NAME`.
        """
        read = set(re.findall(r"\w+(?![\w=])", " ".join(map(flat, constructors))))
        test = self.condition(present, [each for each in self.recent() if each in read])
        return (test or self.add(present, [f"has_{name}"])).text

    def ordered(self) -> dict[str, Column]:
        """Each argument's values: the declared ones first, and last those that may be left out."""
        columns = {name: self.columns[name] for name in [*self.adopted, *self.columns]}
        for name in self._operands.intersection(columns):  # Arithmetic needs some number.
            filler = first_known(columns[name])
            columns[name] = [filler if value is ABSENT else value for value in columns[name]]
        return dict(sorted(columns.items(), key=lambda pair: ABSENT in pair[1]))

    def signature(self) -> list[str]:
        """Each as `__init__` declares it. One that some instance lacks has a default."""
        parameters = []
        for name, column in self.ordered().items():
            default = " = None" if ABSENT in column else ""
            parameters.append(f"{name}: {_annotation(column)}{default}")
        return parameters

    def _text(self, value: Any) -> Text:
        if isinstance(value, Formula):
            self._operands.update(_OPERAND.findall(value.text))
        return literal(value)


def _itemised(declared: Mapping[str, Column]) -> dict[str, Column]:
    """The params that are numbers, and the items of those that are short lists of numbers."""
    columns = {}
    for name, column in declared.items():
        columns[name] = column
        lengths = {len(row) if type(row) is tuple else 0 for row in column}
        if len(lengths) == 1 and 0 < min(lengths) <= _LONGEST_ITEMISED:
            columns |= {f"{name}_{i}": items for i, items in enumerate(zip(*column, strict=True))}
    return {
        name: column
        for name, column in columns.items()
        if all(type(value) in (bool, int, float) for value in column)
    }


def _annotation(column: Column) -> str:
    """The type of a parameter that takes these values."""
    names = {Symbol: "type", type(None): "None", type(ABSENT): "None"}
    kinds = {names.get(type(value), type(value).__name__) for value in column}
    if "float" in kinds:
        kinds.discard("int")
    return " | ".join(sorted(kinds, key=lambda kind: (kind == "None", kind)))
