"""Fingerprints: coarse keys that are equal for instances that a reader would call the same layer.

Widths, strides and most other fields don't count, since those can become params.
"""

from collections.abc import Hashable, Sequence
from itertools import groupby

from archspec.backends.yaml.instances import CALL, Instance


def fingerprint(instance: Instance) -> Hashable:
    """The key of one layer, container or call, whatever it holds."""
    has_act = not instance.lists and instance.fields.get("act") is not None
    is_pointwise = instance.fields.get("kernel") == 1
    operands = 0 if instance.lists else len(instance.inputs)
    return instance.kind, instance.label, instance.is_depthwise, is_pointwise, has_act, operands


def list_fingerprint(instances: Sequence[Instance]) -> Hashable:
    return tuple(map(fingerprint, instances))


def deep_fingerprint(instance: Instance) -> Hashable:
    """The key of a container with all that it holds. Equal neighbours there count as one."""
    parts = [fingerprint(instance)]
    if instance.kind != CALL:
        for inner in instance.lists:
            parts.append(tuple(key for key, _ in groupby(inner, deep_fingerprint)))
    return tuple(parts)
