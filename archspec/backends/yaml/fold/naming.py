"""Naming the slots of a list, and leaving out each name that the language gives anyway.

    preferred names     conv1, conv2, head      - conv: 8
                                                - conv: 16
                                                - linear: {name: head, out: 10}

To know what an unnamed layer will be called, this follows the front end's rules. A layer that
something refers to shows its name all the same, so that an edit can't move the reference.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from archspec.backends.yaml.fold.slots import Reference, Slot, walk_slots
from archspec.backends.yaml.instances import NESTING
from archspec.backends.yaml.values import Attached
from archspec.frontend.parse.names import norm_names
from archspec.ir.structure.parameters import Formula
from archspec.ops.norm import BatchNorm
from archspec.support.names import UniqueNames

_CONTAINER_PARTS = ("add", "concat", "mul", "drop_path", "downsample")
"""Names that the front end may give inside a container."""


def give_names(
    slots: Sequence[Slot], ports: Collection[str], outputs: Sequence[Reference], *, is_block: bool
) -> None:
    """Set each slot's `name` and `shows_name`, and the `name` of its norm and act."""
    referenced = {target for slot in walk_slots(slots) for target in _targets(slot)}
    referenced |= {output.target for output in outputs}
    _ScopeNamer(referenced, ports).name(slots, is_block=is_block)


class _ScopeNamer:
    """Gives out the names of one scope."""

    def __init__(self, referenced: Collection[Slot | str], taken: Iterable[str] = ()) -> None:
        self._referenced = referenced
        # The front end's count of unnamed layers never goes back to a number that it has skipped.
        self._skipped: set[str] = set()
        self._taken = UniqueNames(taken, reserved=self._skipped)

    def name(self, slots: Sequence[Slot], *, is_block: bool = False) -> None:
        unnested, nested_by_name = _find_unnested(slots) if is_block else ([], [])
        in_scope = [inner for slot in unnested for inner in _contents(slot)]
        in_scope += slots
        shown = {slot for slot in in_scope if slot in self._referenced and slot not in unnested}
        self._name_layers(in_scope, shown.union(nested_by_name), _outer_names_read_later(slots))
        for name in _CONTAINER_PARTS:
            self._taken.add(name)
        for slot in slots:
            if slot in unnested:
                for inner in _contents(slot):
                    self._name_parts(inner)
                self._name_attachments(slot)
            else:
                self._name_parts(slot)

    def _name_layers(
        self,
        slots: Sequence[Slot],
        shown: Collection[Slot],
        must_not_shadow: dict[Slot, frozenset[str]],
    ) -> None:
        preferred: dict[Slot, str] = {}
        claimed: set[str] = set()
        for slot in slots:
            name = _unanimous(instance.name for instance in slot.present)
            if name is None or name in self._taken or name in must_not_shadow.get(slot, ()):
                continue
            if name not in claimed:  # After a merge of unlike calls, two can prefer one name.
                preferred[slot] = name
                claimed.add(name)
        for slot in slots:
            default = self._taken.next_numbered(slot.sample.kind)
            while slot not in preferred and default in claimed:
                self._skipped.add(default)
                default = self._taken.next_numbered(slot.sample.kind)
            slot.name = preferred.get(slot, default)
            while slot.name in must_not_shadow.get(slot, ()) or slot.name in self._taken:
                slot.name += "_own"
            slot.shows_name = slot.name != default or slot in shown
            self._taken.add(slot.name)

    def _name_parts(self, slot: Slot) -> None:
        """Name what a slot holds. A container's layers and `act` have a scope of their own."""
        namer = self
        if slot.lists:
            namer = _ScopeNamer(self._referenced)
            namer.name(_contents(slot))
        namer._name_attachments(slot)

    def _name_attachments(self, slot: Slot) -> None:
        """Give a slot's `norm` and `act` a `name` where the default isn't the preferred one."""
        if "repeat" in slot.fields:
            return
        for field in "norm", "act":
            layer = slot.fields.get(field)
            if not isinstance(layer, Attached | Formula):
                continue
            defaults = _default_names(slot, field, layer)
            name = next((name for name in defaults if name not in self._taken), None)
            preferred = _unanimous(each.attachment_names.get(field) for each in slot.present)
            is_free = preferred is not None and preferred not in self._taken
            if isinstance(layer, Attached) and is_free and preferred != name:
                name = preferred
                slot.fields[field] = Attached(layer.kind, {"name": name, **layer.fields})
            if name:
                self._taken.add(name)


def _default_names(slot: Slot, field: str, layer: Attached | Formula) -> list[str]:
    """What the front end calls a slot's `norm` or `act`: the first of these that is free."""
    if slot.lists:
        return ["act"] if field == "act" else []
    if field == "act":
        return [f"{slot.name}_act"]
    is_batchnorm = isinstance(layer, Formula) or layer.kind == BatchNorm.keyword
    return norm_names(slot.name, is_batchnorm)


def _targets(slot: Slot) -> Iterator[Slot | str]:
    return (reference.target for reference in (*slot.sources, slot.share) if reference)


def _contents(slot: Slot) -> list[Slot]:
    return [each for inner in slot.lists for each in inner]


def _outer_names_read_later(slots: Sequence[Slot]) -> dict[Slot, frozenset[str]]:
    """For each slot, the names from enclosing lists that the slots after it read.

    Only enclosing lists have been named so far, so those are the targets that have a name.
    """
    result = {}
    names = frozenset[str]()
    for slot in reversed(slots):
        result[slot] = names
        for reader in walk_slots([slot]):
            for target in _targets(reader):
                if isinstance(target, Slot) and target.name:
                    names |= {target.name}
    return result


def _find_unnested(slots: Sequence[Slot]) -> tuple[list[Slot], list[Slot]]:
    """A block's slots that get no scope, and those that would get none if their names were hidden.

    The first unnamed container, and the first unnamed repeat of a call, get none.
    """
    containers = [slot for slot in slots if slot.sample.kind in NESTING]
    repeats = [slot for slot in slots if "repeat" in slot.fields and slot.sample.label]
    unnested, nested_by_name = [], []
    for candidates in containers, repeats:
        for slot in candidates:
            if _unanimous(instance.name for instance in slot.present) is None:
                unnested.append(slot)
                break
            nested_by_name.append(slot)
    return unnested, nested_by_name


def _unanimous(names: Iterable[str | None]) -> str | None:
    """The name, if all of these are the same."""
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else None
