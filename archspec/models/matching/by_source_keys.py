"""Between an imported spec's keys and those of its source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from archspec.diagnostics.errors import ArchspecError
from archspec.frontend.draft import Draft
from archspec.frontend.parse.edits import yaml_text
from archspec.ir.graph import Graph
from archspec.models.matching.target import Target
from archspec.weights.checkpoints import Checkpoint, from_mapping
from archspec.weights.source_keys import KeyTerm, Terms, prefixes_in, read
from archspec.weights.source_keys_writer import written
from archspec.weights.tensors import Tensor, Tensors

if TYPE_CHECKING:
    from torch import nn

    from archspec.models.matching.dataflow.pieces import Piece

_MOST_PREFIXES = 32
_LINE_LENGTH = 120


def source_keys_section(graph: Graph, tensors: Tensors, module: "nn.Module") -> str:
    """The lines that end an imported spec, if it needs any."""
    section = source_keys_of(graph, tensors, module)
    if not section:
        return ""
    lines = ["source_keys: {"]
    for source, key in section.items():
        entry = f"{yaml_text(source)}: {yaml_text(key)},"
        if len(lines[-1]) + len(entry) >= _LINE_LENGTH:
            lines.append(" ")
        lines[-1] += entry if lines[-1].endswith("{") else f" {entry}"
    return "\n".join(lines).removesuffix(",") + "}\n"


def source_keys_of(graph: Graph, tensors: Tensors, module: "nn.Module") -> dict[str, str]:
    """The `source_keys` for a spec that was imported from this module, with these tensors.

    There are none where the keys are the same. Weights that the module computes are left out.
    """
    from archspec.models.matching.dataflow.correspondence import Correspondence

    if not graph.weights:
        return {}
    try:
        theirs = from_mapping(module.state_dict(), "the module")
        is_same = theirs.keys() == graph.weights.keys()
        if is_same and all(_equal(theirs[key], tensors[key]) for key in tensors):
            return {}
        found = Correspondence(Target(graph), module)
        values = found.tensors()
    except ArchspecError:
        return {}
    origins = {
        key: terms
        for key, pieces in found.pieces.items()
        if (terms := _terms(pieces)) and (key not in tensors or _equal(values[key], tensors[key]))
    }
    return written(origins, graph.weights, theirs)


def _equal(ours: Tensor, theirs: Tensor) -> bool:
    return np.array_equal(ours.read(), theirs.read())


def _terms(pieces: "Sequence[Piece]") -> Terms:
    terms = []
    for step, start, stop, columns in pieces:
        if step and not step.key:
            return ()
        is_whole = step and stop - start == step.tensor.numel()
        terms.append(
            KeyTerm(step.key if step else None, bool(columns), None if is_whole else (start, stop))
        )
    return tuple(terms)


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
        holder = checkpoint.holders[inside[0]] if prefix and inside else ""
        inside = [name for name in inside if checkpoint.holders[name] == holder]
        given = {name.removeprefix(prefix): checkpoint.tensors[name] for name in inside}
        reading = read(section, shapes, given)
        renamed = reading.applied(given, shapes)
        if reading.is_complete or _fit(renamed, shapes) > _fit(given, shapes):
            gone = set(inside)
            tensors = {name: each for name, each in checkpoint.tensors.items() if name not in gone}
            tensors |= {prefix + key: tensor for key, tensor in renamed.items()}
            holders = checkpoint.holders | {prefix + key: holder for key in renamed}
            checkpoint = replace(checkpoint, tensors=tensors, holders=holders)
    return checkpoint


def _fit(given: Tensors, shapes: Mapping[str, object]) -> tuple[int, int]:
    named = given.keys() & shapes.keys()
    return sum(given[key].shape == shapes[key] for key in named), len(named) - len(given)
