"""A block's ports: the names under its `inputs`, and the layers that its `outputs` name."""

from collections.abc import Sequence
from contextlib import suppress

from archspec.backends.yaml.fold.references import WiringError, wire
from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.instances import Instance, identity, walk
from archspec.ir.graph import Node
from archspec.support.names import UniqueNames


def wire_block(
    slots: Sequence[Slot], calls: Sequence[Instance]
) -> tuple[list[str], list[Reference]]:
    """Wire a block's slots, and give the names of its inputs and the references to its outputs.

    A lone input is just `input` and needs no name, unless a container's layers read it on the side.
    """
    if len(calls[0].inputs) <= 1:
        with suppress(WiringError):
            return [], wire(slots, calls, [])
    inputs = _input_names(calls)
    return inputs, wire(slots, calls, inputs)


def _input_names(calls: Sequence[Instance]) -> list[str]:
    """The source's own names, or else `x` and words such as `skip`. No layer has one of them."""
    layers = [instance for call in calls for instance in walk(call.lists[0])]
    names = UniqueNames(instance.name for instance in layers if instance.name)
    call = calls[0]
    usual = ["x", *(_name_after_use(value, call) for value in call.inputs[1:])]
    if len(set(usual)) < len(usual):
        usual = [f"x{number}" for number in range(1, len(usual) + 1)]
    declared = call.ports or [""] * len(call.inputs)
    result = []
    for own, fallback in zip(declared, usual, strict=False):
        candidates = [own, fallback] if own else [fallback]
        result.append(names.unique(*candidates, start=1))
    return result


def _name_after_use(value: Node, call: Instance) -> str:
    """A name for a block's further input, after the use that the block makes of it."""
    readers = []
    for node in call.nodes:
        operands = node.inputs[: len(node.inputs) - node.op.measured_inputs]
        if value in operands:
            readers.append(node)
    if not readers:
        return "like"  # Only its size is used.
    if any(reader.op.mixes_tokens for reader in readers):
        return "context"
    is_vector_beside_map = len(value.shape) <= 1 < len(call.inputs[0].shape)
    return "embedding" if is_vector_beside_map else "skip"


def with_output_layers(body: list[Instance], outputs: Sequence[Node]) -> list[Instance]:
    """The body with an `identity` for each output that is only a member of some layer.

    A block's `outputs` can name a layer, but not `layer.member`.
    """
    result = []
    for instance in body:
        result.append(instance)
        for value in dict.fromkeys(instance.members.values()):
            has_bare_name = value is instance.value and not instance.is_multi_valued
            if value in outputs and not has_bare_name:
                result.append(identity(value))
    return result
