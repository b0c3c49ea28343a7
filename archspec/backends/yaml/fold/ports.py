"""A block's `inputs` and `outputs`."""

from collections.abc import Sequence
from contextlib import suppress

from archspec.backends.yaml.fold.references import Unwirable, wire
from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.instances import Instance, identity, walk
from archspec.frontend.parse.names import Namespace
from archspec.ir.graph import Node


def wire_block(
    slots: Sequence[Slot], calls: Sequence[Instance]
) -> tuple[list[str], list[Reference]]:
    """Wire a block, and give its inputs' names and its outputs. A lone input is just `input`,
    unless a container's layers read it on the side."""
    if len(calls[0].inputs) <= 1:
        with suppress(Unwirable):
            return [], wire(slots, calls, [])
    ports = _port_names(calls)
    return ports, wire(slots, calls, ports)


def _port_names(calls: Sequence[Instance]) -> list[str]:
    call, taken = calls[0], Namespace()
    for name in {
        instance.name for each in calls for instance in walk(each.lists[0]) if instance.name
    }:
        taken.derive(name)
    usual = ["x", *(_role_of(value, call) for value in call.inputs[1:])]
    if len(set(usual)) < len(usual):
        usual = [f"x{number}" for number in range(1, len(usual) + 1)]
    own = call.ports or [""] * len(call.inputs)
    return [taken.derive(*filter(None, pair)) for pair in zip(own, usual, strict=False)]


def _role_of(value: Node, call: Instance) -> str:
    """A name for a block's further input, after the use that the block makes of it."""
    readers = [x for x in call.nodes if value in x.inputs[: len(x.inputs) - x.op.measured_inputs]]
    if not readers:
        return "like"
    if any(reader.op.mixes_tokens for reader in readers):
        return "context"
    return "embedding" if len(value.shape) <= 1 < len(call.inputs[0].shape) else "skip"


def with_plain_outputs(body: list[Instance], outputs: Sequence[Node]) -> list[Instance]:
    """A block's output must be a layer of its own, not a member of one."""
    wanted, result = set(outputs), []
    for instance in body:
        plain = None if instance.is_plural else instance.value
        held = dict.fromkeys(value for value in instance.members.values() if value is not plain)
        result += [instance, *(identity(value) for value in held if value in wanted)]
    return result
