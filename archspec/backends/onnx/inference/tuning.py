"""Autotuning: opening a few candidate sessions for one workload, and keeping the fastest."""

import logging
from collections.abc import Iterator, Sequence
from math import inf
from time import perf_counter

import numpy as np

from archspec.analysis.memory import available_memory
from archspec.backends.onnx.inference.calibration import measured_costs
from archspec.backends.onnx.inference.sessions import Feed, Session
from archspec.backends.onnx.passes.gates import spread_gates
from archspec.backends.onnx.passes.groups import merge_groups
from archspec.backends.onnx.passes.lrn import lrn_as_convs
from archspec.backends.onnx.passes.tiled import tile_convs
from archspec.backends.onnx.passes.writer import WeightedModel, with_fixed_batch
from archspec.diagnostics.errors import ArchspecError

_TOLERANCE = 5e-5
"""Of an output's scale: half of what the docs promise."""
_RACE_SECONDS = 0.5
_TURN_SECONDS = 0.004
"""Long enough for the last session's threads to stop spinning and leave the cores."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 6
"""ONNX Runtime allocates memory in a session's first two runs, which slows them."""
_CLEAR_LEAD = 1.2
_FEW_MACS = 10**7
"""Below this, one thread may be done before a second has been woken."""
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
    """Each group of rewrites may lose on some processor, so each gives a candidate of its own."""
    shard_batch = batch // shards
    rewritten = lrn_as_convs(model) or model
    rewritten = merge_groups(rewritten) or rewritten
    if shard_batch == 1:
        rewritten = spread_gates(rewritten) or rewritten
    is_small = batch * macs < _FEW_MACS
    tiled = None if is_small else _tiled(rewritten, shard_batch, threads // shards)
    models = [tiled] if tiled else []
    if rewritten is not model or (shards > 1 and not tiled):
        models.append(rewritten)
    for each in models:
        yield opened(with_fixed_batch(each, 1) if shard_batch == 1 else each, threads, shards)
    if is_small and threads > 1:
        yield opened(model, 1)


def _tiled(model: WeightedModel, batch: int, threads: int) -> WeightedModel | None:
    if _TILING_MEMORY * sum(x.nbytes for x in model.weights.values()) > available_memory():
        return None
    return tile_convs(model, batch, measured_costs(threads))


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
        leader, runner_up, *_ = *sorted(best.values()), inf
        is_decided = rounds >= _FEWEST_ROUNDS or runner_up > _CLEAR_LEAD * leader
        if len(best) == 1 or (is_decided and perf_counter() > deadline):
            break
        for session in best:
            turn_end = perf_counter() + _TURN_SECONDS
            while perf_counter() < turn_end:
                best[session] = min(best[session], session.timed(feed)[0])
    return min(best, key=best.__getitem__)


def _agree(got: list[np.ndarray] | None, wanted: list[np.ndarray] | None) -> bool:
    if got is None or wanted is None:
        return False
    pairs = zip(got, wanted, strict=True)
    return all(np.abs(x - y).max() <= _TOLERANCE * np.abs(y).max() for x, y in pairs)
