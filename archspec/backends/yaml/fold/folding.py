"""Folding calls whose bodies are alike into blocks with params, the innermost first.

    - group: [conv: 16, relu, maxpool: 2]       unit: [conv: $out, relu, maxpool: 2]
    - group: [conv: 32, relu, maxpool: 2]       - unit: {out: 16}
                                                - unit: {out: 32}

Calls of one signature form a group, and groups that differ in a few layers a family: one block.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from archspec.backends.yaml.fold.naming import give_names
from archspec.backends.yaml.fold.params import params_of
from archspec.backends.yaml.fold.ports import wire_block, with_plain_outputs
from archspec.backends.yaml.fold.references import PREV, Unwirable
from archspec.backends.yaml.fold.repeats import with_repeats
from archspec.backends.yaml.fold.slots import (
    Overlay,
    Slot,
    call_signature,
    slots_of,
    spread,
)
from archspec.backends.yaml.instances import (
    Instance,
    Naming,
    nodes_of,
    stem_of,
    usable_name,
    walk,
)
from archspec.backends.yaml.recover.blocks import calls_in
from archspec.backends.yaml.recover.lists import can_be_written_out, in_place_of, written_out
from archspec.backends.yaml.recover.scopes import GENERIC_LABELS
from archspec.frontend.parse.names import Namespace
from archspec.ir.graph import Node
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import operators

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")
_ONE_WORD = re.compile(r"(?<=[a-z])(NeXt|Net|Lab|LU)|(?<=U)Net|(?<=Vi)T")
"""The ends of words such as ConvNeXt, ResNet, ReLU, UNet and ViT."""
_FEW = 4
"""So few layers, used once, read better without a frame around them."""
_NEARLY_ALL = 0.9
_ROUNDS = 4
_MOST_OPTIONAL = 5
_LARGE = 10
"""How many shared layers make up for a choice between two others."""
_CANDIDATES = 6
"""How many of the latest blocks with its label a call is tried against."""


class Block(NamedTuple):
    """An entry of the spec's `blocks`."""

    name: str
    params: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    slots: list[Slot]


@dataclass
class _Family:
    """Groups of calls, one for each signature. `slots` lay their first calls over each other."""

    groups: list[list[Instance]]
    slots: list[Slot]


class BlockFolder:
    """The maker of a spec's `blocks`."""

    def __init__(self, naming: Naming) -> None:
        self.blocks: list[Block] = []
        self._naming = naming
        self._replaced: dict[Instance, list[Instance]] = {}
        self._names = Namespace()
        self._labels: Counter[str] = Counter()
        self._layers = 0
        self._built_in = {*operators(), *COMPOSITES}

    def fold(self, instances: list[Instance], exported: Sequence[Node]) -> list[Instance]:
        """Make the blocks that the list needs, and give the list as it is then written."""
        self._layers = len(nodes_of(instances))
        self._labels.update(call.label for call in calls_in(instances))
        for calls in _levels(instances):
            for call in calls:
                call.lists[0] = self._folded(call.lists[0], call.outputs)
            longer = {call.label for call in calls if call.lists[0][1:] and not _is_guess(call)}
            remaining = [call for call in calls if not self._gives_way(call, longer)]
            for family in self._families(remaining):
                self._define(family)
        return self._folded(instances, exported)

    def _folded(self, instances: list[Instance], exported: Sequence[Node]) -> list[Instance]:
        """A list whose calls all have their blocks by now."""
        folded = []
        for instance in instances:
            if owner := instance.twin:
                members = dict(zip(owner.members, instance.outputs, strict=False))
                fields = owner.fields | {"freeze": False}
                instance = replace(instance, kind=owner.kind, label=owner.label, fields=fields)
                instance.members = members
            elif instance not in self._replaced:
                instance.lists = [
                    self._folded(inner, [inner[-1].value]) if inner else []
                    for inner in instance.lists
                ]
            folded += self._replaced.get(instance, [instance])
        return with_repeats(folded, exported, self._naming)

    def _gives_way(self, call: Instance, longer: Container[str]) -> bool:
        """Whether a call's one line can stand in its place. A stage stays with its `longer` kin."""
        (body,) = call.lists
        only = body[0]
        is_stage = call.label in longer and call.index is not None and "repeat" in only.fields
        is_line = len(body) == 1 and not (only.lists or only.is_plural or call.fields["recompute"])
        if is_line and not is_stage and can_be_written_out(call, self._naming):
            is_series = only.would_unnest and (self._naming is not Naming.EXACT)
            if is_series or (self._naming is Naming.FREE and not only.is_shared):
                self._replaced[call] = [in_place_of(call, only)]
                return True
        if len(call.outputs) > 1:
            call.lists[0] = with_plain_outputs(body, call.outputs)
        return False

    def _families(self, calls: Sequence[Instance]) -> list[_Family]:
        groups: dict[object, list[Instance]] = defaultdict(list)
        for call in calls:
            groups[call_signature(call, self._naming)].append(call)
        by_label: dict[object, list[_Family]] = defaultdict(list)
        families = []
        for group in groups.values():
            first = group[0]
            kin = by_label[first.label, len(first.inputs), len(first.outputs)]
            if not any(self._joins(group, family) for family in kin[-_CANDIDATES:]):
                kin.append(_Family([group], slots_of(first.lists[0])))
                families.append(kin[-1])
        return families

    def _joins(self, group: list[Instance], family: _Family) -> bool:
        """Add the group to the family, if switching a few layers off makes up the difference."""
        call = group[0]
        overlay = Overlay(len(family.groups), self._naming)
        slots = overlay.merge(family.slots, slots_of(call.lists[0]))
        optional = sum(None in slot.instances for slot in _outermost(slots))
        is_close = optional <= min(_MOST_OPTIONAL, overlay.shared // (2 if _is_guess(call) else 1))
        is_close &= overlay.shared >= _LARGE or not overlay.is_either_or
        # Repetitions keep their numbers only if they are calls of one block.
        is_one_design = not (_is_guess(call) or overlay.is_either_or) and optional <= _MOST_OPTIONAL
        is_numbered = any(each.index is not None for each in group)
        must_join = is_numbered and (self._naming is Naming.EXACT or is_one_design)
        if not overlay.is_possible or not (is_close or must_join):
            return False
        try:
            wire_block(slots, [*(each[0] for each in family.groups), call])
        except Unwirable:
            return False
        family.groups.append(group)
        family.slots = slots
        return True

    def _define(self, family: _Family) -> None:
        calls = [call for group in family.groups for call in group]
        first, slots = calls[0], family.slots
        if len(calls) == 1 and (replacement := self._instead_of(first)):
            self._replaced[first] = replacement
            return
        spread(slots, family.groups)
        ports, references = wire_block(slots, calls)
        params = params_of(slots, calls)
        give_names(slots, ports, references, is_block=True)
        outputs = [] if references == [PREV] else [str(each) for each in references]
        block = Block(self._name_for(first), params.defaults(), ports, outputs, slots)
        self.blocks.append(block)
        for place, call in enumerate(calls):
            arguments = {name: column[place] for name, column in params.columns.items()}
            call.kind, call.lists, call.fields = block.name, [], arguments | call.fields
            call.members = dict(zip(outputs, call.outputs, strict=False))

    def _instead_of(self, call: Instance) -> list[Instance]:
        """What stands for the only call of its kind, if that needs no block."""
        (body,) = call.lists
        if self._naming is Naming.FREE and not (call.switches or call.is_shared):
            is_whole = len(call.nodes) >= _NEARLY_ALL * self._layers
            is_known = call.name or (self._labels[call.label] == 1 and call.is_plain)
            if _is_guess(call) or not is_known or is_whole or (call.is_plain and len(body) <= _FEW):
                return _inlined(call)
            call.name = call.name or _snake_case(call.label)
        if self._naming is Naming.FREE and [each.kind for each in body] == ["group"]:
            body[0].name = None  # One frame is enough.
        return [written_out(call)] if can_be_written_out(call, self._naming) else []

    def _name_for(self, call: Instance) -> str:
        label = call.label
        if label in GENERIC_LABELS and self._naming is not Naming.EXACT:
            kinds = [instance.kind for instance in call.lists[0]]
            fallback = "res_block" if "residual" in kinds else "unit"
            label = stem_of(call.name or "") or fallback
        name = _snake_case(label)
        if name in self._built_in:
            name = f"{name}_block"
        return self._names.derive(name, *(f"{name}_{letter}" for letter in "bcdefgh"))


def _levels(instances: Sequence[Instance]) -> list[list[Instance]]:
    """The calls in batches, each after those that it holds.

    A call waits for deeper ones with its label, so that they can become one block.
    """
    calls = list(calls_in(instances))
    heights: dict[Instance, int] = {}
    highest: dict[str, int] = {}
    for _ in range(_ROUNDS):
        for call in calls:
            inner = max(heights.get(instance, 0) for instance in walk(call.lists[0]))
            heights[call] = max(inner + 1, highest.get(call.label, 0))
        highest = {call.label: heights[call] for call in sorted(calls, key=heights.__getitem__)}
    ordered = sorted(calls, key=heights.__getitem__)
    return [list(level) for _, level in groupby(ordered, heights.__getitem__)]


def _inlined(call: Instance) -> list[Instance]:
    """A call's layers, which take over its name where that tells something."""
    body = [instance for instance in call.lists[0] if instance.nodes]  # Its ports aren't needed.
    weighted = [instance for instance in body if instance.has_weights]
    if not call.name or any(instance.lists for instance in body):
        return body
    if len(weighted) == 1 and len(body) <= _FEW:
        weighted[0].name = call.name
    elif all(instance.index is not None and instance.label for instance in body):
        for instance in body:
            instance.name, instance.index = f"{call.name}_{instance.index}", None
    elif len(body) <= _FEW and not _is_guess(call):
        body[-1].name = body[-1].name or call.name
    return body


def _is_guess(call: Instance) -> bool:
    """Whether its label tells nothing of what the source's author meant."""
    return call.label in GENERIC_LABELS or call.label.startswith("<")


def _snake_case(label: str) -> str:
    words = _WORD_START.sub("_", _ONE_WORD.sub(lambda end: end[0].lower(), label))
    return usable_name(words.lower())


def _outermost(slots: Sequence[Slot]) -> list[Slot]:
    """The slots, without those inside one that is itself optional."""
    inner = [each for slot in slots if None not in slot.instances for each in slot.lists]
    return [*slots, *(slot for each in inner for slot in _outermost(each))]
