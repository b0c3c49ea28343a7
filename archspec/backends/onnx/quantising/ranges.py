"""The range that each channel's 256 levels should span.

A wide range rounds coarsely and a narrow one cuts off large values, also those of inputs yet to
come. For a tail that falls exponentially, the sum of the two squared errors is least when about one
value in 100,000 is cut off. That point is estimated from the peaks of the samples, so a channel
with few values, as after a global pool, gets more room than it was seen to need. None gets less:
the largest values are often those that the answer rests on.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.quantising.regions import Regions, Site

LEVELS = 255
_CUT_OFF = 1e-5
_MOST_PEAKS = 16
_FLAT_BEYOND = {
    ("HardSwish",): (-3, inf),
    ("HardSigmoid",): (-3, 3),
    ("HardSigmoid", "Mul"): (-3, inf),
    ("Sigmoid",): (-9, 9),
    ("Sigmoid", "Mul"): (-9, inf),
    ("Tanh",): (-4.5, 4.5),
}
"""For the readers that make up an activation, where its result stops changing."""


class Range(NamedTuple):
    """The bounds of each channel, which have 0 between them."""

    low: np.ndarray
    high: np.ndarray

    def within(self, low: float, high: float) -> "Range":
        return Range(self.low.clip(low, 0), self.high.clip(0, high))


class Encoding(NamedTuple):
    """A code from 0 to 255 stands for `(code - zero) * step`."""

    step: float
    zero: int


class Extremes:
    """For each channel of a value, the highest peaks and the deepest troughs among the samples."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self._peaks = np.empty(0, np.float32)
        self._samples = self._values = 0

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite(self._peaks).all())

    def add(self, x: np.ndarray) -> None:
        channels = x.shape[self._axis]
        by_channel = np.moveaxis(x, self._axis, 1).reshape(len(x), channels, -1)
        peaks = np.stack([-by_channel.min(2), by_channel.max(2)], 1)
        if self._samples:
            peaks = np.concatenate([self._peaks, peaks])
        self._peaks = np.sort(peaks, 0)[-_MOST_PEAKS:]
        self._samples += len(x)
        self._values += x.size // channels

    def range(self) -> Range:
        """By the method of peaks over a threshold."""
        peaks = self._peaks[-max(2, self._samples // 2) :].astype(np.float64)
        threshold, count = peaks[0], max(len(peaks) - 1, 1)
        tail = (peaks - threshold).sum(0) / count
        reach = threshold + tail * log(count / (self._values * _CUT_OFF))
        depth, height = np.maximum(reach, peaks[-1])
        if peaks[-1, 0].max() <= 0:  # It is never negative, as after a ReLU.
            depth[:] = 0
        # A channel that hardly crosses zero here may well do so on other inputs.
        least = tail.max(0)
        return Range(-np.maximum(depth, 0), np.maximum(height, least))


def range_of(site: Site, extremes: Extremes, regions: Regions) -> Range:
    """A site's range, without the values that its rectifier or its readers can't tell apart."""
    bounds, step, flow = extremes.range(), regions.sites[site], regions.flow
    if step is None:
        return bounds
    if step.rectifier:
        return bounds.within(0, flow.number(step.rectifier, 2, inf) or inf)
    readers = flow.readers[site.value]
    kinds = tuple(node.op_type for node in readers)
    if site.value in flow.outputs or kinds not in _FLAT_BEYOND:
        return bounds
    gate = readers[0]
    if len(readers) > 1 and flow.only_reader(gate.output[0]) is not readers[1]:
        return bounds
    if any(each.name != "alpha" or abs(each.f - 1 / 6) > 1e-6 for each in gate.attribute):
        return bounds
    return bounds.within(*_FLAT_BEYOND[kinds])


def encoding_of(bounds: Range, factors: np.ndarray) -> Encoding:
    """The finest encoding that spans all channels, once each is divided by its factor."""
    depth, height = float((-bounds.low / factors).max()), float((bounds.high / factors).max())
    if not depth:
        return Encoding(float(np.float32(height / LEVELS)) or 1.0, 0)
    zero = min(max(round(LEVELS * depth / (depth + height)), 1), LEVELS - 1)
    return Encoding(float(np.float32(max(depth / zero, height / (LEVELS - zero)))) or 1.0, zero)
