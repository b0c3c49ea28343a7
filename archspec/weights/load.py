"""From whatever a user gives as `weights` to the tensors of a graph."""

import os
from collections.abc import Mapping
from typing import Any

from archspec.errors import WeightsError
from archspec.graph import Graph
from archspec.weights import checkpoints
from archspec.weights.by_name import match_by_name
from archspec.weights.report import Loaded


def load_weights(graph: Graph, weights: Any, *, partial: bool = False) -> Loaded:
    """Without `partial`, each source must fit its scope, or the network, exactly."""
    sources = weights if _is_by_scope(weights, graph) else {"": weights}
    result = Loaded()
    for scope in sorted(sources, key=len):  # An inner scope's source wins.
        inner = tuple(f"{other}." for other in sources if len(other) > len(scope))
        loaded = _load_scope(graph, scope, sources[scope])
        loaded.missing = [key for key in loaded.missing if not key.startswith(inner)]
        loaded.misfits = [each for each in loaded.misfits if not each.key.startswith(inner)]
        target = f"`{scope or graph.name}`"
        if not loaded.tensors and partial and not loaded.is_whole:
            raise WeightsError(f"none of the weights fit {target}:\n{loaded.faults()}")
        if not (loaded.is_whole or partial):
            hint = (
                "\nTo load what fits, use `--partial` (`partial=True`)." if loaded.tensors else ""
            )
            raise WeightsError(f"the weights don't fit {target}:\n{loaded.faults()}{hint}")
        result.extend(loaded)
    named = {*result.tensors, *result.fresh}
    result.missing += [
        k for k, w in graph.weights.items() if k not in named and w.role != "counter"
    ]
    return result


def _is_by_scope(weights: object, graph: Graph) -> bool:
    """Whether this maps scopes to sources, rather than being a `state_dict` or a checkpoint."""
    if not isinstance(weights, Mapping) or not weights:
        return False
    if all(isinstance(v, str | os.PathLike) or hasattr(v, "state_dict") for v in weights.values()):
        return True
    scopes = {key[:end] for key in graph.weights for end, c in enumerate(key) if c == "."}
    return weights.keys() <= scopes | {""}


def _load_scope(graph: Graph, scope: str, source: Any) -> Loaded:
    wanted = {k: w for k, w in graph.weights.items() if not scope or k.startswith(f"{scope}.")}
    if scope and not wanted:
        known = ", ".join(list(dict.fromkeys(key.partition(".")[0] for key in graph.weights))[:20])
        raise WeightsError(f"`{graph.name}` has no scope `{scope}` with weights; it has {known}")
    if isinstance(source, str | os.PathLike):
        given = checkpoints.read_file(source)
    elif hasattr(source, "state_dict"):
        given = checkpoints.from_mapping(source.state_dict(), "the module")
    else:
        given = checkpoints.from_mapping(source, "`weights`")
    loaded = match_by_name(wanted, given, scope)
    if scope and not (loaded.missing or loaded.misfits) and _is_cut_short(graph, scope):
        loaded.notes.append(
            f"`{scope}` stops early, so {len(loaded.unused)} tensors of its source are unused"
        )
        loaded.unused = []
    return loaded


def _is_cut_short(graph: Graph, path: str) -> bool:
    """A backbone that ends before its spec does has no use for the rest of that spec's weights."""
    inside = next(node for node in graph.layers if f"{node.path}.".startswith(f"{path}."))
    return any(scope.path == path and scope.is_partial for scope in inside.scope.lineage())
