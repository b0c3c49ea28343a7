"""Inlining: ways to write a call without a block.

    unit: [residual: [conv, conv]]
    - unit: {name: layer1}                  - residual: {name: layer1, body: [conv, conv]}

    unit: [conv, relu]
    - unit: {name: stem}                    - group: {name: stem, layers: [conv, relu]}

Both keep the call's scope, and so its keys. `inline` and `inline_sole_call` give that up.
"""

from dataclasses import replace

from archspec.backends.yaml.instances import CALL, Instance
from archspec.backends.yaml.names import GENERIC_LABELS, Naming

FEW_LAYERS = 4
"""So few layers, used once, read better without a container around them."""


def can_be_container(call: Instance, naming: Naming) -> bool:
    """Whether `as_container` would keep the names that this naming mode cares about."""
    (body,) = call.lists
    if not call.is_unary or call.is_shared:
        return False
    if naming is Naming.FREE:
        return True
    keeps_names = len(body) == 1 or not any(instance.would_unnest for instance in body)
    return keeps_names and call.index is None


def as_container(call: Instance) -> Instance:
    """A call as its one container or repeat, or else as a `group`."""
    (body,) = call.lists
    if len(body) == 1 and body[0].would_unnest:
        return in_place_of(call, body[0])
    return replace(call, kind="group")


def in_place_of(call: Instance, instance: Instance) -> Instance:
    """The only instance of a call's body, with the call's name and flags."""
    fields = instance.fields | call.flags
    return replace(
        instance, name=call.name, index=call.index, fields=fields, is_shared=call.is_shared
    )


def inline(call: Instance) -> list[Instance]:
    """A call's layers. They take over its name where that tells the reader something."""
    # The `identity` layers that named its outputs have no nodes, and aren't needed any more.
    body = [instance for instance in call.lists[0] if instance.nodes]
    if not call.name or any(instance.lists for instance in body):
        return body
    weighted = [instance for instance in body if instance.has_weights]
    if len(weighted) == 1 and len(body) <= FEW_LAYERS:
        weighted[0].name = call.name
    elif all(instance.index is not None and instance.label for instance in body):
        for instance in body:
            instance.name = f"{call.name}_{instance.index}"
            instance.index = None
    elif len(body) <= FEW_LAYERS and not has_generic_label(call):
        body[-1].name = body[-1].name or call.name
    return body


def inline_sole_call(body: list[Instance]) -> list[Instance]:
    """The layers of the call that is a list's only item, or else the list as it is."""
    call, *others = body
    if others or call.kind != CALL or not call.is_unary or call.is_shared or call.flags:
        return body
    return call.lists[0]


def has_generic_label(call: Instance) -> bool:
    """Whether a call's label tells nothing of what the source's author meant."""
    return call.label in GENERIC_LABELS or call.label.startswith("<")
