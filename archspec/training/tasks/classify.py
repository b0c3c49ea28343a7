"""Cross-entropy, with label smoothing and an adjustment for rare classes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.training.heads import Head
from archspec.training.recipe import LABEL_SMOOTHING, TEMPERATURE
from archspec.training.tasks.base import (
    Objective,
    Setting,
    binary_logits,
    class_logits,
    softened_divergence,
)

_UNEVEN = 1.5
"""Classes are balanced where the largest is so many times the smallest."""


class ClassifyObjective(Objective):
    """To balance, the logarithm of each class's share is added to its logit, in the loss alone.

    The network then needn't learn the shares, and scores as if they were equal (logit adjustment;
    Menon et al., 2021).
    """

    of_classes = True
    probes_classes = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        truths = setting.dataset.truths(setting.training)
        self._counts = np.bincount(truths, minlength=len(self.task.labels)).clip(1)
        self._shares = torch.tensor(self._counts / self._counts.sum(), dtype=torch.float32)
        self.is_uneven = bool(self._counts.max() >= _UNEVEN * self._counts.min())
        self._balances = setting.balance and self.is_uneven

    def description(self) -> list[str]:
        if not self.is_uneven:
            return []
        opening = f"the classes have from {self._counts.min():,} to {self._counts.max():,} samples"
        if not self._balances:
            return [f"{opening}, and the probabilities will favour the common ones accordingly"]
        return [
            f"{opening}. So that the rare ones are found, the probabilities will be those for "
            "equally common classes, which overstates the rare; --no-balance keeps the data's "
            "shares"
        ]

    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor:
        output, shares = output.reshape(len(targets), -1), self._shares.to(output.device)
        # Smoothing toward equal shares would give a rare class more false samples than true ones.
        wanted = F.one_hot(targets, len(shares)).float().lerp(shares, LABEL_SMOOTHING)
        if head.independent and output.shape[1] > 1:
            logits = binary_logits(output, head)
            if self._balances:
                logits = logits + shares.logit() - torch.tensor(1 / len(shares)).logit()
            return F.binary_cross_entropy_with_logits(logits, wanted) * len(shares)
        logits = class_logits(output, head)
        return F.cross_entropy(logits + shares.log() if self._balances else logits, wanted)

    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        logits = class_logits(output.reshape(len(taught), -1), head)
        return softened_divergence(logits, taught, TEMPERATURE)

    def probe_rows(self, truths: np.ndarray) -> np.ndarray:
        classes, numbers = np.unique(truths, return_inverse=True)
        return np.asarray(np.eye(len(classes))[numbers])

    def is_stuck(self, outcomes: np.ndarray) -> bool:
        true, predicted = (len(np.unique(column)) for column in outcomes.T[:2])
        return predicted == 1 < true
