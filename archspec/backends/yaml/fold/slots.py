"""Slots: the lines of a block, each of which stands for an instance in each of the block's calls.

    first call      conv    conv    -       conv
    second call     -       conv    se      conv
    slots           conv?   conv    se?     conv

A slot that some calls lack is optional, and gets an `if`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archspec.backends.yaml.instances import Instance
from archspec.ir.structure.columns import ABSENT

_WITHOUT_REPEAT = {"repeat": 1, "if": True, "carry": None}
"""The fields of a `repeat`, as they would be for a layer that has none."""


class Reference(NamedTuple):
    """What `from` names: a slot or a word such as `prev`, and perhaps one of its members."""

    target: "Slot | str"
    member: str = ""

    def __str__(self) -> str:
        name = self.target if isinstance(self.target, str) else self.target.name
        return f"{name}.{self.member}" if self.member else name


@dataclass(eq=False, slots=True)
class Slot:
    """One written layer. `instances` has one for each call, or None where the layer is off.

    `references` sets `sources` and `share`, `params` sets `fields`, and `naming` the rest.
    """

    instances: list[Instance | None]
    lists: list[list["Slot"]]
    sources: list[Reference] = field(default_factory=list)
    share: Reference | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    shows_name: bool = False

    @property
    def present(self) -> list[Instance]:
        return [instance for instance in self.instances if instance]

    @property
    def sample(self) -> Instance:
        """Its first instance, for what all of them have in common."""
        return next(instance for instance in self.instances if instance)

    @property
    def is_optional(self) -> bool:
        return None in self.instances

    @property
    def repeats(self) -> bool:
        return any("repeat" in instance.fields for instance in self.present)

    def column(self, name: str) -> list[Any]:
        """A field's value in each call."""
        missing = _WITHOUT_REPEAT.get(name, ABSENT)
        return [
            instance.fields.get(name, missing) if instance else ABSENT
            for instance in self.instances
        ]


def slots_of(instances: Sequence[Instance]) -> list[Slot]:
    """The slots of a single call's body."""
    return [
        Slot([instance], [slots_of(inner) for inner in instance.lists]) for instance in instances
    ]


def walk_slots(slots: Sequence[Slot]) -> Iterator[Slot]:
    """These slots and those in their containers."""
    for slot in slots:
        yield slot
        for inner in slot.lists:
            yield from walk_slots(inner)
