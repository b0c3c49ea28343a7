"""The words and the colours of a part, which all pictures share."""

from collections.abc import Mapping
from typing import NamedTuple

from archspec.reports.labels import layer_label
from archspec.reports.parts import Part
from archspec.reports.subject import Subject
from archspec.support.quantities import short

COLOURS: Mapping[str, str] = {
    "input": "#64748b",
    "conv": "#2f7de1",
    "linear": "#ae4fdc",
    "attention": "#c2338f",
    "recurrent": "#0f766e",
    "embedding": "#a16207",
    "pool": "#12a37f",
    "norm": "#0ea5c6",
    "activation": "#d9a40b",
    "random": "#e06fa8",
    "merge": "#ee8422",
    "math": "#7fa11a",
    "layout": "#98826c",
    "block": "#5566c4",
    "fault": "#dc2626",
}
"""By layer family. Red is kept for the fault."""


class Caption(NamedTuple):
    """What stands in a box: its title, then short facts such as its name. `family` colours it."""

    title: str
    facts: list[str]
    family: str


def caption(part: Part, subject: Subject) -> Caption:
    """The part's caption as one box. A fold's count goes beside the title, not in it."""
    prototype = part.prototype
    if (culprit := subject.culprit) and not prototype.parts and prototype.holds(culprit.node):
        return Caption(culprit.title, [culprit.diagnostic.code], "fault")
    if not prototype.parts:
        title, family, followers = _layer(prototype)
        facts = [part.label, *followers] if part.label != title else list(followers)
    elif layer := _repeated_layer(prototype):
        title, family = layer[0] + prototype.kind.removeprefix(prototype.parts[0].kind), layer[1]
        facts = [part.label, *layer[2]]
    else:
        params = sum(node.params for node in part.nodes)
        facts = [
            part.label,
            *_features(prototype),
            *([f"{short(params)} params"] if params else []),
        ]
        title, family = part.kind, "block"
    return Caption(
        title, facts + _traits(prototype), "fault" if part.holds(subject.faulty) else family
    )


def _layer(box: Part) -> tuple[str, str, tuple[str, ...]]:
    """Its title, its family, and its norm and activation."""
    head, *followers = box.nodes
    title = head.op.keyword if head.op.needs_sum else layer_label(head)
    return title, head.op.family, tuple(node.op.keyword for node in followers)


def _repeated_layer(group: Part) -> tuple[str, str, tuple[str, ...]] | None:
    """The layer that a group repeats, if all repetitions would have one caption."""
    boxes = [part.prototype for part in group.parts]
    if any(box.parts for box in boxes) or not group.kind.startswith(f"{boxes[0].kind} ×"):
        return None
    layers = set(map(_layer, boxes))
    return layers.pop() if len(layers) == 1 else None


def times(part: Part) -> str:
    """How often a fold repeats, as in `×6`; a fold of folds has several counts."""
    return f"×{len(part.copies):,} {times(part.copies[0])}".strip() if part.copies else ""


def _features(group: Part) -> list[str]:
    """What sets a closed block apart from its like: a projection, a gate, or repeats within it."""
    scopes = (node.scope for node in group.nodes)
    features = [
        scope.label
        for scope in scopes
        if scope.kind in ("sequence", "se") and scope.parent and scope.parent.path == group.path
    ]
    if not group.is_repeat:
        features += [f"{part.kind} {times(part)}" for part in group.parts if part.copies]
    return list(dict.fromkeys(features))[:2]


def _traits(part: Part) -> list[str]:
    weighted = [node for node in part.nodes if node.inference.params]
    traits = {
        "shared weights": all(node.owner for node in weighted),
        "frozen": all(node.frozen for node in weighted),
    }
    return [trait for trait, holds in traits.items() if holds and weighted]
