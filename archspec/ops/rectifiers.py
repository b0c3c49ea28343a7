"""What all activations share, and the two ReLUs, which are the only ones in most networks.

They have their own file so that such a network's check needn't define the others.
"""

from typing import ClassVar

from archspec.ops.base import Family, Op, Storage
from archspec.ops.imports import Aten, Onnx
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.torch_site import Module, TorchSite


class Activation(Op):
    """A function of each value. By default it is one PyTorch module and one ONNX node."""

    family: ClassVar[Family] = "activation"
    storage: ClassVar[Storage] = "either"
    elementwise = True
    torch_name: ClassVar[str]
    onnx_name: ClassVar[str]

    def to_torch(self, site: TorchSite) -> Module:
        return Module(f"nn.{self.torch_name}")

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op(self.onnx_name, site.x)


class Relu(Activation):
    """`max(x, 0)`"""

    keyword = "relu"
    keeps_zero = rectifies = is_idempotent = True
    imports = Aten("relu"), Onnx("Relu")
    torch_name = "ReLU"
    onnx_name = "Relu"


class Relu6(Activation):
    """`min(max(x, 0), 6)`"""

    keyword = "relu6"
    keeps_zero = rectifies = is_idempotent = True
    imports = (Aten("relu6"),)
    torch_name = "ReLU6"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Clip", site.x, site.number(0), site.number(6))
