"""From whatever a user gives as `weights` to the tensors of a graph."""

import os
from collections.abc import Mapping
from typing import Any

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.graph import Graph
from archspec.matching.by_name import match_by_name
from archspec.matching.report import Loaded
from archspec.matching.target import Target, scopes_of
from archspec.weights import checkpoints

_LIBRARIES = ("torchvision:", "timm:")


def load_weights(graph: Graph, weights: Any, *, partial: bool = False) -> Loaded:
    """Without `partial`, each source must fit its scope, or the network, exactly."""
    sources = weights if _is_by_scope(weights, graph) else {"": weights}
    result = Loaded()
    for scope in sorted(sources, key=len):  # An inner scope's source wins.
        target = Target(graph, scope)
        inner = tuple(
            f"{each}." for each in sources if each != scope and each.startswith(target.prefix)
        )
        loaded = _match(target, sources[scope], partial)
        loaded.leave_out(inner)
        if target.is_partial and loaded.unused and not loaded.fresh:
            loaded.notes.append(f"`{scope}` ends before its source does")
            loaded.unused = []
        if partial and not loaded.is_whole and loaded.tensors.keys().isdisjoint(target.needed):
            raise WeightsError(f"none of the weights fit `{target.name}`:\n{loaded.faults()}")
        if not (partial or loaded.is_whole):
            hint = "\nTo load what fits, use `--partial` (`partial=True`)." * bool(loaded.tensors)
            raise WeightsError(f"the weights don't fit `{target.name}`:\n{loaded.faults()}{hint}")
        result.extend(loaded)
    named = {*result.tensors, *result.fresh}
    result.missing += [key for key in Target(graph, "").needed if key not in named]
    return result


def _is_by_scope(weights: object, graph: Graph) -> bool:
    """Whether this maps scopes to sources, rather than being a `state_dict` or a checkpoint."""
    if not isinstance(weights, Mapping) or not weights or not all(type(k) is str for k in weights):
        return False
    if all(isinstance(v, str | os.PathLike) or hasattr(v, "state_dict") for v in weights.values()):
        return True
    return weights.keys() <= {"", *scopes_of(graph)}


def _match(target: Target, source: Any, partial: bool) -> Loaded:
    if isinstance(source, str) and source.startswith(_LIBRARIES):
        from archspec.importers.torch.factories import open_module

        try:
            source = open_module(source)
        except ArchspecError as error:
            raise WeightsError(str(error)) from None
    if isinstance(source, str | os.PathLike):
        return match_by_name(target, checkpoints.read_file(source))
    if isinstance(source, type) or (callable(source) and not hasattr(source, "state_dict")):
        raise WeightsError("`weights` is a class or a function; call it, and give the module")
    if not hasattr(source, "state_dict"):
        return match_by_name(target, checkpoints.from_mapping(source, "`weights`"))
    from archspec.backends.pytorch.live import is_generated

    if is_generated(source):
        return match_by_name(target, checkpoints.from_mapping(source.state_dict(), "the module"))
    from archspec.matching.by_dataflow import match_by_dataflow

    return match_by_dataflow(target, source, partial=partial)
