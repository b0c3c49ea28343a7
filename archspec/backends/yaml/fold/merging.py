"""Merging one more call's body into a block's slots, by sequence alignment.

    slots           conv    conv            conv
    new call                conv    se      conv
    merged          conv?   conv    se?     conv

Layers that are aligned become one slot. What only one side has becomes optional.
"""

from collections.abc import Hashable, Sequence

from archspec.analysis.alignment import aligned
from archspec.backends.yaml.fold.slots import Slot
from archspec.backends.yaml.instances import Instance
from archspec.backends.yaml.names import Naming
from archspec.ir.structure.columns import ABSENT, is_constant, options_of

_LONGEST_ALIGNED = 60


def merge_key(instance: Instance, naming: Naming) -> Hashable:
    """What two instances must have in common to be written as one line."""
    keeps_names = naming is not Naming.FREE
    return (
        instance.kind,
        instance.name if keeps_names and instance.has_weights else None,
        # Where names are free, a single layer can be a repeat of one.
        keeps_names and "repeat" in instance.fields,
        len(instance.inputs),
        instance.input_fields,
        instance.size_formulas,
        instance.operand_counts,
        instance.is_multi_valued,
        bool(instance.share),
        instance.fields.get("share"),
    )


class SlotMerger:
    """Merges the slots of `calls` calls with those of one more, and notes how well they fit."""

    def __init__(self, calls: int, naming: Naming) -> None:
        self.matches = 0
        """How many layers both sides have."""
        self.has_alternatives = False
        """At some place each side has weights or a merge of its own, as two designs would."""
        self.is_possible = True
        """The language can write the result."""
        self._calls = calls
        self._naming = naming

    def merge(self, ours: Sequence[Slot], theirs: Sequence[Slot]) -> list[Slot]:
        if max(len(ours), len(theirs)) > _LONGEST_ALIGNED:
            self.is_possible = False
            return []
        merged = []
        sides_in_gap: set[str] = set()  # Those with a major layer since the last match.
        for our, their in aligned(ours, theirs, self._similarity):
            if our and their:
                self.matches += 1
                sides_in_gap.clear()
                merged.append(self._merge_pair(our, their))
            elif our:
                merged.append(_padded(our, before=0, after=1))
                if _is_major(our):
                    sides_in_gap.add("ours")
            elif their:
                merged.append(_padded(their, before=self._calls, after=0))
                if _is_major(their):
                    sides_in_gap.add("theirs")
            if len(sides_in_gap) == 2:
                self.has_alternatives = True
        if self._naming is not Naming.FREE and _has_name_clash(merged):
            self.is_possible = False
        return merged

    def _merge_pair(self, our: Slot, their: Slot) -> Slot:
        pairs: Sequence[tuple[list[Slot] | None, list[Slot] | None]]
        if our.sample.kind == "parallel":
            pairs = aligned(our.lists, their.lists, self._branch_similarity)
        else:
            pairs = list(zip(our.lists, their.lists, strict=True))
        lists = [self.merge(ours or [], theirs or []) for ours, theirs in pairs]
        slot = Slot(our.instances + their.instances, lists)
        if our.sample.kind == "residual" and slot.lists[1]:
            # A listed shortcut that is all switched off is the identity, and can be nothing else.
            for shortcut in slot.column("shortcut"):
                if shortcut is not ABSENT and "identity" not in options_of(shortcut):
                    self.is_possible = False
        return slot

    def _similarity(self, our: Slot, their: Slot) -> float:
        """0 where two slots can't be one; else 1, and more for an equal name and equal fields."""
        a, b = our.sample, their.sample
        if merge_key(a, self._naming) != merge_key(b, self._naming):
            return 0
        if a.name != b.name and a.is_depthwise != b.is_depthwise:
            return 0
        equal = [is_constant([value, b.fields.get(name)]) for name, value in a.fields.items()]
        score = 2 if a.name == b.name else 1
        return score + sum(equal) / max(len(equal), 1)

    def _branch_similarity(self, ours: list[Slot], theirs: list[Slot]) -> float:
        our_keys = {merge_key(slot.sample, self._naming) for slot in ours}
        their_keys = {merge_key(slot.sample, self._naming) for slot in theirs}
        return 0.1 + len(our_keys & their_keys)  # Any two branches can be merged.


def _padded(slot: Slot, *, before: int, after: int) -> Slot:
    """The slot, switched off in so many calls before and after its own."""
    lists = [[_padded(each, before=before, after=after) for each in inner] for inner in slot.lists]
    return Slot([*[None] * before, *slot.instances, *[None] * after], lists)


def _is_major(slot: Slot) -> bool:
    return slot.sample.has_weights or len(slot.sample.inputs) > 1


def _has_name_clash(slots: Sequence[Slot]) -> bool:
    names = [slot.sample.name for slot in slots if slot.sample.has_weights and slot.sample.name]
    return len(set(names)) < len(names)
