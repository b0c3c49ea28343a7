"""Modules for archspec's own backward passes, which avoid a fault in PyTorch's norms.

On a CPU, PyTorch 2.14 gets a batch or instance norm's gradient wrong if it arrives in another
memory format than the output's while some axis has length 1, as the batch of one picture does.
"""

from functools import partial

import torch
from torch import Tensor, nn

from archspec.backends.pytorch.build import build_module
from archspec.ir.graph import Graph
from archspec.weights.tensors import Tensors

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""The memory format, by the number of axes."""
_NormOfMaps = nn.BatchNorm2d | nn.BatchNorm3d | nn.InstanceNorm2d | nn.InstanceNorm3d


def build_for_gradients(graph: Graph, tensors: Tensors) -> nn.Module:
    module = build_module(graph, tensors)
    for layer in module.modules():
        if isinstance(layer, _NormOfMaps):
            layer.register_forward_hook(_keep_memory_format)
    return module


def _keep_memory_format(norm: nn.Module, inputs: object, y: Tensor) -> None:
    if y.requires_grad and y.is_cpu:
        own = torch.contiguous_format if y.is_contiguous() else CHANNELS_LAST[y.ndim]
        y.register_hook(partial(_in_format, own))  # type: ignore[no-untyped-call]


def _in_format(memory_format: torch.memory_format, gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.contiguous(memory_format=memory_format)
