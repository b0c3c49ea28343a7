"""Padding a value, in both back ends, and the `pad` layer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import Op, Reach
from archspec.ops.capabilities import ValueRule
from archspec.ops.fields import Expects, Natural
from archspec.ops.onnx_site import END, Extent, OnnxSite, Size
from archspec.ops.shapes import Fault, Shape, axis_names, spatial_rank
from archspec.ops.torch_site import ForwardBody, Helper, Module, TorchSite, function_module
from archspec.ops.window import (
    AMOUNTS,
    Amounts,
    Geometry,
    Pair,
    as_written,
    padding_of,
    pairs,
    show_padding,
)

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


PadMode = Annotated[
    Literal["zeros", "reflect", "replicate", "circular"],
    Field(description="What the padding is filled with."),
]

SAME_PADDING = Helper('''
    def same_padding(x: Tensor, spans: tuple, strides: tuple) -> list[int]:
        """TensorFlow's padding for this input, in the order of `F.pad`."""
        padding = []
        for axis, (span, stride) in enumerate(zip(spans, strides, strict=True), 2):
            total = span - 1 - (x.shape[axis] - 1) % stride
            if span < stride:
                total = (total + abs(total)) // 2  # max(total, 0), which tracers refuse
            padding = [total // 2, total - total // 2, *padding]
        return padding
''')


def torch_order(padding: Sequence[Pair]) -> tuple[int, ...]:
    """As `F.pad` takes it: the last axis first."""
    return tuple(amount for pair in reversed(padding) for amount in pair)


def torch_mode(mode: str) -> str:
    return "constant" if mode == "zeros" else mode


def pad_objection(mode: str, size: int, widest: int) -> str | None:
    """Reflecting and wrapping copy from the input, so it must be large enough."""
    needed = {"reflect": widest + 1, "circular": widest}.get(mode, 0)
    if size < needed:
        return f"`{mode}` padding of {widest} needs a size of at least {needed}, not {size}"
    return None


def onnx_order(padding: Sequence[Pair]) -> list[int]:
    return [before for before, _ in padding] + [after for _, after in padding]


def fits_pads(pads: Sequence[int]) -> bool:
    """Whether a window's own `pads` can say this. In 1-D, OpenCV 4 pads both ends as the first."""
    return len(pads) > 2 or pads[0] == pads[1]


def onnx_padding(site: OnnxSite, geometry: Geometry) -> Sequence[tuple[Extent, Extent]]:
    """A window's padding, worked out at run time where it follows a free size."""
    windows = geometry.windows(site.shape)
    padding: list[tuple[Extent, Extent]] = list(padding_of(windows))
    if geometry.padding == "same":
        for axis, window in enumerate(windows):
            if window.stride > 1 and isinstance(size := site.extent(axis + 1), Size):
                total = (window.span - 1 - (size - 1) % window.stride).apply("Max", 0)
                padding[axis] = total // 2, total - total // 2
    return padding


def onnx_pad(
    site: OnnxSite,
    x: str,
    padding: Sequence[tuple[Extent, Extent]],
    mode: str = "zeros",
    *,
    channels: Pair = (0, 0),
    fill: float = -0.0,
) -> str:
    """ONNX Runtime merges a `fill` of +0 into the window after it, which older releases get wrong
    for a pool that ignores padding. Give +0 where such a merge is right."""
    if not any(amount for pair in (channels, *padding) for amount in pair):
        return x
    if mode == "circular":  # Pad's own `wrap` mode needs opset 19.
        for axis, (before, after) in enumerate(padding, 1):
            head = [site.slice(x, axis, site.extent(axis) - before, END)] if before else []
            tail = [site.slice(x, axis, 0, after)] if after else []
            x = site.op("Concat", *head, x, *tail, axis=axis + 1) if head or tail else x
        return x
    every_axis = [(0, 0), channels, *padding]
    amounts = site.ints(pair[side] for side in (0, 1) for pair in every_axis)
    if mode == "zeros":
        return site.op("Pad", x, amounts, site.number(fill))
    return site.op("Pad", x, amounts, mode="edge" if mode == "replicate" else mode)


class Pad(Op):
    """Adds positions around the input, and channels of zeros."""

    keyword = "pad"
    family = "layout"
    main_field = "padding"
    size_fields = ("padding",)

    padding: Annotated[Amounts, Expects(AMOUNTS)] = Field(
        default=0, description="What is added around the spatial axes."
    )
    pad_mode: PadMode = "zeros"
    channels: Annotated[tuple[Natural, Natural], Expects("a pair [before, after]")] = Field(
        default=(0, 0), description="Channels of zeros to add, as [before, after]."
    )
    value: float = Field(default=0, description="Another constant in place of the zeros.")

    @property
    def value_rule(self) -> ValueRule | None:  # type: ignore[override]
        return "selects" if self.value == 0 else None

    def model_post_init(self, context: object) -> None:
        if not self.model_fields_set & {"padding", "channels"}:
            raise Fault("missing-field", "`pad` needs `padding` or `channels`")
        if self.value and (self.pad_mode != "zeros" or any(self.channels)):
            message = "`value` fills constant padding of the spatial axes only"
            raise Fault("bad-value", message, field="value")

    @property
    def is_identity(self) -> bool:
        return self.padding == 0 and not any(self.channels)

    def amounts(self, x: Shape) -> tuple[Pair, ...]:
        return pairs(self.padding, spatial_rank(x) if self.padding else len(x) - 1)

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        every_axis = (self.channels, *self.amounts(x))
        out = tuple(size + sum(pair) for size, pair in zip(x, every_axis, strict=True))
        for axis, size, pair in zip(axis_names(x)[1:], x[1:], every_axis[1:], strict=True):
            if objection := pad_objection(self.pad_mode, size, max(pair)):
                raise Fault("window-too-large", f"along the {axis}, {objection}", nearest=out)
        return out

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        return Reach.shifted(-self.amounts(inputs[0])[axis - 1][0])

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"padding": as_written(self.amounts(x) or [(0, 0)])}

    def formulas(self, *inputs: Shape) -> list[str]:
        axes = zip(axis_names(inputs[0])[1:], inputs[0][1:], self.amounts(inputs[0]), strict=True)
        return [
            f"{axis}: before {before} + input {size} + after {after} = {before + size + after}"
            for axis, size, (before, after) in axes
        ]

    def summary(self, x: Shape) -> str:
        return show_padding(self.amounts(x)) if self.padding else f"+{sum(self.channels)} channels"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if not any(self.channels):
            return site.x
        before, after = map(site.fresh, self.channels)
        site.fields = lambda kept: {"channels": (len(kept(before)), len(kept(after)))}
        return before + site.x + after

    def to_torch(self, site: TorchSite) -> Module:
        padding = torch_order(self.amounts(site.inputs[0]))
        if site.rank and self.value:
            return Module(f"nn.ConstantPad{site.rank}d", {"padding": padding, "value": self.value})
        if site.rank and not any(self.channels):
            kind = {"zeros": "Zero", "reflect": "Reflection", "replicate": "Replication"}
            callee = f"nn.{kind.get(self.pad_mode, 'Circular')}Pad{site.rank}d"
            return Module(callee, {"padding": padding})
        body = """
            x = F.pad(x, self.padding, self.mode)
            return F.pad(x, (0,) * len(self.padding) + self.channels)
        """
        helper = function_module("Pad", body, "padding: tuple", "mode: str", "channels: tuple")
        mode = torch_mode(self.pad_mode) if site.rank else "constant"
        return Module(helper, {"padding": padding}, mode=mode, channels=self.channels)

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        if any(self.channels):
            raise Fault("bad-value", "pad the `channels` in a layer of their own", field="channels")
        fill = f", value={self.value}" if self.value else f', "{torch_mode(self.pad_mode)}"'
        return ForwardBody(f"""
            padding = {fields["padding"]}
            return F.pad(x, [amount for pair in padding[::-1] for amount in pair]{fill})
        """)

    def to_onnx(self, site: OnnxSite) -> str:
        x = onnx_pad(site, site.x, self.amounts(site.shape), self.pad_mode, fill=self.value or -0.0)
        return onnx_pad(site, x, [(0, 0)] * site.rank, channels=self.channels)
