"""Weights under which every layer bears on the output, so that a comparison shows something."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from archspec.verify.compare import NEAR_MISS, error_of, outputs_of, responds

_NUDGE = 2**-22
_DAMPINGS = 1.1, 1.2, 1.35, 1.5, 2.0, 3.0
"""Factors on the calibrated variances, in the order tried."""


def make_responsive(model: nn.Module, inputs: Sequence[Tensor]) -> nn.Module:
    """Change an untrained network's weights until every layer bears on its output.

    Fresh batch-norm statistics shrink a deep network's signal to nothing, and scales that start at
    or near zero hide whole branches. This leaves the model in eval mode.
    """
    generator = torch.Generator().manual_seed(0)
    norms = [module for module in model.eval().modules() if hasattr(module, "running_var")]
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if not tensor.is_floating_point():
                continue
            per_channel = tensor.ndim <= 1 or "scale" in name or "gamma" in name
            if name.endswith("bias"):
                tensor.uniform_(-0.2, 0.2, generator=generator)
            elif per_channel:
                tensor.uniform_(0.7, 1.3, generator=generator)
            else:
                tensor.normal_(0, math.sqrt(1.5 / tensor[0].numel()), generator=generator)
    hooks = [norm.register_forward_pre_hook(_calibrate) for norm in norms]
    try:
        outputs_of(model, inputs)
    finally:
        for hook in hooks:
            hook.remove()
    _damp_if_chaotic(model, inputs)
    return model


def running_variances(model: nn.Module) -> list[Tensor]:
    return [x for name, x in model.named_buffers() if name.endswith("running_var")]


def _calibrate(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Bring each channel to about unit size. Taking the whole mean out would make a deep random
    network chaotic, so that rounding errors grow through it."""
    values = inputs[0].transpose(0, 1).flatten(1)
    if isinstance(norm.running_mean, Tensor) and isinstance(norm.running_var, Tensor):
        power = values.square().mean(1)
        norm.running_mean.copy_(values.mean(1) * 0.3)
        norm.running_var.copy_(0.5 * power + 0.5 * power.mean() + 1e-12)


def _damp_if_chaotic(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Raise the norms' variances until rounding errors no longer grow through the network.

    Behind fixed statistics, attention magnifies an input that is louder than the calibration's,
    more so in each block. Damping is undone if it doesn't help, or if the network stops responding.
    """
    variances = [(x, x.clone()) for x in running_variances(model)]

    def damp(factor: float) -> None:
        for variance, calibrated in variances:
            variance.copy_(calibrated * factor)

    if not variances or not _is_chaotic(model, inputs):
        return
    for factor in _DAMPINGS:
        damp(factor)
        if not _is_chaotic(model, inputs):
            if all(map(responds, _outputs_by_sample(model, inputs))):
                return
            break
    damp(1)


def _is_chaotic(model: nn.Module, inputs: Sequence[Tensor]) -> bool:
    """Whether a loud sample and the same one, rounded otherwise, get very different outputs."""
    outputs = _outputs_by_sample(model, [_loud_twins(x[0]) for x in inputs])
    return any(error_of(y[0], y[1]) > NEAR_MISS for y in outputs)


def _outputs_by_sample(model: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = (y for y in outputs_of(model, inputs) if isinstance(y, Tensor))
    return [y for y in outputs if y.shape[:1] == inputs[0].shape[:1]]


def _loud_twins(sample: Tensor) -> Tensor:
    """Indices, and vectors, which may be lengths or states, stay as they are."""
    if not sample.is_floating_point() or sample.ndim < 2:
        return torch.stack([sample, sample])
    return 2 * torch.stack([sample, sample * (1 + _NUDGE)])
