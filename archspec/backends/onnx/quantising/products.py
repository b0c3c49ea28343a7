"""*Products*: convs and linear layers, all seen as matrices that multiply patches of their input.

A product has one matrix for each of its groups. A row gives an output channel, and the columns run
over the group's input channels and, within each of those, over the kernel's taps.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto

from archspec.backends.onnx.passes.writer import attributes_of
from archspec.backends.onnx.quantising.dataflow import Dataflow


@dataclass(frozen=True, eq=False)
class Product:
    """`kernel` is its weight as output channels × a group's input channels × any spatial axes."""

    node: NodeProto
    kernel: np.ndarray
    bias: np.ndarray
    groups: int

    @property
    def layer(self) -> str:
        """The path of the layer that it is, or is a part of."""
        return self.node.name.split("/")[0]

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def takes_bias(self) -> bool:
        return self.node.op_type != "MatMul"

    @property
    def is_transposed(self) -> bool:
        """Whether its node takes the weight as inputs × outputs."""
        return self.node.op_type == "MatMul"

    @property
    def channel_axis(self) -> int:
        return 1 if self.is_conv else -1

    @property
    def in_channels(self) -> int:
        return int(self.groups * self.kernel.shape[1])

    @property
    def taps(self) -> int:
        return prod(self.kernel.shape[2:])

    @property
    def matrices(self) -> np.ndarray:
        """The weight as groups × rows × columns."""
        return self.kernel.reshape(self.groups, len(self.kernel) // self.groups, -1)

    def by_column(self, by_channel: np.ndarray) -> np.ndarray:
        """A number for each input channel as groups × columns."""
        return np.repeat(by_channel, self.taps).reshape(self.groups, -1)

    def patches(self, x: np.ndarray) -> np.ndarray:
        """A view of an input as the positions of the result × input channels × any spatial axes."""
        if not self.is_conv:
            return x
        given, rank = attributes_of(self.node), x.ndim - 2
        pads = given.get("pads", [0] * 2 * rank)
        strides, dilations = given.get("strides", [1] * rank), given.get("dilations", [1] * rank)
        if any(pads):
            x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
        spans = (np.array(self.kernel.shape[2:]) - 1) * dilations + 1
        windows = sliding_window_view(x, tuple(spans), tuple(range(2, x.ndim)))
        steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
        return np.moveaxis(windows[tuple(steps)], 1, rank + 1)


def product_of(node: NodeProto, flow: Dataflow) -> Product | None:
    """The node as a product, if it is one: of a computed value, with stored weights."""
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    x, *stored = filter(None, node.input)
    if x in flow.constants or not all(name in flow.constants for name in stored):
        return None
    given, kernel = attributes_of(node), flow.constants[stored[0]]
    if "auto_pad" in given or (node.op_type == "Gemm" and given != {"transB": 1}):
        return None
    if node.op_type == "MatMul":
        if kernel.ndim != 2 or stored[0] not in flow.weights:
            return None
        kernel = kernel.T
    bias = flow.constants[stored[1]] if len(stored) > 1 else np.zeros(len(kernel), np.float32)
    if kernel.dtype != np.float32 or bias.shape != (len(kernel),):
        return None
    return Product(node, kernel, bias, given.get("group", 1))
