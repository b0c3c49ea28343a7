"""Scaling, shifting and reducing one value."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from archspec.ops.axes import AlongAxes, Axes
from archspec.ops.base import Draw, Op, Weight
from archspec.ops.fields import Expects, Positive
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import OnnxSite, Size
from archspec.ops.shapes import Fault, Shape, compact
from archspec.ops.torch_site import ForwardBody, Helper, Module, TorchSite, function_module

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


Numbers = float | tuple[float, ...]
PerChannel = Annotated[Numbers, Expects("a number, or a list with one per channel")]


_WITH_CONSTANTS = Helper('''
    class WithConstants(nn.Module):
        """Holds constants in buffers that stay out of the `state_dict`."""

        def __init__(self, **constants: float | tuple) -> None:
            super().__init__()
            self.constants = constants
            for name, values in constants.items():
                buffer = torch.tensor(values, dtype=torch.get_default_dtype())
                self.register_buffer(name, buffer, persistent=False)
            self.register_load_state_dict_post_hook(self.refill)

        def refill(self, *_: object) -> None:
            """Loading ends a start on the meta device, which left the buffers empty."""
            for name, values in self.constants.items():
                old = getattr(self, name)
                device = torch.get_default_device() if old.is_meta else old.device
                setattr(self, name, torch.tensor(values, dtype=old.dtype, device=device))
''')


def _listed(value: Numbers) -> tuple[float, ...]:
    return value if isinstance(value, tuple) else (value,)


class Constants(Op):
    """A layer whose fields are each one number, or one per channel."""

    storage = "either"
    is_affine = True

    def output_shape(self, *inputs: Shape) -> Shape:
        for field, value in self:
            if isinstance(value, tuple) and len(value) not in (1, channels := inputs[0][0]):
                message = f"`{field}` lists {len(value)} numbers for {channels} channels"
                raise Fault("shape-mismatch", message, of_channels=True)
        return inputs[0]

    @property
    def elementwise(self) -> bool:  # type: ignore[override]
        return not any(isinstance(value, tuple) for _, value in self)

    def _module(self, name: str, formula: str, site: TorchSite) -> Module:
        """`formula` has each field's name in braces."""
        names = list(type(self).model_fields)
        if self.elementwise:
            body = "return " + formula.format_map({name: f"self.{name}" for name in names})
            return Module(
                function_module(name, body, *(f"{n}: float" for n in names)), **dict(self)
            )
        vectors = {name: site.per_channel(f"self.{name}") for name in names}
        source = f"""
            class {site.class_name(f"Channel{name}")}(WithConstants):
                def forward(self, x: Tensor) -> Tensor:
                    return {formula.format_map(vectors)}
        """
        return Module(Helper(source, (_WITH_CONSTANTS,)), **dict(self))

    @staticmethod
    def _apply(site: OnnxSite, kind: str, x: str, value: Numbers, neutral: float) -> str:
        values = _listed(value)
        if any(isinstance(each, Floats | Size) for each in values):  # They follow the input's size.
            numbers = [Floats.of(site, each).reshaped((1,)).value for each in values]
            vector = Floats(site, site.op("Concat", *numbers, axis=0))
            return site.op(kind, x, vector.reshaped(site.per_channel(len(values))).as_real())
        if set(values) == {neutral}:
            return x
        return site.op(kind, x, site.constant(values, site.per_channel(len(values))))

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.channelwise(dict(self))


class Affine(Constants):
    """`x · mul + add`, with constants that are not learned."""

    keyword = "affine"
    size_fields = ("mul", "add")

    mul: PerChannel = Field(default=1, description="The factor.")
    add: PerChannel = Field(default=0, description="Added after the factor.")

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any]:
        return self.mul, self.add

    def ignores_input(self, x: Shape) -> bool:
        return not any(_listed(self.mul))

    def to_torch(self, site: TorchSite) -> Module:
        return self._module("Affine", "x * {mul} + {add}", site)

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        mul, add = (
            site.per_channel(f"x.new_tensor({fields[name]})")
            if isinstance(value, tuple)
            else f"({fields[name]})"
            for name, value in self
        )
        scaled = "x" if mul == "(1)" else f"x * {mul}"
        return ForwardBody(f"return {scaled}" if add == "(0)" else f"return {scaled} + {add}")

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
        return self._module("Normalize", "(x - {mean}) / {std}", site)

    def to_onnx(self, site: OnnxSite) -> str:
        return self._apply(site, "Div", self._apply(site, "Sub", site.x, self.mean, 0), self.std, 1)


class Learned(Op):
    """Applies one learned number to each channel, or one to all."""

    storage = "either"
    main_field = "init"
    is_affine = True
    training_fields = ("init",)
    channelwise = True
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
            class {site.class_name(type(self).__name__)}(nn.Module):
                def __init__(self, channels: int, init: float) -> None:
                    super().__init__()
                    self.{name} = nn.Parameter(torch.full((channels,), float(init)))

                def forward(self, x: Tensor) -> Tensor:
                    return x {self.sign} {site.per_channel(f"self.{name}")}
        """)
        channels = site.channels if self.per_channel else 1
        return Module(helper, {"channels": channels}, init=self.init)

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


class L2Norm(AlongAxes):
    """Scales to unit length, by default the channels at each position."""

    keyword = "l2norm"
    family = "norm"
    main_field = "axis"

    axis: Axes = Field(default="channels", description="The axes whose squares sum to 1.")

    def summary(self, x: Shape) -> str:
        return "" if self.axes(x) == (0,) else super().summary(x)

    def keeps_only_sign(self, x: Shape) -> bool:
        return x[:1] == (1,)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.normalised() if 0 in self.axes(site.shapes[0]) else site.channelwise()

    def to_torch(self, site: TorchSite) -> Module:
        dims = compact(tuple(sorted(map(site.dim, self.axes(site.inputs[0])))))
        return Module(function_module("L2Norm", f"return F.normalize(x, dim={dims})"))

    def to_onnx(self, site: OnnxSite) -> str:
        # In float16 the squares would overflow and the floor would vanish.
        x = site.widened(site.x)
        length = site.op("Max", site.reduce("L2", x, self.axes(site.shape)), site.single(1e-12))
        return site.narrowed(site.op("Div", x, length))
