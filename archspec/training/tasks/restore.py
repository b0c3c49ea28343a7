"""The L1 loss, on patches where the network takes any size and else on whole samples."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from archspec.data.pictures import WHITE, Picture, pixels_of
from archspec.runtime.items import Item
from archspec.runtime.tasks.restore import Restore
from archspec.training.augmentation import Augmentation, window, window_starts
from archspec.training.dataset import Dataset
from archspec.training.heads import Head
from archspec.training.invariance import Finding
from archspec.training.scaling import Moments
from archspec.training.tasks.base import Objective, Setting, covered, resized

_MOST_PATCHES_AN_EPOCH = 16
_MEASURED_TARGETS = 256


class RestoreObjective(Objective):
    """Targets lie over the whole input, and are NaN where they aren't known."""

    is_sensitive = True
    standardises_pictures = False

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        assert isinstance(self.task, Restore)
        self._scale, self._makes_inputs = self.task.scale, self.task.makes_inputs
        self._target_sizes = tuple(round(size * self._scale) for size in setting.sizes)
        if moments := self.target_moments(setting.dataset, setting.training):
            scale, shift = np.ones(1, np.float32), np.zeros(1, np.float32)
            self._unit = float(moments.std.mean())
        else:
            scale, shift = setting.predictor.to_picture
            self._unit = float(scale.mean())
        ones = [1] * len(setting.sizes)
        self._to_target = torch.tensor(scale).view(-1, *ones), torch.tensor(shift).view(-1, *ones)

    @staticmethod
    def target_moments(dataset: Dataset, training: Sequence[int]) -> Moments | None:
        if dataset.holds_pictures:
            return None
        items = dataset.items(training[:: max(len(training) // _MEASURED_TARGETS, 1)])
        return Moments.of(np.concatenate([x.truth.reshape(-1, x.truth.shape[-1]) for x in items]))

    def epoch(self) -> list[int]:
        """A large picture gives several patches."""
        if not self.setting.predictor.keeps_own_size:
            return super().epoch()
        indices = []
        for index in self.setting.training:
            area = prod(self.setting.dataset.entries[index].picture_size or ())
            indices += [index] * min(
                max(area // prod(self.setting.sizes), 1), _MOST_PATCHES_AN_EPOCH
            )
        return indices

    def batch(
        self, items: Sequence[Item], augmentation: Augmentation, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs = [self._pair(item, own) for item, own in zip(items, draws, strict=True)]
        flip = Augmentation(augmentation.flip)  # Patches are the crops.
        values, targets = (flip.moved(np.stack(each), draws) for each in zip(*pairs, strict=True))
        if items[0].picture_size:
            targets = targets / np.float32(WHITE)
        gains = augmentation.gains(draws).reshape(-1, *[1] * (targets.ndim - 1))
        return values, targets * gains

    def _pair(self, item: Item, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictor = self.setting.predictor
        if predictor.keeps_own_size:
            return self._patches(item, draws)
        if not (item.picture_size and predictor.reader.preprocess):
            return item.values, item.truth
        height, width = self._target_sizes
        target = Picture.of_levels(item.truth.astype(np.float32), item.truth.shape[-1])
        return item.values, pixels_of(target, predictor.reader.preprocess.at((height, width)))

    def _patches(self, item: Item, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A part of the input's size, and its target. A smaller picture is mirrored to fill it."""
        sizes, step = self.setting.sizes, self._scale.denominator
        slack = [
            max(own - size, 0) // step for own, size in zip(item.values.shape, sizes, strict=False)
        ]
        starts = [start * step for start in window_starts(draws[None], slack)[0]]
        values = window(item.values, starts, sizes)
        target = window(item.truth, [int(at * self._scale) for at in starts], self._target_sizes)
        return _filled(values, sizes), _filled(target, self._target_sizes)

    def follow(self, move: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
        is_known = move(torch.ones_like(targets[:, :1])) > 0.999
        return torch.where(is_known, move(targets), torch.nan)

    def loss(self, output: Tensor, head: Head, targets: Tensor) -> Tensor:
        wanted = covered(targets, self.setting.sizes, self.setting.coverage, torch.nan)
        return self.imitation_loss(output, head, wanted)

    def imitation_loss(self, output: Tensor, head: Head, taught: Tensor) -> Tensor:
        scale, shift = (each.to(output.device) for each in self._to_target)
        restored = resized(output, taught.shape[2:]) * scale + shift
        errors = (restored - taught.nan_to_num()).abs() * ~taught.isnan()
        return errors.mean() / self._unit

    def harmless(self, *, try_flip: bool) -> Finding:
        if self._makes_inputs:
            return Finding(Augmentation(flip=try_flip), ())
        return Finding(
            Augmentation(), ["a flip may change what is to be undone, as in a motion blur"]
        )


def _filled(values: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    if values.shape[:-1] == tuple(sizes):
        return values
    padding = [(0, size - own) for own, size in zip(values.shape, sizes, strict=False)]
    return np.pad(values, [*padding, (0, 0)], "symmetric")
