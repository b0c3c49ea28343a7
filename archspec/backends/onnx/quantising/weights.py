"""Rounding weights to 8 bits, with a step for each output channel.

A product's inputs are correlated, so the error of one weight can largely be made up for by those
that aren't rounded yet (Optimal Brain Quantisation, in the form known as LDLQ). What is left of the
error in the mean of the result goes into the bias.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.quantising.calibration import Moments
from archspec.backends.onnx.quantising.overflow import LARGEST_CODE, code_bounds, finest_steps
from archspec.backends.onnx.quantising.products import Product

_DAMPING = 0.01
_SAMPLING_DAMPING = 0.2
"""Covariances from few patches are trusted less, by this much for each column a patch."""
_LARGEST_BIAS_CODE = 2**29
_LEAST_STEP = 1e-20


class Use(NamedTuple):
    """A product, the `moments` of its input, and that input's `factors` and `step`."""

    product: Product
    moments: Moments
    factors: np.ndarray
    step: float


class Rounded(NamedTuple):
    """A kernel as `codes` times a step for each output channel, for an input that is divided by
    its `factors`, and the `bias` that goes with it."""

    codes: np.ndarray
    steps: np.ndarray
    factors: np.ndarray
    bias: np.ndarray


def round_products(uses: Sequence[Use]) -> Mapping[str, Rounded]:
    """The weights of the products by their nodes' names. Those that share one keep sharing it."""
    sharing: dict[tuple[str, str, int], list[Use]] = {}
    for use in uses:
        node = use.product.node
        sharing.setdefault((node.input[1], node.op_type, use.product.groups), []).append(use)
    rounded = {}
    for users in sharing.values():
        codes, steps = _round_kernel(users)
        kernel = codes.reshape(users[0].product.kernel.shape)
        for use in users:
            bias = _corrected_bias(use, codes, steps)
            rounded[use.product.node.name] = Rounded(kernel, steps.ravel(), use.factors, bias)
    return rounded


def round_slices(weight: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The nearest codes for any weight, and a step for each of its slices over these axes."""
    steps = np.maximum(np.abs(weight).max(axes, keepdims=True) / LARGEST_CODE, _LEAST_STEP)
    return np.rint(weight / steps).astype(np.int8), steps


def _round_kernel(users: Sequence[Use]) -> tuple[np.ndarray, np.ndarray]:
    """The codes as groups × rows × columns, and the steps as groups × rows."""
    product, moments, factors, _ = users[0]
    matrices = product.matrices * product.by_column(factors)[:, None]
    steps = np.maximum(finest_steps(matrices, product), _LEAST_STEP)
    for use in users:  # A bias is added in 32 bits, in steps of the weight's times the input's.
        least = np.abs(use.product.bias) / (use.step * _LARGEST_BIAS_CODE)
        steps = np.maximum(steps, least.reshape(steps.shape))
    exact = matrices / steps[..., None]
    low, high = code_bounds(exact, product)
    curvature = sum(map(_curvature, users[1:]), _curvature(users[0]))
    exact, low, high = map(moments.in_blocks, (exact, low, high))
    codes = _round_with_feedback(exact, low, high, curvature)
    return moments.from_blocks(codes), steps


def _curvature(use: Use) -> np.ndarray:
    """The quadratic form that gives a result's squared error from its weights' errors, by block."""
    product, moments = use.product, use.moments
    scales = moments.in_blocks(1 / product.by_column(use.factors)[:, None]).astype(np.float64)
    curvature = moments.covariances() * scales * scales.swapaxes(1, 2)
    variances = np.einsum("bii->bi", curvature)
    damping = _DAMPING + _SAMPLING_DAMPING * moments.width / moments.count
    variances += damping * variances.mean(1, keepdims=True) + use.step**2 / 12
    if not product.takes_bias:  # Then the weights must get the mean right themselves.
        means = moments.means()[:, None] * scales
        curvature += means * means.swapaxes(1, 2)
    result: np.ndarray = curvature
    return result


def _round_with_feedback(
    exact: np.ndarray, low: np.ndarray, high: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    """Round blocks × rows × width column by column, each with the errors of those before it."""
    upper = np.linalg.cholesky(curvature[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = (upper / np.einsum("bii->bi", upper)[:, None]).swapaxes(1, 2).astype(np.float32, "C")
    exact, low, high = (np.ascontiguousarray(each.swapaxes(1, 2)) for each in (exact, low, high))
    codes, errors = np.empty(exact.shape, np.int8), np.zeros_like(exact)
    for column in range(exact.shape[1]):
        owed = feedback[:, column, None, :column] @ errors[:, :column]
        nearest = np.rint(exact[:, column] + owed[:, 0])
        codes[:, column] = nearest.clip(low[:, column], high[:, column])
        errors[:, column] = exact[:, column] - codes[:, column]
    return codes.swapaxes(1, 2)


def _corrected_bias(use: Use, codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    product = use.product
    rounded = codes * steps[..., None] / product.by_column(use.factors)[:, None]
    means = use.moments.from_blocks(use.moments.means()[:, None])
    bias: np.ndarray = product.bias + ((product.matrices - rounded) @ means.swapaxes(1, 2)).ravel()
    return bias
