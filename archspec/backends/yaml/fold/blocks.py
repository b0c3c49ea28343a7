"""Folding calls whose bodies are alike into blocks with params, the innermost first.

    - group: [conv: 16, relu, maxpool: 2]       unit: [conv: $out, relu, maxpool: 2]
    - group: [conv: 32, relu, maxpool: 2]       - unit: {out: 16}
                                                - unit: {out: 32}

A call that is like no other is inlined, or written as a container, where the naming mode allows.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from archspec.backends.yaml.fold.families import Family, families_of
from archspec.backends.yaml.fold.naming import give_names
from archspec.backends.yaml.fold.params import params_of
from archspec.backends.yaml.fold.ports import wire_block, with_output_layers
from archspec.backends.yaml.fold.references import PREV
from archspec.backends.yaml.fold.repeats import fold_repeats
from archspec.backends.yaml.fold.slots import Slot
from archspec.backends.yaml.inlining import (
    FEW_LAYERS,
    as_container,
    can_be_container,
    has_generic_label,
    in_place_of,
    inline,
)
from archspec.backends.yaml.instances import Instance, calls_in, nodes_of, walk
from archspec.backends.yaml.names import GENERIC_LABELS, Naming, snake_case, stem_of
from archspec.ir.graph import Node
from archspec.ops.composite import COMPOSITES
from archspec.ops.registry import operators
from archspec.support.names import UniqueNames

_NEARLY_ALL = 0.9
_LEVELLING_ROUNDS = 4


class Block(NamedTuple):
    """An entry of the spec's `blocks`."""

    name: str
    params: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    slots: list[Slot]


class BlockFolder:
    """Makes a spec's `blocks`, and turns each `CALL` into a call of one, or inlines it."""

    def __init__(self, naming: Naming) -> None:
        self.blocks: list[Block] = []
        self._naming = naming
        self._replacements: dict[Instance, list[Instance]] = {}
        self._block_names = UniqueNames()
        self._label_counts: Counter[str] = Counter()
        self._node_count = 0
        self._layer_types = {*operators(), *COMPOSITES}

    def fold(self, instances: list[Instance], live_out: Sequence[Node]) -> list[Instance]:
        """Make the blocks that the network's list needs, and give the list as it is written."""
        self._node_count = len(nodes_of(instances))
        self._label_counts.update(call.label for call in calls_in(instances))
        for calls in _levels(instances):
            for call in calls:
                call.lists[0] = self._fold_list(call.lists[0], call.outputs)
            for family in families_of(self._inline_one_liners(calls), self._naming):
                self._define(family)
        return self._fold_list(instances, live_out)

    def _fold_list(self, instances: list[Instance], live_out: Sequence[Node]) -> list[Instance]:
        """A list, whose calls are all decided by now, with their replacements and its repeats."""
        folded = []
        for instance in instances:
            if instance.original:
                folded.append(_call_again(instance, instance.original))
            elif instance in self._replacements:
                folded += self._replacements[instance]
            else:
                for number, inner in enumerate(instance.lists):
                    if inner:
                        instance.lists[number] = self._fold_list(inner, [inner[-1].value])
                folded.append(instance)
        return fold_repeats(folded, live_out, self._naming)

    def _inline_one_liners(self, calls: Sequence[Instance]) -> list[Instance]:
        """Replace the calls whose one line can stand in their place, and give the others."""
        labels_of_longer = {
            call.label for call in calls if len(call.lists[0]) > 1 and not has_generic_label(call)
        }
        remaining = []
        for call in calls:
            (body,) = call.lists
            # A stage that is one `repeat` can still join the block of the longer stages.
            is_stage = (
                call.label in labels_of_longer
                and call.index is not None
                and "repeat" in body[0].fields
            )
            if not is_stage and self._is_one_liner(call):
                self._replacements[call] = [in_place_of(call, body[0])]
                continue
            if len(call.outputs) > 1:
                call.lists[0] = with_output_layers(body, call.outputs)
            remaining.append(call)
        return remaining

    def _is_one_liner(self, call: Instance) -> bool:
        only, *others = call.lists[0]
        if others or only.lists or only.is_multi_valued or call.fields["recompute"]:
            return False
        if self._naming is Naming.EXACT or not can_be_container(call, self._naming):
            return False
        return only.would_unnest or (self._naming is Naming.FREE and not only.is_shared)

    def _define(self, family: Family) -> None:
        """Make the family's block, and give each of its calls that block's name and arguments."""
        calls = family.calls
        if len(calls) == 1:
            replacement = self._without_block(calls[0])
            if replacement:
                self._replacements[calls[0]] = replacement
                return
        slots = family.slots_of_all_calls()
        inputs, references = wire_block(slots, calls)
        params = params_of(slots, calls)
        give_names(slots, inputs, references, is_block=True)
        outputs = [] if references == [PREV] else [str(each) for each in references]
        block = Block(self._block_name(calls[0]), params.defaults(), inputs, outputs, slots)
        self.blocks.append(block)
        for position, call in enumerate(calls):
            arguments = {name: column[position] for name, column in params.columns.items()}
            call.kind = block.name
            call.lists = []
            call.fields = arguments | call.fields
            call.members = dict(zip(outputs, call.outputs, strict=False))

    def _without_block(self, call: Instance) -> list[Instance]:
        """What stands for the only call of its kind. Empty if it needs a block all the same."""
        (body,) = call.lists
        if self._naming is Naming.FREE:
            if not call.flags and not call.is_shared:
                if not self._deserves_a_scope(call):
                    return inline(call)
                call.name = call.name or snake_case(call.label)
            if len(body) == 1 and body[0].kind == "group":
                body[0].name = None  # One container is enough.
        return [as_container(call)] if can_be_container(call, self._naming) else []

    def _deserves_a_scope(self, call: Instance) -> bool:
        """Whether a reader gains from seeing the layers of a lone call together under a name."""
        is_whole_network = len(call.nodes) >= _NEARLY_ALL * self._node_count
        is_tiny = call.is_unary and len(call.lists[0]) <= FEW_LAYERS
        if is_whole_network or is_tiny or has_generic_label(call):
            return False
        label_can_name_it = self._label_counts[call.label] == 1 and call.is_unary
        return bool(call.name) or label_can_name_it

    def _block_name(self, call: Instance) -> str:
        label = call.label
        if label in GENERIC_LABELS and self._naming is not Naming.EXACT:
            has_residual = any(instance.kind == "residual" for instance in call.lists[0])
            label = stem_of(call.name or "") or ("res_block" if has_residual else "unit")
        name = snake_case(label)
        if name in self._layer_types:
            name = f"{name}_block"
        lettered = [f"{name}_{letter}" for letter in "bcdefgh"]
        return self._block_names.unique(name, *lettered, start=1)


def _call_again(instance: Instance, original: Instance) -> Instance:
    """A `SHARED_CALL` as a call of the original's block, with the same arguments."""
    return replace(
        instance,
        kind=original.kind,
        label=original.label,
        fields=original.fields | {"freeze": False},
        members=dict(zip(original.members, instance.outputs, strict=False)),
    )


def _levels(instances: Sequence[Instance]) -> list[list[Instance]]:
    """All calls in bottom-up batches: each comes after those that it holds.

    Only calls of one batch can share a block, so a call waits for deeper ones with its label.
    """
    calls = list(calls_in(instances))
    heights: dict[Instance, int] = {}
    height_of_label: dict[str, int] = {}
    for _ in range(_LEVELLING_ROUNDS):
        for call in calls:
            inner = max(heights.get(instance, 0) for instance in walk(call.lists[0]))
            heights[call] = max(inner + 1, height_of_label.get(call.label, 0))
        for call in calls:
            height_of_label[call.label] = max(heights[call], height_of_label.get(call.label, 0))
    calls.sort(key=heights.__getitem__)
    return [list(level) for _, level in groupby(calls, heights.__getitem__)]
