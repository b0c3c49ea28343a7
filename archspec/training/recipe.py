"""Every choice of a run, and the defaults that suit a network and its data."""

import math
from typing import Any, NamedTuple

from archspec.ir.graph import Graph
from archspec.training.augmentation import CROP, Augmentation
from archspec.training.request import Precision

EPOCHS, _MOST_EPOCHS = 15, 200
_SHORT_RUN = 8
_LEAST_STEPS, _LEAST_STEPS_FINE_TUNING = 600, 150
"""A small data set gets further epochs, until it has so many steps."""
BATCH, _LARGE_BATCH, _SMALLEST_BATCH_A_PROCESS = 32, 64, 4
_LEAST_STEPS_AN_EPOCH, _STEPS_AN_EPOCH_FOR_A_LARGE_BATCH = 8, 200
RATE, _LOWEST_RATE = 1e-2, 1e-3
_FINE_TUNING_RATE, _FINE_TUNING_RATE_WITHOUT_BATCH_NORMS = 1e-3, 2e-4
_SMALL_NETWORK_PARAMS = 100_000

_FINE_TUNING_DECAY, _MOST_DECAY = 0.05, 1.0
_DECAY_OVER_A_RUN = 4
"""Weight decay times the peak rate times the steps: how often a run forgets its own past."""
LABEL_SMOOTHING = 0.1
AUXILIARY_WEIGHT = 0.3
"""The share with which further outputs add to the loss, as in GoogLeNet."""
FRESH_RATE_FACTOR = 10
"""In fine-tuning, how much faster the layers that start at random learn."""
GROWN_RATE_FACTOR = 5
"""The same for all of a network that has grown to be mostly new. It is fine-tuned with Muon."""
TEACHER_WEIGHT, TEMPERATURE = 0.7, 3.0
"""The teacher's share of the loss, and by how much class scores are softened for that."""
_WARM_UP_SHARE = 0.1


class Recipe(NamedTuple):
    """`batch` is counted over all processes, and `rate` is the learning rate at its peak.

    With `balance`, rare classes count as if all were equally common. With `muon`, convs and linear
    layers get that optimiser, and all else AdamW.
    """

    epochs: int
    batch: int
    rate: float
    seed: int
    augmentation: Augmentation = Augmentation()
    balance: bool = False
    precision: Precision = "float32"
    muon: bool = False
    weight_decay: float = 0.01

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"augmentation": self.augmentation._asdict()}

    @staticmethod
    def from_json(entries: dict[str, Any]) -> "Recipe":
        return Recipe(**entries)._replace(augmentation=Augmentation(**entries["augmentation"]))


def default_batch(count: int, processes: int) -> int:
    """For so many samples an epoch."""
    is_large = count >= _LARGE_BATCH * _STEPS_AN_EPOCH_FOR_A_LARGE_BATCH
    batch = _LARGE_BATCH if is_large else min(BATCH, count // _LEAST_STEPS_AN_EPOCH)
    return max(batch, _SMALLEST_BATCH_A_PROCESS * processes)


def steps_an_epoch(count: int, batch: int, processes: int) -> int:
    return math.ceil(count / (math.ceil(batch / processes) * processes))


def default_epochs(steps_an_epoch: int, is_fine_tuning: bool) -> int:
    least_steps = _LEAST_STEPS_FINE_TUNING if is_fine_tuning else _LEAST_STEPS
    return min(max(EPOCHS, math.ceil(least_steps / steps_an_epoch)), _MOST_EPOCHS)


def default_rate(graph: Graph, is_fine_tuning: bool) -> float:
    """Without batch norms, large steps switch a large network's units off for good."""
    if is_fine_tuning:
        return (
            _FINE_TUNING_RATE if has_batch_norms(graph) else _FINE_TUNING_RATE_WITHOUT_BATCH_NORMS
        )
    if has_batch_norms(graph):
        return RATE
    rate = RATE * math.sqrt(_SMALL_NETWORK_PARAMS / max(graph.params, _SMALL_NETWORK_PARAMS))
    return float(f"{max(rate, _LOWEST_RATE):.1g}")


def default_weight_decay(rate: float, steps: int, is_fine_tuning: bool) -> float:
    if is_fine_tuning:
        return _FINE_TUNING_DECAY
    return min(_DECAY_OVER_A_RUN / (rate * steps), _MOST_DECAY)


def for_its_length(augmentation: Augmentation, epochs: int) -> Augmentation:
    """A short run has no time to overfit, so strong crops would only slow it down."""
    if epochs > _SHORT_RUN:
        return augmentation
    return augmentation._replace(crop=min(augmentation.crop, CROP / 2))


def rate_factor(share: float) -> float:
    """The learning rate when this share of the run is done: a ramp up, then one down to 0."""
    return min(share / _WARM_UP_SHARE, (1 - share) / (1 - _WARM_UP_SHARE))


def has_batch_norms(graph: Graph) -> bool:
    return any(weight.role == "counter" for weight in graph.weights.values())
