"""Laying the bodies of several calls over each other, so that one list can stand for all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from archspec.analysis.alignment import aligned
from archspec.backends.yaml.entries import Entry, Naming, walk
from archspec.backends.yaml.values import ABSENT, is_constant, options_of
from archspec.ir.graph import Node

_LONGEST_ALIGNED = 60


class Reference(NamedTuple):
    """What `from` names: a slot or a word, and perhaps one of its members."""

    target: "Slot | str"
    member: str = ""


@dataclass(eq=False, slots=True)
class Slot:
    """One written layer. `entries` has its entry in each call, or None where it is switched off."""

    entries: list[Entry | None]
    lists: list[list["Slot"]]
    sources: list[Reference] = field(default_factory=list)
    share: Reference | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    shows_name: bool = False

    @property
    def present(self) -> list[Entry]:
        return [entry for entry in self.entries if entry]

    @property
    def sample(self) -> Entry:
        return next(entry for entry in self.entries if entry)

    def column(self, name: str) -> list[Any]:
        return [entry.fields.get(name, ABSENT) if entry else ABSENT for entry in self.entries]


def slots_of(entries: Sequence[Entry]) -> list[Slot]:
    return [Slot([entry], [slots_of(inner) for inner in entry.lists]) for entry in entries]


def every(slots: Sequence[Slot]) -> Iterator[Slot]:
    for slot in slots:
        yield slot
        for inner in slot.lists:
            yield from every(inner)


def key_of(entry: Entry, naming: Naming) -> tuple[object, ...]:
    """What two entries must have in common to be written as one."""
    counts = naming is not Naming.FREE and entry.has_weights
    name = entry.name if counts else None
    return entry.kind, name, "repeat" in entry.fields, len(entry.inputs), bool(entry.share)


def skeleton(call: Entry, naming: Naming) -> tuple[object, ...]:
    """Equal for calls whose bodies differ only in the values of fields."""
    places: dict[Node, object] = {x: place for place, x in enumerate(call.inputs)}
    numbers = count()

    def described(entries: Sequence[Entry]) -> Iterator[object]:
        for entry in entries:
            reads = tuple(places[x] for x in (*entry.inputs, *entry.share))
            inner = tuple(tuple(described(each)) for each in entry.lists)
            yield key_of(entry, naming), entry.is_depthwise, reads, inner
            number = next(numbers)
            for member, value in (*entry.members.items(), ("", entry.value)):
                places[value] = number, member

    body = tuple(described(call.lists[0]))
    return call.label, len(call.inputs), body, tuple(places[value] for value in call.outputs)


def spread(slots: Sequence[Slot], groups: Sequence[Sequence[Entry]]) -> None:
    """Slots made for the first call of each group get the entries of all the group's calls."""
    alike: dict[Entry | None, Sequence[Entry]] = {}
    for calls in groups:
        for entries in zip(*(walk(call.lists[0]) for call in calls), strict=True):
            alike[entries[0]] = entries
    for slot in every(slots):
        slot.entries = [
            entry
            for first, calls in zip(slot.entries, groups, strict=True)
            for entry in alike.get(first, [None] * len(calls))
        ]


class Overlay:
    """Merges the slots of `width` calls with one more's. What only one side has is optional."""

    def __init__(self, width: int, naming: Naming) -> None:
        self.shared = 0
        self.is_either_or = False
        """At some place each side has weights of its own, as two designs would."""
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
            elif (single := our or their) and single.sample.has_weights:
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
        slot = Slot(our.entries + their.entries, [self.merge(a or [], b or []) for a, b in pairs])
        if our.sample.kind == "residual" and slot.lists[1]:
            # A listed shortcut that is all switched off is the identity, and can be nothing else.
            words = [options_of(word) for word in slot.column("shortcut") if word is not ABSENT]
            self.is_possible &= all("identity" in options for options in words)
        return slot

    def _one(self, our: Slot | None, their: Slot | None) -> Slot:
        if our:
            lists = [[self._one(slot, None) for slot in inner] for inner in our.lists]
            return Slot([*our.entries, None], lists)
        assert their
        lists = [[self._one(None, slot) for slot in inner] for inner in their.lists]
        return Slot([*[None] * self._width, *their.entries], lists)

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
