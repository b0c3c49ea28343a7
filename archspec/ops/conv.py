"""Convolutions."""

from collections.abc import Sequence
from fractions import Fraction
from math import gcd, prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import Reach
from archspec.ops.capabilities import LinearMap
from archspec.ops.fields import Count, Expects, Natural, PerAxis
from archspec.ops.linear import Projection
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.padding import (
    SAME_PADDING,
    PadMode,
    fits_pads,
    onnx_order,
    onnx_pad,
    onnx_padding,
    pad_objection,
    torch_mode,
    torch_order,
)
from archspec.ops.shapes import (
    Fault,
    Free,
    Shape,
    axis_names,
    compact,
    per_axis,
    require_divisible,
)
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless
from archspec.ops.window import (
    Geometry,
    Kernel,
    Padding,
    Rounding,
    Sliding,
    Window,
    as_written,
    describe,
    padding_of,
    split,
    window_meaning,
    window_spellings,
)

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


class Convolution(Projection):
    """What a convolution and its transpose share."""

    family = "conv"

    kernel: Kernel
    stride: PerAxis = Field(default=1, description="The step between windows.")
    padding: Padding = 0
    dilation: PerAxis = Field(default=1, description="The spacing of the kernel's taps.")
    groups: Count | Literal["depthwise"] = Field(
        default=1, description="Independent groups of channels; `depthwise` is one per channel."
    )

    def group_count(self, channels: int) -> int:
        return channels if self.groups == "depthwise" else self.groups

    def out_channels(self, channels: int) -> int:
        groups = self.group_count(channels)
        require_divisible(channels, groups, "input channels", f"`groups` of {groups}")
        require_divisible(self.out, groups, "output channels", f"`groups` of {groups}")
        return self.out

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return False, *free[0][1:]

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"groups": self.group_count(x[0])}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        depthwise = self.group_count(x[0]) == x[0] > 1
        return super().spellings(x) | ({"groups": ["depthwise", x[0]]} if depthwise else {})

    def _describe(self, x: Shape, windows: Sequence[Window]) -> str:
        groups = self.group_count(x[0])
        return describe(windows, self.padding) + (
            "" if groups == 1 else " dw" if groups == x[0] else f" g{groups}"
        )

    def _module(self, callee: str | Helper, site: TorchSite, **padding: object) -> Module:
        layer = Module(
            callee,
            {"in_channels": site.channels, "out_channels": self.out, "kernel_size": self.kernel},
            stride=Unless(self.stride, 1),
            **padding,
            dilation=Unless(self.dilation, 1),
            groups=Unless(self.group_count(site.channels), 1),
            bias=Unless(self.bias, True),
        )
        return self._finished(layer)

    def _onnx_node(self, kind: str, site: OnnxSite, x: str, **padding: object) -> str:
        return site.op(
            kind,
            x,
            *self._onnx_weights(site),
            kernel_shape=per_axis(self.kernel, site.rank, "kernel"),
            strides=per_axis(self.stride, site.rank, "stride"),
            dilations=per_axis(self.dilation, site.rank, "dilation"),
            group=self.group_count(site.shape[0]),
            **padding,
        )

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if self.reparam == "spectral" or (self.reparam and self.out_dim):  # It spans the outputs.
            return None
        x, out, groups = site.x, site.fresh(self.out), self.group_count(len(site.x))
        site.weight("bias", out)
        if groups > 1 and (groups == len(x) or not site.keeps_groups(groups)):
            whole = site.tie_within(groups, x, out)
            site.matrix(x if self.out_dim else out)
            site.fields = lambda kept: {
                "out": len(kept(out)),
                "groups": self.groups if self.groups == "depthwise" else len(kept(whole)),
            }
            return out
        inward, outward = site.tie_across(x, groups), site.tie_across(out, groups)
        axes = (x, outward) if self.out_dim else (out, inward)
        site.matrix(*axes, reads=1 - self.out_dim)
        site.fields = lambda kept: {"out": len(kept(out))}
        return out


_PADDED_CONV = Helper(
    '''
    class PaddedConv{n}d(nn.Conv{n}d):
        """A convolution with uneven padding, or with TensorFlow's "same"."""

        def __init__(self, *args, pad: tuple | str, mode: str = "constant", **kwargs):
            super().__init__(*args, **kwargs)
            self.pad = pad
            self.mode = mode

        def forward(self, x: Tensor) -> Tensor:
            pad = self.pad
            if pad == "same":
                taps = zip(self.kernel_size, self.dilation, strict=True)
                pad = same_padding(x, [d * (k - 1) + 1 for k, d in taps], self.stride)
            return super().forward(F.pad(x, pad, self.mode))
    ''',
    needs=(SAME_PADDING,),
)


class Conv(Convolution, Sliding):
    """Cross-correlation with learned filters.

    Along each axis, `out = (W − span + before + after) / stride + 1`.
    """

    keyword = "conv"

    pad_mode: PadMode = "zeros"
    round: Rounding = "auto"

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.kernel, self.stride, self.dilation, self.padding, self.round)

    def objection(self, window: Window) -> str | None:
        return pad_objection(self.pad_mode, window.size, max(window.before, window.after))

    def weight_shape(self, x: Shape) -> Shape:
        kernel = per_axis(self.kernel, len(x) - 1, "kernel")
        return self.out, x[0] // self.group_count(x[0]), *kernel

    def macs(self, x: Shape, out: Shape) -> int:
        return prod(self.weight_shape(x)) * prod(out[1:])

    def linear_map(self, x: Shape) -> LinearMap | None:
        if self.reparam:
            return None
        windows, follows_size = self.geometry.windows(x), self.geometry.padding_follows_size(x)
        return LinearMap("conv", self.group_count(x[0]), windows, self.pad_mode, follows_size)

    def summary(self, x: Shape) -> str:
        return self._describe(x, self.geometry.windows(x))

    def to_torch(self, site: TorchSite) -> Module:
        padding = padding_of(self.geometry.windows(site.inputs[0]))
        follows_size = self.geometry.padding_follows_size(site.inputs[0])
        if follows_size or any(before != after for before, after in padding):
            pad = "same" if follows_size else torch_order(padding)
            mode = Unless(torch_mode(self.pad_mode), "constant")
            return self._module(_PADDED_CONV.of_rank(site.rank), site, pad=pad, mode=mode)
        return self._module(
            f"nn.Conv{site.rank}d",
            site,
            padding=Unless(as_written(padding), 0),
            padding_mode=Unless(self.pad_mode, "zeros"),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        follows_size = any(site.free[0]) and self.geometry.padding_follows_size(site.shape)
        pads = onnx_order(padding_of(self.geometry.windows(site.shape)))
        if self.pad_mode == "zeros" and not follows_size and fits_pads(pads):
            return self._onnx_node("Conv", site, site.x, pads=pads)
        x = onnx_pad(site, site.x, onnx_padding(site, self.geometry), self.pad_mode, fill=0.0)
        return self._onnx_node("Conv", site, x)


_CROPPED_CONV_TRANSPOSE = Helper('''
    class CroppedConvTranspose{n}d(nn.ConvTranspose{n}d):
        """A transposed convolution that loses unequal amounts at the two ends."""

        def __init__(self, *args, crop: tuple, **kwargs):
            super().__init__(*args, **kwargs)
            self.crop = crop

        def forward(self, x: Tensor) -> Tensor:
            return F.pad(super().forward(x), [-amount for amount in self.crop])
''')


class ConvTranspose(Convolution):
    """The transpose of a convolution, which enlarges its input.

    Along each axis, `out = (W − 1) · stride + span − before − after + output_padding`. With
    `padding: same` that is `W · stride`.
    """

    keyword = "conv_transpose"
    out_dim = 1

    output_padding: Annotated[
        Natural | tuple[Natural, ...], Expects("a whole number, or a list with one per axis")
    ] = Field(default=0, description="Positions added at the end of each axis.")

    def windows(self, x: Shape) -> list[Window]:
        """Windows whose padding is what the full result loses; a negative `after` extends it."""
        windows = Geometry(self.kernel, self.stride, self.dilation, self.padding, "").windows(x)
        extras = per_axis(self.output_padding, len(windows), "output_padding")
        cropped = []
        for window, extra in zip(windows, extras, strict=True):
            if extra and self.padding == "same":
                message = "`padding: same` already sets the output size; remove `output_padding`"
                raise Fault("bad-value", message, field="output_padding")
            if extra >= max(window.stride, window.dilation):
                message = f"`output_padding` of {extra} must be below the stride or the dilation"
                raise Fault("bad-value", message, field="output_padding")
            before, after = window.before, window.after - extra
            if self.padding == "same":
                excess = window.span - window.stride
                before, after = split(excess) if excess > 0 else (0, excess)
            cropped.append(window._replace(before=before, after=after))
        return cropped

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        sizes = [_transposed_size(window) for window in self.windows(x)]
        out = (self.out_channels(x[0]), *(max(size, 1) for size in sizes))
        if min(sizes) < 1:
            message = f"the padding leaves nothing: {self.formulas(x)[sizes.index(min(sizes))]}"
            raise Fault("window-too-large", message, nearest=out)
        return out

    def weight_shape(self, x: Shape) -> Shape:
        kernel = per_axis(self.kernel, len(x) - 1, "kernel")
        return x[0], self.out // self.group_count(x[0]), *kernel

    def macs(self, x: Shape, out: Shape) -> int:
        return prod(self.weight_shape(x)) * prod(x[1:])

    def linear_map(self, x: Shape) -> LinearMap | None:
        if self.reparam:
            return None
        return LinearMap("conv_transpose", self.group_count(x[0]), tuple(self.windows(x)))

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | window_meaning(self.windows(x)) | {"output_padding": 0}

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        return super().spellings(x) | window_spellings(self, x)

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        window = self.windows(inputs[0])[axis - 1]

        common = gcd(window.stride, window.dilation)
        cycle, spacing = window.stride // common, window.dilation // common

        def reads(position: int) -> range:
            """Input `i` reaches it through tap `t` where `i·stride + t·dilation` is its place."""
            place = position + window.before
            if place % common:
                return range(0)
            tap = place // common * pow(spacing, -1, cycle) % cycle
            last = (place - tap * window.dilation) // window.stride
            count = len(range(tap, window.kernel, cycle))
            return range(last - (count - 1) * spacing, last + 1, spacing)

        return Reach(reads, period=window.stride)

    def strides(self, rank: int) -> tuple[Fraction, ...]:
        return tuple(Fraction(1, stride) for stride in per_axis(self.stride, rank, "stride"))

    def formulas(self, *inputs: Shape) -> list[str]:
        return [
            f"{axis}: (input {w.size} − 1) · stride {w.stride} + {w.labelled_span()} "
            f"− {w.labelled_padding()} = {_transposed_size(w)}"
            for axis, w in zip(axis_names(inputs[0])[1:], self.windows(inputs[0]), strict=True)
        ]

    def summary(self, x: Shape) -> str:
        return self._describe(x, [w._replace(after=max(w.after, 0)) for w in self.windows(x)])

    def to_torch(self, site: TorchSite) -> Module:
        windows = self.windows(site.inputs[0])
        if all(0 <= w.before - w.after < max(w.stride, w.dilation) for w in windows):
            return self._module(
                f"nn.ConvTranspose{site.rank}d",
                site,
                padding=Unless(compact(tuple(w.before for w in windows)), 0),
                output_padding=Unless(compact(tuple(w.before - w.after for w in windows)), 0),
            )
        return self._module(
            _CROPPED_CONV_TRANSPOSE.of_rank(site.rank),
            site,
            crop=torch_order([(w.before, max(w.after, 0)) for w in windows]),
            output_padding=Unless(compact(tuple(max(-w.after, 0) for w in windows)), 0),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        windows = self.windows(site.shape)
        # ONNX Runtime extends the output by less than a stride; zeros in the input give the rest.
        more = [max(-w.after, 0) // w.stride for w in windows]
        if any(w.dilation > 1 for w in windows):
            # OpenCV 4 ignores the dilation. Unequal pads make it refuse instead.
            first = windows[0]
            more[0] += first.before == max(first.after + more[0] * first.stride, 0)
        x = onnx_pad(site, site.x, [(0, count) for count in more])
        starts = [w.before for w in windows]
        ends = [w.after + count * w.stride for w, count in zip(windows, more, strict=True)]
        pads = [max(end, 0) for end in ends]
        if all(
            w.dilation == 1 and w.before - end < w.stride
            for w, end in zip(windows, ends, strict=True)
        ):
            pads = starts  # Equal pads, as OpenCV 4 needs; a slice takes off any more.
        extra = [max(pad - end, 0) for pad, end in zip(pads, ends, strict=True)]
        x = self._onnx_node("ConvTranspose", site, x, pads=starts + pads, output_padding=extra)
        for axis, (pad, end) in enumerate(zip(pads, ends, strict=True), 1):
            x = site.slice(x, axis, 0, pad - end) if end > pad else x
        return x


def _transposed_size(window: Window) -> int:
    return (window.size - 1) * window.stride + window.span - window.before - window.after
