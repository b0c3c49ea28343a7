"""Equalising channels: dividing each by a *factor*, so that all fill their value's one range.

    Conv(w) → Relu → Conv(v)          Conv(w / f) → Relu → Conv(v · f)
    Conv(w) → Silu → Conv(v)          Conv(w / f) → Mul f → Silu → Mul 1/g → Conv(v · g)

Carriers don't mind a factor, so it goes into the weights of the convs on either side for free, and
channels that a sum adds up share one. At the edge of a float layer it takes a `Mul`, which is spent
only where the channels differ enough.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.quantising.ranges import Range
from archspec.backends.onnx.quantising.regions import Regions, Site

_LEAST_GAIN = 1.5
"""By how much finer the levels must become to be worth a `Mul`."""
_LEAST_FACTOR = 1e-3


class Equalisation(NamedTuple):
    """The `factors` of each site's channels, which are at most 1, and the `groups` of the sites
    that carriers connect. A group that is left as it is has no factors."""

    factors: dict[Site, np.ndarray]
    groups: list[list[Site]]


class _Ties:
    """Disjoint sets of the numbers that it has given out."""

    def __init__(self) -> None:
        self._parents: list[int] = []

    def new(self, count: int) -> list[int]:
        members = list(range(len(self._parents), len(self._parents) + count))
        self._parents += members
        return members

    def tie(self, first: int, second: int) -> None:
        self._parents[self.root(second)] = self.root(first)

    def root(self, member: int) -> int:
        while (parent := self._parents[member]) != member:
            self._parents[member] = self._parents[parent]
            member = parent
        return member


def equalise(regions: Regions, ranges: Mapping[Site, Range]) -> Equalisation:
    channels = _tied_channels(regions, ranges)
    largest = np.zeros(sum(map(len, channels.values())))
    for site, bounds in ranges.items():
        step = regions.sites[site]
        if step is None or step.node.op_type != "Concat" or step.rectifier:
            np.maximum.at(largest, channels[site], _shares(bounds))
    factors, groups = {}, _groups(regions)
    pinned = _inputs_of_shared_weights(regions)
    for group in groups:
        own = {site: largest[channels[site]].astype(np.float32) for site in group}
        if pinned.isdisjoint(group) and _pays(own, regions):
            factors.update(own)
    return Equalisation(factors, groups)


def _shares(bounds: Range) -> np.ndarray:
    """How much of the widest channel's range each channel needs, as all have the same zero."""
    depth, height = -bounds.low, bounds.high
    widths = depth + height
    if not widths.any():
        return np.ones(len(widths))
    if depth.any():
        below = np.mean(depth[widths > 0] / widths[widths > 0]).clip(0.02, 0.98)
        widths = np.maximum(depth / below, height / (1 - below))
    # A channel that was always 0 shows nothing of its scale.
    widths = np.where(widths > 0, widths, np.median(widths[widths > 0]))
    shares: np.ndarray = np.maximum(widths / widths.max(), _LEAST_FACTOR)
    return shares


def _tied_channels(regions: Regions, ranges: Mapping[Site, Range]) -> dict[Site, list[int]]:
    """A number for each channel of each site. Channels that must share a factor have the same."""
    ties, channels = _Ties(), dict[Site, list[int]]()
    for site, step in regions.sites.items():
        if step is None or step.product:
            channels[site] = ties.new(len(ranges[site].high))
        elif step.node.op_type == "Concat":
            channels[site] = [each for operand in step.operands for each in channels[operand]]
        else:
            channels[site] = channels[step.operands[0]]
            for pair in zip(channels[site], channels[step.operands[-1]], strict=True):
                ties.tie(*pair)
    return {site: list(map(ties.root, members)) for site, members in channels.items()}


def _groups(regions: Regions) -> list[list[Site]]:
    ties = _Ties()
    numbers = dict(zip(regions.sites, ties.new(len(regions.sites)), strict=True))
    for site, step in regions.sites.items():
        if step and not step.product:
            for operand in step.operands:
                ties.tie(numbers[operand], numbers[site])
    groups: dict[int, list[Site]] = {}
    for site, number in numbers.items():
        groups.setdefault(ties.root(number), []).append(site)
    return list(groups.values())


def _inputs_of_shared_weights(regions: Regions) -> set[Site]:
    """Weights that several products share are stored once, so they can't take on any factors."""
    uses = Counter(product.node.input[1] for product in regions.products.values())
    steps = [regions.steps[name] for name in regions.products]
    return {step.operands[0] for step in steps if uses[step.node.input[1]] > 1}


def _pays(factors: Mapping[Site, np.ndarray], regions: Regions) -> bool:
    is_free = True
    for site in factors:
        is_exit = site.value in regions.flow.outputs or regions.float_readers(site)
        if is_exit or regions.sites[site] is None:
            is_free = False
    gain = max(np.sqrt(np.mean(1 / np.square(each))) for each in factors.values())
    return is_free or bool(gain >= _LEAST_GAIN)
