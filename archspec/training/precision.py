"""Where half precision is fast on a CPU, and the layers that stay in float32 under it."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from archspec.ir.graph import Graph, Node, needed

_LEAST_MACS_A_VALUE = 40
"""With less arithmetic than this for each value, converting costs more than bfloat16 saves."""
_LEAST_MACS = 2_000_000

_Transposed = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
_Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d | _Transposed


def cpu_gains_from_bfloat16(graph: Graph) -> bool:
    """Dense products gain, if the CPU has the instructions."""
    if not _cpu_has_bfloat16() or any(map(_is_slow_in_bfloat16, graph.layers)):
        return False
    values = sum(torch.Size(node.shape).numel() for node in graph.layers if node.macs)
    return graph.macs >= max(_LEAST_MACS, _LEAST_MACS_A_VALUE * values)


def _cpu_has_bfloat16() -> bool:
    """Older releases of PyTorch don't tell, and get float32."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _is_slow_in_bfloat16(node: Node) -> bool:
    """Grouped convs and recurrent layers lose, and 3-D convs stay in float32 anyway."""
    product = node.op.linear_map(node.input_shape) if node.inputs else None
    if product is None:
        return node.op.family == "recurrent"
    return product.groups > 1 or len(product.windows) == 3


def keep_fragile_layers_in_float32(module: nn.Module, graph: Graph) -> None:
    """Hook the layers of a graph's module that autocast would spoil."""
    for node in _closing_layers(graph):
        module.get_submodule(node.path).register_forward_pre_hook(_in_float32)
    for layer in module.modules():
        if isinstance(layer, _Conv):
            _avoid_faulty_kernels(layer)


def _closing_layers(graph: Graph) -> list[Node]:
    """The sigmoids, softmaxes and scalings behind which no weights lie."""
    inner = set(needed(graph.nodes, [node for node in graph.layers if node.tensors]))
    closing = (node for node in graph.layers if node not in inner)
    return [node for node in closing if node.op.gives or node.op.scale_and_shift({})]


def _in_float32(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.float() for x in inputs)


def _avoid_faulty_kernels(conv: _Conv) -> None:
    without_autocast = ExitStack()

    def before(conv: _Conv, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not _has_faulty_kernel(conv, inputs[0]):
            return inputs
        without_autocast.enter_context(torch.autocast("cpu", enabled=False))
        return _in_float32(conv, inputs)

    conv.register_forward_pre_hook(before)
    conv.register_forward_hook(lambda *_: without_autocast.close(), always_call=True)


def _has_faulty_kernel(conv: _Conv, x: Tensor) -> bool:
    """Whether oneDNN may get this conv's weight gradient wrong in bfloat16, or crash on it.

    In PyTorch 2.14 it does for some 3-D convs, for some dilated convs on several threads, and for
    some strided convs on narrow maps. Padding of half a kernel or more isn't known to be safe.
    """
    if not x.is_cpu:
        return False
    kernel = conv.kernel_size
    padding = (0,) * len(kernel) if isinstance(conv.padding, str) else conv.padding
    is_overpadded = any(2 * pad >= size for pad, size in zip(padding, kernel, strict=True))
    if len(kernel) == 3 or max(conv.dilation) > 1 or is_overpadded:
        return True
    width, stride = x.shape[-1], conv.stride[-1]
    if stride == 1:
        return False
    if isinstance(conv, _Transposed):
        return width == 1
    has_one_column = width + 2 * padding[-1] - kernel[-1] < stride
    return has_one_column or width < kernel[-1]
