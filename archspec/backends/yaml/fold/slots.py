"""Laying the bodies of several calls over each other, so that one list can stand for all.

    first call      conv    conv    -       conv
    second call     -       conv    se      conv
    slots           conv?   conv    se?     conv

A slot that some calls lack is optional, and gets an `if`.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archspec.analysis.alignment import aligned
from archspec.backends.yaml.instances import Instance, Naming, walk
from archspec.ir.structure.columns import ABSENT, is_constant, options_of
from archspec.ir.structure.likeness import Operation, signature

_LONGEST_ALIGNED = 60
_UNREPEATED = {"repeat": 1, "if": True, "carry": None}


class Reference(NamedTuple):
    """What `from` names: a slot or a word, and perhaps one of its members."""

    target: "Slot | str"
    member: str = ""

    def __str__(self) -> str:
        name = self.target if isinstance(self.target, str) else self.target.name
        return f"{name}.{self.member}" if self.member else name


@dataclass(eq=False, slots=True)
class Slot:
    """One written layer. `instances` has one for each call, or None where it is off."""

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
        return next(instance for instance in self.instances if instance)

    @property
    def repeats(self) -> bool:
        return any("repeat" in instance.fields for instance in self.present)

    def column(self, name: str) -> list[Any]:
        missing = _UNREPEATED.get(name, ABSENT)
        return [
            instance.fields.get(name, missing) if instance else ABSENT
            for instance in self.instances
        ]


def slots_of(instances: Sequence[Instance]) -> list[Slot]:
    return [
        Slot([instance], [slots_of(inner) for inner in instance.lists]) for instance in instances
    ]


def every(slots: Sequence[Slot]) -> Iterator[Slot]:
    for slot in slots:
        yield slot
        for inner in slot.lists:
            yield from every(inner)


def key_of(instance: Instance, naming: Naming) -> tuple[object, ...]:
    """What two instances must have in common to be written as one."""
    counts = naming is not Naming.FREE and instance.has_weights
    name = instance.name if counts else None
    reading = len(instance.inputs), instance.roles, instance.formulas, instance.operands
    wiring = reading, instance.is_plural, bool(instance.share), instance.fields.get("share")
    # Where names are free, a single layer can be a repeat of one.
    repeats = "repeat" in instance.fields and naming is not Naming.FREE
    return instance.kind, name, repeats, wiring


def call_signature(call: Instance, naming: Naming) -> Hashable:
    """Equal for calls whose bodies differ only in the values of fields."""

    def step(each: Instance) -> Operation:
        lists = tuple(map(len, each.lists))
        kind = (
            key_of(each, naming),
            each.is_depthwise,
            bool(each.projection),
            lists,
            tuple(each.members),
        )
        return Operation(kind, (*each.inputs, *each.share), (*each.members.values(), each.value))

    return call.label, signature(map(step, walk(call.lists[0])), call.inputs, call.outputs)


def spread(slots: Sequence[Slot], groups: Sequence[Sequence[Instance]]) -> None:
    """Slots made for the first call of each group get the instances of all the group's calls."""
    alike: dict[Instance | None, Sequence[Instance]] = {}
    for calls in groups:
        for instances in zip(*(walk(call.lists[0]) for call in calls), strict=True):
            alike[instances[0]] = instances
    for slot in every(slots):
        slot.instances = [
            instance
            for first, calls in zip(slot.instances, groups, strict=True)
            for instance in alike.get(first, [None] * len(calls))
        ]


class Overlay:
    """The slots of `width` calls merged with one more's. What only one side has is optional."""

    def __init__(self, width: int, naming: Naming) -> None:
        self.shared = 0
        self.is_either_or = False
        """At some place each side has weights or a merge of its own, as two designs would."""
        self.is_possible = True
        self._width = width
        self._naming = naming

    def merge(self, ours: Sequence[Slot], theirs: Sequence[Slot]) -> list[Slot]:
        if max(len(ours), len(theirs)) > _LONGEST_ALIGNED:
            self.is_possible = False
            return []
        merged = []
        gap: set[bool] = set()
        for our, their in aligned(ours, theirs, self._likeness):
            if our and their:
                self.shared += 1
                gap.clear()
            elif (single := our or their) and (
                single.sample.has_weights or single.sample.inputs[1:]
            ):
                gap.add(single is our)
                self.is_either_or |= len(gap) == 2
            merged.append(self._both(our, their) if our and their else self._one(our, their))
        names = [
            slot.sample.name for slot in merged if slot.sample.has_weights and slot.sample.name
        ]
        self.is_possible &= self._naming is Naming.FREE or len(set(names)) == len(names)
        return merged

    def _both(self, our: Slot, their: Slot) -> Slot:
        pairs: Sequence[tuple[list[Slot] | None, list[Slot] | None]]
        if our.sample.kind == "parallel":
            pairs = aligned(our.lists, their.lists, self._branch_likeness)
        else:
            pairs = list(zip(our.lists, their.lists, strict=True))
        slot = Slot(
            our.instances + their.instances, [self.merge(a or [], b or []) for a, b in pairs]
        )
        if our.sample.kind == "residual" and slot.lists[1]:
            # A listed shortcut that is all switched off is the identity, and can be nothing else.
            words = [options_of(word) for word in slot.column("shortcut") if word is not ABSENT]
            self.is_possible &= all("identity" in options for options in words)
        return slot

    def _one(self, our: Slot | None, their: Slot | None) -> Slot:
        if our:
            lists = [[self._one(slot, None) for slot in inner] for inner in our.lists]
            return Slot([*our.instances, None], lists)
        assert their
        lists = [[self._one(None, slot) for slot in inner] for inner in their.lists]
        return Slot([*[None] * self._width, *their.instances], lists)

    def _likeness(self, our: Slot, their: Slot) -> float:
        a, b = our.sample, their.sample
        if key_of(a, self._naming) != key_of(b, self._naming):
            return 0
        if a.name != b.name and a.is_depthwise != b.is_depthwise:
            return 0
        agreeing = [is_constant([value, b.fields.get(name)]) for name, value in a.fields.items()]
        return 1 + (a.name == b.name) + sum(agreeing) / (len(agreeing) or 1)

    def _branch_likeness(self, ours: list[Slot], theirs: list[Slot]) -> float:
        a, b = ({key_of(slot.sample, self._naming) for slot in side} for side in (ours, theirs))
        return 0.1 + len(a & b)
