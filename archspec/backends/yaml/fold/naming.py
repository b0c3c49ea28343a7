"""Naming the layers of a list, and leaving out each name that the language gives anyway."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from archspec.backends.yaml.fold.slots import Reference, Slot, every
from archspec.backends.yaml.instances import NESTING
from archspec.backends.yaml.values import Attached
from archspec.frontend.parse.names import Namespace, norm_names
from archspec.ir.structure.parameters import Formula
from archspec.ops.norm import BatchNorm

_DERIVED = ("add", "concat", "mul", "drop_path", "downsample")
"""Names that the front end may give inside a container."""


def give_names(
    slots: Sequence[Slot], ports: Collection[str], outputs: Sequence[Reference], *, is_block: bool
) -> None:
    """Set each slot's `name` and `shows_name`, and the `name` of its norm and act."""
    targets = {target for slot in every(slots) for target in _targets(slot)}
    targets |= {output.target for output in outputs}
    _Scope(targets, ports).name(slots, is_block=is_block)


class _Scope:
    """A layer that something names shows its name, so that an edit can't move it."""

    def __init__(self, targets: Collection[Slot | str], taken: Iterable[str] = ()) -> None:
        self._targets = targets
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def name(self, slots: Sequence[Slot], *, is_block: bool = False) -> None:
        unnested, would_unnest = _unnested(slots) if is_block else ([], [])
        inner = [each for slot in unnested for each in _contents(slot)]
        hiding = _hiding(slots)
        named = {slot for slot in (*inner, *slots) if slot in self._targets} - set(unnested)
        self._name_layers([*inner, *slots], {*named, *would_unnest}, hiding)
        self._taken.update(_DERIVED)
        for slot in slots:
            for each in [*_contents(slot), slot] if slot in unnested else [slot]:
                scope = self
                if each.lists and each not in unnested:
                    scope = _Scope(self._targets)
                    scope.name(_contents(each))
                scope._name_attachments(each)

    def _name_layers(
        self, slots: Sequence[Slot], shown: Collection[Slot], hiding: dict[Slot, frozenset[str]]
    ) -> None:
        wishes = {slot: _wish(slot) for slot in slots}
        wishes |= {slot: None for slot, names in hiding.items() if wishes[slot] in names}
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
            while slot.name in hiding.get(slot, ()) or slot.name in self._taken:
                slot.name += "_own"
            slot.shows_name = slot.name != given or slot in shown
            self._counts[kind] = number + (slot.name == given)
            self._taken.add(slot.name)

    def _name_attachments(self, slot: Slot) -> None:
        for field in "norm", "act":
            layer = slot.fields.get(field)
            if not isinstance(layer, Attached | Formula) or "repeat" in slot.fields:
                continue
            if slot.lists:
                usual = ["act"] if field == "act" else []
            elif field == "norm":
                is_batchnorm = isinstance(layer, Formula) or layer.kind == BatchNorm.keyword
                usual = norm_names(slot.name, is_batchnorm)
            else:
                usual = [f"{slot.name}_act"]
            name = next((name for name in usual if name not in self._taken), None)
            wish = _agreed(instance.titles.get(field) for instance in slot.present)
            if isinstance(layer, Attached) and wish not in (None, name) and wish not in self._taken:
                name = wish
                slot.fields[field] = Attached(layer.kind, {"name": wish, **layer.fields})
            self._taken.add(name or "")


def _targets(slot: Slot) -> Iterator[Slot | str]:
    return (reference.target for reference in (*slot.sources, slot.share) if reference)


def _contents(slot: Slot) -> list[Slot]:
    return [each for listed in slot.lists for each in listed]


def _hiding(slots: Sequence[Slot]) -> dict[Slot, frozenset[str]]:
    """For each slot, the names from lists around it that later ones read, and it mustn't hide."""
    hiding, wanted = {}, frozenset[str]()
    for slot in reversed(slots):
        hiding[slot] = wanted
        targets = (target for each in every([slot]) for target in _targets(each))
        if outer := {x.name for x in targets if isinstance(x, Slot) and x.name}:
            wanted |= outer
    return hiding


def _unnested(slots: Sequence[Slot]) -> tuple[list[Slot], list[Slot]]:
    """The slots of a block that don't nest, and those that wouldn't without their names."""
    containers = [slot for slot in slots if slot.sample.kind in NESTING]
    repeats = [slot for slot in slots if "repeat" in slot.fields and slot.sample.label]
    unnested, named = [], []
    for candidates in containers, repeats:
        for slot in candidates:
            if _wish(slot) is None:
                unnested.append(slot)
                break
            named.append(slot)
    return unnested, named


def _wish(slot: Slot) -> str | None:
    return _agreed(instance.name for instance in slot.present)


def _agreed(wishes: Iterable[str | None]) -> str | None:
    first, *others = set(wishes)
    return None if others else first
