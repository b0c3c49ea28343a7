"""What one step of training costs."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor, nn


class TrainingStep(NamedTuple):
    """A pass forward and back. An optimiser's state comes on top: for Adam, twice the gradients."""

    batch: int
    seconds: float
    weight_bytes: int
    gradient_bytes: int
    peak_bytes: int
    """The most that is held at once: weights, inputs, activations, gradients and scratch space."""


def training_step(model: nn.Module, inputs: Sequence[Tensor]) -> TrainingStep | None:
    """Leaves the model in training mode, with other statistics. None if it has nothing to learn."""

    def step() -> None:
        result = model(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        if losses := [output.mean() for output in outputs if output.requires_grad]:
            torch.autograd.backward(losses)

    model.train().zero_grad()
    rise = peak_rise(step)
    if not (gradients := sum(x.nbytes for x in model.parameters() if x.grad is not None)):
        return None
    model.zero_grad()
    start = perf_counter()
    step()
    seconds = perf_counter() - start
    weights = sum(x.nbytes for x in (*model.parameters(), *model.buffers()))
    held = weights + sum(x.nbytes for x in inputs)
    return TrainingStep(len(inputs[0]), seconds, weights, gradients, held + rise)


def peak_rise(work: Callable[[], object]) -> int:
    """The most that PyTorch's allocator holds during `work`, beyond what it held before."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler is talkative.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate((event.nbytes() for event in events), initial=0)))
