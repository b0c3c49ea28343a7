"""Which session serves which input, so that no stream of shapes spends its time preparing.

A plain session runs the network as it would be exported. A tuned one is the fastest that we can
make for one size and one class of batch, and costs up to a few seconds.

    the spec's size     tuned on the first call; for another class of batch, on the third in a row
    any other size      plain, until its calls in a row have taken far longer than tuning will
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from math import ceil, inf
from operator import ge
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np
import onnx

from archspec.analysis.sizes import fitting, resized
from archspec.backends.onnx.model import OnnxModel, OnnxOptions, onnx_model, with_inner_shapes
from archspec.backends.pytorch.inference.lrn import lrn_as_convs
from archspec.backends.pytorch.inference.sessions import Feed, Session, fastest
from archspec.backends.pytorch.inference.tiled import tile_convs
from archspec.backends.pytorch.inference.writer import dims_of, with_weights
from archspec.diagnostics.errors import SpecError
from archspec.ir.graph import Graph
from archspec.ops.shapes import Shape
from archspec.ops.types import in_layout
from archspec.weights.tensors import Tensors

_BATCH_CLASSES = (16, 4, 1)
_SIZE_STEPS = 32
_REPEATS = 3
_PATIENCE = 30
"""Times the making of a plain session. Tuning takes about five of those."""
_FEW_MACS = 10**7
"""Below this, one thread may be done before a second has been woken."""

Sizes = tuple[Shape, ...]
"""The inputs' shapes without the batch."""


class Program(NamedTuple):
    """A network as ONNX, without its weights. Saved pickles name this class."""

    fixed: OnnxModel
    dynamic: OnnxModel | None
    """With free spatial axes, if its layers allow that."""
    least: Sizes
    """About the smallest inputs that fit. On a map smaller than a window ONNX Runtime may crash."""
    macs: int

    @staticmethod
    def of(graph: Graph) -> "Program":
        """Raises `SpecError` if a layer has no ONNX form."""
        fixed, dynamic = onnx_model(graph, OnnxOptions()), None
        with suppress(SpecError):
            dynamic = onnx_model(graph, OnnxOptions(dynamic=True))
        return Program(fixed, dynamic, _least_sizes(graph), graph.macs)

    def takes_other(self, sizes: Sizes) -> bool:
        pairs = zip(sizes, self.least, strict=True)
        return bool(self.dynamic) and all(len(a) == len(b) and all(map(ge, a, b)) for a, b in pairs)


def _least_sizes(graph: Graph) -> Sizes:
    own = tuple(node.shape for node in graph.inputs)
    shares = (step / _SIZE_STEPS for step in range(1, _SIZE_STEPS))
    smaller = [resized(own, tuple(ceil(size * share) for size in own[0][1:])) for share in shares]
    least = next(compress(smaller, fitting(graph.nodes, smaller)), own)
    return tuple(
        in_layout(s, node.type.layout) for s, node in zip(least, graph.inputs, strict=True)
    )


class Job(NamedTuple):
    """What one tuned session serves."""

    sizes: Sizes
    batch: int


class Engine:
    """Runs one program with one set of weights on one number of threads."""

    def __init__(self, program: Program, tensors: Tensors, threads: int) -> None:
        self.threads = threads
        self._program, self.tensors = program, tensors
        ports = program.fixed.structure.graph.input
        self._names = [port.name for port in ports]
        self._own_sizes = tuple(tuple(d.dim_value for d in dims_of(port)[1:]) for port in ports)
        self._plain: dict[bool, Session] = {}
        self._tuned: dict[Job, Session] = {}
        self._settled: tuple[list[Shape], Session] | None = None
        self._streak: Job | None = None
        self._calls, self._seconds, self._opening_seconds = 0, 0.0, inf
        self._lock = Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """None if the inputs aren't for ONNX Runtime; PyTorch then runs them or says why not."""
        shapes, feed = [x.shape for x in inputs], dict(zip(self._names, inputs, strict=False))
        if (settled := self._settled) and settled[0] == shapes:
            return _outputs(settled[1], feed)
        batches = {shape[:1] for shape in shapes}
        if len(inputs) != len(self._names) or len(batches) > 1 or batches <= {(), (0,)}:
            return None
        batch = next(size for size in _BATCH_CLASSES if size <= len(inputs[0]))
        job = Job(tuple(shape[1:] for shape in shapes), batch)
        if job.sizes != self._own_sizes and not self._program.takes_other(job.sizes):
            return None
        with self._lock:
            session = self._session_for(job, feed)
            self._settled = (shapes, session) if job in self._tuned else None
        start = perf_counter()
        if (outputs := _outputs(session, feed)) is not None:
            self._seconds += perf_counter() - start
        return outputs

    def _session_for(self, job: Job, feed: Feed) -> Session:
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

    def _plain_session(self, sizes: Sizes) -> Session:
        if (is_own := sizes == self._own_sizes) not in self._plain:
            start = perf_counter()
            self._plain[is_own] = Session(
                with_weights(self._model(sizes), self.tensors), self.threads
            )
            self._opening_seconds = perf_counter() - start
        return self._plain[is_own]

    def _tune(self, job: Job, feed: Feed) -> None:
        is_own, feed = job.sizes == self._own_sizes, {n: x[: job.batch] for n, x in feed.items()}
        candidates = [self._plain_session(job.sizes)]
        if _outputs(candidates[0], feed) is None:
            return
        if not is_own:  # One other size at a time, so that memory stays bounded.
            self._tuned = {j: s for j, s in self._tuned.items() if j.sizes == self._own_sizes}
        model = with_weights(self._model(job.sizes, held=True), self.tensors)
        without_lrn = lrn_as_convs(model)
        if rewritten := tile_convs(without_lrn or model, job.batch) or without_lrn:
            candidates.append(Session(rewritten, self.threads))
        if self.threads > 1 and job.batch == 1 and self._program.macs < _FEW_MACS:
            candidates.append(Session(model, 1))
        self._tuned[job] = fastest(candidates, feed) if len(candidates) > 1 else candidates[0]
        if is_own and self._plain[True] not in self._tuned.values():
            del self._plain[True]

    def _model(self, sizes: Sizes, held: bool = False) -> OnnxModel:
        """One that takes these sizes. If it is `held` to them, its values' sizes are known."""
        fixed, dynamic, *_ = self._program
        if sizes == self._own_sizes or not dynamic:
            return fixed
        return _held_to(dynamic, sizes) if held else dynamic


def _outputs(session: Session, feed: Feed) -> list[np.ndarray] | None:
    try:
        return session.run(feed)
    except Exception:  # Its errors have no common base.
        return None


def _held_to(model: OnnxModel, sizes: Sizes) -> OnnxModel:
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    graph = structure.graph
    for port, shape in zip(graph.input, sizes, strict=True):
        for dim, size in zip(dims_of(port)[1:], shape, strict=True):
            dim.dim_value = size
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    return model._replace(structure=with_inner_shapes(structure, model.initializers))
