"""Name resolution in reverse: for each value that a slot reads, a name that reaches it.

    first call      a = conv(x);  b = conv(a);  add(b, a)
    second call     p = conv(y);  q = conv(p);  add(q, p)       add: {from: [prev, conv1]}

A slot stands for an instance in each call, so a name has a value in each call, and must have the
right one in all of them. The slots are walked in order with a symbol table that follows the
language's scoping. `prev` is preferred, then `input`, then the latest layer.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.instances import Instance
from archspec.backends.yaml.round_trip import RoundTripError
from archspec.ir.graph import Node

PREV, INPUT = Reference("prev"), Reference("input")

_Referent = Node | tuple[Node, ...]
"""What a name can stand for: a value, or in `share` the values of the weights' owner."""
_Referents = Sequence[_Referent | None]
"""One for each call. None stands where a call has none, or where any will do."""


class WiringError(RoundTripError):
    """No one name serves all the calls."""


class _Binding(NamedTuple):
    """A name, and what it stands for in each call."""

    reference: Reference
    referents: _Referents


_Symbols = ChainMap[tuple[int, _Referent], list[_Binding]]
"""For each list around a slot, its bindings by a call's position and what they stand for there."""


def wire(slots: Sequence[Slot], calls: Sequence[Instance], ports: Sequence[str]) -> list[Reference]:
    """Set each slot's `sources` and `share`, and give the references to the calls' outputs.

    `ports` name the inputs, unless there is just `input`.
    """
    symbols: _Symbols = ChainMap()
    for position, port in enumerate(ports):
        _bind(symbols, Reference(port), [call.inputs[position] for call in calls])
    first_inputs = [call.first_input for call in calls]
    prev = _wire_list(slots, first_inputs, symbols, has_named_inputs=bool(ports))
    outputs = list(zip(*(call.outputs for call in calls), strict=True))
    preferred = [prev] if len(outputs) == 1 else []
    # A caller reads an output by its name, which can't have a member of its own.
    return [Reference(_look_up(values, symbols, preferred).reference.target) for values in outputs]


def _wire_list(
    slots: Sequence[Slot], inputs: _Referents, symbols: _Symbols, *, has_named_inputs: bool = False
) -> _Binding:
    """Wire one list, and give what `prev` is at its end."""
    prev = _Binding(PREV, inputs)
    list_input = [] if has_named_inputs else [_Binding(INPUT, inputs)]
    for slot in slots:
        sources = [
            _look_up(_inputs_at(slot, position), symbols, [prev, *list_input])
            for position in range(len(slot.sample.inputs))
        ]
        slot.sources = [source.reference for source in sources]
        if slot.sample.share:
            owners = [instance.share if instance else None for instance in slot.instances]
            slot.share = _look_up(owners, symbols).reference
        for inner in slot.lists:
            _wire_container_list(inner, _inputs_at(slot, 0), symbols)
        if slot.sample.is_multi_valued:  # Its bare name stands for all its values at once.
            prev = _Binding(PREV, [None] * len(slot.instances))
        else:  # A layer that is switched off passes on its first input.
            passed_on = sources[0] if sources else prev
            prev = _Binding(PREV, _values_or(slot, passed_on.referents))
        _bind_slot(symbols, slot, prev.referents)
    return prev


def _wire_container_list(slots: Sequence[Slot], inputs: _Referents, symbols: _Symbols) -> None:
    """Wire a body or a branch, and check that it ends in each call's last layer."""
    prev = _wire_list(slots, inputs, symbols.new_child())
    results = inputs
    for slot in slots:
        results = _values_or(slot, results)
    # That can fail where the last slot is off, and its first input isn't `prev`.
    _look_up(results, ChainMap(), [prev])


def _inputs_at(slot: Slot, position: int) -> _Referents:
    return [instance.inputs[position] if instance else None for instance in slot.instances]


def _values_or(slot: Slot, otherwise: _Referents) -> _Referents:
    """The slot's value in each call that has the layer, and `otherwise` in the others."""
    pairs = zip(slot.instances, otherwise, strict=True)
    return [instance.value if instance else other for instance, other in pairs]


def _bind_slot(symbols: _Symbols, slot: Slot, values: _Referents) -> None:
    """Bind a slot's name and its members.

    The latest binding wins, and `x` reads better than `x.3`, but `x.c5` better than `x`.
    """
    is_shared = any(instance.is_shared for instance in slot.present)
    members = dict.fromkeys(member for instance in slot.present for member in instance.members)
    for member in members:
        if member.isdecimal():
            repetitions = _member_values(slot, member)
            _bind(symbols, Reference(slot, member), repetitions)
            if is_shared:
                as_owners = [(value,) if value else None for value in repetitions]
                _bind(symbols, Reference(slot, member), as_owners)
    _bind(symbols, Reference(slot), values)
    for member in members:
        if not member.isdecimal():
            _bind(symbols, Reference(slot, member), _member_values(slot, member))
    if is_shared:
        owners = [_as_owner(instance) if instance else None for instance in slot.instances]
        _bind(symbols, Reference(slot), owners)


def _member_values(slot: Slot, member: str) -> list[Node | None]:
    return [instance.members.get(member) if instance else None for instance in slot.instances]


def _as_owner(instance: Instance) -> tuple[Node, ...]:
    """The `share` of an instance that uses this one's weights."""
    repetitions = [value for member, value in instance.members.items() if member.isdecimal()]
    return tuple(repetitions) or (instance.value,)


def _bind(symbols: _Symbols, reference: Reference, referents: _Referents) -> None:
    binding = _Binding(reference, referents)
    for call, referent in enumerate(referents):
        if referent is not None:
            symbols.maps[0].setdefault((call, referent), []).append(binding)


def _look_up(wanted: _Referents, symbols: _Symbols, preferred: Iterable[_Binding] = ()) -> _Binding:
    """The first binding that stands for what is wanted in every call."""
    needs = [(call, referent) for call, referent in enumerate(wanted) if referent is not None]

    def latest_first() -> Iterator[_Binding]:
        for scope in symbols.maps:
            yield from reversed(scope.get(needs[0], []))

    for binding in chain(preferred, latest_first()):
        if all(binding.referents[call] == referent for call, referent in needs):
            return binding
    raise WiringError("a layer uses a value or weights that no name reaches")
