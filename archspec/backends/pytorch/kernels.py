"""Layers that do their sum and activation in the same pass, with oneDNN where it applies.

Anywhere else (a GPU, another dtype, autocast, tracing, a NaN) they run the ordinary operators.
Saved pickles name these classes.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.jit import is_tracing  # type: ignore[attr-defined]

_ONEDNN = torch.ops.mkldnn
_HAS_ONEDNN = hasattr(_ONEDNN, "_convolution_pointwise_")
_ENABLED = ContextVar("onednn", default=False)

PostOp = tuple[str, list[float], str]


def run_with_kernels(run: Callable[[], Any], inputs: Iterable[Tensor]) -> Any:
    """Call `run`, letting its layers use oneDNN if that suits the network's inputs."""
    if torch.compiler.is_compiling() or is_tracing():  # type: ignore[no-untyped-call]
        return run()
    usable = _HAS_ONEDNN and torch.backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu")
    # oneDNN's ReLU turns NaN into 0, which would hide a broken input.
    suits = (type(x) is Tensor and x.is_cpu and bool(x.sum().isfinite()) for x in inputs)
    token = _ENABLED.set(bool(usable) and all(suits))
    try:
        return run()
    finally:
        _ENABLED.reset(token)


def _enabled() -> bool:
    return not torch.compiler.is_compiling() and _ENABLED.get()


def _post_op(activation: nn.Module | None) -> PostOp | None:
    """An activation in oneDNN's words, if it has them."""
    match activation:
        case nn.ReLU() | nn.Sigmoid() | nn.Tanh() | nn.Hardswish() | nn.Hardsigmoid():
            return type(activation).__name__.lower(), [], ""
        case nn.SiLU():
            return "swish", [], ""
        case nn.ReLU6():
            return "hardtanh", [0.0, 6.0], ""
        case nn.LeakyReLU():
            return "leaky_relu", [activation.negative_slope], ""
        case nn.GELU():
            return "gelu", [], activation.approximate
    return None


_NO_POST_OP: PostOp = "none", [], ""


class Fused(nn.Module):
    """Keeps a second copy of its weight, in oneDNN's layout for the shape that keeps coming."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, activation: nn.Module | None) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.activation = activation
        self._post_op = _post_op(activation)
        self._packed: tuple[object, Tensor] | None = None
        self._latest: object = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None}

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        self._packed = None  # `to()` and its kin: the copy would be dead weight on a GPU.
        return super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]

    def _packed_weight(self, x: Tensor) -> Tensor | None:
        """The weight to give oneDNN, or None where it doesn't apply."""
        weight = self.weight
        if not (_enabled() and weight.is_cpu and x.dtype == weight.dtype == torch.float32):
            return None
        # oneDNN picks a layout for the shape and the threads, and converts any other at each call.
        version = weight.is_inference() or weight._version
        state = weight.data_ptr(), version, x.shape, torch.get_num_threads()
        packed, previous, self._latest = self._packed, self._latest, state
        if packed is None or (packed[0] != state and previous == state):
            self._check(x)
            packed = self._packed = state, self._pack(x)
        if packed[0] == state:
            return packed[1]
        self._check(x)
        return weight  # While the shape keeps changing, packing for each would cost more.

    def _check(self, x: Tensor) -> None:
        """PyTorch says why an input doesn't fit, and oneDNN doesn't."""

    def _pack(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _activated(self, x: Tensor) -> Tensor:
        return x if self.activation is None else self.activation(x)


class FusedConv(Fused):
    """`activation(conv(x))`, or `activation(total + conv(x))` written over `total`."""

    def __init__(self, layer: nn.Conv2d, activation: nn.Module | None) -> None:
        super().__init__(layer, activation)
        self.window = layer.padding, layer.stride, layer.dilation, layer.groups

    def _ordinary(self, x: Tensor) -> Tensor:
        padding, stride, dilation, groups = self.window
        return F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)

    def _check(self, x: Tensor) -> None:
        self._ordinary(x[:0])

    def _pack(self, x: Tensor) -> Tensor:
        packed: Tensor = _ONEDNN._reorder_convolution_weight(self.weight, *self.window, x.shape)
        return packed

    def forward(self, x: Tensor, total: Tensor | None = None) -> Tensor:
        if (packed := self._packed_weight(x)) is None:
            x = self._ordinary(x)
            return self._activated(x if total is None else x.add_(total))
        conv = x.contiguous(memory_format=torch.channels_last), packed, self.bias, *self.window
        post_op = self._post_op
        if total is None:
            x = _ONEDNN._convolution_pointwise.default(*conv, *post_op or _NO_POST_OP)
        else:
            post_op = post_op if isinstance(self.activation, nn.ReLU) else None
            total = total.contiguous(memory_format=torch.channels_last)
            x = _ONEDNN._convolution_pointwise_.binary(
                total, *conv, "add", 1.0, *post_op or (None, [], None)
            )
        return x if post_op else self._activated(x)


class FusedLinear(Fused):
    """`activation(linear(x))`"""

    def _pack(self, x: Tensor) -> Tensor:
        packed: Tensor = _ONEDNN._reorder_linear_weight(self.weight, len(x))
        return packed

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        # For one sample, reading the weight is all the work, in whatever layout.
        suits = _enabled() and len(x) > 1 and x.shape[1] == self.weight.shape[1]
        if not suits or (packed := self._packed_weight(x)) is None:
            return self._activated(F.linear(x, self.weight, self.bias))
        x = _ONEDNN._linear_pointwise.default(x, packed, self.bias, *self._post_op or _NO_POST_OP)
        return x if self._post_op else self._activated(x)
