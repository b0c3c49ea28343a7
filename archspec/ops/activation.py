"""Activations other than the ReLUs, each as in PyTorch."""

from math import pi, sqrt
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from archspec.ops.axes import AlongAxes, OneAxis
from archspec.ops.base import Draw, Weight
from archspec.ops.imports import Aten, Onnx
from archspec.ops.onnx_site import END, FLOAT32, OnnxSite
from archspec.ops.rectifiers import Activation, Relu
from archspec.ops.shapes import Fault, Shape, axis_names, replaced
from archspec.ops.torch_site import Module, TorchSite, Unless, function_module

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class LeakyRelu(Activation):
    """`x` where it is positive, else `slope · x`."""

    keyword = "leaky_relu"
    keeps_zero = True
    imports = Aten("leaky_relu", slope="negative_slope"), Onnx("LeakyRelu", slope="alpha")
    main_field = "slope"

    slope: float = Field(default=0.01, description="The factor for negative values.")

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.LeakyReLU", {"slope": self.slope})

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("LeakyRelu", site.x, alpha=float(self.slope))


class Prelu(Activation):
    """A leaky ReLU whose slope is learned, starting at 0.25."""

    keyword = "prelu"
    keeps_zero = True
    storage = "channels_first"
    elementwise = False
    channelwise = True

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
    keeps_zero = True
    imports = Aten("elu", alpha="alpha"), Onnx("Elu", alpha="alpha")
    main_field = "alpha"

    alpha: float = Field(default=1, description="The size of the negative limit.")

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.ELU", alpha=Unless(self.alpha, 1))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Elu", site.x, alpha=float(self.alpha))


class Gelu(Activation):
    """`x · Φ(x)`, where Φ is the normal distribution function."""

    keyword = "gelu"
    keeps_zero = True
    imports = Aten("gelu", approximate="approximate"), Onnx("Gelu", approximate="approximate")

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
            # OpenCV crashes on the cube as two products.
            cubic = site.op("Mul", site.op("Pow", x, site.number(3)), site.number(0.044715))
            inner = site.op("Mul", site.op("Add", x, cubic), site.number(sqrt(2 / pi)))
            odd = site.op("Tanh", inner)
        else:
            odd = site.op("Erf", site.op("Div", x, site.number(sqrt(2))))
        return site.fold("Mul", [x, site.op("Add", odd, site.number(1)), site.number(0.5)])


class Silu(Activation):
    """`x · sigmoid(x)`, also called swish."""

    keyword = "silu"
    keeps_zero = True
    imports = Aten("silu"), Onnx("Swish")
    torch_name = "SiLU"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Mul", site.x, site.op("Sigmoid", site.x))


class Mish(Activation):
    """`x · tanh(log(1 + eˣ))`"""

    keyword = "mish"
    keeps_zero = True
    imports = Aten("mish"), Onnx("Mish")
    torch_name = "Mish"

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset >= 18:
            return site.op("Mish", site.x)
        return site.op("Mul", site.x, site.op("Tanh", site.op("Softplus", site.x)))


class Softplus(Activation):
    """`log(1 + eˣ)`"""

    keyword = "softplus"
    imports = Aten("softplus"), Onnx("Softplus")
    torch_name = "Softplus"

    def to_onnx(self, site: OnnxSite) -> str:
        if site.real == FLOAT32:
            return site.op("Softplus", site.x)
        # In float16, eˣ overflows from 12 on.
        rest = site.op("Softplus", site.op("Neg", site.op("Abs", site.x)))
        return site.op("Add", site.op("Relu", site.x), rest)


class HardSigmoid(Activation):
    """`min(max(x / 6 + 1/2, 0), 1)`"""

    keyword = "hardsigmoid"
    gives = "independent_probabilities"
    imports = (Aten("hardsigmoid"),)
    torch_name = "Hardsigmoid"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("HardSigmoid", site.x, alpha=1 / 6)  # OpenCV misreads a stated `beta`.


class HardSwish(Activation):
    """`x · hardsigmoid(x)`"""

    keyword = "hardswish"
    keeps_zero = True
    imports = Aten("hardswish"), Onnx("HardSwish")
    torch_name = "Hardswish"

    def to_onnx(self, site: OnnxSite) -> str:
        if site.opset >= 14:
            return site.op("HardSwish", site.x)
        return site.op("Mul", site.x, HardSigmoid().to_onnx(site))


class Sigmoid(Activation):
    """`1 / (1 + e⁻ˣ)`"""

    keyword = "sigmoid"
    gives = "independent_probabilities"
    imports = Aten("sigmoid"), Onnx("Sigmoid")
    torch_name = onnx_name = "Sigmoid"


class Tanh(Activation):
    """The hyperbolic tangent."""

    keyword = "tanh"
    keeps_zero = True
    imports = Aten("tanh"), Onnx("Tanh")
    torch_name = onnx_name = "Tanh"


class Selu(Activation):
    """An `elu` whose constants keep a mean of 0 and a variance of 1."""

    keyword = "selu"
    keeps_zero = True
    imports = Aten("selu"), Onnx("Selu")
    torch_name = "SELU"
    onnx_name = "Selu"


class Softsign(Activation):
    """`x / (1 + |x|)`"""

    keyword = "softsign"
    keeps_zero = True
    imports = (Onnx("Softsign"),)
    torch_name = onnx_name = "Softsign"


class Glu(AlongAxes):
    """The first half of an axis, times the `gate` of the second half."""

    keyword = "glu"
    family = "activation"
    main_field = "gate"
    imports = (Aten("glu", axis="dim"),)

    gate: Literal["sigmoid", "gelu", "silu", "relu"] = Field(
        default="sigmoid", description="The activation of the second half."
    )
    axis: OneAxis = Field(default="channels", description="The axis to halve.")

    def output_shape(self, *inputs: Shape) -> Shape:
        x, (axis,) = inputs[0], self.axes(inputs[0])
        out = replaced(x, axis, max(x[axis] // 2, 1))
        if x[axis] % 2:
            message = f"it needs an even number along the {axis_names(x)[axis]}, not {x[axis]}"
            raise Fault("shape-mismatch", message, nearest=out if axis else None)
        return out

    def summary(self, x: Shape) -> str:
        return "" if self.gate == "sigmoid" else self.gate

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.tie_across(site.x, 2) if 0 in self.axes(site.shapes[0]) else site.x

    def to_torch(self, site: TorchSite) -> Module:
        dim = site.dim(*self.axes(site.inputs[0]))
        if self.gate == "sigmoid":
            return Module("nn.GLU", dim=dim)
        body = f"values, gate = x.chunk(2, self.dim)\nreturn values * F.{self.gate}(gate)"
        return Module(function_module(f"{self.gate.title()}GLU", body, "dim: int"), dim=dim)

    def to_onnx(self, site: OnnxSite) -> str:
        (axis,) = self.axes(site.shape)
        half = site.extent(axis) // 2
        values, gate = site.slice(site.x, axis, 0, half), site.slice(site.x, axis, half, END)
        activation = {"sigmoid": Sigmoid, "gelu": Gelu, "silu": Silu, "relu": Relu}[self.gate]()
        return site.op("Mul", values, activation.to_onnx(site.reading(gate)))


class Abs(Activation):
    """The absolute value."""

    keyword = "abs"
    keeps_zero = True
    imports = Aten("abs"), Onnx("Abs")
    onnx_name = "Abs"

    def to_torch(self, site: TorchSite) -> Module:
        return Module(function_module("Abs", "return x.abs()"))


class Identity(Activation):
    """Passes its input on: a branch that does nothing, or a place to put a name."""

    keyword = "identity"
    family = "layout"
    dtypes = ("float", "int")
    torch_name = "Identity"

    @property
    def is_identity(self) -> bool:
        return True

    def to_onnx(self, site: OnnxSite) -> str:
        return site.x
