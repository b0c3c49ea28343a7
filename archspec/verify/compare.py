"""Comparing networks by their outputs, in a way that a dead network can't pass for free."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_LEAST_RESPONSE = 1e-3


def outputs_of(model: nn.Module, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    with torch.no_grad():
        result = model(*inputs)
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def error_of(got: Tensor, wanted: Tensor) -> float:
    """The largest difference, as a share of the largest wanted value."""
    if got.shape != wanted.shape:
        return math.inf
    return float((got.double() - wanted.double()).abs().max() / wanted.abs().max().clamp_min(1e-30))


def responds(output: Tensor) -> bool:
    """Whether the samples of a batch got outputs that differ by more than a tolerance hides."""
    return error_of(output[0], output[1]) > _LEAST_RESPONSE


def make_responsive(model: nn.Module, inputs: Sequence[Tensor]) -> nn.Module:
    """Change an untrained network's weights until every layer bears on its output.

    Fresh batch-norm statistics shrink a deep network's signal to nothing, and scales that start at
    or near zero hide whole branches. This leaves the model in eval mode.
    """
    generator = torch.Generator().manual_seed(0)
    norms = [module for module in model.eval().modules() if hasattr(module, "running_var")]
    with torch.no_grad():
        for name, tensor in model.named_parameters():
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
    return model


def _calibrate(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Bring each channel to about unit size. Taking the whole mean out would make a deep random
    network chaotic, so that rounding errors grow through it."""
    values = inputs[0].transpose(0, 1).flatten(1)
    if isinstance(norm.running_mean, Tensor) and isinstance(norm.running_var, Tensor):
        power = values.square().mean(1)
        norm.running_mean.copy_(values.mean(1) * 0.3)
        norm.running_var.copy_(0.5 * power + 0.5 * power.mean() + 1e-12)
