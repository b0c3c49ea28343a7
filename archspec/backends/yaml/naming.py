"""Naming the layers of a list, and leaving out each name that the language gives anyway."""

from collections.abc import Collection, Iterable, Sequence

from archspec.backends.yaml.entries import NESTING
from archspec.backends.yaml.slots import Reference, Slot, every
from archspec.backends.yaml.values import Attached
from archspec.frontend.names import Namespace, norm_names
from archspec.ops.norm import BatchNorm

_DERIVED = ("add", "concat", "mul", "drop_path", "downsample")
"""Names that the front end may give inside a container."""


def give_names(
    slots: Sequence[Slot], ports: Collection[str], outputs: Sequence[Reference], *, is_block: bool
) -> None:
    """Set each slot's `name` and `shows_name`, and the `name` of its norm and act."""
    references = [*outputs, *(r for slot in every(slots) for r in (*slot.sources, slot.share) if r)]
    targets = {reference.target for reference in references}
    _Scope(targets, ports).name(slots, is_block=is_block)


class _Scope:
    def __init__(self, targets: Collection[Slot | str], taken: Iterable[str] = ()) -> None:
        self._targets = targets
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def name(self, slots: Sequence[Slot], *, is_block: bool = False) -> None:
        wishes = {slot: _agreed(entry.name for entry in slot.present) for slot in slots}
        unnested: list[Slot] = []
        must_show: set[Slot] = set()
        for could_unnest in (_is_container, _is_repeated_call) if is_block else ():
            for slot in filter(could_unnest, slots):
                if wishes[slot] is None:
                    unnested.append(slot)
                    break
                must_show.add(slot)
        inner = [each for slot in unnested for listed in slot.lists for each in listed]
        wishes = {slot: _agreed(entry.name for entry in slot.present) for slot in inner} | wishes
        must_show |= {slot for slot in wishes if slot in self._targets and slot not in unnested}
        self._name_layers(wishes, must_show)
        in_order = [
            x for slot in slots for x in (*(inner if slot in unnested and slot.lists else ()), slot)
        ]
        self._taken.update(_DERIVED)
        for slot in in_order:
            if not slot.lists or slot in unnested:
                self._name_attachments(slot)
            else:
                scope = _Scope(self._targets)
                scope.name([each for listed in slot.lists for each in listed])
                scope._name_attachments(slot)

    def _name_layers(self, wishes: dict[Slot, str | None], must_show: Collection[Slot]) -> None:
        # Where two wish for one name, as after a merge of unlike calls, the first has it.
        owners = {wish: slot for slot, wish in reversed(wishes.items()) if wish not in self._taken}
        for slot, wish in wishes.items():
            wish = wish if owners.get(wish) is slot else None
            kind = slot.sample.kind
            stem, number = Namespace().count(kind).removesuffix("1"), self._counts.get(kind, 0)
            given = f"{stem}{number + 1}"
            while given in self._taken or (wish is None and given in owners):
                number += 1
                given = f"{stem}{number + 1}"
            slot.name = wish or given
            slot.shows_name = slot.name != given or slot in must_show
            self._counts[kind] = number + (slot.name == given)
            self._taken.add(slot.name)

    def _name_attachments(self, slot: Slot) -> None:
        for field in "norm", "act":
            layer = slot.fields.get(field)
            if not isinstance(layer, Attached) or "repeat" in slot.fields:
                continue
            if slot.lists:
                usual = ["act"] if field == "act" else []
            elif field == "norm":
                usual = norm_names(slot.name, layer.kind == BatchNorm.keyword)
            else:
                usual = [f"{slot.name}_act"]
            name = next((name for name in usual if name not in self._taken), None)
            wish = _agreed(entry.titles.get(field) for entry in slot.present)
            if wish and wish != name and wish not in self._taken:
                name = wish
                slot.fields[field] = Attached(layer.kind, {"name": wish, **layer.fields})
            self._taken.add(name or "")


def _agreed(wishes: Iterable[str | None]) -> str | None:
    first, *others = set(wishes)
    return None if others else first


def _is_container(slot: Slot) -> bool:
    return slot.sample.kind in NESTING


def _is_repeated_call(slot: Slot) -> bool:
    return "repeat" in slot.fields and bool(slot.sample.label) and not slot.lists
