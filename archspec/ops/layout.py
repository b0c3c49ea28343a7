"""Layers that move values without changing them."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import prod
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Len
from pydantic import Field

from archspec.ops.axes import AlongAxes, OneAxis
from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.fields import Count, Expects, Natural
from archspec.ops.onnx_site import END, OnnxSite, Size
from archspec.ops.shapes import (
    MAX_NUMBERED_AXES,
    Fault,
    Free,
    Shape,
    axis_index,
    axis_names,
    ratio,
    replaced,
    require_divisible,
    show,
    spatial_rank,
)
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class Flatten(Op):
    """Lays all values out as one row of features."""

    keyword = "flatten"
    family = "layout"
    storage = "raw"
    dtypes = ("float", "int")
    only_reshapes = True
    value_rule = "selects"

    def output_shape(self, *inputs: Shape) -> Shape:
        return (prod(inputs[0]),)

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (any(free[0]),)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.flattened()

    def to_torch(self, site: TorchSite) -> Module:
        return Module("nn.Flatten")

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Flatten", site.x, axis=1)


class Reshape(Op):
    """Gives the same values, in the same order, another shape."""

    keyword = "reshape"
    family = "layout"
    main_field = "shape"
    storage = "raw"
    dtypes = ("float", "int")
    takes_scalars = True
    only_reshapes = True
    size_fields = ("shape",)
    value_rule = "selects"

    shape: Annotated[
        tuple[Annotated[int, Ge(-1)], ...],
        Len(0, MAX_NUMBERED_AXES),
        Expects(f"a list of up to {MAX_NUMBERED_AXES} sizes, without the batch"),
    ] = Field(description="The new shape, without the batch. One −1 stands for what is left.")

    def model_post_init(self, context: object) -> None:
        if 0 in self.shape or self.shape.count(-1) > 1:
            message = "`shape` takes sizes above 0, and at most one −1"
            raise Fault("bad-value", message, field="shape")

    def output_shape(self, *inputs: Shape) -> Shape:
        count, fixed = prod(inputs[0]), abs(prod(self.shape))
        out = tuple(max(count // fixed, 1) if size < 0 else size for size in self.shape)
        if prod(out) != count:
            need = f"a multiple of {fixed}" if -1 in self.shape else fixed
            message = f"it receives {count} values, but a shape of {list(self.shape)} needs {need}"
            raise Fault("shape-mismatch", message, nearest=out if len(inputs[0]) > 1 else None)
        return out

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return tuple(size < 0 and any(free[0]) for size in self.shape)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        out = site.reshaped(site.out.shape)
        if out and self.shape[0] != -1:
            site.fields = lambda kept: {"shape": (len(kept(out)), *self.shape[1:])}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        formula = self.torch_formula(site, {"shape": "self.shape"})
        return Module(function_module("Reshape", formula, "shape: tuple"), {"shape": self.shape})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        flat = "x.flatten(1)" if site.inputs[0] else "x[:, None]"
        if not self.shape:
            return ForwardBody(f"return {flat}.squeeze(1)")
        return ForwardBody(f"return {flat}.unflatten(1, {fields['shape']})")

    def to_onnx(self, site: OnnxSite) -> str:
        follows_size = any(size == -1 or isinstance(size, Size) for size in self.shape)
        if any(site.free[0]) and not follows_size:
            raise site.unsupported("its `shape` fits only one input size; put a −1 in it")
        return site.reshape(site.x, self.shape if any(map(any, site.free)) else site.out)


class Permute(Op):
    """Reorders the axes: `[1, 2, 0]` makes C×H×W into H×W×C.

    Later layers take the first axis for the channels. `channels_last` and `tokens` move the
    channels and keep track of them.
    """

    keyword = "permute"
    family = "layout"
    main_field = "order"
    storage = "raw"
    dtypes = ("float", "int")
    value_rule = "selects"

    order: Annotated[tuple[Natural, ...], Expects("a list of axes, counted from 0")] = Field(
        description="For each new axis, the old one; they are counted as shown, from 0."
    )

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        if sorted(self.order) != list(range(len(x))):
            message = f"`order` must list each of 0 to {len(x) - 1} once, for a {show(x)} input"
            raise Fault("bad-value", message, field="order")
        return tuple(x[axis] for axis in self.order)

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return tuple(free[0][axis] for axis in self.order)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        channels = len(self.order) - 1 if site.types[0].layout == "channels_last" else 0
        is_first = self.order[0] == channels and site.out.layout == "channels_first"
        return site.x if is_first else None

    def to_torch(self, site: TorchSite) -> Module:
        helper = function_module("Permute", "return x.permute(self.dims)", "dims: tuple")
        return Module(helper, {"dims": (0, *(axis + 1 for axis in self.order))})

    def to_onnx(self, site: OnnxSite) -> str:
        return site.transpose(site.x, self.order)


class Slice(AlongAxes):
    """Keeps `start:end:step` of one axis, as in Python."""

    keyword = "slice"
    family = "layout"
    dtypes = ("float", "int")
    size_fields = ("start", "end")
    value_rule = "selects"

    start: int = Field(default=0, description="The first position; negative counts from the end.")
    end: int | None = Field(default=None, description="The position to stop before.")
    step: Count = Field(default=1, description="The spacing of the positions kept.")
    axis: OneAxis = Field(default="channels", description="The axis to slice.")

    def kept(self, x: Shape) -> range:
        return range(x[axis_index(self.axis, x)])[self.start : self.end : self.step]

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        axis, count = axis_index(self.axis, x), len(self.kept(x))
        if not count:
            message = f"{self.summary(x)} keeps nothing of {show(x)}"
            raise Fault("shape-mismatch", message, nearest=replaced(x, axis, 1) if axis else None)
        return replaced(x, axis, count)

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        if axis != axis_index(self.axis, inputs[0]):
            return POINTWISE
        return Reach.shifted(self.kept(inputs[0]).start, self.step)

    def strides(self, rank: int) -> tuple[int, ...]:
        names = axis_names((0,) * (rank + 1))
        axes = [(name, axis, axis - rank - 1) for axis, name in enumerate(names)][1:]
        return tuple(self.step if self.axis in spellings else 1 for spellings in axes)

    def meaning(self, x: Shape) -> dict[str, Any]:
        reaches_last_channel = self.end is None and self.axes(x) == (0,)
        return super().meaning(x) | {"end": x[0] if reaches_last_channel else self.end}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        return {"end": [None, x[0]]} if self.axes(x) == (0,) and self.end in (None, x[0]) else {}

    def summary(self, x: Shape) -> str:
        step = f":{self.step}" if self.step > 1 else ""
        return f"{self.axis} {self.start}:{'' if self.end is None else self.end}{step}"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        x, span = site.x, self.kept(site.shapes[0])
        if 0 not in self.axes(site.shapes[0]):
            return x
        if self.step > 1:
            return None
        before, through = x[: span.start], x[: span.stop]
        site.fields = lambda kept: {
            "start": len(kept(before)),
            "end": self.end and len(kept(through)),
        }
        return x[span.start : span.stop]

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            kept = slice(self.start, self.end, self.step)
            return x[(slice(None),) * self.dim + (kept,)]
        """
        fields = "start: int", "end: int | None", "step: int", "dim: int"
        return Module(
            function_module("Slice", body, *fields),
            {"start": self.start, "end": self.end},
            step=self.step,
            dim=site.dim(*self.axes(site.inputs[0])),
        )

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        leading = ":, " * site.dim(*self.axes(site.inputs[0]))
        bounds = [fields["start"], fields["end"]]
        if self.step > 1:
            bounds.append(str(self.step))
        return ForwardBody(f"return x[{leading}{' : '.join(bounds)}]")

    def to_onnx(self, site: OnnxSite) -> str:
        end = END if self.end is None else self.end
        return site.slice(site.x, axis_index(self.axis, site.shape), self.start, end, self.step)


class Select(AlongAxes):
    """Takes one position of an axis, and drops that axis: `select: 0` is the class token."""

    keyword = "select"
    family = "layout"
    main_field = "index"
    dtypes = ("float", "int")
    value_rule = "selects"

    index: int = Field(description="The position; negative counts from the end.")
    axis: OneAxis = Field(default="length", description="The axis to take it from.")

    def output_shape(self, *inputs: Shape) -> Shape:
        x, (axis,) = inputs[0], self.axes(inputs[0])
        out = self._without_axes(x, x)
        if not -x[axis] <= self.index < x[axis]:
            message = f"there is no position {self.index} among {x[axis]}"
            raise Fault("shape-mismatch", message, nearest=out if axis else None)
        return out

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return self._layout_without_axes(inputs[0])

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return self._without_axes(inputs[0], free[0])

    def to_torch(self, site: TorchSite) -> Module:
        body = "return x.select(self.dim, self.index)"
        helper = function_module("Select", body, "index: int", "dim: int")
        return Module(helper, {"index": self.index}, dim=site.dim(*self.axes(site.inputs[0])))

    def to_onnx(self, site: OnnxSite) -> str:
        index = site.constant([self.index], (), "int64")
        return site.op("Gather", site.x, index, axis=site.dim(*self.axes(site.shape)))


class ChannelShuffle(Op):
    """Interleaves the channels of `groups` groups, as in ShuffleNet."""

    keyword = "channel_shuffle"
    family = "layout"
    main_field = "groups"
    value_rule = "selects"

    groups: Count = Field(description="The number of groups.")

    def output_shape(self, *inputs: Shape) -> Shape:
        require_divisible(inputs[0][0], self.groups, "channels", f"`groups` of {self.groups}")
        return inputs[0]

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.repeated(site.tie_across(site.x, self.groups), self.groups)

    def to_torch(self, site: TorchSite) -> Module:
        body = "return x.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)"
        helper = function_module("ChannelShuffle", body, "groups: int")
        return Module(helper, {"groups": self.groups})

    def to_onnx(self, site: OnnxSite) -> str:
        # One `Gather` would do, but OpenVINO gets that wrong before a conv.
        width = site.shape[0] // self.groups
        x = site.transpose(site.reshape(site.x, [self.groups, width, -1]), [1, 0, 2])
        return site.reshape(x, [site.shape[0], *site.extents()])


class PixelRearrangement(Op):
    """A trade between channels and resolution."""

    family = "layout"
    main_field = "factor"

    factor: Count = Field(description="The factor along each spatial axis.")

    def _module(self, name: str, body: str, site: TorchSite) -> Module:
        helper = function_module(name + "{n}d", body, "factor: int").of_rank(site.rank)
        return Module(f"nn.{name}" if site.rank == 2 else helper, {"factor": self.factor})


class PixelShuffle(PixelRearrangement):
    """Trades channels for resolution: each spatial axis grows by `factor`."""

    keyword = "pixel_shuffle"
    value_rule = "selects"

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        cell = self.factor ** spatial_rank(x)
        require_divisible(x[0], cell, "channels", f"a cell of {show([self.factor] * len(x[1:]))}")
        return x[0] // cell, *(size * self.factor for size in x[1:])

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return Reach(lambda position: (position // self.factor,), period=self.factor)

    def strides(self, rank: int) -> tuple[Fraction, ...]:
        return (Fraction(1, self.factor),) * rank

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.tie_within(site.out.shape[0], site.x)

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            for dim in range({n} + 1, 1, -1):
                x = x.unflatten(1, (-1, self.factor)).movedim(2, dim + 1)
                x = x.flatten(dim, dim + 1)
            return x
        """
        return self._module("PixelShuffle", body, site)

    def to_onnx(self, site: OnnxSite) -> str:
        if site.rank == 2:
            return site.op("DepthToSpace", site.x, blocksize=self.factor, mode="CRD")
        rank, sizes = site.rank, site.extents()
        x = site.reshape(site.x, [site.out[0], *[self.factor] * rank, *sizes])
        x = site.transpose(x, [0, *(a for axis in range(1, rank + 1) for a in (rank + axis, axis))])
        return site.reshape(x, [site.out[0], *(size * self.factor for size in sizes)])


class PixelUnshuffle(PixelRearrangement):
    """Trades resolution for channels: the inverse of `pixel_shuffle`."""

    keyword = "pixel_unshuffle"
    value_rule = "selects"

    def output_shape(self, *inputs: Shape) -> Shape:
        x, factor = inputs[0], self.factor
        out = (x[0] * factor ** spatial_rank(x), *(max(size // factor, 1) for size in x[1:]))
        for axis, size in zip(axis_names(x)[1:], x[1:], strict=True):
            if size % factor:
                message = f"the factor doesn't divide the {axis}: {size} / {factor} = "
                raise Fault("shape-mismatch", message + ratio(size, factor), nearest=out)
        return out

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return Reach(lambda at: range(at * self.factor, (at + 1) * self.factor), self.factor)

    def strides(self, rank: int) -> tuple[int, ...]:
        return (self.factor,) * rank

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return site.repeated(site.x, site.out.shape[0] // len(site.x))

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            for dim in range(2, {n} + 2):
                x = x.unflatten(dim, (-1, self.factor)).movedim(dim + 1, 2).flatten(1, 2)
            return x
        """
        return self._module("PixelUnshuffle", body, site)

    def to_onnx(self, site: OnnxSite) -> str:
        sizes = [size // self.factor for size in site.extents()]
        cells = [part for size in sizes for part in (size, self.factor)]
        x = site.reshape(site.x, [site.shape[0], *cells])
        x = site.transpose(x, [0, *range(2, len(cells) + 1, 2), *range(1, len(cells), 2)])
        return site.reshape(x, [site.out[0], *sizes])
