"""Activations, each as in PyTorch."""

from math import pi, sqrt
from typing import ClassVar, Literal

from pydantic import Field

from archspec.ops.base import Draw, Family, Op, Weight
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Shape
from archspec.ops.torch_site import Module, TorchSite, Unless, function_module


class Activation(Op):
    """By default one PyTorch module and one ONNX node, named by the class."""

    family: ClassVar[Family] = "activation"
    allocates = True
    torch_name: ClassVar[str]
    onnx_name: ClassVar[str]
    over_channels: ClassVar[bool] = False
    """It compares the channels with each other."""

    def to_torch(self, site: TorchSite) -> Module:
        return Module(f"nn.{self.torch_name}", **({"dim": 1} if self.over_channels else {}))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op(self.onnx_name, site.x, **({"axis": 1} if self.over_channels else {}))


class Relu(Activation):
    """`max(x, 0)`"""

    keyword = "relu"
    has_inplace = True
    torch_name = "ReLU"
    onnx_name = "Relu"


class Relu6(Activation):
    """`min(max(x, 0), 6)`"""

    keyword = "relu6"
    has_inplace = True
    torch_name = "ReLU6"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Clip", site.x, site.number(0), site.number(6))


class LeakyRelu(Activation):
    """`x` where it is positive, else `slope · x`."""

    keyword = "leaky_relu"
    has_inplace = True
    main_field = "slope"

    slope: float = Field(default=0.01, description="The factor for negative values.")

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.LeakyReLU", {"slope": self.slope})

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("LeakyRelu", site.x, alpha=float(self.slope))


class Prelu(Activation):
    """A leaky ReLU whose slope is learned, starting at 0.25."""

    keyword = "prelu"

    per_channel: bool = Field(default=False, description="Learn one slope for each channel.")

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return (Weight("weight", x[:1] if self.per_channel else (1,), Draw("constant", 0.25)),)

    def to_torch(self, site: TorchSite) -> Module:
        slopes = site.channels if self.per_channel else 1
        return Module("nn.PReLU", num_parameters=Unless(slopes, 1))

    def to_onnx(self, site: OnnxSite) -> str:
        slope = site.channel_weight("weight") if self.per_channel else site.weight("weight")
        return site.op("PRelu", site.x, slope)


class Elu(Activation):
    """`x` where it is positive, else `alpha · (eˣ − 1)`."""

    keyword = "elu"
    has_inplace = True
    main_field = "alpha"

    alpha: float = Field(default=1, description="The size of the negative limit.")

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.ELU", alpha=Unless(self.alpha, 1))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Elu", site.x, alpha=float(self.alpha))


class Gelu(Activation):
    """`x · Φ(x)`, where Φ is the normal distribution function."""

    keyword = "gelu"

    approximate: Literal["tanh"] | None = Field(
        default=None, description="Use the tanh approximation of Φ."
    )

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.GELU", approximate=Unless(self.approximate or "none", "none"))

    def to_onnx(self, site: OnnxSite) -> str:
        x = site.x
        if site.opset >= 20:
            return site.op("Gelu", x, approximate=self.approximate or "none")
        if self.approximate:
            cubic = site.fold("Mul", [x, x, x, site.number(0.044715)])
            inner = site.op("Mul", site.op("Add", x, cubic), site.number(sqrt(2 / pi)))
            odd = site.op("Tanh", inner)
        else:
            odd = site.op("Erf", site.op("Div", x, site.number(sqrt(2))))
        return site.fold("Mul", [x, site.op("Add", odd, site.number(1)), site.number(0.5)])


class Silu(Activation):
    """`x · sigmoid(x)`, also called swish."""

    keyword = "silu"
    has_inplace = True
    torch_name = "SiLU"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Mul", site.x, site.op("Sigmoid", site.x))


class Mish(Activation):
    """`x · tanh(log(1 + eˣ))`"""

    keyword = "mish"
    has_inplace = True
    torch_name = "Mish"

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset >= 18:
            return site.op("Mish", site.x)
        return site.op("Mul", site.x, site.op("Tanh", site.op("Softplus", site.x)))


class Softplus(Activation):
    """`log(1 + eˣ)`"""

    keyword = "softplus"
    torch_name = onnx_name = "Softplus"


class HardSigmoid(Activation):
    """`min(max(x / 6 + 1/2, 0), 1)`"""

    keyword = "hardsigmoid"
    has_inplace = True
    torch_name = "Hardsigmoid"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("HardSigmoid", site.x, alpha=1 / 6, beta=0.5)


class HardSwish(Activation):
    """`x · hardsigmoid(x)`"""

    keyword = "hardswish"
    has_inplace = True
    torch_name = "Hardswish"

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset >= 14:
            return site.op("HardSwish", site.x)
        return site.op("Mul", site.x, HardSigmoid().to_onnx(site))


class Sigmoid(Activation):
    """`1 / (1 + e⁻ˣ)`"""

    keyword = "sigmoid"
    torch_name = onnx_name = "Sigmoid"


class Tanh(Activation):
    """The hyperbolic tangent."""

    keyword = "tanh"
    torch_name = onnx_name = "Tanh"


class Softmax(Activation):
    """`eˣ / Σeˣ` over the channels."""

    keyword = "softmax"
    torch_name = onnx_name = "Softmax"
    over_channels = True


class LogSoftmax(Activation):
    """The logarithm of `softmax`."""

    keyword = "log_softmax"
    torch_name = onnx_name = "LogSoftmax"
    over_channels = True


class Abs(Activation):
    """The absolute value."""

    keyword = "abs"
    onnx_name = "Abs"

    def to_torch(self, site: TorchSite) -> Module:
        return Module(function_module("Abs", "return x.abs()"))


class Identity(Activation):
    """Passes its input on: a branch that does nothing, or a place to put a name."""

    keyword = "identity"
    family = "layout"
    allocates = False
    torch_name = "Identity"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.x
