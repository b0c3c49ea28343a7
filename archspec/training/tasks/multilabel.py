"""Binary cross-entropy for each label, with an adjustment for rare ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.diagnostics.errors import ArchspecError
from archspec.training.heads import Head
from archspec.training.tasks.base import Objective, Setting, binary_logits

_LEAST_SHARE = 0.1
"""To balance, a rarer label is scored as if it were this common."""


class MultilabelObjective(Objective):
    of_classes = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        if setting.predictor.meaning.form in ("probabilities", "log_probabilities"):
            raise ArchspecError(
                "the network ends in a softmax, which can't give a sample several labels; "
                "remove it, or choose --task classify"
            )
        truths = torch.from_numpy(setting.dataset.truths(setting.training))
        shares = truths.mean(0).clamp(0.5 / len(truths), 0.5)
        self._offsets = shares.logit() - shares.clamp_min(_LEAST_SHARE).logit()
        if not setting.balance:
            self._offsets.zero_()

    def description(self) -> list[str]:
        if not (rare := int(self._offsets.count_nonzero())):
            return []
        return [
            f"{rare:,} of the labels are rare. So that they are found, their probabilities will be "
            f"those for a share of {_LEAST_SHARE:.0%}; --no-balance keeps the data's shares"
        ]

    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor:
        logits = binary_logits(output.reshape(targets.shape), head)
        return F.binary_cross_entropy_with_logits(logits + self._offsets.to(logits.device), targets)

    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        logits = binary_logits(output.reshape(taught.shape), head)
        return F.binary_cross_entropy_with_logits(logits, taught.sigmoid())
