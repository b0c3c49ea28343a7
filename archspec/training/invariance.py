"""Finding out from the data which augmentations leave the answer as it is.

A *probe* is a model that takes a moment to fit: ridge regression on the responses of random
filters. It is fitted once on plain samples and once on augmented ones, and both are scored on
samples that they haven't seen. If a flip turns a 6 into something else, the second does worse.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.training.augmentation import CROP, DRAWS, Augmentation

MOST_SAMPLES = 1200

_LONGEST_SIDE = {1: 512, 2: 32, 3: 16}
_KERNEL = {1: 9, 2: 5, 3: 3}
_CELLS = {1: 6, 2: 3, 3: 2}
_FILTERS = 24
_LEAST_STRIDED = 20
_FOLDS = 4
_RIDGE = 0.1
_LEAST_SAMPLES = 12
_LEAST_LEARNED = 0.1
"""The share of a constant guess's error that the probe must save to be believed."""
_LEAST_HARM, _LEAST_HARM_TO_ONE = 0.1, 0.12
"""As a share of the plain probe's error; and for one class or column, of the constant guess's."""
_STANDARD_ERRORS = 2


class Targets(NamedTuple):
    """What the probe predicts: `of` gives a row for each sample, as it is after an augmentation.

    Rows that `are_classes` are one-hot.
    """

    of: Callable[[Augmentation, np.ndarray], np.ndarray]
    are_classes: bool = False


class Finding(NamedTuple):
    augmentation: Augmentation
    reasons: Sequence[str]


def shrunk(values: np.ndarray) -> np.ndarray:
    """A sample with its channels last, at a size at which the probe is quick."""
    rank = values.ndim - 1
    sizes = [min(size, _LONGEST_SIDE[rank]) for size in values.shape[:-1]]
    if tuple(sizes) == values.shape[:-1]:
        return values
    x = torch.tensor(values, dtype=torch.float32).movedim(-1, 0)[None]
    return F.interpolate(x, sizes, mode="area")[0].movedim(0, -1).numpy()


def harmless(samples: np.ndarray, targets: Targets, *, try_flip: bool, try_crop: bool) -> Finding:
    """The augmentations that the probe shows to do no harm to these `shrunk` samples."""
    probe = _Probe(samples, targets) if len(samples) >= _LEAST_SAMPLES else None
    if not (probe and probe.has_learned):
        return Finding(Augmentation(), ["a quick trial can't tell what would change the answer"])
    flip, crop, reasons = False, 0.0, []
    if try_flip and not (flip := not probe.is_harmed(Augmentation(flip=True))):
        reasons.append("a flip seems to change the answer")
    if try_crop:
        # A smaller crop may spare a class. A number it would still blur, unnoticed.
        tried = (CROP, CROP / 2) if targets.are_classes else (CROP,)
        shares = (x for x in tried if not probe.is_harmed(Augmentation(crop=x)))
        if not (crop := next(shares, 0.0)):
            reasons.append("a crop seems to change the answer")
    return Finding(Augmentation(flip, crop), reasons)


class _Probe:
    def __init__(self, samples: np.ndarray, targets: Targets) -> None:
        axes = tuple(range(samples.ndim - 1))
        samples = samples.astype(np.float32)
        self._samples = (samples - samples.mean(axes)) / samples.std(axes).clip(1e-12)
        self._targets, self._random = targets, np.random.default_rng(0)
        self._filters = self._patches()
        raw = self._responses(self._samples)
        self._mean, self._std = raw.mean(0), raw.std(0) + 1e-3 * raw.std()
        self._features = self._standardised(raw)
        self._truths = self._rows(Augmentation(), np.ones((len(samples), DRAWS)))
        self._plain = self._features, self._truths
        self._errors = self._errors_after([self._plain], self._plain)
        self._guess_errors = self._errors_of(
            self._truths.mean(0).expand_as(self._truths), self._truths
        )

    @property
    def has_learned(self) -> bool:
        errors, guesses = self._errors.nanmean(0), self._guess_errors.nanmean(0)
        if self._targets.are_classes:
            errors, guesses = errors.nanmean(), guesses.nanmean()
        return bool((errors < (1 - _LEAST_LEARNED) * guesses).any())

    def is_harmed(self, augmentation: Augmentation) -> bool:
        count = len(self._samples)
        if augmentation.flip:  # Each sample once as it is, and once flipped.
            copies, draws = [self._plain], [np.zeros((count, DRAWS))]
        else:
            copies, draws = [], list(self._random.random((2, count, DRAWS)))
        for each in draws:
            raw = self._responses(augmentation.moved(self._samples, each))
            copies.append((self._standardised(raw), self._rows(augmentation, each)))
        # A crop adds even noise to a measured place, which only the augmented samples show.
        scored = self._plain if self._targets.are_classes else copies[-1]
        harm = self._errors_after(copies, scored) - self._errors
        overall = _exceeds(harm.nanmean(1, keepdim=True), _LEAST_HARM * self._errors.nanmean())
        scale = 1.0 if self._targets.are_classes else self._guess_errors.mean(0)
        return overall or _exceeds(
            harm, _LEAST_HARM_TO_ONE * torch.as_tensor(scale), strictness=1.5
        )

    def _patches(self) -> Tensor:
        """Filters cut from the samples where they have most contrast, so that they suit them."""
        sizes = self._samples.shape[1:-1]
        kernel = [min(size, _KERNEL[len(sizes)]) for size in sizes]
        patches = []
        for sample in self._samples[self._random.integers(len(self._samples), size=8 * _FILTERS)]:
            starts = self._random.integers(np.subtract(sizes, kernel) + 1)
            patch = sample[*(slice(at, at + k) for at, k in zip(starts, kernel, strict=True))]
            patches.append(patch - patch.mean())
        filters = torch.from_numpy(np.stack(patches)).movedim(-1, 1)
        lengths = filters.flatten(1).norm(dim=1).clamp_min(1e-6)
        chosen = lengths.argsort(descending=True, stable=True)[: 2 * _FILTERS : 2]
        normalised: Tensor = (filters.movedim(0, -1) / lengths).movedim(-1, 0)
        return normalised[chosen]

    def _responses(self, samples: np.ndarray) -> Tensor:
        """Each filter's mean response in a few cells and its strongest anywhere, for both signs."""
        x, rank = torch.from_numpy(samples).movedim(-1, 1), samples.ndim - 2
        convolve, axes = (F.conv1d, F.conv2d, F.conv3d)[rank - 1], tuple(range(2, x.ndim))
        rows = []
        for some in torch.split(x, 64):
            y = convolve(some, self._filters, stride=2 if min(x.shape[2:]) > _LEAST_STRIDED else 1)
            means = [_cell_means(each).flatten(1) for each in (y.abs(), y, some)]
            rows.append(torch.cat([*means, y.amax(axes), y.amin(axes)], 1))
        return torch.cat(rows)

    def _standardised(self, raw: Tensor) -> Tensor:
        features = ((raw - self._mean) / self._std.clamp_min(1e-12)).double()
        return F.pad(features, (0, 1), value=10)  # A large constant is hardly penalised.

    def _rows(self, augmentation: Augmentation, draws: np.ndarray) -> Tensor:
        return torch.from_numpy(self._targets.of(augmentation, draws)).double()

    def _errors_after(
        self, copies: Sequence[tuple[Tensor, Tensor]], scored: tuple[Tensor, Tensor]
    ) -> Tensor:
        """Each `scored` sample's error, after fitting on the copies of the other folds' samples."""
        folds = [slice(fold, None, _FOLDS) for fold in range(_FOLDS)]
        grams = [torch.stack([x[fold].T @ x[fold] for x, _ in copies]).mean(0) for fold in folds]
        sums = [torch.stack([x[fold].T @ y[fold] for x, y in copies]).mean(0) for fold in folds]
        gram, total = torch.stack(grams).sum(0), torch.stack(sums).sum(0)
        gram += _RIDGE * len(self._samples) * torch.eye(len(gram))
        predicted = torch.empty_like(self._truths)
        for fold, own_gram, own_sum in zip(folds, grams, sums, strict=True):
            weights = torch.linalg.solve(gram - own_gram, total - own_sum)
            predicted[fold] = scored[0][fold] @ weights
        return self._errors_of(predicted, scored[1])

    def _errors_of(self, predicted: Tensor, truths: Tensor) -> Tensor:
        """For each sample and column. A class's column is NaN for the other classes' samples."""
        if not self._targets.are_classes:
            return (predicted - truths).square()
        # As if all classes were equally common, or a rare one would never be predicted.
        best = (predicted - truths.mean(0)).argmax(1, keepdim=True)
        return torch.where(truths > 0, 1 - truths.gather(1, best), torch.nan)


def _cell_means(maps: Tensor) -> Tensor:
    """The mean in each of a few cells along each axis. A product beats adaptive pooling."""
    for size in maps.shape[2:]:
        count = min(size, _CELLS[maps.ndim - 2])
        cells = F.one_hot((2 * torch.arange(size) + 1) * count // (2 * size)).float()
        maps = maps.movedim(2, -1) @ (cells / cells.sum(0))
    return maps


def _exceeds(harm: Tensor, least: Tensor, strictness: float = 1) -> bool:
    """Whether any column's mean lies above `least`, and above 0 by more than chance would."""
    mean, count = harm.nanmean(0), (~harm.isnan()).sum(0)
    standard_error = ((harm - mean).square().nanmean(0) / count).sqrt()
    return bool(((mean > least) & (mean > strictness * _STANDARD_ERRORS * standard_error)).any())
