"""The settings of a run, and the defaults that suit a network and its data."""

from math import sqrt
from typing import NamedTuple

from archspec.ir.graph import Graph

EPOCHS = 15
BATCH = 32
RATE, FINE_TUNING_RATE, _LOWEST_RATE = 2e-3, 2e-4, 1e-4
_SMALL_NETWORK_PARAMS = 100_000
_LEAST_STEPS_AN_EPOCH = 8
_SMALLEST_BATCH_A_PROCESS = 4


class Hyperparameters(NamedTuple):
    """`batch` is counted over all processes, and `rate` is the learning rate at its peak."""

    epochs: int
    batch: int
    rate: float
    seed: int


def default_settings(
    graph: Graph, pictures: int, processes: int, fine_tuning: bool
) -> Hyperparameters:
    batch = min(BATCH, pictures // _LEAST_STEPS_AN_EPOCH)
    rate = FINE_TUNING_RATE if fine_tuning else _rate_from_scratch(graph)
    return Hyperparameters(EPOCHS, max(batch, _SMALLEST_BATCH_A_PROCESS * processes), rate, seed=0)


def has_batch_norms(graph: Graph) -> bool:
    return any(weight.role == "counter" for weight in graph.weights.values())


def _rate_from_scratch(graph: Graph) -> float:
    """Without batch norms, large steps switch a large network's units off for good."""
    if has_batch_norms(graph):
        return RATE
    rate = RATE * sqrt(_SMALL_NETWORK_PARAMS / max(graph.params, _SMALL_NETWORK_PARAMS))
    return float(f"{max(rate, _LOWEST_RATE):.1g}")
