"""Comparing gradients, which can differ where outputs don't: after a `detach`, or at a kink."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from archspec.verify.compare import on_floats

_TOLERANCE = 2e-2
"""Of the gradient's length. Rounding tips a few ReLUs the other way, which moves it this much."""

Network = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def with_gradient(network: Network, inputs: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
    """The outputs, and the gradient of a fixed mix of them by the inputs that are floats."""
    leaves = on_floats(lambda x: x.clone().requires_grad_(), inputs)
    floats = [x for x in leaves if x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        outputs = network([x.clone() for x in leaves])
        mixes = [(y * torch.randn(y.shape, generator=generator)).sum() for y in outputs]
    results = [y.detach() for y in outputs]
    if not floats:
        return results, None
    if not any(mix.requires_grad for mix in mixes):
        return results, torch.zeros(sum(x.numel() for x in floats))
    with torch.enable_grad():
        parts = torch.autograd.grad(sum(mixes), floats, materialize_grads=True)  # type: ignore[arg-type]
    return results, torch.cat([part.flatten() for part in parts])


def gradients_agree(got: Tensor, wanted: Tensor) -> bool:
    """Whether two gradients are equal but for rounding, wherever the source's is finite."""
    finite = wanted.isfinite()
    return bool(
        (got - wanted)[finite].double().norm() <= _TOLERANCE * wanted[finite].double().norm()
    )
