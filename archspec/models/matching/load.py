"""From whatever a user gives as `weights` to the tensors of a network."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Processing
from archspec.models.matching.adapt import adapt
from archspec.models.matching.by_name import match_by_name
from archspec.models.matching.by_source_keys import imported_spec
from archspec.models.matching.changes import unchanged_source
from archspec.models.matching.history import current_training, samples_seen
from archspec.models.matching.report import Loaded, ScalingLayer, listed
from archspec.models.matching.resizing import imported_source, resize_into
from archspec.models.matching.scaling import lacked_scaling, scaled, settle_scaling
from archspec.models.matching.target import Target, scopes_of
from archspec.network import Network, network_of
from archspec.weights.checkpoints import (
    Checkpoint,
    checkpoint_of,
    from_mapping,
    origin_of_module,
    read_checkpoint,
)
from archspec.weights.record import Record

if TYPE_CHECKING:
    from torch import nn

_LIBRARIES = ("torchvision:", "timm:")


def load_weights(
    network: Network, weights: Any, *, partial: bool = False, keeps_head: bool = True
) -> Loaded:
    """The tensors that `weights` gives the network, with a report on them.

    `weights` is one source, or maps scopes to sources. A model's own weights fill whatever those
    don't stand for. Without `partial`, each source must fit its scope, or the network, exactly.
    Unless the caller `keeps_head`, the layer that scaled the source's outputs isn't wanted.
    """
    graph = network.graph
    sources = dict(weights) if _is_by_scope(weights, graph) else {"": weights}
    if sources.get("") is None and network.own_weights:
        sources[""] = network.own_weights()
    result, runs, is_one_model = Loaded(), [], True
    for scope in sorted(sources, key=len):  # An inner scope's source wins.
        target = Target(graph, scope, network.record)
        inner = tuple(
            f"{each}." for each in sources if each != scope and each.startswith(target.prefix)
        )
        loaded = _match(target, sources[scope], partial)
        loaded.leave_out(inner)
        _add_constants(network, target, loaded)
        gives_the_head = _gives_the_head(loaded, graph, inner)
        settle_scaling(target, loaded, gives_the_head=gives_the_head and keeps_head)
        if not (partial or loaded.is_whole):
            message = f"the weights don't fit `{target.name}`:\n{loaded.faults()}"
            if loaded.tensors:
                message += "\nTo load what fits, use `--partial` (`partial=True`)."
            raise WeightsError(message)
        if len(sources) > 1 or scope or not loaded.is_whole:
            is_one_model, loaded.spec_processing = False, None
        adapt(target, loaded)
        if target.needed and loaded.tensors.keys().isdisjoint(target.needed) and not inner:
            raise WeightsError(f"none of the weights fit `{target.name}`:\n{loaded.faults()}")
        loaded.processing = _still_true(loaded, target, gives_the_head)
        result.extend(loaded)
        if loaded.training or (loaded.tensors and loaded.origin != "untrained"):
            runs.append(loaded.training)
    result.training = runs[0] if runs and is_one_model else samples_seen(runs)
    named = {*result.tensors, *result.fresh}
    result.missing += [key for key in Target(graph).needed if key not in named]
    return result


def _is_by_scope(weights: object, graph: Graph) -> bool:
    """Whether this maps scopes to sources, rather than being a `state_dict` or a checkpoint."""
    if not isinstance(weights, Mapping) or not weights or not all(type(k) is str for k in weights):
        return False
    if all(isinstance(v, str | os.PathLike) or hasattr(v, "state_dict") for v in weights.values()):
        return True
    return weights.keys() <= {"", *scopes_of(graph)}


def _match(target: Target, source: Any, partial: bool) -> Loaded:
    """Fit one source to its target, in the way that suits the kind of source."""
    if isinstance(source, Checkpoint):
        return match_by_name(target, source, partial=partial)
    if isinstance(source, str) and source.startswith(_LIBRARIES):
        return _match_library(target, source, partial)
    if isinstance(source, str | os.PathLike):
        return match_by_name(target, read_checkpoint(source), partial=partial)
    if isinstance(source, type) or (callable(source) and not hasattr(source, "state_dict")):
        raise WeightsError("`weights` is a class or a function; call it, and give the module")
    if hasattr(source, "state_dict"):
        return _match_module(target, source, partial)
    return match_by_name(target, checkpoint_of(source, "weights"), partial=partial)


def _match_library(target: Target, name: str, partial: bool) -> Loaded:
    from archspec.importers.torch.factories import opened

    try:
        source = opened(name)
    except ArchspecError as error:
        raise WeightsError(str(error)) from None
    loaded = _match_module(target, source.module, partial)
    loaded.processing = source.processing
    return loaded


def _match_module(target: Target, module: "nn.Module", partial: bool) -> Loaded:
    """Match a module through its record while it is as it was built, and else by dataflow."""
    from archspec.models.matching.built import record_of, unwrapped

    module = unwrapped(module)
    record = record_of(module)
    if record and record.is_as_built:
        state = checkpoint_of(module.state_dict(), "the module")
        return match_by_name(target, state, partial=partial)
    scaling, target = _with_scaling_of(record, target)
    loaded = _match_any_module(target, module, partial)
    loaded.scaling = scaling
    loaded.origin = origin_of_module(module)
    if record:
        loaded.processing, loaded.spec_processing = record.processing, record.spec_processing
        training = current_training(record, from_mapping(module.state_dict(), "the module"))
        loaded.training = samples_seen([training]) if record.edited else training
    return loaded


def _with_scaling_of(record: Record | None, target: Target) -> tuple[list[ScalingLayer], Target]:
    """The scaling layers that a changed module still has and the target lacks, and the target with
    them: dataflow compares values, so it can't pass over those."""
    graph = record and record.draft().graph
    if not (record and graph and target.record):
        return [], target
    lacked = lacked_scaling(record, Target(graph), target.graph)
    lacked = [layer for layer in lacked if layer.node.path not in record.edited]
    if not lacked or target.scope:
        return lacked, target
    network = network_of(scaled(target.record, lacked).draft())
    return lacked, Target(network.graph, record=network.record)


def _match_any_module(target: Target, module: "nn.Module", partial: bool) -> Loaded:
    """Match a module by dataflow. If that leaves more than a head, it may be of another size."""
    from archspec.models.matching.dataflow.match import match_by_dataflow
    from archspec.models.matching.drawn import head_keys

    refusal = None
    try:
        loaded = match_by_dataflow(target, module, partial=partial)
    except WeightsError as error:
        loaded, refusal = Loaded(missing=target.needed), error
    head = () if target.scope else head_keys(target.graph)
    lacks_layers = not set(loaded.fresh).issubset(head)
    if partial and lacks_layers and (source := imported_source(module, target)):
        resized = Loaded(dict(loaded.tensors), loaded.missing[:], loaded.misfits[:])
        resize_into(target, resized, source)
        if resized.steps:
            resized.is_compared = True
            return resized
    if refusal:
        raise refusal
    return loaded


def _add_constants(network: Network, target: Target, loaded: Loaded) -> None:
    """Take an imported spec's missing constants from the weights that its import saved.

    A source makes its constants itself, so its checkpoints lack them.
    """
    frozen = {key for node in target.nodes if node.frozen for key in node.weights}
    if loaded.is_compared or target.scope or not loaded.missing or not imported_spec(target):
        return
    files = (path.with_suffix(".safetensors") for path in network.files[:1])
    kept = network.own_weights() if network.own_weights else next(filter(Path.is_file, files), None)
    if not frozen.issuperset(loaded.missing):
        loaded.notes.append(
            "weights that the source computes, or that the spec got after its import, can't come "
            "from the source's checkpoint; load that into the source, and give the module"
        )
    elif kept:
        stored = _match(target, kept, partial=True).tensors
        taken = [key for key in loaded.missing if key in stored]
        loaded.tensors |= {key: stored[key] for key in taken}
        loaded.missing = [key for key in loaded.missing if key not in stored]
        if taken:
            loaded.notes.append(listed("constants from the import's own weights", taken))


def _gives_the_head(loaded: Loaded, graph: Graph, replaced: tuple[str, ...]) -> bool:
    """Whether the network's last weights are this source's, and not `replaced` by another's."""
    head = [key for node in graph.eval_nodes if node.weights for key in list(node.weights)[:1]][-1:]
    return all(key in loaded.tensors and not key.startswith(replaced) for key in head)


def _still_true(loaded: Loaded, target: Target, gives_the_head: bool) -> Processing:
    """What the source says about inputs and outputs, as far as it holds for this network."""
    graph, (preprocess, labels, task) = target.graph, loaded.processing
    if graph.inputs[0] not in map(unchanged_source, target.entering):
        preprocess = None
    elif preprocess and not (loaded.is_compared and not loaded.changes) and _normalises(graph):
        preprocess = preprocess.model_copy(update={"mean": 0.0, "std": 1.0})
    if not gives_the_head:
        labels, task = (), None
    elif target.scope or loaded.unused or loaded.changes:
        task = None  # The source's output may not be this network's.
    return Processing(preprocess, labels, task)


def _normalises(graph: Graph) -> bool:
    """Whether a layer before the first weights does what `mean` and `std` would do again."""
    for node in graph.eval_nodes:
        if node.weights:
            return False
        if node.op.scale_and_shift({}) is not None:
            return True
    return False
