"""Refitting the starting weights of a network that is narrower or shallower than their source.

The source is pruned to the network's size as `prune --data` would prune it: its channels are chosen
by what they do on the training samples, and the rest is refitted to give its values again.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from archspec.analysis.sizes import fitting
from archspec.data.pictures import scale_and_shift
from archspec.ir.graph import Graph, Node
from archspec.models.matching.resizing import tensors_for
from archspec.models.opening import LoadedModel
from archspec.passes.resizing.cutting import cut_source
from archspec.passes.resizing.layers import passes_on
from archspec.passes.resizing.resize import Resized, resize
from archspec.passes.scaling import is_scaling
from archspec.runtime.pruning.refit import refit
from archspec.runtime.pruning.sensitivity import data_importance
from archspec.support.display import Display
from archspec.training.augmentation import Augmentation
from archspec.training.tasks.base import Objective
from archspec.weights.tensors import Tensors

_MOST_SAMPLES, _FEWEST_SAMPLES = 1024, 64
_MOST_VALUES = 2**26
"""The samples are held at once, so large ones are fewer."""
_BATCH = 32


def refitted_tensors(loaded: LoadedModel, objective: Objective, display: Display) -> Tensors:
    """The loaded tensors, with those of each source that was cut chosen and fitted anew."""
    tensors = dict(loaded.tensors)
    for target, resized in loaded.report.resized:
        if not resized.is_cut:
            continue
        scalings = _scalings_before(loaded.network.graph, resized)
        if scalings is None or not _can_run_the_source(resized):
            display.say(f"`{target.name}` isn't refitted, as its source can't run on the samples")
            continue
        wanted = resized.source.graph.inputs[0]
        batches = [[_as_input(x, scalings, wanted)] for x in _samples(objective, wanted.shape[0])]
        display.say(f"refitting `{target.name}` on {sum(len(x) for (x,) in batches):,} samples")
        for key, tensor in tensors_for(target, _refitted(resized, batches)).items():
            if key in tensors and key in loaded.report.given:  # No new head, nor another source's.
                tensors[key] = tensor
    return tensors


def _scalings_before(graph: Graph, resized: Resized) -> list[Node] | None:
    """The layers from the network's input to where the source starts, in order.

    It is None if one of them does more than scale by constants.
    """
    paired = {node.path for node in (*resized.pairs.alike, *resized.pairs.changed)}
    starts = (x for x in graph.layers if x.path in paired and x.inputs and not passes_on(x))
    node, scalings = next(starts).inputs[0], list[Node]()
    while not node.is_input:
        if is_scaling(node) and not node.weights:
            scalings.insert(0, node)
        elif not passes_on(node):
            return None
        node = node.inputs[0]
    return scalings


def _can_run_the_source(resized: Resized) -> bool:
    """Whether it is all known, and takes the network's input, or that in three equal colours."""
    source = resized.source.graph
    if resized.unknown or len(source.inputs) != 1:
        return False
    ours, theirs = resized.graph.inputs[0].shape, source.inputs[0].shape
    if theirs[:1] != ours[:1] and (theirs[:1], ours[:1]) != ((3,), (1,)):
        return False
    return theirs[1:] == ours[1:] or bool(fitting(source.nodes, [((theirs[0], *ours[1:]),)])[0])


def _refitted(resized: Resized, batches: list[list[np.ndarray]]) -> Resized:
    source, graph, is_part = resized.source, resized.graph, resized.is_part
    importance = partial(data_importance, batches=batches)
    chosen = resize(source, graph, is_part=is_part, importance=importance)
    fitted = refit(source, cut_source(chosen), chosen.source_channels, chosen.dropped, batches)
    return resize(fitted, graph, is_part=is_part)


def _samples(objective: Objective, channels: int) -> Iterator[np.ndarray]:
    """Batches of training samples in a random order, unaugmented, with their channels last."""
    setting = objective.setting
    count = _MOST_VALUES // (channels * prod(setting.sizes))
    count = min(max(count, _FEWEST_SAMPLES), _MOST_SAMPLES)
    random = np.random.default_rng(0)
    chosen = random.permutation(setting.training)[:count].tolist()
    preprocess = setting.predictor.reader.preprocess
    for start in range(0, len(chosen), _BATCH):
        items = list(setting.dataset.items(chosen[start : start + _BATCH]))
        draws = random.random((len(items), 2 + len(setting.sizes)))
        values = objective.batch(items, Augmentation(), draws)[0]
        if setting.dataset.holds_pictures and preprocess:
            scale, shift = scale_and_shift(preprocess)
            values = values * scale + shift
        yield values


def _as_input(values: np.ndarray, scalings: Sequence[Node], wanted: Node) -> np.ndarray:
    """A batch with its channels last, as the source's input takes it."""
    for node in scalings:
        scale, shift = node.op.scale_and_shift({}) or (1, 0)
        values = values * np.asarray(scale) + np.asarray(shift)
    values = np.broadcast_to(values, (*values.shape[:-1], wanted.shape[0]))
    if wanted.type.layout == "channels_first":
        values = np.moveaxis(values, -1, 1)
    return np.array(values, np.float32 if wanted.type.dtype == "float" else np.int64)
