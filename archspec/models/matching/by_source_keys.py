"""Renaming a checkpoint of an imported spec's source, as the spec's `source_keys` say."""

from collections.abc import Mapping
from dataclasses import replace

from archspec.frontend.draft import Draft
from archspec.models.matching.target import Target
from archspec.weights.checkpoints import Checkpoint
from archspec.weights.source_keys import prefixes_in, read
from archspec.weights.tensors import Tensors

_MOST_PREFIXES = 32


def imported_spec(target: Target) -> Draft | None:
    """The target's spec, if that has `source_keys`."""
    texts = target.record.bundle.files.values() if target.record else ()
    draft = target.spec if any("source_keys" in text for text in texts) else None
    return draft if draft and draft.document and draft.document.source_keys else None


def under_our_keys(target: Target, checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint, with any tensors that have the keys of the spec's source renamed."""
    draft = None if checkpoint.records else imported_spec(target)
    if not (draft and draft.graph and draft.document):
        return checkpoint
    section = draft.document.source_keys
    shapes = {key: weight.shape for key, weight in draft.graph.weights.items()}
    for prefix in prefixes_in(section, checkpoint.tensors)[:_MOST_PREFIXES]:
        inside = [name for name in checkpoint.tensors if name.startswith(prefix)]
        container = checkpoint.containers[inside[0]] if prefix and inside else ""
        inside = [name for name in inside if checkpoint.containers[name] == container]
        given = {name.removeprefix(prefix): checkpoint.tensors[name] for name in inside}
        reading = read(section, shapes, given)
        renamed = reading.applied(given, shapes)
        if reading.is_complete or _fit(renamed, shapes) > _fit(given, shapes):
            gone = set(inside)
            tensors = {name: each for name, each in checkpoint.tensors.items() if name not in gone}
            tensors |= {prefix + key: tensor for key, tensor in renamed.items()}
            containers = checkpoint.containers | {prefix + key: container for key in renamed}
            checkpoint = replace(checkpoint, tensors=tensors, containers=containers)
    return checkpoint


def _fit(given: Tensors, shapes: Mapping[str, object]) -> tuple[int, int]:
    """How well tensors fit these weights, as a score: more that fit, then fewer left over."""
    named = given.keys() & shapes.keys()
    return sum(given[key].shape == shapes[key] for key in named), len(named) - len(given)
