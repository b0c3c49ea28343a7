"""Cross-entropy with Dice, over the positions that the output covers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.analysis.coverage import Stretch
from archspec.data.placement import NOTHING, Placement
from archspec.runtime.items import Item
from archspec.training import invariance
from archspec.training.augmentation import CROP, Augmentation
from archspec.training.heads import Head
from archspec.training.invariance import Finding, Targets
from archspec.training.recipe import TEMPERATURE
from archspec.training.tasks.base import (
    Objective,
    class_logits,
    covered,
    resized,
    softened_divergence,
)

_PROBED_CLASSES = 32


class SegmentObjective(Objective):
    """Targets are masks at the input's size, with one channel."""

    of_classes = True

    def _masks(self, items: Sequence[Item]) -> np.ndarray:
        """Each mask resized, cropped and padded as its picture is."""
        sizes, preprocess = self.setting.sizes, self.setting.predictor.reader.preprocess
        whole, masks = tuple(map(Stretch.whole, sizes)), []
        for item in items:
            if item.picture_size and preprocess:
                placement = Placement(item.picture_size, preprocess.cuts(item.picture_size), whole)
                masks.append(placement.under_the_map(item.truth, sizes))
            else:
                masks.append(item.truth)
        return np.stack(masks)[..., None]

    def batch(
        self, items: Sequence[Item], augmentation: Augmentation, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values = augmentation.moved(np.stack([item.values for item in items]), draws)
        return values, augmentation.moved(self._masks(items), draws, NOTHING).astype(np.int64)

    def follow(self, move: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
        moved = move(self._one_hot(targets))
        is_marked = moved.sum(1, keepdim=True) > 0.5
        return torch.where(is_marked, moved.argmax(1, keepdim=True), NOTHING)

    def _one_hot(self, masks: Tensor, count: int | None = None) -> Tensor:
        classes = torch.arange(count or len(self.task.labels), device=masks.device)
        return (masks == classes.view(-1, *[1] * (masks.ndim - 2))).float()

    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor:
        masks = covered(targets, self.setting.sizes, self.setting.coverage, NOTHING)
        logs = resized(class_logits(output, head), masks.shape[2:]).contiguous().log_softmax(1)
        wanted, is_marked = self._one_hot(masks), masks != NOTHING
        cross_entropy = -(wanted * logs).sum() / is_marked.sum().clamp_min(1)
        probabilities, axes = logs.exp() * is_marked, (0, *range(2, logs.ndim))
        overlap, total = (probabilities * wanted).sum(axes), (probabilities + wanted).sum(axes)
        return cross_entropy + 1 - ((2 * overlap + 1) / (total + 1)).mean()

    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        logits = resized(class_logits(output, head), taught.shape[2:])
        return softened_divergence(logits, taught, TEMPERATURE)

    def harmless(self, *, try_flip: bool) -> Finding:
        """A mask follows any crop. It follows a flip too, unless classes are told by their side."""
        if not try_flip:
            return Finding(Augmentation(crop=CROP), ())
        items = self._probed_items()
        halves = [1] * (len(self.setting.sizes) - 1) + [2]
        count = min(len(self.task.labels), _PROBED_CLASSES)
        masks = (torch.from_numpy(self._masks([item])).movedim(-1, 1) for item in items)
        shares = torch.cat(
            [F.interpolate(self._one_hot(x, count), halves, mode="area") for x in masks]
        )
        # Each class's share of the left and of the right half.
        areas = (shares / shares.mean((0, -1), keepdim=True).clamp_min(1e-6)).movedim(1, -1).numpy()

        def rows(augmentation: Augmentation, draws: np.ndarray) -> np.ndarray:
            return augmentation.moved(areas, draws).reshape(len(areas), -1)

        samples = np.stack([invariance.shrunk(item.values) for item in items])
        found = invariance.harmless(samples, Targets(rows), try_flip=True, try_crop=False)
        return found._replace(augmentation=found.augmentation._replace(crop=CROP))
