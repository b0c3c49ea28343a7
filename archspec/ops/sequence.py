"""Tokens: turning maps into sequences and back, and where their channels are stored."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import ClassVar

from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.resize import TWO_INPUTS, Resizing
from archspec.ops.shapes import Fault, Free, Shape, show, spatial_rank
from archspec.ops.torch_site import ForwardBody, Module, TorchSite, function_module
from archspec.ops.types import Layout, Type


class Relayout(Op):
    """Stores the same value in another layout."""

    family = "layout"
    storage = "either"
    channelwise = True
    layout: ClassVar[Layout]

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs[0]) > 1:
            spatial_rank(inputs[0])
        return inputs[0]

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return self.layout

    @property
    def takes_any_channels(self) -> bool:
        return True

    def to_torch(self, site: TorchSite) -> Module:
        if not site.rank or site.layout(0) == self.layout:
            return Module("nn.Identity")
        dims = "-1, 1" if site.channels_last else "1, -1"
        return Module(function_module(type(self).__name__, f"return x.movedim({dims})"))

    def to_onnx(self, site: OnnxSite) -> str:
        if not site.rank or site.layouts[0] == self.layout:
            return site.x
        rank = site.rank
        order = [rank, *range(rank)] if site.channels_last else [*range(1, rank + 1), 0]
        return site.transpose(site.x, order)


class ChannelsLast(Relayout):
    """Stores the channels last and keeps the other axes, so `linear` acts at each position."""

    keyword = "channels_last"
    layout = "channels_last"
    value_rule = "selects"


class ChannelsFirst(Relayout):
    """Stores the channels first again."""

    keyword = "channels_first"
    layout = "channels_first"
    value_rule = "selects"


class Tokens(Op):
    """Each position of a map as a token, row by row: 192×14×14 becomes 196×192.

    Tokens have their channels last. Layers that slide along a sequence take them as they are.
    """

    keyword = "tokens"
    family = "layout"
    storage = "either"
    value_rule = "selects"
    channelwise = True

    def output_shape(self, *inputs: Shape) -> Shape:
        spatial_rank(inputs[0])
        return inputs[0][0], prod(inputs[0][1:])

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return "channels_last"

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return POINTWISE if len(inputs[0]) == 2 else None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][0], any(free[0][1:])

    def to_torch(self, site: TorchSite) -> Module:
        # `flatten(2)` and a transpose give a gradient whose strides a batch norm misreads.
        moved = "x" if site.channels_last else "x.movedim(1, -1)"
        return Module(function_module("Tokens", f"return {moved}.flatten(1, -2)"))

    def to_onnx(self, site: OnnxSite) -> str:
        if site.channels_last:
            return site.reshape(site.x, [-1, site.shape[0]])
        return site.transpose(site.reshape(site.x, [site.shape[0], -1]), [1, 0])


class ToMap(Resizing):
    """Tokens as a map again, with the channels first. Drop a class token first, with `slice`."""

    keyword = "to_map"
    main_field = "size"
    exclusive = ("size", "like")
    value_rule = "selects"

    def target(self, inputs: Sequence[Shape]) -> Shape:
        """One number is a square."""
        if self.size is None:
            spatial_rank(inputs[1])
            return inputs[1][1:]
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    def output_shape(self, *inputs: Shape) -> Shape:
        x, out = inputs[0], (inputs[0][0], *self.target(inputs))
        if spatial_rank(x) > 1:
            raise Fault("shape-mismatch", f"it needs a sequence but receives a {show(x)} map")
        spatial_rank(out)
        if (extra := x[1] - prod(out[1:])) != 0:
            message = f"{x[1]} tokens don't fill a map of {show(out[1:])}"
            if 0 < extra <= 8:
                message += f"; drop the first {extra} with "
                message += f"`slice: {{axis: length, start: {extra}}}`"
            raise Fault("shape-mismatch", message, nearest=out)
        return out

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return "channels_first"

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][0], *((False,) * len(self.target(inputs)) if self.size else free[1][1:])

    def to_torch(self, site: TorchSite) -> Module:
        if self.like:
            formula = self.torch_formula(site, {"size": site.sizes("like", 1)})
            return Module(function_module("ToMapLike", formula, takes=TWO_INPUTS))
        formula = self.torch_formula(site, {"size": "self.size"})
        helper = function_module("ToMap", formula, "size: tuple")
        return Module(helper, {"size": self.target(site.inputs)})

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        # `unflatten(2, …)` gives a batch of one strides that a batch norm's gradient misreads.
        size = fields["size"]
        return ForwardBody(f"return x.transpose(1, 2).unflatten(1, {size}).movedim(-1, 1)")

    def to_onnx(self, site: OnnxSite) -> str:
        sizes = self.target(site.shapes) if self.size else site.extents(1)
        if site.free[0][1] and all(isinstance(size, int) for size in sizes):
            raise site.unsupported("its `size` fits only one number of tokens; use `like`")
        return site.reshape(site.x, [site.shape[0], *sizes])
