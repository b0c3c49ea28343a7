"""Making use of the weights of a wider, narrower, deeper or shallower network."""

from collections.abc import Iterator, Sequence, Set
from math import prod
from typing import TYPE_CHECKING

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Node, needed
from archspec.models.matching.adapt import adapted
from archspec.models.matching.changes import Changes
from archspec.models.matching.report import Loaded, Misfit, SourceNetwork
from archspec.models.matching.target import Target
from archspec.network import Network
from archspec.passes.resizing.resize import Resized, resize
from archspec.passes.rewriter import Model
from archspec.weights.tensors import Tensors

if TYPE_CHECKING:
    from torch import nn


def imported_source(module: "nn.Module", target: Target) -> SourceNetwork | None:
    """The graph and weights of a module that has no record, if it can be imported."""
    from archspec.importers.run import import_source

    for input in _inputs_to_try(target):
        try:
            spec = import_source(module, input=input)[0].spec
        except ArchspecError:
            continue
        return SourceNetwork(Model(spec.graph, spec.tensors))
    return None


def _inputs_to_try(target: Target) -> Iterator[object]:
    """The target's inputs, and then those from which `adapt` can fit weights to them."""
    shapes = list(Network(target.alone).inputs.values())
    if len(shapes) > 1:
        yield shapes
        return
    yield shapes[0]
    if len(shapes[0]) == 3 and shapes[0][0] != 3:
        yield [3, *shapes[0][1:]]
    yield None  # The source's own size, if it tells that.


def resize_into(target: Target, loaded: Loaded, source: SourceNetwork) -> None:
    """If the source has other widths or depths, give the target its weights all the same."""
    resized = resize(
        source.model,
        target.alone,
        unknown=source.unknown,
        is_part=(bool(source.prefix), bool(target.scope)),
    )
    if not resized.steps:
        return
    _take_tensors(target, loaded, resized)
    _leave_the_rest(target, loaded, source, resized)
    loaded.resized.append((target, resized))
    loaded.steps += resized.steps
    if resized.is_cut:
        loaded.notes.append("it lacks some of what the source learned, so it needs training")
    elif not resized.is_exact:
        if probes := _last_carried_values(resized, set(loaded.fresh)):
            loaded.notes.append(_measured(resized, loaded.tensors, probes))
    elif not (loaded.fresh or loaded.changes or _needs_adapting(target, resized)):
        loaded.notes.append(f"`{target.name}` starts out computing exactly what the source does")


def _needs_adapting(target: Target, resized: Resized) -> bool:
    return any(x.shape != target.weights[key].shape for key, x in resized.tensors.items())


def tensors_for(target: Target, resized: Resized) -> Tensors:
    """The resized tensors that fit the target, as they are or once they are adapted."""
    loaded = Loaded()
    _take_tensors(target, loaded, resized)
    return loaded.tensors


def _take_tensors(target: Target, loaded: Loaded, resized: Resized) -> None:
    layers = {key: node for node in resized.graph.layers for key in node.weights}
    taken = set[str]()
    for key, tensor in resized.tensors.items():
        node, wanted = layers[key], target.weights[key].shape
        if tensor.shape != wanted:
            misfit = Misfit(key, tensor, wanted, resized.pairs.alike[node])
            if not (fitted := adapted(target, misfit)):
                loaded.tensors.pop(key, None)
                if key not in loaded.fresh:
                    loaded.missing.append(key)
                continue
            tensor, note = fitted
            loaded.notes.append(note)
        loaded.tensors[key] = tensor
        loaded.given[key] = resized.given[key] * prod(wanted) // prod(resized.tensors[key].shape)
        taken.add(key)
    loaded.missing = [key for key in loaded.missing if key not in taken]
    loaded.misfits = [misfit for misfit in loaded.misfits if misfit.key not in taken]


def _leave_the_rest(
    target: Target, loaded: Loaded, source: SourceNetwork, resized: Resized
) -> None:
    """Report as unused or changed only what the steps don't account for."""
    old, new = resized.source.graph, resized.graph
    pairs = resized.pairs.alike | resized.pairs.changed
    accounted = {*pairs.values(), *resized.removed, *source.unknown}
    layers = needed(old.nodes, pairs.values()) if target.is_backbone else old.nodes
    unused = (key for node in layers if node not in accounted for key in node.weights)
    loaded.unused = [
        key.removeprefix(source.prefix) for key in unused if "num_batches_tracked" not in key
    ]
    explained = {node.path for node in (*resized.kept, *resized.added, *resized.removed)}
    unknown = dict.fromkeys(source.unknown, "")
    changes = Changes(old, new, pairs, unknown).listed(may_end_early=target.is_backbone)
    loaded.changes = [each for each in changes if each.path and each.path not in explained]


def _last_carried_values(resized: Resized, fresh: Set[str]) -> list[Node]:
    """Where to compare a network with its source: at the outputs, or else before a fresh head.

    There is no such place if a fresh layer comes before any that was carried over.
    """
    after_fresh, comparable = set[Node](), []
    for node in resized.graph.eval_nodes:
        is_carried = fresh.isdisjoint(node.weights)
        if not is_carried or not after_fresh.isdisjoint(node.inputs):
            if node.weights and is_carried:
                return []
            after_fresh.add(node)
        elif node in resized.kept and not node.is_input:
            comparable.append(node)
    outputs = [output.node for output in resized.graph.eval_outputs]
    return [node for node in outputs if node in comparable] or comparable[-1:]


def _measured(resized: Resized, tensors: Tensors, probes: Sequence[Node]) -> str:
    """A note on how far a grown network is from its source at these values."""
    inexact = "it starts out as close to the source as it can"
    try:
        from archspec.models.matching.measuring import difference_from_source
    except ImportError:
        return f"{inexact}; with PyTorch installed, the difference is measured"
    difference = difference_from_source(resized, tensors, probes)
    if difference is None:
        return f"{inexact}, and the two take no common input on which to measure that"
    are_outputs = any(output.node in probes for output in resized.graph.eval_outputs)
    where = "its outputs differ" if are_outputs else f"`{probes[0].path}` differs"
    return f"{inexact}: on random inputs, {where} by {difference:.2g} of the largest value"
