"""Plain functions of each value, from which hand-written norms and gates are made."""

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Shape
from archspec.ops.torch_site import Module, TorchSite, function_module


class Pow(Op):
    """`x` to a fixed power: 2 is the square, 0.5 the root and −1 the reciprocal."""

    keyword = "pow"
    allocates = True
    main_field = "exponent"

    exponent: float = Field(description="The power.")

    def to_torch(self, site: TorchSite) -> Module:
        helper = function_module("Pow", "return x.pow(self.exponent)", "exponent: float")
        return Module(helper, {"exponent": self.exponent})

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Pow", site.x, site.number(self.exponent))


class Exp(Op):
    """`eˣ`"""

    keyword = "exp"
    allocates = True

    def to_torch(self, site: TorchSite) -> Module:
        return Module(function_module("Exp", "return x.exp()"))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Exp", site.x)


class Clamp(Op):
    """Keeps each value within `min` and `max`."""

    keyword = "clamp"
    family = "activation"
    allocates = True

    min: float | None = Field(default=None, description="The least value.")
    max: float | None = Field(default=None, description="The largest value.")

    def model_post_init(self, context: object) -> None:
        if self.min is None and self.max is None:
            raise Fault("missing-field", "`clamp` needs `min` or `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise Fault("bad-value", f"`min` of {self.min} is above `max`", field="min")

    def summary(self, x: Shape) -> str:
        return "..".join("" if bound is None else f"{bound:g}" for bound in (self.min, self.max))

    def to_torch(self, site: TorchSite) -> Module:
        fields = "low: float | None", "high: float | None"
        helper = function_module("Clamp", "return x.clamp(self.low, self.high)", *fields)
        return Module(helper, {"low": self.min, "high": self.max})

    def to_onnx(self, site: OnnxSite) -> str:
        bounds = ["" if bound is None else site.number(bound) for bound in (self.min, self.max)]
        return site.op("Clip", site.x, *bounds)
