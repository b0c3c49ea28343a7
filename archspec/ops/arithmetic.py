"""Scaling, shifting and reducing one value."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from archspec.ops.base import POINTWISE, Draw, Op, Reach, Weight
from archspec.ops.fields import Expects, Positive
from archspec.ops.onnx_site import FLOAT32, OnnxSite
from archspec.ops.shapes import Axis, Fault, Free, Shape, axis_index, replaced
from archspec.ops.torch_site import Helper, Module, TorchSite, function_module

Numbers = float | tuple[float, ...]
PerChannel = Annotated[Numbers, Expects("a number, or a list with one per channel")]


def _listed(value: Numbers) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)


class Constants(Op):
    """A layer whose fields are each one number, or one per channel."""

    allocates = True

    def output_shape(self, *inputs: Shape) -> Shape:
        channels = inputs[0][0]
        for field, value in self:
            if isinstance(value, tuple) and len(value) not in (1, channels):
                message = f"`{field}` lists {len(value)} numbers for {channels} channels"
                raise Fault("shape-mismatch", message, of_channels=True)
        return inputs[0]

    def _module(self, name: str, formula: str, site: TorchSite) -> Module:
        # Not buffers: those outside the state_dict don't survive the meta device.
        lines = [f"{field} = x.new_tensor(self.{field}).view(-1{{ones}})" for field, _ in self]
        fields = [f"{field}: float | tuple" for field, _ in self]
        helper = function_module(name + "{n}d", "\n".join([*lines, f"return {formula}"]), *fields)
        return Module(helper.of_rank(site.rank), **dict(self))

    @staticmethod
    def _apply(site: OnnxSite, kind: str, x: str, value: Numbers, neutral: float) -> str:
        values = _listed(value)
        if set(values) == {neutral}:
            return x
        return site.op(kind, x, site.constant(values, (len(values),) + (1,) * site.rank))


class Affine(Constants):
    """`x · mul + add`, with constants that are not learned."""

    keyword = "affine"

    mul: PerChannel = Field(default=1, description="The factor.")
    add: PerChannel = Field(default=0, description="Added after the factor.")

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        return self.mul, self.add

    def to_torch(self, site: TorchSite) -> Module:
        return self._module("Affine", "x * mul + add", site)

    def to_onnx(self, site: OnnxSite) -> str:
        return self._apply(site, "Add", self._apply(site, "Mul", site.x, self.mul, 1), self.add, 0)


class Normalize(Constants):
    """`(x − mean) / std`, with constants that are not learned."""

    keyword = "normalize"

    mean: PerChannel = Field(description="Subtracted first.")
    std: Annotated[
        Positive | tuple[Positive, ...], Expects("a number above 0, or a list with one per channel")
    ] = Field(description="The divisor.")

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        means, stds = _listed(self.mean), _listed(self.std)
        pairs = list(islice(zip(cycle(means), cycle(stds)), max(len(means), len(stds))))
        return [1 / std for _, std in pairs], [-mean / std for mean, std in pairs]

    def to_torch(self, site: TorchSite) -> Module:
        return self._module("Normalize", "(x - mean) / std", site)

    def to_onnx(self, site: OnnxSite) -> str:
        return self._apply(site, "Div", self._apply(site, "Sub", site.x, self.mean, 0), self.std, 1)


class Learned(Op):
    """Applies one learned number to each channel, or one to all."""

    allocates = True
    main_field = "init"
    weight_name: ClassVar[str]
    sign: ClassVar[str]
    onnx_name: ClassVar[str]

    init: float
    per_channel: bool = Field(default=True, description="Learn one for each channel.")

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        shape = x[:1] if self.per_channel else (1,)
        return (Weight(self.weight_name, shape, Draw("constant", self.init)),)

    def to_torch(self, site: TorchSite) -> Module:
        name = self.weight_name
        helper = Helper(f"""
            class {type(self).__name__}{{n}}d(nn.Module):
                def __init__(self, channels: int, init: float) -> None:
                    super().__init__()
                    self.{name} = nn.Parameter(torch.full((channels,), float(init)))

                def forward(self, x: Tensor) -> Tensor:
                    return x {self.sign} self.{name}.view(-1{{ones}})
        """)
        channels = site.channels if self.per_channel else 1
        return Module(helper.of_rank(site.rank), {"channels": channels}, init=self.init)

    def to_onnx(self, site: OnnxSite) -> str:
        read = site.channel_weight if self.per_channel else site.weight
        return site.op(self.onnx_name, site.x, read(self.weight_name))


class LayerScale(Learned):
    """Multiplies each channel by a learned factor."""

    keyword = "layer_scale"
    weight_name, sign, onnx_name = "weight", "*", "Mul"

    init: float = Field(default=1, description="The value at which every factor starts.")

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        return weights["weight"], 0


class LayerBias(Learned):
    """Adds a learned offset to each channel."""

    keyword = "layer_bias"
    weight_name, sign, onnx_name = "bias", "+", "Add"

    init: float = Field(default=0, description="The value at which every offset starts.")

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        return 1, weights["bias"]


class Reduce(Op):
    """The mean, the largest value or the sum along one axis, which stays at size 1."""

    keyword = "reduce"
    main_field = "op"

    op: Literal["mean", "max", "sum"] = Field(description="The statistic.")
    axis: Axis = Field(default="channels", description="The axis to reduce.")

    def output_shape(self, *inputs: Shape) -> Shape:
        return replaced(inputs[0], axis_index(self.axis, inputs[0]), 1)

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        if axis != axis_index(self.axis, inputs[0]):
            return POINTWISE
        return Reach(lambda _: range(inputs[0][axis]), step=0)

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return replaced(free[0], axis_index(self.axis, inputs[0]), False)

    def to_torch(self, site: TorchSite) -> Module:
        body = f"return x.{'amax' if self.op == 'max' else self.op}(self.dim, keepdim=True)"
        helper = function_module(f"Reduce{self.op.title()}", body, "dim: int")
        return Module(helper, dim=axis_index(self.axis, site.inputs[0]) + 1)

    def to_onnx(self, site: OnnxSite) -> str:
        return site.reduce(self.op.title(), site.x, [axis_index(self.axis, site.shape)])


class L2Norm(Op):
    """Scales the channels at each position to unit length."""

    keyword = "l2norm"
    family = "norm"

    def to_torch(self, site: TorchSite) -> Module:
        return Module(function_module("L2Norm", "return F.normalize(x, dim=1)"))

    def to_onnx(self, site: OnnxSite) -> str:
        # In float16 the squares would overflow and the floor would vanish.
        x = site.x if site.real == FLOAT32 else site.op("Cast", site.x, to=FLOAT32)
        length = site.op("Max", site.reduce("L2", x, [0]), site.constant([1e-12], (), "float32"))
        x = site.op("Div", x, length)
        return x if site.real == FLOAT32 else site.op("Cast", x, to=site.real)
