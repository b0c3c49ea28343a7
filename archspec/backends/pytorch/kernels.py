"""The layers of optimised modules that archspec 0.1.0 pickled. Nothing makes them now."""

import torch.nn.functional as F
from torch import Tensor, nn


class Fused(nn.Module):
    """A layer with its activation."""

    weight: Tensor
    bias: Tensor | None
    activation: nn.Module | None

    def _activated(self, x: Tensor) -> Tensor:
        return x if self.activation is None else self.activation(x)


class FusedConv(Fused):
    """`activation(conv(x))`, or `activation(total + conv(x))`"""

    window: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]

    def forward(self, x: Tensor, total: Tensor | None = None) -> Tensor:
        padding, stride, dilation, groups = self.window
        x = F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
        return self._activated(x if total is None else x.add_(total))


class FusedLinear(Fused):
    """`activation(linear(x))`"""

    def forward(self, x: Tensor) -> Tensor:
        return self._activated(F.linear(x.flatten(1), self.weight, self.bias))
