"""Making use of the weights of a wider, narrower, deeper or shallower network."""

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

    attempts = [list(Network(target.alone).inputs.values())]
    if len(target.entering) == 1 and len(shape := target.entering[0].shape) == 3 and shape[0] != 3:
        attempts.append([[3, *shape[1:]]])  # `adapt` fits a first conv that takes colours.
    for shapes in attempts:
        try:
            spec = import_source(module, input=shapes[0] if len(shapes) == 1 else shapes)[0].spec
        except ArchspecError:
            continue
        return SourceNetwork(Model(spec.graph, spec.tensors))
    return None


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
        loaded.notes.append(_measured(resized, loaded))
    elif not (loaded.fresh or loaded.changes):
        loaded.notes.append(f"`{target.name}` starts out computing exactly what the source does")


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


def _measured(resized: Resized, loaded: Loaded) -> str:
    """A note on how far a grown network is from its source."""
    inexact = "it starts out as close to the source as it can"
    fresh = set(loaded.fresh)
    spoilt = set[Node]()
    for node in resized.graph.nodes:
        if not (fresh.isdisjoint(node.weights) and spoilt.isdisjoint(node.inputs)):
            spoilt.add(node)
    outputs = [output.node for output in resized.graph.eval_outputs]
    comparable = [x for x in resized.graph.eval_nodes if x in resized.kept and x not in spoilt]
    probes = [node for node in outputs if node in comparable] or comparable[-1:]
    try:
        from archspec.models.matching.measuring import difference_from_source
    except ImportError:
        return f"{inexact}; with PyTorch installed, the difference is measured"
    difference = difference_from_source(resized, loaded.tensors, probes)
    if difference is None:
        return f"{inexact}, and the two take no common input on which to measure that"
    where = "its outputs differ" if probes[0] in outputs else f"`{probes[0].path}` differs"
    return f"{inexact}: on random inputs, {where} by {difference:.2g} of the largest value"
