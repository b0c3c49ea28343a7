"""The Huber loss, with each column on the scale of its own deviation."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.training.dataset import Dataset
from archspec.training.heads import Head
from archspec.training.scaling import Moments
from archspec.training.tasks.base import Objective, Setting


class RegressObjective(Objective):
    is_sensitive = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        moments = self.target_moments(setting.dataset, setting.training)
        self._std = torch.tensor(moments.std, dtype=torch.float32)

    @staticmethod
    def target_moments(dataset: Dataset, training: Sequence[int]) -> Moments:
        return Moments.of(dataset.truths(training))

    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor:
        errors = (output.reshape(targets.shape) - targets) / self._std.to(output.device)
        return F.huber_loss(errors, torch.zeros_like(errors))

    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        return self.loss(output, head, taught)
