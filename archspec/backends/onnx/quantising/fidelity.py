"""How closely a quantised model's outputs follow those of the float one.

An error is a root mean square, as a share of how much the values vary with the input, since a dead
network gets its biases right too. One figure for a whole output hides its small channels, such as
scores beside boxes in pixels, so each channel is also judged on its own scale.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from archspec.data.ports import is_scores

_GOOD_ERROR = 0.12
"""Up to this share of how the outputs vary, a classifier's accuracy hardly moves."""
_GOOD_CHANNEL_ERROR = 0.25
_MOST_ERROR = 0.5
"""Beyond this share of how the outputs vary, int8's noise drowns what the network tells apart."""
_MOST_CHANNEL_ERROR = 0.8
"""The worst of many channels is worse than the whole. At 1, a constant would do as well."""
_MOST_CHANGED = 0.4
"""The share of best classes that may change, besides one: a near tie can always tip."""
_FEWEST_VARYING = 4
"""A channel that varies in fewer values, as a nearly dead ReLU does, shows no scale of its own."""
_LOGIT_RANGE = 50
"""Channels whose sizes differ by more than this factor are unlike quantities."""
_TINY = 1e-30

_Arrays = tuple[np.ndarray, ...]


class Fidelity(NamedTuple):
    """How int8 follows float32 on so many `samples`.

    `error` is that of the worst output, and `channel_error` that of the worst channel, if any
    showed its scale. `lone_channel_error` leaves out the channels that count only beside each
    other, as logits do. `same_class` counts the samples whose best class stayed, for a classifier.
    """

    samples: int
    error: float
    channel_error: float | None
    lone_channel_error: float
    same_class: int | None

    @property
    def shortfall(self) -> float:
        """The errors as a multiple of those of a good result."""
        errors = self.error / _GOOD_ERROR, self.lone_channel_error / _GOOD_CHANNEL_ERROR
        return float(np.nan_to_num(np.max(errors), nan=np.inf))

    @property
    def keeps_the_function(self) -> bool:
        changed = 0 if self.same_class is None else self.samples - self.same_class
        return (
            self.error <= _MOST_ERROR
            and self.lone_channel_error <= _MOST_CHANNEL_ERROR
            and changed <= 1 + _MOST_CHANGED * self.samples
        )

    def described(self, kind: str) -> str:
        """In words, for samples of this `kind`."""
        inputs = f"{self.samples} {kind} {'inputs' if self.samples > 1 else 'input'}"
        if self.channel_error is None:
            error = f"the error is {self.error:.1%} of how much the outputs vary overall"
            error += " (too few inputs to judge each channel)"
        else:
            error = f"the error is {self.channel_error:.1%} of how much the outputs vary"
            error += f" in the worst channel, and {self.error:.1%} overall"
        if self.same_class is None:
            return f"on {inputs}, {error}"
        share = self.same_class / self.samples
        return f"the same best class on {self.same_class} of {inputs} ({share:.0%}); {error}"


def fidelity_of(got: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> Fidelity:
    """`wanted` may go on with the outputs for further samples, which only show how they vary."""
    count, same_class = len(got[0]), None
    if is_scores(wanted[0].shape[1:]) and wanted[0][0].size > 1:
        ours, theirs = (each[0][:count].reshape(count, -1).argmax(1) for each in (got, wanted))
        same_class = int((ours == theirs).sum())
    errors, channel_errors, lone_error = [], list[float](), 0.0
    for output in zip(got, wanted, strict=True):
        errors.append(_error(*output))
        judged = [x for x in _channels(*output) if _varying_values(x[1]) >= _FEWEST_VARYING]
        own = [_error(*channel) for channel in judged]
        channel_errors += own
        if not _ranks_classes(output[1]):
            lone_error = max([lone_error, *own])
    worst = float(np.max(channel_errors)) if channel_errors else None
    return Fidelity(count, float(np.max(errors)), worst, lone_error, same_class)


def _ranks_classes(output: np.ndarray) -> bool:
    """Whether it is a distribution over classes, or logits, which are all of about one size.

    Their channels are compared with each other, so one that varies little needn't be precise.
    """
    if not is_scores(output.shape[1:]) or output[0].size < 2:
        return False
    rows = output.reshape(len(output), -1)
    sizes = np.linalg.norm(rows, axis=0)
    is_distribution = np.allclose(rows.sum(1), 1, atol=1e-3)
    return bool(is_distribution or sizes.max() < _LOGIT_RANGE * sizes.min())


def _channels(got: np.ndarray, wanted: np.ndarray) -> Iterator[_Arrays]:
    """An output's slices along the first axis after the batch, or along the last.

    After a `permute` or a `reshape`, only their unlike scales tell which of the two has channels.
    """
    if wanted.ndim < 2:
        return iter(())
    first, last = (_scale_range(wanted, axis) for axis in (1, -1))
    axis = -1 if last > 2 * first else 1
    return zip(*(np.moveaxis(array, axis, 0) for array in (got, wanted)), strict=True)


def _scale_range(values: np.ndarray, axis: int) -> float:
    """How many times as much the largest slice along an axis varies as the smallest that varies."""
    slices = np.moveaxis(values - values.mean(0), axis, 0)
    scales = np.linalg.norm(slices.reshape(len(slices), -1), axis=1)
    return float(scales.max() / scales[scales > 0].min()) if scales.any() else 1


def _varying_values(values: np.ndarray) -> float:
    """Among how many values their variation is spread: the participation ratio."""
    squares = np.square(values - np.median(values, axis=0), dtype=np.float64)
    return float(squares.sum() ** 2 / max(np.square(squares).sum(), _TINY**4))


def _error(got: np.ndarray, wanted: np.ndarray) -> float:
    varying = wanted - wanted.mean(0, np.float64)
    if (wanted == wanted[0]).all():  # A constant has only its size to be measured against.
        varying = wanted
    return _root_mean_square(got - wanted[: len(got)]) / max(_root_mean_square(varying), _TINY)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
