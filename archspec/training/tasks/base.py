"""What the loop needs of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.analysis.coverage import Coverage
from archspec.runtime.items import Item
from archspec.runtime.predictor import Predictor
from archspec.training import invariance
from archspec.training.augmentation import Augmentation
from archspec.training.dataset import Dataset
from archspec.training.heads import Head
from archspec.training.invariance import Finding, Targets
from archspec.training.scaling import Moments

_SMOOTH_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


class Setting(NamedTuple):
    """What an objective is for: the entries to train on, and the network as `predictor` sees it.

    The network's input has these spatial `sizes`, of which its first output covers `coverage`.
    """

    dataset: Dataset
    training: Sequence[int]
    predictor: Predictor
    sizes: tuple[int, ...]
    coverage: Coverage
    balance: bool


class Objective(ABC):
    """A task's batches and its loss. Outputs and maps come to it in float32, channels first."""

    of_classes: ClassVar[bool] = False
    """Its outputs score classes."""
    is_sensitive: ClassVar[bool] = False
    """Its outputs need more digits than half precision has."""
    standardises_pictures: ClassVar[bool] = True
    probes_classes: ClassVar[bool] = False

    def __init__(self, setting: Setting) -> None:
        self.setting, self.task = setting, setting.dataset.reader.task

    @staticmethod
    def target_moments(dataset: Dataset, training: Sequence[int]) -> Moments | None:
        """If the network's output should be scaled to the targets, theirs."""
        return None

    def epoch(self) -> list[int]:
        """The entries of one epoch, in any order."""
        return list(self.setting.training)

    def description(self) -> list[str]:
        """What a user should know about the loss."""
        return []

    def batch(
        self, items: Sequence[Item], augmentation: Augmentation, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The augmented values and the targets. Values and maps have their channels last."""
        values = augmentation.moved(np.stack([item.values for item in items]), draws)
        return values, np.stack([item.truth for item in items])

    def follow(self, move: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
        """For a task that gives maps, the targets of inputs that `move` is applied to."""
        return targets

    @abstractmethod
    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        """How far an output is from a teacher's: from its logits, its numbers or its picture."""

    def harmless(self, *, try_flip: bool) -> Finding:
        """The augmentations that leave the answer as it is."""
        items = self._probed_items()
        truths = self.probe_rows(np.stack([item.truth for item in items]))
        samples = np.stack([invariance.shrunk(item.values) for item in items])
        targets = Targets(lambda augmentation, draws: truths, self.probes_classes)
        return invariance.harmless(samples, targets, try_flip=try_flip, try_crop=True)

    def probe_rows(self, truths: np.ndarray) -> np.ndarray:
        mean, std = Moments.of(truths)
        return np.asarray((truths - mean) / std)

    def _probed_items(self) -> list[Item]:
        chosen = np.random.default_rng(0).permutation(self.setting.training)
        # The items are held at once, so large ones are fewer.
        most = np.clip(2**26 // np.prod(self.setting.sizes), 64, invariance.MOST_SAMPLES)
        return list(self.setting.dataset.items(chosen[:most].tolist()))

    def is_stuck(self, outcomes: np.ndarray) -> bool:
        """Whether the network gives one answer for every sample."""
        return False


def class_logits(output: Tensor, head: Head) -> Tensor:
    """Logits for a softmax over two or more classes, along axis 1."""
    if output.shape[1] == 1:
        return torch.cat([torch.zeros_like(output), binary_logits(output, head)], 1)
    if head.form in ("probabilities", "independent_probabilities"):
        return _log(output)
    return output


def binary_logits(output: Tensor, head: Head) -> Tensor:
    """Logits for a sigmoid."""
    if head.form in ("probabilities", "independent_probabilities"):
        return _log(output) - _log(1 - output)
    return output


def _log(probabilities: Tensor) -> Tensor:
    """Unlike a clamp, the addition leaves a gradient."""
    return (probabilities.relu() + 1e-20).log()


def softened_divergence(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """Hinton's loss for distillation, between logits along axis 1."""
    ours, theirs = ((each / temperature).log_softmax(1) for each in (logits, taught))
    return (theirs.exp() * (theirs - ours)).sum(1).mean() * temperature**2


def resized(maps: Tensor, sizes: Sequence[int]) -> Tensor:
    if tuple(maps.shape[2:]) == tuple(sizes):
        return maps
    return F.interpolate(maps, tuple(sizes), mode=_SMOOTH_MODES[len(sizes)])


def covered(maps: Tensor, sizes: Sequence[int], coverage: Coverage, outside: float) -> Tensor:
    """The part of maps over an input of these sizes that the network's output covers."""
    padding: list[int] = []
    for own, size, stretch in zip(maps.shape[2:], sizes, coverage, strict=True):
        start, length = (round(x * own / size) for x in (stretch.start, stretch.length))
        padding[:0] = -start, start + max(length, 1) - own
    return F.pad(maps, padding, value=outside) if any(padding) else maps
