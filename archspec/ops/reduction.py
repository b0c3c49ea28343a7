"""Statistics and softmax along any axes."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from archspec.ops.axes import AlongAxes, Axes
from archspec.ops.base import Reach
from archspec.ops.capabilities import ValueRule
from archspec.ops.imports import Aten, Onnx
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, show
from archspec.ops.torch_site import Module, TorchSite, function_module
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


_TORCH_STATISTICS = {
    "mean": "x.mean(self.dim{keep})",
    "max": "x.amax(self.dim{keep})",
    "min": "x.amin(self.dim{keep})",
    "sum": "x.sum(self.dim{keep})",
    "var": "x.var(self.dim{unbiased}{keep})",
    "std": "x.std(self.dim{unbiased}{keep})",
    "norm": "torch.linalg.vector_norm(x, dim=self.dim{keep})",
}


class Reduce(AlongAxes):
    """A statistic along some axes. `norm` is the length, whose gradient at zero is zero."""

    keyword = "reduce"
    main_field = "op"

    op: Literal["mean", "max", "min", "sum", "var", "std", "norm"] = Field(
        description="The statistic."
    )
    axis: Axes = Field(default="channels", description="The axes to reduce.")
    keep: bool = Field(default=True, description="Keep those axes, at size 1.")
    unbiased: bool = Field(
        default=False, description="For `var` and `std`, divide by one less than the count."
    )

    def model_post_init(self, context: object) -> None:
        if self.unbiased and self.op not in ("var", "std"):
            raise Fault("bad-value", "`unbiased` is for `var` and `std`", field="unbiased")

    @property
    def value_rule(self) -> ValueRule | None:  # type: ignore[override]
        if self.op == "mean":
            return "averages"
        return "selects" if self.op in ("max", "min") else None

    def ignores_input(self, x: Shape) -> bool:
        return self.op in ("var", "std") and all(x[axis] == 1 for axis in self.axes(x))

    def averaged_axes(self, x: Shape) -> tuple[int, ...]:
        return self.axes(x) if self.op in ("mean", "sum") else ()

    def output_shape(self, *inputs: Shape) -> Shape:
        x, axes = inputs[0], self.axes(inputs[0])
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x))
        out = kept if self.keep else self._without_axes(x, x)
        if self.unbiased and prod(x[axis] for axis in axes) == 1:
            message = f"a single value of a {show(x)} input has no unbiased variance"
            raise Fault("shape-mismatch", message, nearest=out if any(axes) else None)
        return out

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return inputs[0].layout if self.keep else self._layout_without_axes(inputs[0])

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return super().reach(inputs, axis) if self.keep else None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        if not self.keep:
            return self._without_axes(inputs[0], free[0])
        axes = self.axes(inputs[0])
        return tuple(is_free and axis not in axes for axis, is_free in enumerate(free[0]))

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if 0 not in self.axes(site.shapes[0]):
            return site.x
        out = site.fresh(site.out.shape[0] if site.out.shape else 0)
        site.mix(site.x)
        site.pin(out)
        return out

    def to_torch(self, site: TorchSite) -> Module:
        dims = tuple(sorted(map(site.dim, self.axes(site.inputs[0]))))
        formula = _TORCH_STATISTICS[self.op].format(
            keep=", keepdim=True" if self.keep else "",
            unbiased="" if self.unbiased else ", correction=0",
        )
        name = f"Reduce{self.op.title()}" if self.keep else f"{self.op.title()}Over"
        helper = function_module(name, f"return {formula}", "dim: int | tuple")
        return Module(helper, dim=dims if len(dims) > 1 else dims[0])

    def to_onnx(self, site: OnnxSite) -> str:
        axes = self.axes(site.shape)
        if self.op in ("mean", "max", "min", "sum"):
            return site.reduce(self.op.title(), site.x, axes, keep=self.keep)
        x = site.widened(site.x)  # Squares overflow in float16.
        if self.op == "norm":
            return site.narrowed(site.reduce("L2", x, axes, keep=self.keep))
        centred = site.op("Sub", x, site.reduce("Mean", x, axes))
        squares = site.op("Mul", centred, centred)
        variance = Floats(site, site.reduce("Mean", squares, axes, keep=self.keep))
        if self.unbiased:
            count = Floats.of(site, prod([site.extent(axis) for axis in axes]))
            variance *= count / (count - 1)
        return (variance.apply("Sqrt") if self.op == "std" else variance).as_real()


class Exponential(AlongAxes):
    """What `softmax` and its logarithm share."""

    family = "activation"
    main_field = "axis"

    axis: Axes = Field(default="channels", description="The axes whose values sum to 1.")

    @property
    def over_channels(self) -> bool:
        return self.axis in ("channels", 0)

    @property
    def logarithmic(self) -> bool:
        return self.gives == "log_probabilities"

    @property
    def _name(self) -> str:
        return "LogSoftmax" if self.logarithmic else "Softmax"

    def ignores_input(self, x: Shape) -> bool:
        return all(x[axis] == 1 for axis in self.axes(x))

    def fixed_mean_axes(self, x: Shape) -> tuple[int, ...]:
        return () if self.logarithmic else self.axes(x)

    def summary(self, x: Shape) -> str:
        return "" if self.over_channels else super().summary(x)

    def to_torch(self, site: TorchSite) -> Module:
        dims = tuple(sorted(map(site.dim, self.axes(site.inputs[0]))))
        if len(dims) == 1:
            return Module(f"nn.{self._name}", dim=dims[0])
        formula = "x - x.logsumexp(self.dims, keepdim=True)"
        body = f"return {formula}" if self.logarithmic else f"return torch.exp({formula})"
        return Module(function_module(f"{self._name}Over", body, "dims: tuple"), {"dims": dims})

    def to_onnx(self, site: OnnxSite) -> str:
        axes = self.axes(site.shape)
        if len(axes) == 1:
            return site.op(self._name, site.x, axis=site.dim(axes[0]))
        x = site.widened(site.op("Sub", site.x, site.reduce("Max", site.x, axes)))
        powers = site.op("Exp", x)
        total = site.reduce("Sum", powers, axes)
        if self.logarithmic:
            return site.narrowed(site.op("Sub", x, site.op("Log", total)))
        return site.narrowed(site.op("Div", powers, total))


class Softmax(Exponential):
    """`eˣ / Σeˣ`, by default over the channels."""

    keyword = "softmax"
    gives = "probabilities"
    imports = (
        Aten("softmax", axis="dim"),
        Aten("_softmax", axis="dim"),
        Onnx("Softmax", axis="axis"),
    )


class LogSoftmax(Exponential):
    """The logarithm of `softmax`."""

    keyword = "log_softmax"
    gives = "log_probabilities"
    imports = (
        Aten("log_softmax", axis="dim"),
        Aten("_log_softmax", axis="dim"),
        Onnx("LogSoftmax", axis="axis"),
    )
