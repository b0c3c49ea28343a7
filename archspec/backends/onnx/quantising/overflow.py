"""The guard against overflow on x86 processors without VNNI.

There, runtimes multiply unsigned inputs by signed weights with `vpmaddubsw`, which adds each two
neighbouring products in 16 bits and saturates. With inputs of up to 255, two neighbouring weights
may add up to ±128. Weights of 7 bits ensure that, but so does a bound on just those sums, which few
pairs come near.

Neighbours are the input channels 2i and 2i + 1 at one tap. With an odd number of channels, ONNX
Runtime's pairs run on from tap to tap while OpenVINO's start afresh, so all neighbours are bounded.
Depthwise convs are widened to 16 bits before they multiply, and need no guard.
"""

import numpy as np

from archspec.backends.onnx.quantising.products import Product

LARGEST_CODE = 127
_LARGEST_SUM = 128


def finest_steps(matrices: np.ndarray, product: Product) -> np.ndarray:
    """For each row, the least step with which its weights and their pairs stay in range."""
    first, second = _pairs(product)
    sums = np.abs(matrices[..., first] + matrices[..., second]).max(-1, initial=0)
    steps: np.ndarray = np.maximum(np.abs(matrices).max(-1), sums) / LARGEST_CODE
    return steps


def code_bounds(exact: np.ndarray, product: Product) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest code for each weight, which is given in steps.

    The two weights of a pair share the room that their sum has left.
    """
    low = np.full(exact.shape, -LARGEST_CODE, np.int8)
    high = np.full(exact.shape, LARGEST_CODE, np.int8)
    first, second = _pairs(product)
    lead = (exact[..., first] - exact[..., second]) / 2
    for columns, middle in (first, lead), (second, -lead):
        low[..., columns] = np.maximum(low[..., columns], np.ceil(middle - _LARGEST_SUM / 2))
        high[..., columns] = np.minimum(high[..., columns], np.floor(middle + _LARGEST_SUM / 2))
    return low, high


def _pairs(product: Product) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the first and the second weight of each pair."""
    _, rows, columns = product.matrices.shape
    channels = columns // product.taps
    order = np.arange(columns).reshape(channels, product.taps).T.ravel()
    if product.groups > 1 and rows == channels == 1:
        return order[:0], order[:0]
    if channels % 2:
        return order[:-1], order[1:]
    return order[::2], order[1::2]
