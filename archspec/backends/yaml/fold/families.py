"""Deciding which calls become one block.

Calls whose bodies differ only in the values of fields have one signature, and form a *group*.
Groups with one label that differ in a few layers form a *family*, whose block switches those layers
with `if`:

    groups      [conv conv] [conv conv]     [conv se conv]
    family      conv se? conv
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from archspec.backends.yaml.fold.merging import SlotMerger, merge_key
from archspec.backends.yaml.fold.ports import wire_block
from archspec.backends.yaml.fold.references import WiringError
from archspec.backends.yaml.fold.slots import Slot, slots_of, walk_slots
from archspec.backends.yaml.inlining import has_generic_label
from archspec.backends.yaml.instances import Instance, walk
from archspec.backends.yaml.names import Naming
from archspec.ir.structure.likeness import Operation, signature

_MOST_OPTIONAL = 5
_MATCHES_FOR_ALTERNATIVES = 10
"""How many matching layers make up for a choice between two others."""
_CANDIDATES = 6
"""How many of the latest families with its label a group is tried against."""


@dataclass
class Family:
    """The groups of calls of one block. `slots` are the merged bodies of their first calls."""

    groups: list[list[Instance]]
    slots: list[Slot]

    @property
    def calls(self) -> list[Instance]:
        return [call for group in self.groups for call in group]

    def slots_of_all_calls(self) -> list[Slot]:
        """Extend the slots from an instance for each group to one for each call, and give them."""
        counterparts: dict[Instance, Sequence[Instance]] = {}
        for group in self.groups:
            for instances in zip(*(walk(call.lists[0]) for call in group), strict=True):
                counterparts[instances[0]] = instances
        for slot in walk_slots(self.slots):
            extended: list[Instance | None] = []
            for instance, group in zip(slot.instances, self.groups, strict=True):
                extended += counterparts[instance] if instance else [None] * len(group)
            slot.instances = extended
        return self.slots


def families_of(calls: Sequence[Instance], naming: Naming) -> list[Family]:
    """Partition calls into families, greedily and in order."""
    groups: dict[Hashable, list[Instance]] = defaultdict(list)
    for call in calls:
        groups[_call_signature(call, naming)].append(call)
    by_label: dict[Hashable, list[Family]] = defaultdict(list)
    families = []
    for group in groups.values():
        first = group[0]
        candidates = by_label[first.label, len(first.inputs), len(first.outputs)]
        for family in candidates[-_CANDIDATES:]:
            slots = _merged_slots(family, group, naming)
            if slots is not None:
                family.groups.append(group)
                family.slots = slots
                break
        else:
            family = Family([group], slots_of(first.lists[0]))
            candidates.append(family)
            families.append(family)
    return families


def _call_signature(call: Instance, naming: Naming) -> Hashable:
    """A key that is equal for calls whose bodies differ only in the values of fields."""
    steps = []
    for instance in walk(call.lists[0]):
        kind = (
            merge_key(instance, naming),
            instance.is_depthwise,
            bool(instance.projection),
            tuple(map(len, instance.lists)),
            tuple(instance.members),
        )
        reads = (*instance.inputs, *instance.share)
        steps.append(Operation(kind, reads, (*instance.members.values(), instance.value)))
    return call.label, signature(steps, call.inputs, call.outputs)


def _merged_slots(family: Family, group: list[Instance], naming: Naming) -> list[Slot] | None:
    """The family's slots with the group's, if a few `if`s make up the difference."""
    call = group[0]
    merger = SlotMerger(len(family.groups), naming)
    slots = merger.merge(family.slots, slots_of(call.lists[0]))
    if not merger.is_possible or not _is_worth_merging(merger, _count_ifs(slots), group, naming):
        return None
    try:
        wire_block(slots, [*(each[0] for each in family.groups), call])
    except WiringError:
        return None
    return slots


def _is_worth_merging(merger: SlotMerger, ifs: int, group: list[Instance], naming: Naming) -> bool:
    is_generic = has_generic_label(group[0])
    # Repetitions keep their numbers only if they are calls of one block.
    if any(call.index is not None for call in group):
        is_one_design = not is_generic and not merger.has_alternatives and ifs <= _MOST_OPTIONAL
        if naming is Naming.EXACT or is_one_design:
            return True
    if merger.has_alternatives and merger.matches < _MATCHES_FOR_ALTERNATIVES:
        return False
    matches_per_if = 2 if is_generic else 1
    return ifs <= min(_MOST_OPTIONAL, merger.matches // matches_per_if)


def _count_ifs(slots: Sequence[Slot]) -> int:
    """How many slots are optional, without those inside one that is."""
    count = 0
    for slot in slots:
        count += 1 if slot.is_optional else sum(map(_count_ifs, slot.lists))
    return count
