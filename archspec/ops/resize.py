"""Layers that bring a value to a given size, or to another value's."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.fields import Count, Expects, Like, PerAxis, either
from archspec.ops.onnx_site import Extent, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, axis_names, per_axis, show, spatial_rank
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


TWO_INPUTS = "x: Tensor, like: Tensor"
_LONGEST_AXIS = 2**31 - 1


class Resizing(Op):
    """With `like`, the layer that it names is the second input, read only for its size."""

    family = "layout"
    size_fields = ("size",)
    channelwise = True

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
    is_affine = True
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


class Broadcast(Resizing):
    """Spreads a value over positions: a vector over all, or a map along its axes of size 1.

    With `like` it gets that layer's layout too, so that the two can be joined.
    """

    keyword = "broadcast"
    is_affine = True
    main_field = "like"
    exclusive = ("size", "like")
    value_rule = "selects"

    def target(self, inputs: Sequence[Shape]) -> Shape:
        """For a vector, one number is a square."""
        if len(inputs[0]) > 1:
            return super().target(inputs)
        if self.size is None:
            spatial_rank(inputs[1])
            return inputs[1][1:]
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, out = inputs[0], (inputs[0][0], *self.target(inputs))
        spatial_rank(out)
        for axis, size, wanted in zip(axis_names(out), x, out, strict=False):
            if size not in (1, wanted):
                message = f"only a {axis} of 1 spreads to {wanted}, not {size}; `upsample` resizes"
                raise Fault("shape-mismatch", message, nearest=out)
        return out

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return inputs[-1].layout

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return Reach.whole(1) if inputs[0][axis] == 1 else POINTWISE

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][0], *((False,) * len(self.target(inputs)) if self.size else free[1][1:])

    def to_torch(self, site: TorchSite) -> Module:
        if self.like:
            formula = self.torch_formula(site, {"size": site.sizes("like", 1)})
            return Module(function_module("BroadcastLike", formula, takes=TWO_INPUTS))
        formula = self.torch_formula(site, {"size": "self.size"})
        helper = function_module("Broadcast", formula, "size: tuple")
        return Module(helper, {"size": self.target(site.inputs)})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        rank = len(self.target(site.inputs))
        x = "x" if site.rank else f"x[...{', None' * rank}]"
        sizes = "".join(f", sizes[{axis}]" for axis in range(rank))
        return ForwardBody(f"sizes = {fields['size']}\nreturn {x}.expand(-1, -1{sizes}).clone()")

    def to_onnx(self, site: OnnxSite) -> str:
        sizes = self.target(site.shapes) if self.size else site.extents(1)
        x = site.x if site.rank else site.reshape(site.x, [0, *(1 for _ in sizes)])
        return site.op("Expand", x, site.ints([1, 1, *sizes]))


Limits = Annotated[
    Count | tuple[Count | Literal["any"], ...],
    Expects("a whole number above 0, or a list with one per axis, where `any` sets no limit"),
]


class RequireSize(Op):
    """Passes its input on, and refuses other sizes: for networks that hold at one size only, or
    from a `min` to a `max`."""

    keyword = "require_size"
    value_rule = "selects"
    family = "layout"
    main_field = "size"
    storage = "either"
    dtypes = ("float", "int")

    size: PerAxis | None = Field(default=None, description="The size along each spatial axis.")
    min: PerAxis | None = Field(default=None, description="The least size, in place of `size`.")
    max: Limits | None = Field(default=None, description="The greatest size, in place of `size`.")
    reason: str = Field(default="", description="Why, for the error message.")

    def model_post_init(self, context: object) -> None:
        has_range = self.min is not None or self.max is not None
        if self.size is None and not has_range:
            raise Fault("missing-field", "`require_size` needs `size`, `min` or `max`")
        if self.size is not None and has_range:
            raise Fault("bad-value", "give either `size`, or `min` and `max`", field="size")

    def _bounds(self, x: Shape) -> tuple[Shape, tuple[float, ...]]:
        """The least and greatest sizes. A flat value, such as a row of indices, has one axis."""
        rank = max(len(x) - 1, 1)
        if self.size is not None:
            return per_axis(self.size, rank, "size"), per_axis(self.size, rank, "size")
        given: Any = self.max or "any"
        lows = per_axis(self.min or 1, rank, "min")
        highs = tuple(inf if n == "any" else n for n in per_axis(given, rank, "max"))
        if any(low > high for low, high in zip(lows, highs, strict=True)):
            raise Fault("bad-value", "`min` is above `max`", field="min")
        return lows, highs

    def sizes_taken(self, x: Shape) -> str:
        """As in "a size of 7×7" or "sizes from 16×1 up to any×1024"."""
        lows, highs = self._bounds(x)
        if self.size is not None:
            return f"a size of {show(lows)}"
        words = ["sizes"]
        if self.min is not None:
            words.append(f"from {show(lows)}")
        if self.max is not None:
            words.append("up to " + "×".join("any" if n == inf else str(n) for n in highs))
        return " ".join(words)

    def _refusal(self, x: Shape) -> str:
        refusal = f"it takes {self.sizes_taken(x)} only"
        return f"{refusal} ({self.reason})" if self.reason else refusal

    def output_shape(self, *inputs: Shape) -> Shape:
        x, (lows, highs) = inputs[0], self._bounds(inputs[0])
        given = x[-len(lows) :]
        limits = zip(given, lows, highs, strict=True)
        clamped = tuple(int(min(max(n, low), high)) for n, low, high in limits)
        if given != clamped:
            nearest = x[: -len(lows)] + clamped
            raise Fault("shape-mismatch", f"{self._refusal(x)}, not {show(given)}", nearest=nearest)
        return x

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0] if self.size is None else (False,) * len(inputs[0])

    def meaning(self, x: Shape) -> dict[str, Any]:
        lows, highs = self._bounds(x)
        if self.size is not None:
            return {"type": self.keyword, "size": lows}
        return {"type": self.keyword, "min": lows, "max": highs}

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.x if len(site.shapes[0]) > 1 else None

    def to_torch(self, site: TorchSite) -> Module:
        sizes = site.sizes("x", 0) if site.rank else "x.shape[1:]"
        lows, highs = self._bounds(site.inputs[0])
        refusal = self._refusal(site.inputs[0]).replace("it", "the network", 1).replace("×", "x")
        if self.size is not None:
            body = f"""
                if isinstance(x, Tensor) and {sizes} != self.size:  # A tracer has no sizes.
                    raise ValueError(f"{{self.refusal}}, not {{tuple({sizes})}}")
                return x
            """
            helper = function_module("RequireSize", body, "size: tuple", "refusal: str")
            return Module(helper, {"size": lows, "refusal": refusal})
        body = f"""
            if isinstance(x, Tensor):  # A tracer has no sizes.
                for size, low, high in zip({sizes}, self.lows, self.highs):
                    if size < low or (high is not None and size > high):
                        raise ValueError(f"{{self.refusal}}, not {{tuple({sizes})}}")
            return x
        """
        fields = "lows: tuple", "highs: tuple", "refusal: str"
        limits = tuple(None if n == inf else n for n in highs)
        helper = function_module("RequireSizeInRange", body, *fields)
        return Module(helper, {"lows": lows, "highs": limits, "refusal": refusal})

    def to_onnx(self, site: OnnxSite) -> str:
        if not any(site.free[0]):
            return site.x
        if self.size is not None:
            raise site.unsupported(self._refusal(site.shape))
        # ONNX has no assertion. Outside the range, this reshapes to a larger shape, which fails.
        lows, highs = self._bounds(site.shape)
        sizes = site.ints(site.extents() if site.rank else [site.extent(0)])
        limits = [_LONGEST_AXIS if n == inf else int(n) for n in highs]
        clamped = site.op("Min", site.op("Max", sizes, site.ints(lows)), site.ints(limits))
        excess = site.op("ReduceSum", site.op("Abs", site.op("Sub", sizes, clamped)))
        return site.op("Reshape", site.x, site.op("Add", site.op("Shape", site.x), excess))
