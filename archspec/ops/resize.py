"""Layers that bring a value to a given size, or to another value's."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from archspec.ops.base import Op, Reach
from archspec.ops.fields import Like, PerAxis, either
from archspec.ops.onnx_site import Extent, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, axis_names, per_axis, show, spatial_rank
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module

TWO_INPUTS = "x: Tensor, like: Tensor"


class Resizing(Op):
    """With `like`, the layer that it names is the second input, read only for its size."""

    family = "layout"
    size_fields = ("size",)

    size: PerAxis | None = Field(default=None, description="The output size.")
    like: Like = None

    def model_post_init(self, context: object) -> None:
        if all(getattr(self, field) is None for field in self.exclusive):
            choices = either([f"`{field}`" for field in self.exclusive])
            raise Fault("missing-field", f"`{self.keyword}` needs {choices}")

    def target(self, inputs: Sequence[Shape]) -> Shape:
        rank = spatial_rank(inputs[0])
        if self.size is not None:
            return per_axis(self.size, rank, "size")
        if len(inputs[1]) != len(inputs[0]):
            raise Fault("shape-mismatch", "the operands have different numbers of axes")
        return inputs[1][1:]

    def sized_by(self, inputs: Sequence[Shape]) -> int:
        return len(inputs) - 1

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][:1] + tuple(is_free and self.size is None for is_free in free[-1][1:])

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"size": self.size and self.target([x])}

    def summary(self, x: Shape) -> str:
        return f"like {self.like}" if self.like else f"to {show(self.target([x]))}"

    def _onnx_target(self, site: OnnxSite) -> Sequence[Extent]:
        return per_axis(self.size, site.rank, "size") if self.size else site.extents(1)


class Crop(Resizing):
    """Keeps the centre. An odd excess loses its extra position at the end."""

    keyword = "crop"
    main_field = "size"
    exclusive = ("size", "like")
    value_rule = "selects"

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        out = (x[0], *self.target(inputs))
        for axis, size, kept in zip(axis_names(x), x, out, strict=True):
            if kept > size:
                message = f"a {axis} of {size} can't be cropped to {kept}"
                raise Fault("shape-mismatch", message, nearest=out)
        return out

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return Reach.shifted((inputs[0][axis] - self.target(inputs)[axis - 1]) // 2)

    def formulas(self, *inputs: Shape) -> list[str]:
        axes = zip(axis_names(inputs[0])[1:], inputs[0][1:], self.target(inputs), strict=True)
        return [
            f"{axis}: input {size} − before {(size - kept) // 2} − after {(size - kept + 1) // 2} "
            f"= {kept}"
            for axis, size, kept in axes
        ]

    def to_torch(self, site: TorchSite) -> Module:
        if self.like:
            formula = self.torch_formula(site, {"size": site.sizes("like", 1)})
            return Module(function_module(f"CropLike{site.rank}d", formula, takes=TWO_INPUTS))
        formula = self.torch_formula(site, {"size": "self.size"})
        helper = function_module(f"CenterCrop{site.rank}d", formula, "size: tuple")
        return Module(helper, {"size": self.target(site.inputs)})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        return ForwardBody(f"""
            sizes = {fields["size"]}
            for dim in range(2, {site.rank + 2}):
                x = x.narrow(dim, (x.shape[dim] - sizes[dim - 2]) // 2, sizes[dim - 2])
            return x
        """)

    def to_onnx(self, site: OnnxSite) -> str:
        kept = self._onnx_target(site)
        starts = [(size - part) // 2 for size, part in zip(site.extents(), kept, strict=True)]
        ends = [start + part for start, part in zip(starts, kept, strict=True)]
        axes = range(2, site.rank + 2)
        return site.op("Slice", site.x, site.ints(starts), site.ints(ends), site.ints(axes))


class RequireSize(Op):
    """Passes its input on, and refuses any other size: for networks that hold at one size only."""

    keyword = "require_size"
    value_rule = "selects"
    family = "layout"
    main_field = "size"
    storage = "either"
    dtypes = ("float", "int")

    size: PerAxis = Field(description="The size along each spatial axis.")
    reason: str = Field(default="", description="Why, for the error message.")

    def _sizes(self, x: Shape) -> Shape:
        """A flat value, such as a row of indices, is held to its one size."""
        return per_axis(self.size, max(len(x) - 1, 1), "size")

    def _refusal(self, x: Shape) -> str:
        return f"it takes a size of {show(self._sizes(x))} only" + f" ({self.reason})" * bool(
            self.reason
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        x, sizes = inputs[0], self._sizes(inputs[0])
        if (given := x[-len(sizes) :]) != sizes:
            nearest = x[: -len(sizes)] + sizes
            raise Fault("shape-mismatch", f"{self._refusal(x)}, not {show(given)}", nearest=nearest)
        return x

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,) * len(inputs[0])

    def meaning(self, x: Shape) -> dict[str, Any]:
        return {"type": self.keyword, "size": self._sizes(x)}

    def to_torch(self, site: TorchSite) -> Module:
        sizes = site.sizes("x", 0) if site.rank else "x.shape[1:]"
        body = f"""
            if isinstance(x, Tensor) and {sizes} != self.size:  # A tracer has no sizes.
                raise ValueError(f"{{self.refusal}}, not {{tuple({sizes})}}")
            return x
        """
        helper = function_module("RequireSize", body, "size: tuple", "refusal: str")
        refusal = self._refusal(site.inputs[0]).replace("it", "the network", 1).replace("×", "x")
        return Module(helper, {"size": self._sizes(site.inputs[0]), "refusal": refusal})

    def to_onnx(self, site: OnnxSite) -> str:
        if any(site.free[0]):
            raise site.unsupported(self._refusal(site.shape))
        return site.x
