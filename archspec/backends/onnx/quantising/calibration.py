"""Running the float model on real samples, to see its values. Only summaries of them are kept."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.quantising.products import Product
from archspec.backends.onnx.quantising.ranges import Extremes
from archspec.backends.onnx.quantising.regions import Regions, Site
from archspec.backends.onnx.runtime import in_batches, open_session, run_session
from archspec.diagnostics.errors import ArchspecError

_BLOCK_COLUMNS = 288
_PATCHES_A_COLUMN = 16
_FEWEST_PATCHES = 768
_BATCH_VALUES = 2**20
_LARGEST_BATCH = 32


class Moments:
    """The means of a product's patches, and their covariances within blocks of columns.

    Blocks keep the memory and the work in proportion to the weights. `positions` counts the
    patches of all samples, whether they were looked at or not.
    """

    def __init__(self, product: Product) -> None:
        self._product = product
        channels = product.kernel.shape[1]
        self._blocks = ceil(channels / max(1, _BLOCK_COLUMNS // product.taps))
        self.width = ceil(channels / self._blocks) * product.taps
        self.positions = self.count = 0
        shape = product.groups * self._blocks, self.width
        self._origin = np.zeros(shape, np.float32)
        self._sums = np.zeros(shape, np.float32)
        self._squares = np.zeros((*shape, self.width), np.float32)

    def add(self, x: np.ndarray, share: float, random: np.random.Generator) -> None:
        """Look at some patches of an input, which holds this `share` of all samples."""
        most = ceil(share * max(_PATCHES_A_COLUMN * self.width, _FEWEST_PATCHES))
        patches = self._product.patches(x)
        grid = patches.shape[: patches.ndim - self._product.kernel.ndim + 1]
        chosen = random.choice(prod(grid), min(most, prod(grid)), replace=False)
        rows = patches[np.unravel_index(chosen, grid)]
        blocks = self.in_blocks(rows.reshape(len(rows), self._product.groups, -1).swapaxes(0, 1))
        if not self.count:  # Sums about a point near the mean lose no small variance to rounding.
            self._origin = blocks.mean(1)
        blocks -= self._origin[:, None]
        self._sums += blocks.sum(1)
        self._squares += blocks.swapaxes(1, 2) @ blocks
        self.count += len(rows)
        self.positions += prod(grid)

    def means(self) -> np.ndarray:
        """As blocks × width."""
        return self._origin + self._sums / np.float32(self.count)

    def covariances(self) -> np.ndarray:
        """As blocks × width × width."""
        offsets = self._sums / np.float32(self.count)
        return self._squares / np.float32(self.count) - offsets[:, :, None] * offsets[:, None]

    def in_blocks(self, matrices: np.ndarray) -> np.ndarray:
        """Groups × rows × columns as a new array of blocks × rows × width, filled up with zeros."""
        groups, rows, columns = matrices.shape
        filled = np.zeros((groups, rows, self._blocks * self.width), matrices.dtype)
        filled[..., :columns] = matrices
        return (
            filled.reshape(groups, rows, -1, self.width)
            .swapaxes(1, 2)
            .reshape(-1, rows, self.width)
        )

    def from_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """The inverse of `in_blocks`."""
        groups, rows = self._product.groups, blocks.shape[1]
        filled = blocks.reshape(groups, -1, rows, self.width).swapaxes(1, 2)
        return filled.reshape(groups, rows, -1)[..., : self._product.kernel[0].size]


class Calibration(NamedTuple):
    """The `extremes` of each site, before any rectifier, and the `moments` of each product."""

    extremes: dict[Site, Extremes]
    moments: dict[str, Moments]


def calibrate(regions: Regions, samples: Sequence[np.ndarray], batch: int | None) -> Calibration:
    """`samples` are a batch for each input. `batch` is the model's own, if that is fixed."""
    flow, count = regions.flow, len(samples[0])
    watched = {}
    for site, step in regions.sites.items():
        if step is None or not step.selects:
            watched[site] = step.node.output[0] if step else site.value
    extremes = {site: Extremes(site.axis) for site in watched}
    moments = {name: Moments(product) for name, product in regions.products.items()}
    read = [product.node.input[0] for product in regions.products.values()]
    names = list(dict.fromkeys([*watched.values(), *read, *flow.outputs]))
    names = [name for name in names if name not in flow.inputs]
    session = open_session(flow.with_outputs(names))
    size = batch or batch_size(samples)
    random = np.random.default_rng(0)
    for inputs in in_batches(samples, size):
        values = dict(zip(flow.inputs, inputs, strict=True))
        values.update(zip(names, run_session(session, inputs), strict=True))
        for site, name in watched.items():
            extremes[site].add(values[name])
            if not extremes[site].are_finite:
                raise ArchspecError(
                    f"`{name}` isn't finite on the calibration inputs, so it has no range in int8"
                )
        for name, product in regions.products.items():
            moments[name].add(values[product.node.input[0]], size / count, random)
    return Calibration(extremes, moments)


def batch_size(samples: Sequence[np.ndarray]) -> int:
    """How many of these samples to run at once: enough to be quick, in little memory."""
    fitting = _BATCH_VALUES // sum(x[0].size for x in samples)
    return max(1, min(fitting, _LARGEST_BATCH, len(samples[0])))
