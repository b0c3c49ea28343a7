"""Choosing, for each value that a slot reads, a name that is right in every call."""

from collections import ChainMap
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from archspec.backends.yaml.check import Unfaithful
from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.instances import Instance
from archspec.ir.graph import Node

PREV, INPUT = Reference("prev"), Reference("input")

Key = Node | tuple[Node, ...]
"""A value, or the values by which an owner of weights is known."""
Keys = Sequence[Key | None]
"""One for each call. None stands where a call has none, or where any will do."""


class Unwirable(Unfaithful):
    """No one name serves all the calls."""


class _Named(NamedTuple):
    reference: Reference
    keys: Keys


_Visible = ChainMap[tuple[int, Key], list[_Named]]


def wire(slots: Sequence[Slot], calls: Sequence[Instance], ports: Sequence[str]) -> list[Reference]:
    """Set each slot's `sources` and `share`. Gives the references to the calls' outputs.

    `ports` name the inputs, unless there is just `input`.
    """
    visible: _Visible = ChainMap()
    for place, port in enumerate(ports):
        _offer(visible, Reference(port), [call.inputs[place] for call in calls])
    last = _wire_list(slots, [call.first_input for call in calls], visible, is_named=bool(ports))
    outputs = list(zip(*(call.outputs for call in calls), strict=True))
    shortcuts = [last] if len(outputs) == 1 else []
    # A caller reads an output by its name, which can't have a member of its own.
    return [Reference(_find(values, visible, shortcuts).reference.target) for values in outputs]


def _wire_list(
    slots: Sequence[Slot], entered: Keys, visible: _Visible, *, is_named: bool = False
) -> _Named:
    prev = _Named(PREV, entered)
    start = [] if is_named else [_Named(INPUT, entered)]
    for slot in slots:
        sample, instances = slot.sample, slot.instances
        sources = [
            _find(
                [instance.inputs[place] if instance else None for instance in instances],
                visible,
                [prev],
                start,
            )
            for place in range(len(sample.inputs))
        ]
        slot.sources = [source.reference for source in sources]
        if sample.share:
            owners = [instance.share if instance else None for instance in instances]
            slot.share = _find(owners, visible).reference
        for inner in slot.lists:
            given = [instance.inputs[0] if instance else None for instance in instances]
            # A layer that is switched off passes on its first input, which may not be `prev`.
            _find(_ends(inner, given), ChainMap(), [_wire_list(inner, given, visible.new_child())])
        passed = zip(instances, (sources[0] if sources else prev).keys, strict=True)
        prev = _Named(PREV, [instance.value if instance else value for instance, value in passed])
        if sample.is_plural:  # Its plain name stands for all its values at once.
            prev = _Named(PREV, [None] * len(instances))
        _offer_slot(visible, slot, prev.keys)
    return prev


def _ends(slots: Sequence[Slot], entered: Keys) -> Keys:
    """The value of the list's last layer in each call."""
    ends = entered
    for slot in slots:
        ends = [
            instance.value if instance else end
            for instance, end in zip(slot.instances, ends, strict=True)
        ]
    return ends


def _offer_slot(visible: _Visible, slot: Slot, values: Keys) -> None:
    is_shared = any(instance.is_shared for instance in slot.present)
    members = dict.fromkeys(member for instance in slot.present for member in instance.members)
    held = {
        name: [instance.members.get(name) if instance else None for instance in slot.instances]
        for name in members
    }
    # The latest offer wins: `x` reads better than `x.3`, and `x.c5` better than `x`.
    for member in filter(str.isdecimal, members):
        _offer(visible, Reference(slot, member), held[member])
        if is_shared:
            _offer(visible, Reference(slot, member), [(x,) if x else None for x in held[member]])
    _offer(visible, Reference(slot), values)
    for member in filterfalse(str.isdecimal, members):
        _offer(visible, Reference(slot, member), held[member])
    if is_shared:
        _offer(
            visible,
            Reference(slot),
            [_as_owner(instance) if instance else None for instance in slot.instances],
        )


def _as_owner(instance: Instance) -> tuple[Node, ...]:
    repetitions = [value for member, value in instance.members.items() if member.isdecimal()]
    return tuple(repetitions) or (instance.value,)


def _offer(visible: _Visible, reference: Reference, keys: Keys) -> None:
    named = _Named(reference, keys)
    for call, key in enumerate(keys):
        if key is not None:
            visible.maps[0].setdefault((call, key), []).append(named)


def _find(
    wanted: Keys, visible: _Visible, first: Sequence[_Named] = (), last: Sequence[_Named] = ()
) -> _Named:
    needs = [(call, key) for call, key in enumerate(wanted) if key is not None]
    earlier = (named for level in visible.maps for named in reversed(level.get(needs[0], [])))
    for candidates in first, last, earlier:
        for named in candidates:
            if all(named.keys[call] == key for call, key in needs):
                return named
    raise Unwirable("a layer uses a value or weights that no name reaches")
