"""Autotuning: opening a few candidate sessions for one workload, and keeping the fastest."""

import logging
from collections.abc import Iterator, Sequence
from math import inf
from time import perf_counter

import numpy as np

from archspec.analysis.memory import available_memory
from archspec.backends.onnx.inference.sessions import Feed, Session
from archspec.backends.onnx.passes.lrn import lrn_as_convs
from archspec.backends.onnx.passes.tiled import tile_convs
from archspec.backends.onnx.passes.writer import WeightedModel
from archspec.diagnostics.errors import ArchspecError

_TOLERANCE = 5e-5
"""Of an output's scale: half of what the docs promise."""
_RACE_SECONDS = 0.5
_MOST_ROUNDS = 20
_FEW_MACS = 10**7
"""Below this, one thread may be done before a second has been woken."""
_TILING_MEMORY = 12
"""Times the weights' size: tiles take up to 5.4 times as much, and are copied once."""


def tuned(
    model: WeightedModel, sample: Feed, macs: int, threads: int, shards: int
) -> Session | None:
    """The fastest session for inputs like `sample`. `macs` is the work for one of its batch."""
    if not (reference := opened(model, threads)):
        return None
    batch = len(next(iter(sample.values())))
    candidates = filter(None, _candidates(model, batch, macs, threads, shards))
    return fastest(reference, list(candidates), sample)


def _candidates(
    model: WeightedModel, batch: int, macs: int, threads: int, shards: int
) -> Iterator[Session | None]:
    rewritten = _rewritten(model, batch // shards)
    if rewritten is not model or shards > 1:
        yield opened(rewritten, threads, shards)
    if threads > 1 and batch * macs < _FEW_MACS:
        yield opened(model, 1)


def _rewritten(model: WeightedModel, batch: int) -> WeightedModel:
    """The model after the passes, or the same object if none changes it."""
    model = lrn_as_convs(model) or model
    if _TILING_MEMORY * sum(x.nbytes for x in model.weights.values()) < available_memory():
        model = tile_convs(model, batch) or model
    return model


def opened(model: WeightedModel, threads: int, shards: int = 1) -> Session | None:
    """A session, or None after a warning if this release of ONNX Runtime can't run the model."""
    try:
        return Session(model, threads, shards)
    except ArchspecError as refusal:
        logging.getLogger("archspec").warning("`optimize=True` goes a slower way: %s", refusal)
        return None


def fastest(reference: Session, candidates: Sequence[Session], feed: Feed) -> Session:
    """The session with the best time on this input, of those that agree with the reference."""
    if not candidates:
        return reference
    best, results = dict.fromkeys([reference, *candidates], inf), {}
    deadline = perf_counter() + _RACE_SECONDS
    for _ in range(_MOST_ROUNDS):
        for session in best:
            start = perf_counter()
            results[session] = session.run(feed)
            best[session] = min(best[session], perf_counter() - start)
        if perf_counter() > deadline:
            break
    right = [each for each in candidates if _agree(results[each], results[reference])]
    return min([reference, *right], key=best.__getitem__)


def _agree(got: list[np.ndarray] | None, wanted: list[np.ndarray] | None) -> bool:
    if got is None or wanted is None:
        return False
    pairs = zip(got, wanted, strict=True)
    return all(np.abs(x - y).max() <= _TOLERANCE * np.abs(y).max() for x, y in pairs)
