"""Autotuning: opening a few candidate sessions for one workload, and keeping the fastest."""

import logging
from collections.abc import Iterator, Sequence
from statistics import median
from time import perf_counter

import numpy as np

from archspec.analysis.memory import available_memory
from archspec.backends.onnx.inference.calibration import measured_costs
from archspec.backends.onnx.inference.sessions import Feed, Session
from archspec.backends.onnx.passes.conv_groups import merge_groups
from archspec.backends.onnx.passes.gates import spread_gates
from archspec.backends.onnx.passes.lrn import lrn_as_convs
from archspec.backends.onnx.passes.tiled import tile_convs
from archspec.backends.onnx.passes.writer import WeightedModel, with_fixed_batch
from archspec.diagnostics.errors import ArchspecError

_TOLERANCE = 5e-5
"""Of an output's scale: half of what the docs promise."""
_RACE_SECONDS = 0.5
_TURN_SECONDS = 0.006
"""Long enough for the last session's threads to stop spinning and leave the cores."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 6
"""ONNX Runtime allocates memory in a session's first two runs, which slows them."""
_CLEAR_LEAD = 1.3
"""A candidate that is this far ahead needs no more rounds, once the time is up."""
_LEAST_GAIN = 1.03
"""A smaller lead over the reference may be chance."""
_FEW_MACS = 10**7
"""Below this, one thread may be done before a second has been woken."""
_MANY_MACS = 3 * 10**10
"""Below this, fetching the weights may be so much of the work that threads do better to share them
out than to take a shard each. Above it, one more candidate would take long to try."""
_TILING_MEMORY = 12
"""Times the weights' size: tiles take up to 5.4 times as much, and are copied once."""


def tuned(
    model: WeightedModel, sample: Feed, macs: int, threads: int, shards: int
) -> Session | None:
    """The fastest session for inputs like `sample`. `macs` is the work for one of its batch.

    It takes any batch that gives each shard about as many samples, or exactly as many if that is 1.
    """
    if not (reference := opened(model, threads)):
        return None
    batch = len(next(iter(sample.values())))
    candidates = filter(None, _candidates(model, batch, macs, threads, shards))
    return fastest(reference, list(candidates), sample)


def _candidates(
    model: WeightedModel, batch: int, macs: int, threads: int, shards: int
) -> Iterator[Session | None]:
    """Each of these loses on some network or processor, so none is taken on trust."""
    work, rewritten = batch * macs, _rewritten(model, batch // shards)
    tiled = _tiled(rewritten, batch, threads, shards) if work >= _FEW_MACS else None
    yield tiled
    if tiled and shards > 1 and work < _MANY_MACS:
        yield _tiled(_rewritten(model, batch), batch, threads, shards=1)
    if rewritten is not model or (shards > 1 and not tiled):
        yield _opened_for(rewritten, batch, threads, shards)
    if threads > 1 and work < _FEW_MACS:
        yield opened(model, 1)


def _rewritten(model: WeightedModel, batch: int) -> WeightedModel:
    """The model after the passes that avoid ONNX Runtime's slow paths, or else the same object."""
    model = lrn_as_convs(model) or model
    model = merge_groups(model) or model
    if batch == 1:
        model = spread_gates(model) or model
    return model


def _tiled(model: WeightedModel, batch: int, threads: int, shards: int) -> Session | None:
    """A session with Winograd tiles, if any conv should gain and there is the memory for it."""
    if _TILING_MEMORY * sum(x.nbytes for x in model.weights.values()) > available_memory():
        return None
    tiled = tile_convs(model, batch // shards, measured_costs(threads // shards))
    return _opened_for(tiled, batch, threads, shards) if tiled else None


def _opened_for(model: WeightedModel, batch: int, threads: int, shards: int) -> Session | None:
    """With one sample a shard, ONNX Runtime is told so, and can then rule out broadcasting."""
    return opened(with_fixed_batch(model, 1) if batch == shards else model, threads, shards)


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
    best: dict[Session, float] = {}
    deadline = perf_counter() + _RACE_SECONDS
    best[reference], wanted = reference.timed(feed)
    for candidate in candidates:
        seconds, got = candidate.timed(feed)
        if _agree(got, wanted):
            best[candidate] = seconds
    for rounds in range(1, _MOST_ROUNDS):
        is_decided = rounds >= _FEWEST_ROUNDS or best[reference] > _CLEAR_LEAD * min(best.values())
        if len(best) == 1 or (is_decided and perf_counter() > deadline):
            break
        for session in best:
            best[session] = min(best[session], _turn(session, feed))
    best[reference] /= _LEAST_GAIN
    return min(best, key=best.__getitem__)


def _turn(session: Session, feed: Feed) -> float:
    """The median time of a few runs in a row."""
    times: list[float] = []
    while sum(times) < _TURN_SECONDS:
        times.append(session.timed(feed)[0])
    return median(times)


def _agree(got: list[np.ndarray] | None, wanted: list[np.ndarray] | None) -> bool:
    if got is None or wanted is None:
        return False
    pairs = zip(got, wanted, strict=True)
    return all(np.abs(x - y).max() <= _TOLERANCE * np.abs(y).max() for x, y in pairs)
