"""Weights that are read, drawn or computed only when they are needed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple
from zlib import crc32

import numpy as np

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.ir.graph import Graph
from archspec.ops.base import Weight
from archspec.ops.shapes import Shape

_CACHED_VALUES = 2**16
_PIECE_VALUES = 8 * _CACHED_VALUES


class Tensor(NamedTuple):
    """A shape, and a function that gives the values.

    Never change the array that `read` gives: it may be the caller's own memory. An imported tensor
    has the `source_keys` of the source's tensors from which it was made.
    """

    shape: Shape
    read: Callable[[], np.ndarray]
    source_keys: tuple[str, ...] = ()

    @staticmethod
    def of(array: np.ndarray) -> "Tensor":
        return Tensor(array.shape, lambda: array)

    def reshaped(self, shape: Shape) -> "Tensor":
        return Tensor(shape, lambda: self.read().reshape(shape))

    def pieces(self) -> Iterator[np.ndarray]:
        """The values in their order: in several arrays if they can be made so, or else in one."""
        if isinstance(self.read, _InPieces):
            yield from self.read.pieces()
        else:
            yield self.read()

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        """With a function applied that treats each value on its own."""
        read = _InPieces(lambda: function(self.read()), lambda: map(function, self.pieces()))
        return Tensor(self.shape, read)


@dataclass(frozen=True)
class _InPieces:
    """A tensor's `read` that can also give the values piece by piece, in little memory."""

    whole: Callable[[], np.ndarray]
    pieces: Callable[[], Iterator[np.ndarray]]

    def __call__(self) -> np.ndarray:
        return self.whole()


Tensors = Mapping[str, Tensor]
"""By `state_dict` key."""


def untrained(graph: Graph, seed: int) -> dict[str, Tensor]:
    """Each weight from its initial distribution. Its values depend only on the seed and its key."""
    require_memory(graph, weight_bytes(graph), "its weights")
    tensors = {}
    for key, weight in graph.weights.items():
        whole = partial(drawn, weight, seed, key)
        pieces = partial(_drawn_in_pieces, weight, seed, key)
        tensors[key] = Tensor(weight.shape, _InPieces(whole, pieces))
    return tensors


def drawn(weight: Weight, seed: int, key: str) -> np.ndarray:
    """Values from a weight's initial distribution."""
    kind, value = weight.draw.kind, weight.draw.value
    if sample := weight.draw.sample:
        layer = key.removesuffix(weight.name)
        return np.asarray(sample(crc32(f"{seed} {layer}".encode())))
    if kind == "constant":
        return np.full(weight.shape, value, np.int64 if weight.role == "counter" else np.float32)
    random = _generator(seed, key)
    if kind == "uniform":
        return _uniform(random, weight.shape, value)
    if kind == "orthogonal":
        return np.asarray(value * _orthogonal(random, weight.shape))
    array = _normal(random, weight.shape, value)
    if kind == "unit":
        return np.asarray(array * (value / np.linalg.norm(array)), np.float32)
    while kind == "trunc_normal" and (outside := np.abs(array) > 2).any():  # PyTorch's bounds
        candidates = random.uniform(-2, 2, outside.sum())
        kept = random.random(candidates.size) < np.exp(-0.5 * (candidates / value) ** 2)
        array[outside] = np.where(kept, candidates, np.inf)
    return array


def _drawn_in_pieces(weight: Weight, seed: int, key: str) -> Iterator[np.ndarray]:
    """The same values as `drawn` gives, in pieces if they don't depend on each other."""
    draw = {"uniform": _uniform, "normal": _normal}.get(weight.draw.kind)
    if draw is None or weight.draw.sample:
        yield drawn(weight, seed, key)
        return
    random, size = _generator(seed, key), prod(weight.shape)
    for start in range(0, size, _PIECE_VALUES):
        yield draw(random, (min(_PIECE_VALUES, size - start),), weight.draw.value)


def _generator(seed: int, key: str) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, crc32(key.encode())])


def _uniform(random: np.random.Generator, shape: Shape, bound: float) -> np.ndarray:
    array = random.random(shape, np.float32)
    array -= 0.5
    array *= 2 * bound
    return array


def _orthogonal(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Orthonormal rows or columns, whichever are fewer, with the other axes taken as columns."""
    rows, columns = shape[0], prod(shape[1:])
    q, r = np.linalg.qr(_normal(random, (max(rows, columns), min(rows, columns)), 1))
    q *= np.sign(np.diag(r))  # Without this the draw would favour some directions.
    return np.asarray(q.T if rows < columns else q).reshape(shape)


def _normal(random: np.random.Generator, shape: Shape, deviation: float) -> np.ndarray:
    """Box and Muller's method in runs that stay in the cache: thrice as fast as NumPy's own."""
    size = prod(shape)
    values = random.random(size + size % 2, np.float32)
    for start in range(0, size, _CACHED_VALUES):
        first, second = values[start : start + _CACHED_VALUES].reshape(2, -1)
        radius, angle = deviation * np.sqrt(-2 * np.log(1 - first)), second * (2 * np.pi)
        first[:], second[:] = radius * np.cos(angle), radius * np.sin(angle)
    return values[:size].reshape(shape)
