"""Pairing a network's layers with those of the network that some weights record."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from archspec.analysis.pairing import pair_layers
from archspec.diagnostics.errors import WeightsError
from archspec.diagnostics.record import errors_of
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Processing
from archspec.models.matching.changes import Changes
from archspec.models.matching.parts import CheckpointPart
from archspec.models.matching.report import Difference, ScalingLayer, SourceNetwork
from archspec.models.matching.scaling import lacked_scaling, without
from archspec.models.matching.target import Target, scopes_of
from archspec.passes.rewriter import Model
from archspec.weights.record import Record

_MOST_SHOWN = 6


class Recorded(NamedTuple):
    """What a record says about loading its weights into a target.

    `names` gives the tensor of the part for each of the target's keys, where that isn't simply
    the one of the same name, and `layers` the recorded layer that holds it. `changes` are those
    that bear on what the network computes. `spec_processing` is what the recorded spec's text says.
    `source` is the recorded network, if it differs, and `hints` tell how to get that one.
    The recorded `scaling` layers, which the target lacks, were left out of the comparison.
    """

    names: dict[str, str | None]
    layers: dict[str, Node]
    changes: list[Difference]
    notes: list[str]
    spec_processing: Processing | None = None
    source: SourceNetwork | None = None
    hints: Sequence[str] = ()
    scaling: Sequence[ScalingLayer] = ()


def compare_with_record(target: Target, part: CheckpointPart) -> Recorded | None:
    """Compare the target with the network that a part records, if it has a record of itself."""
    record = part.record
    if record is None:
        return None
    if record.is_optimized:
        raise WeightsError(
            "these are the fused weights of a module built with `optimize=True`, which load into "
            "no other; give those of the plain module"
        )
    if target.record and record.has_same_spec(target.record) and part.scope == target.scope:
        notes = unchecked(record.edited, record.hooked)
        return Recorded({}, {}, [], notes, target.record.spec_processing)
    draft = record.draft()
    if draft.graph is None:
        reason = errors_of(draft.diagnostics)[0].message
        unloadable = Difference("", f"their own spec can't be loaded here to compare: {reason}")
        return Recorded({}, {}, [unloadable], [])
    if part.scope and part.scope not in scopes_of(draft.graph):
        return None
    scaling = lacked_scaling(record, Target(draft.graph, part.scope), target.alone)
    theirs = Target(without(draft.graph, scaling), part.scope)
    old, new = theirs.alone, target.alone
    stored = {key.removeprefix(theirs.prefix): weight for key, weight in old.weights.items()}
    # Tensors that were cut to another shape by hand no longer are what the record describes.
    recut = [k for k, t in part.tensors.items() if k in stored and stored[k].shape != t.shape]
    inside = [path for path in record.edited if f"{path}.".startswith(theirs.prefix)]
    edited = [path[len(theirs.prefix) :] for path in inside]
    edited = list(dict.fromkeys([*edited, *(key.rpartition(".")[0] for key in recut)]))
    unknown = layers_under(old, edited, theirs.prefix) | layers_under(new, edited, target.prefix)

    def changes_with(pairs: Mapping[Node, Node]) -> list[Difference]:
        return Changes(old, new, pairs, unknown).listed(may_end_early=target.is_backbone)

    pairs = pairs_by_path(old, new, theirs.prefix, target.prefix)
    if changes := changes_with(pairs):
        pairs = {ours: other for other, ours in pair_layers(old, new).items()}
        changes = changes_with(pairs)
    names: dict[str, str | None] = {}
    for node in new.layers:
        if node.owner or node in unknown:
            continue
        given = _keys_by_name(pairs.get(node), theirs.prefix)
        for key, weight in node.weights.items():
            own = key.removeprefix(target.prefix)
            if given.get(weight.name) in part.tensors:
                names[key] = given[weight.name]
            elif own in stored:  # That tensor is another layer's.
                names[key] = None
    layers = {key: pairs[node] for node in pairs if node not in unknown for key in node.weights}
    hints = _other_options(record, target.record) if changes and not target.scope else []
    hooked = [path for path in record.hooked if f"{path}.".startswith(theirs.prefix)]
    tensors = {theirs.prefix + name: tensor for name, tensor in part.tensors.items()}
    source = SourceNetwork(Model(old, tensors), theirs.prefix, frozenset(unknown))
    notes = unchecked(edited, hooked)
    return Recorded(names, layers, changes, notes, draft.processing, source, hints, scaling)


def pairs_by_path(
    old: Graph, new: Graph, old_prefix: str = "", prefix: str = ""
) -> dict[Node, Node]:
    """For each node of `new`, the one of `old` that has the same path."""
    by_path = {node.path.removeprefix(old_prefix): node for node in old.nodes}
    paths = ((node, node.path.removeprefix(prefix)) for node in new.nodes)
    return {node: by_path[path] for node, path in paths if path in by_path}


def layers_under(graph: Graph, paths: Iterable[str], prefix: str = "") -> dict[Node, str]:
    """For each layer that is at or under one of these paths, that path."""
    return {
        node: path
        for path in sorted(paths, key=len, reverse=True)
        for node in graph.layers
        if not path or f"{node.path}.".startswith(f"{prefix}{path}.")
    }


def _keys_by_name(node: Node | None, prefix: str) -> dict[str, str]:
    return {w.name: key.removeprefix(prefix) for key, w in node.weights.items()} if node else {}


def _other_options(theirs: Record, ours: Record | None) -> list[str]:
    """A note that gives the weights' own options, if the two specs differ only in those."""
    if not ours or ours.bundle != theirs.bundle:
        return []
    if (ours.params, ours.variant) == (theirs.params, theirs.variant):
        return []
    options = [f"--variant {theirs.variant}"] if theirs.variant else []
    options += [f"--set {shlex.quote(f'{name}={text}')}" for name, text in theirs.params.items()]
    return [f"they are this spec's, with {' '.join(options) or 'its default params'}"]


def unchecked(edited: Sequence[str], hooked: Sequence[str]) -> list[str]:
    """Notes on the layers at which a module may not have computed what its spec says."""

    def shown(paths: Sequence[str]) -> str:
        return ", ".join(f"`{path or 'forward'}`" for path in paths[:_MOST_SHOWN])

    notes = []
    if edited:
        notes.append(
            f"{shown(edited)} had been changed in Python, so the spec wasn't checked there"
        )
    if hooked:
        notes.append(f"{shown(hooked)} had a forward hook, which is no part of the spec")
    return notes
