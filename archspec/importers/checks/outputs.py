"""Comparing outputs with the source's, and saying whose fault a difference is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.checks.protocol import Original
from archspec.importers.results import brief
from archspec.ir.graph import Graph
from archspec.verify.compare import TOLERANCE, Agreement, Mismatch, compare_module, error_of
from archspec.verify.inputs import random_inputs


class Differs(ArchspecError):
    """A translation doesn't give its source's outputs."""


def agreement(
    source: Original, graph: Graph, model: nn.Module, inputs: Sequence[Tensor]
) -> Agreement:
    """How closely a graph's module agrees with the source on these inputs.

    Raises `Mismatch`, also where the module fails. The module is left in float32.
    """
    names = [output.name for output in graph.outputs]
    try:
        return compare_module(names, model, source.run, inputs, least_scale=source.least_scale)
    except ArchspecError:
        raise
    except Exception as error:
        raise Mismatch(names[0], float("inf"), f"where it fails: {brief(error)}") from error
    finally:
        model.float()


def differs(source: Original, graph: Graph, mismatch: Mismatch) -> Differs:
    """The error for a mismatch, with its cause. The source is blamed only on evidence."""
    inputs = random_inputs(graph)
    cause = "This is a fault in archspec's translation, not in the source"
    with torch.random.fork_rng(devices=[]):
        first, again = source.run(inputs), source.run(inputs)
    if _differ(first, again):
        cause = "The source gives other outputs each time that it runs, which no spec does"
    elif _depends_on_batch(source, inputs, first):
        cause = "The source's result for a sample depends on the rest of the batch; a spec's can't"
    return Differs(f"the spec differs from its source {mismatch}; nothing was written. {cause}")


def _depends_on_batch(source: Original, inputs: Sequence[Tensor], whole: Sequence[Tensor]) -> bool:
    try:
        return _differ(source.run([x[:2] for x in inputs]), [y[:2] for y in whole])
    except (ArchspecError, IndexError):
        return True


def _differ(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    return any(error_of(a, b) > TOLERANCE for a, b in zip(ours, theirs, strict=True))
