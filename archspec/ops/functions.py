"""Plain functions of each value, from which hand-written norms and gates are made."""

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.imports import Aten, Onnx
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Shape
from archspec.ops.torch_site import Helper, Module, TorchSite, function_module

TO_FLOAT = Helper('''
    class ToFloat(nn.Module):
        """Converts to the network's precision, which an empty buffer follows."""

        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("precision", torch.empty(0), persistent=False)

        def forward(self, x: Tensor) -> Tensor:
            return x.to(self.precision.dtype)
''')


class Function(Op):
    """A function of each value. By default it has the same name in a spec, PyTorch and ONNX."""

    storage = "either"
    elementwise = True

    def to_torch(self, site: TorchSite) -> Module:
        return Module(function_module(self.keyword.title(), f"return x.{self.keyword}()"))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op(self.keyword.title(), site.x)


class Pow(Function):
    """`x` to a fixed power: 2 is the square, 0.5 the root and −1 the reciprocal."""

    keyword = "pow"
    main_field = "exponent"

    exponent: float = Field(description="The power.")

    @property
    def refuses_negatives(self) -> bool:
        return self.exponent % 1 != 0

    def ignores_input(self, x: Shape) -> bool:
        return self.exponent == 0

    def to_torch(self, site: TorchSite) -> Module:
        helper = function_module("Pow", "return x.pow(self.exponent)", "exponent: float")
        return Module(helper, {"exponent": self.exponent})

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Pow", site.x, site.number(self.exponent))


class Exp(Function):
    """`eˣ`"""

    keyword = "exp"
    imports = Aten("exp"), Onnx("Exp")
    value_rule = "exp"


class Log(Function):
    """The natural logarithm."""

    keyword = "log"
    imports = Aten("log"), Onnx("Log")
    value_rule = "log"

    @property
    def refuses_negatives(self) -> bool:
        return True


class Sqrt(Function):
    """The square root."""

    keyword = "sqrt"
    imports = Aten("sqrt"), Onnx("Sqrt")

    @property
    def refuses_negatives(self) -> bool:
        return True


class Neg(Function):
    """`−x`"""

    keyword = "neg"
    is_affine = True
    imports = Aten("neg"), Onnx("Neg")


class Sin(Function):
    """The sine, of radians."""

    keyword = "sin"
    imports = Aten("sin"), Onnx("Sin")


class Cos(Function):
    """The cosine, of radians."""

    keyword = "cos"
    imports = Aten("cos"), Onnx("Cos")


class Atan(Function):
    """The arc tangent."""

    keyword = "atan"
    imports = Aten("atan"), Onnx("Atan")


class Erf(Function):
    """Gauss's error function."""

    keyword = "erf"
    imports = Aten("erf"), Onnx("Erf")


class Sign(Function):
    """−1, 0 or 1."""

    keyword = "sign"
    is_step_function = True
    imports = Aten("sign"), Onnx("Sign")


class Floor(Function):
    """The largest whole number that is at most `x`."""

    keyword = "floor"
    is_step_function = True
    imports = Aten("floor"), Onnx("Floor")


class Ceil(Function):
    """The least whole number that is at least `x`."""

    keyword = "ceil"
    is_step_function = True
    imports = Aten("ceil"), Onnx("Ceil")


class Round(Function):
    """The nearest whole number, ties going to the even one."""

    keyword = "round"
    is_step_function = True
    imports = Aten("round"), Onnx("Round")


class Detach(Function):
    """Passes its input on, and no gradient back."""

    keyword = "detach"
    stops_gradient = True
    training_only = True
    imports = (Aten("detach"),)
    value_rule = "selects"

    def to_onnx(self, site: OnnxSite) -> str:
        return site.x


class ToFloat(Op):
    """Integers as numbers that other layers take."""

    keyword = "to_float"
    storage = "either"
    dtypes = ("int",)
    takes_scalars = True

    @property
    def takes_any_channels(self) -> bool:
        return True

    def to_torch(self, site: TorchSite) -> Module:
        return Module(TO_FLOAT)

    def to_onnx(self, site: OnnxSite) -> str:
        return site.cast(site.x, site.real)


class Clamp(Function):
    """Keeps each value within `min` and `max`."""

    keyword = "clamp"
    family = "activation"
    value_rule = "selects"

    min: float | None = Field(default=None, description="The least value.")
    max: float | None = Field(default=None, description="The largest value.")

    def model_post_init(self, context: object) -> None:
        if self.min is None and self.max is None:
            raise Fault("missing-field", "`clamp` needs `min` or `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise Fault("bad-value", f"`min` of {self.min} is above `max`", field="min")

    def ignores_input(self, x: Shape) -> bool:
        return self.min == self.max

    def summary(self, x: Shape) -> str:
        return "..".join("" if bound is None else f"{bound:g}" for bound in (self.min, self.max))

    def to_torch(self, site: TorchSite) -> Module:
        fields = "low: float | None", "high: float | None"
        helper = function_module("Clamp", "return x.clamp(self.low, self.high)", *fields)
        return Module(helper, {"low": self.min, "high": self.max})

    def to_onnx(self, site: OnnxSite) -> str:
        bounds = ["" if bound is None else site.number(bound) for bound in (self.min, self.max)]
        return site.op("Clip", site.x, *bounds)
