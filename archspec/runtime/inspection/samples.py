"""The one batch on which a network is inspected."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from archspec.analysis.flaws import operands, sole_reader
from archspec.data.examples import recorded_columns
from archspec.data.files import input_files
from archspec.data.ports import ports_of, preprocess_for
from archspec.data.samples import SampleReader
from archspec.ir.graph import Graph, Node
from archspec.network import Network
from archspec.ops.arithmetic import Normalize
from archspec.ops.base import acts_as
from archspec.verify.inputs import random_inputs

T = TypeVar("T")
_FEW, _MOST = 4, 16
_MACS_A_BATCH = 4 * 10**9
_HEAVY_MACS = 25 * 10**9
"""A network with more gets only the two samples that a comparison needs."""


class Batch(NamedTuple):
    """A tensor for each input. The first `given` samples are from files."""

    inputs: list[Tensor]
    given: int

    def __str__(self) -> str:
        count = len(self.inputs[0])
        if not self.given:
            return f"{count} samples of noise"
        samples = "1 sample" if self.given == 1 else f"{self.given} samples"
        if count == self.given:
            return samples
        added = count - self.given
        return f"{samples} and {added} altered {'copy' if added == 1 else 'copies'}"


def batch_size(graph: Graph) -> int:
    """Enough samples to compare, and no more than a large network runs in seconds."""
    if graph.macs > _HEAVY_MACS:
        return 2
    return min(max(_MACS_A_BATCH // max(graph.macs, 1), _FEW), _MOST)


def batch_of(network: Network, paths: Sequence[Path]) -> Batch:
    """Samples from these files and folders, prepared as `run` prepares them, or else noise."""
    graph, size = network.graph, batch_size(network.graph)
    if not paths:
        return Batch(_noise(graph, size), 0)
    ports, outputs = ports_of(graph)
    preprocess = preprocess_for(network.processing.preprocess, ports, outputs)
    columns = recorded_columns(network.record and network.record.training, "signal")
    reader = SampleReader(ports, preprocess, signal=columns)
    samples = [reader.read(file).inputs for file in _spread(input_files(paths), size)]
    batches = [np.concatenate(arrays) for arrays in zip(*samples, strict=True)]
    places = _spread(range(len(batches[0])), size)
    inputs = [torch.from_numpy(batch[places]) for batch in batches]
    given = len(places)
    if not any(map(samples_differ, inputs)):
        inputs, given = [x[:1] for x in inputs], 1
    noise = _noise(graph, min(size, _FEW))
    return Batch(list(map(_filled, inputs, noise)), given)


def samples_differ(batch: Tensor) -> bool:
    return bool((batch != batch[:1]).any())


def _noise(graph: Graph, count: int) -> list[Tensor]:
    """Noise as the network expects its inputs: with the mean and spread that a first `normalize`
    states, and positive where a logarithm or a root comes before any weights."""
    batches = random_inputs(graph, count)
    for node, x in zip(graph.inputs, batches, strict=True):
        reader = sole_reader(graph, node)
        if reader and acts_as(reader.op, Normalize) and x.is_floating_point():
            scale, shift = map(x.new_tensor, reader.op.scale_and_shift({}) or (1, 0))
            has_channels_first = node.type.layout == "channels_first" and x.dim() > 2
            by_channel = x.movedim(1, -1) if has_channels_first else x
            by_channel.sub_(shift).div_(scale)
        if _has_to_be_positive(graph, node):
            x.abs_()
    return batches


def _has_to_be_positive(graph: Graph, source: Node) -> bool:
    raw = {source}
    for node in graph.layers:
        if not node.tensors and not raw.isdisjoint(operands(node)):
            raw.add(node)
    return any(node.op.refuses_negatives for node in raw - {source})


def _spread(items: Sequence[T], count: int) -> list[T]:
    """At most so many items, from all over: a folder's first files tend to be of one class."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _filled(x: Tensor, noise: Tensor) -> Tensor:
    """Too few samples, followed by copies that are shifted along each axis and made fainter.

    A blank sample has no copy that differs from it, so one of `noise` stands in.
    """
    samples = list(x)
    for index in range(len(x), len(noise)):
        original = copy = x[index % len(x)]
        for axis, size in enumerate(original.shape):
            copy = copy.roll(index * size // _FEW or index, axis)
        if x.is_floating_point():
            copy = copy * (1 - index / (2 * _FEW))
        if copy.equal(original):
            copy = noise[index].to(x.dtype)
        samples.append(copy)
    return torch.stack(samples)
