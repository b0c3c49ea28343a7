"""A cache of sessions, which decides when tuning one is worth its seconds.

One general session takes any input. A tuned one serves one workload, and a few are kept. The spec's
own size is tuned at once while there is room. Any other workload must first spend far longer in the
general session than tuning will take, so no stream of shapes spends its time preparing.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import gcd, inf
from operator import ge
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from archspec.backends.onnx.inference.program import Program, Sizes
from archspec.backends.onnx.inference.sessions import Feed, Session
from archspec.backends.onnx.inference.tuning import opened, tuned
from archspec.backends.onnx.passes.writer import with_weights
from archspec.ops.shapes import Shape
from archspec.weights.tensors import Tensors

_BATCH_CLASSES = (16, 4, 2, 1)
_MOST_TUNED = 3
_PATIENCE = 30
"""Times the opening of the general session. Tuning takes about five of those."""


class Workload(NamedTuple):
    """A class of inputs that one tuned session serves."""

    sizes: Sizes
    shards: int
    """The equal parts into which both the batch and the threads divide."""
    shard_batch: int
    """The samples in one part, rounded down to one of a few classes."""


class Engine:
    """Runs one program with one set of weights on one number of threads.

    ONNX Runtime doesn't check that a pool's window fits its map, and may end the process if it
    doesn't. So where the program knows no size from which all are safe, `fits` is asked of each.
    """

    def __init__(
        self, program: Program, tensors: Tensors, threads: int, fits: Callable[[Sizes], bool]
    ) -> None:
        self.threads = threads
        self._program, self._tensors, self._fits = program, tensors, fits
        self._names = [port.name for port in program.fixed.structure.graph.input]
        self._own_sizes = program.own_sizes
        self._tuned: dict[Workload, Session | None] = {}
        self._waiting: Workload | None = None
        self._waited_seconds, self._opening_seconds = 0.0, inf
        self._lock = Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The outputs, or None if the inputs aren't for ONNX Runtime."""
        workload = _workload_of(tuple([x.shape for x in inputs]), self.threads)
        if workload is None or len(inputs) != len(self._names):
            return None
        feed = dict(zip(self._names, inputs, strict=True))
        if session := self._tuned.get(workload):
            self._waiting = None
            return session.run(feed)
        if not self._takes(workload.sizes):
            return None
        with self._lock:
            session = self._session_for(workload, feed)
        if session is None:
            return None
        seconds, outputs = session.timed(feed)
        if outputs is not None:
            self._waited_seconds += seconds
        return outputs

    def _takes(self, sizes: Sizes) -> bool:
        if sizes == self._own_sizes:
            return True
        if not self._program.dynamic:
            return False
        if (least := self._program.safe_from) is None:
            return self._fits(sizes)
        pairs = zip(sizes, least, strict=True)
        return all(len(a) == len(b) and all(map(ge, a, b)) for a, b in pairs)

    def _session_for(self, workload: Workload, feed: Feed) -> Session | None:
        if workload != self._waiting:
            self._waiting, self._waited_seconds = workload, 0.0
        is_expected = workload.sizes == self._own_sizes and len(self._tuned) < _MOST_TUNED
        has_earned_it = self._waited_seconds > _PATIENCE * self._opening_seconds
        if workload not in self._tuned and (is_expected or has_earned_it):
            self._tune(workload, feed)
        if workload in self._tuned:
            return self._tuned[workload]
        return self._general

    def _tune(self, workload: Workload, feed: Feed) -> None:
        if len(self._tuned) == _MOST_TUNED:
            del self._tuned[next(iter(self._tuned))]
        model = with_weights(self._program.specialised(workload.sizes), self._tensors)
        sample = {name: x[: workload.shards * workload.shard_batch] for name, x in feed.items()}
        macs = self._program.macs
        self._tuned[workload] = tuned(model, sample, macs, self.threads, workload.shards)

    @cached_property
    def _general(self) -> Session | None:
        start, model = perf_counter(), self._program.dynamic or self._program.fixed
        session = opened(with_weights(model, self._tensors), self.threads)
        self._opening_seconds = perf_counter() - start
        return session


@lru_cache
def _workload_of(shapes: tuple[Shape, ...], threads: int) -> Workload | None:
    """None unless the inputs share a batch, and none is empty."""
    if len({shape[:1] for shape in shapes}) != 1 or any(not s or 0 in s for s in shapes):
        return None
    batch = shapes[0][0]
    shards = gcd(batch, threads)
    shard_batch = next(size for size in _BATCH_CLASSES if size <= batch // shards)
    return Workload(tuple(shape[1:] for shape in shapes), shards, shard_batch)
