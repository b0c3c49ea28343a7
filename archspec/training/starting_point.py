"""Where a run starts: the network sized for its data, and the weights that it keeps."""

import os
from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.frontend.draft import Options
from archspec.ir.graph import Graph
from archspec.models.matching.built import record_of, unwrapped
from archspec.models.opening import LoadedModel, with_weights
from archspec.models.scaling import OUTPUT_SCALE
from archspec.network import Network
from archspec.training.heads import head_layers
from archspec.weights.checkpoints import Checkpoint, checkpoint_of, read_checkpoint
from archspec.weights.record import Record


def source_record(network: Network, weights: Any) -> Record | None:
    """What the weights for the whole network say of themselves, whether or not their head fits."""
    is_by_scope = isinstance(weights, Mapping) and "" in weights
    source = weights[""] if is_by_scope else weights
    if source is None and network.own_weights:
        return network.record and network.record._replace(training=_own_training(network))
    return _record_in(source)


def _own_training(network: Network) -> Mapping[str, object] | None:
    assert network.own_weights
    record = _record_in(network.own_weights())
    return record.training if record else None


def _record_in(source: Any) -> Record | None:
    if hasattr(source, "state_dict") and not isinstance(source, type):
        return record_of(unwrapped(source))
    with suppress(ArchspecError, TypeError, OSError):  # Loading the weights will say what is wrong.
        if isinstance(source, str | os.PathLike):
            source = read_checkpoint(source)
        elif not isinstance(source, Checkpoint):
            source = checkpoint_of(source, "weights")
        return next(iter(source.records.values()), None)
    return None


def with_classes(network: Network, count: int) -> Network:
    """The network with its `classes` param set, if it has one."""
    if network.classes in (None, count) or not network.record:
        return network
    return network.respecified(network.record, Options({"classes": count}))


def starting_weights(network: Network, weights: Any, partial: bool, keep_head: bool) -> LoadedModel:
    """The network with these weights or its own, if any. A head that isn't kept starts afresh.

    Without `partial`, only the head may differ from the network that the weights come from.
    """
    loaded = with_weights(network, weights, partial=True, keeps_head=keep_head)
    if weights is None and network.own_weights is None:
        return loaded
    graph, report = network.graph, loaded.report
    in_eval = set(graph.eval_nodes)
    head = [*head_layers(graph, whole=True), *(x for x in graph.layers if x not in in_eval)]
    report.leave_out((*(f"{node.path}." for node in head), f"{OUTPUT_SCALE}."))
    # The source's own head may go by another name.
    if len(report.unused) <= sum(len(node.weights) for node in head):
        report.unused = []
    if not (partial or report.is_whole):
        raise WeightsError(
            f"the weights don't fit `{graph.name}`, even apart from its head:\n{report.faults()}\n"
            "To start from those that do fit, use --partial."
        )
    if keep_head:
        return loaded
    tensors = {key: x for key, x in loaded.tensors.items() if key not in head_keys(graph)}
    if not tensors:
        raise WeightsError(f"the weights give `{graph.name}` nothing but its head, which is new")
    return loaded._replace(tensors=tensors)


def head_keys(graph: Graph) -> set[str]:
    return {key for node in head_layers(graph, whole=False) for key in node.weights}


def given_params(loaded: LoadedModel) -> int:
    """How many of the network's parameters have values that a source gave."""
    weights = loaded.network.graph.weights
    return sum(_given(loaded, key) for key in loaded.tensors if weights[key].role == "parameter")


def pretrained_keys(loaded: LoadedModel) -> list[str]:
    """The tensors with any values from a source, which the rate of fresh ones would wipe out."""
    return [key for key in loaded.tensors if _given(loaded, key)]


def _given(loaded: LoadedModel, key: str) -> int:
    return loaded.report.given.get(key, prod(loaded.tensors[key].shape))
