"""Winograd's minimal filtering: a tile of a conv's outputs from fewer multiplications.

Two outputs of a kernel of three take six products directly, and four here:

    y0 = d0·g0 + d1·g1 + d2·g2        m0 = (d0 − d2) · g0
    y1 = d1·g0 + d2·g1 + d3·g2        m1 = (d1 + d2) · (g0 + g1 + g2) / 2    y0 = m0 + m1 + m2
                                      m2 = (d2 − d1) · (g0 − g1 + g2) / 2    y1 = m1 − m2 + m3
                                      m3 = (d3 − d1) · g2

In general `y = A · ((G · g) ⊙ (B · d))`. Only the products in the middle are repeated for each
pair of channels, so with many channels the three transforms cost little.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

_POINTS = {
    3: (0, 1),
    4: (0, 1, -1),
    5: (0.375, -0.375, 1.25, -1.25),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    7: (0.25, -0.25, 0.875, -0.875, 1.75, -1.75),
}
"""Where the polynomials are evaluated, besides at infinity, by the number of products. Of the
short binary fractions tried, these lose least to rounding: at most 1.3e-6 a layer in float32.
With eight products the loss doubles."""

MOST_PRODUCTS = max(_POINTS)


class Transforms(NamedTuple):
    """The matrices `B`, `G` and `A`. Tiles and kernels of several axes are flattened."""

    input: np.ndarray
    """Products × the input positions of a tile."""
    kernel: np.ndarray
    """Products × taps."""
    output: np.ndarray
    """The outputs of a tile × products."""


def transforms(tile: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> Transforms:
    """For a tile with this many outputs along each axis."""
    axes = map(_strided, tile, kernel, strides)
    return Transforms(*(reduce(np.kron, matrices) for matrices in zip(*axes, strict=True)))


def products(outputs: int, taps: int, stride: int) -> list[int]:
    """How many products each phase of one axis takes."""
    return [outputs + len(range(phase, taps, stride)) - 1 for phase in range(min(stride, taps))]


@cache
def _strided(outputs: int, taps: int, stride: int) -> Transforms:
    """A strided conv is a sum of plain ones, each on one phase of the input and of the kernel."""
    inputs, weights = np.eye((outputs - 1) * stride + taps), np.eye(taps)
    phases = []
    for phase in range(min(stride, taps)):
        own_taps = weights[phase::stride]
        plain = _toom_cook(outputs, len(own_taps))
        own_inputs = inputs[phase::stride]
        phases.append((plain.input @ own_inputs, plain.kernel @ own_taps, plain.output.T))
    input, kernel, output = map(np.concatenate, zip(*phases, strict=True))
    return Transforms(input, kernel, output.T)


def _toom_cook(outputs: int, taps: int) -> Transforms:
    """The transpose of multiplying two polynomials by evaluating them and interpolating."""
    if taps == 1:
        return Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    if outputs == 1:
        return Transforms(np.eye(taps), np.eye(taps), np.ones((1, taps)))
    count = outputs + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(_POINTS[count], terms, increasing=True), at_infinity])

    return Transforms(np.linalg.inv(evaluation(count)).T, evaluation(taps), evaluation(outputs).T)
