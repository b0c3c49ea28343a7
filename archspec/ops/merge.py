"""Layers that join several values."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from archspec.ops.axes import AlongAxes, OneAxis
from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Shape, axis_index, axis_names, replaced
from archspec.ops.torch_site import Module, TorchSite, function_module
from archspec.ops.types import DType, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class Merge(Op):
    """A layer that joins values with the same number of axes."""

    family = "merge"
    storage = "either"
    main_field = "from"
    arity: ClassVar[tuple[int, int | None]] = (2, None)

    def sized_by(self, inputs: Sequence[Shape]) -> int:
        return max(range(len(inputs)), key=lambda index: prod(inputs[index][1:]))

    def _agree(self, inputs: Sequence[Shape], *, joined: int = -1, stretch: bool = False) -> Shape:
        """The common shape: axis `joined` is summed, and with `stretch` a size of 1 fits any."""
        if len({len(shape) for shape in inputs}) > 1:
            message = "the operands have different numbers of axes"
            short, long = min(inputs, key=len), max(inputs, key=len)
            if joined < 0 and short == long[:1]:
                shape = [-1, *(1 for _ in long[1:])]
                step = f"`reshape: {shape}`" + ("" if stretch else " and `broadcast: true`")
                message += f" (one number for each channel needs {step})"
            raise Fault("shape-mismatch", message)
        columns = list(zip(*inputs, strict=True))
        out = tuple(map(max, columns))
        if joined >= 0:
            out = replaced(out, joined, sum(columns[joined]))
        for axis, column in enumerate(columns):
            sizes = [size for size in dict.fromkeys(column) if size != 1 or not stretch]
            if axis != joined and len(sizes) > 1:
                name = axis_names(out)[axis] + ("s" if axis else "")
                raise Fault(
                    "shape-mismatch",
                    f"the {name} differ ({' against '.join(map(str, sizes))})",
                    remedies=self._remedies(sizes),
                    nearest=out if axis else None,
                    of_channels=not axis,
                )
        return out

    def _remedies(self, sizes: Sequence[int]) -> list[dict[str, object]]:
        return []


class Elementwise(Merge):
    """An arithmetic operator between values."""

    takes_scalars = True
    channelwise = True
    sign: ClassVar[str]

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._agree(inputs, stretch=True)

    def to_torch(self, site: TorchSite) -> Module:
        name = self.keyword.title()
        if len(site.inputs) == 2:
            return Module(
                function_module(name, f"return x {self.sign} y", takes="x: Tensor, y: Tensor")
            )
        body = f"for other in others:\n    x = x {self.sign} other\nreturn x"
        return Module(function_module(f"{name}All", body, takes="x: Tensor, *others: Tensor"))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.fold(self.keyword.title(), site.inputs)


class Additive(Elementwise):
    """A sum or a difference, in which sizes stretch only if that is asked for."""

    is_affine = True

    broadcast: bool = Field(default=False, description="Let an axis of size 1 stretch.")

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._agree(inputs, stretch=self.broadcast)

    def _remedies(self, sizes: Sequence[int]) -> list[dict[str, object]]:
        return [{"broadcast": True}] if 1 in sizes else []


class Add(Additive):
    """The sum of two or more values of the same shape."""

    keyword = "add"
    commutes = True
    sign = "+"

    @property
    def is_sum(self) -> bool:
        return not self.broadcast


class Sub(Additive):
    """The first value minus the second."""

    keyword = "sub"
    sign = "-"
    arity = (2, 2)


class Mul(Elementwise):
    """The product of two or more values. An axis of size 1 stretches."""

    keyword = "mul"
    commutes = True
    sign = "*"
    value_rule = "multiplies"


class Div(Elementwise):
    """The first value over the second. An axis of size 1 stretches."""

    keyword = "div"
    sign = "/"
    arity = (2, 2)


class Extreme(Merge):
    """The largest or the least of values."""

    commutes = True
    takes_scalars = True
    channelwise = True

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._agree(inputs, stretch=True)

    def to_torch(self, site: TorchSite) -> Module:
        body = f"for other in others:\n    x = torch.{self.keyword}(x, other)\nreturn x"
        takes = "x: Tensor, *others: Tensor"
        return Module(function_module(self.keyword.title(), body, takes=takes))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op(self.keyword[:3].title(), *site.inputs)


class Maximum(Extreme):
    """The largest of two or more values, at each position. An axis of size 1 stretches."""

    keyword = "maximum"
    value_rule = "selects"


class Minimum(Extreme):
    """The least of two or more values, at each position. An axis of size 1 stretches."""

    keyword = "minimum"
    value_rule = "selects"


class Gate(Mul):
    """The product that ends an `se`, whose gate is left out of the receptive field."""

    def seen(self, count: int) -> range:
        return range(1)


class Concat(Merge, AlongAxes):
    """Joins two or more values along one axis. The other axes must match."""

    keyword = "concat"
    is_affine = True
    dtypes = ("float", "int")
    value_rule = "selects"

    axis: OneAxis = Field(default="channels", description="The axis to join along.")

    def output_dtype(self, inputs: Sequence[Type]) -> DType:
        if len({each.dtype for each in inputs}) > 1:
            message = "only some operands are integers; put an `embedding` or `to_float` on those"
            raise Fault("shape-mismatch", message, of_channels=True)
        return inputs[0].dtype

    def output_shape(self, *inputs: Shape) -> Shape:
        return self._agree(inputs, joined=axis_index(self.axis, inputs[0]))

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return POINTWISE

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if 0 not in self.axes(site.shapes[0]):
            return site.channelwise()
        return [channel for channels in site.inputs for channel in channels]

    def to_torch(self, site: TorchSite) -> Module:
        body = "return torch.cat(parts, self.dim)"
        helper = function_module("Concat", body, "dim: int", takes="*parts: Tensor")
        return Module(helper, dim=site.dim(*self.axes(site.inputs[0])))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Concat", *site.inputs, axis=site.dim(*self.axes(site.shape)))
