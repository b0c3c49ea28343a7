"""Which session serves which input, so that no stream of shapes spends its time preparing.

A plain session runs the network as it would be exported. A tuned one is the fastest that we can
make for one size and one class of batch, and costs up to a few seconds.

    the spec's size     tuned on the first call; for another class of batch, on the third in a row
    any other size      plain, until its calls in a row have taken far longer than tuning will
"""

from collections.abc import Sequence
from math import inf
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from archspec.analysis.memory import available_memory
from archspec.backends.onnx.passes.lrn import lrn_as_convs
from archspec.backends.onnx.passes.tiled import tile_convs
from archspec.backends.onnx.passes.writer import WeightedModel, with_weights
from archspec.backends.pytorch.inference.program import Program, Sizes
from archspec.backends.pytorch.inference.sessions import Feed, Session, fastest, opened
from archspec.ops.shapes import Shape
from archspec.weights.tensors import Tensors

_BATCH_CLASSES = (16, 4, 1)
_REPEATS = 3
_PATIENCE = 30
"""Times the making of a plain session. Tuning takes about five of those."""
_FEW_MACS = 10**7
"""Below this, one thread may be done before a second has been woken."""
_TILING_MEMORY = 12
"""Times the weights' size: tiles take up to 5.4 times as much, and are copied once."""


class Job(NamedTuple):
    """What one tuned session serves."""

    sizes: Sizes
    batch: int


class Engine:
    """Runs one program with one set of weights on one number of threads."""

    def __init__(self, program: Program, tensors: Tensors, threads: int) -> None:
        self.threads = threads
        self._program, self.tensors = program, tensors
        self._names = [port.name for port in program.fixed.structure.graph.input]
        self._own_sizes = program.own_sizes
        self._plain: dict[bool, Session | None] = {}
        self._tuned: dict[Job, Session] = {}
        self._settled: tuple[list[Shape], Session] | None = None
        self._streak: Job | None = None
        self._calls, self._seconds, self._opening_seconds = 0, 0.0, inf
        self._lock = Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """None if the inputs aren't for ONNX Runtime; PyTorch then runs them or says why not."""
        shapes, feed = [x.shape for x in inputs], dict(zip(self._names, inputs, strict=False))
        if (settled := self._settled) and settled[0] == shapes:
            return settled[1].run(feed)
        batches = {shape[:1] for shape in shapes}
        if len(inputs) != len(self._names) or len(batches) > 1 or batches <= {(), (0,)}:
            return None
        batch = next(size for size in _BATCH_CLASSES if size <= len(inputs[0]))
        job = Job(tuple(shape[1:] for shape in shapes), batch)
        if job.sizes != self._own_sizes and not self._program.takes_other(job.sizes):
            return None
        with self._lock:
            session = self._session_for(job, feed)
            self._settled = (shapes, session) if session and job in self._tuned else None
        start = perf_counter()
        if outputs := session and session.run(feed):
            self._seconds += perf_counter() - start
        return outputs or None

    def _session_for(self, job: Job, feed: Feed) -> Session | None:
        if job != self._streak:
            self._streak, self._calls, self._seconds = job, 0, 0.0
        self._calls += 1
        if job.sizes == self._own_sizes:
            is_due = not self._tuned or self._calls >= _REPEATS
        else:
            is_due = self._seconds > _PATIENCE * self._opening_seconds
        if is_due and job not in self._tuned:
            self._tune(job, feed)
        return self._tuned.get(job) or self._plain_session(job.sizes)

    def _plain_session(self, sizes: Sizes) -> Session | None:
        if (is_own := sizes == self._own_sizes) not in self._plain:
            start, model = perf_counter(), self._program.model_for(sizes)
            self._plain[is_own] = opened(with_weights(model, self.tensors), self.threads)
            self._opening_seconds = perf_counter() - start
        return self._plain[is_own]

    def _tune(self, job: Job, feed: Feed) -> None:
        if not (plain := self._plain_session(job.sizes)):
            return
        if job.sizes != self._own_sizes:  # One other size at a time, so that memory stays bounded.
            self._tuned = {j: s for j, s in self._tuned.items() if j.sizes == self._own_sizes}
        model = with_weights(self._program.model_for(job.sizes, held=True), self.tensors)
        rivals = [opened(rewritten, self.threads)] if (rewritten := _rewritten(model, job)) else []
        if self.threads > 1 and job.batch == 1 and self._program.macs < _FEW_MACS:
            rivals.append(opened(model, 1))
        sample = {name: x[: job.batch] for name, x in feed.items()}
        self._tuned[job] = fastest(plain, list(filter(None, rivals)), sample)
        if job.sizes == self._own_sizes and plain not in self._tuned.values():
            del self._plain[True]


def _rewritten(model: WeightedModel, job: Job) -> WeightedModel | None:
    """The model after the passes, if they change it."""
    without_lrn = lrn_as_convs(model)
    has_room = _TILING_MEMORY * sum(x.nbytes for x in model.weights.values()) < available_memory()
    return (tile_convs(without_lrn or model, job.batch) if has_room else None) or without_lrn
