"""Pools that slide a window."""

from collections.abc import Mapping
from math import inf, prod
from typing import Any, ClassVar, Literal

from pydantic import Field

from archspec.ops.fields import PerAxis
from archspec.ops.onnx_site import END, OnnxSite, Size
from archspec.ops.padding import (
    SAME_PADDING,
    fits_pads,
    onnx_order,
    onnx_pad,
    onnx_padding,
    torch_order,
)
from archspec.ops.shapes import Fault, Shape, per_axis
from archspec.ops.torch_site import ForwardBody, Helper, Module, TorchSite, Unless
from archspec.ops.window import (
    Geometry,
    Kernel,
    Padding,
    Pair,
    Rounding,
    Sliding,
    Window,
    as_written,
    padding_of,
)

_PADDED_POOL = Helper(
    '''
    class PaddedPool(nn.Module):
        """A pool that pads for itself. `pad` is in the order of `F.pad`, or "same"."""

        def __init__(
            self,
            kernel_size: tuple,
            stride: tuple,
            pad: tuple | str,
            ceil_mode: bool = False,
            dilation: tuple = (1, 1, 1),
        ) -> None:
            super().__init__()
            self.kernel_size = kernel_size
            self.stride = stride
            self.pad = pad
            self.ceil_mode = ceil_mode
            self.dilation = dilation[: len(stride)]
            taps = zip(kernel_size, self.dilation, strict=True)
            self.spans = [spacing * (count - 1) + 1 for count, spacing in taps]

        def forward(self, x: Tensor) -> Tensor:
            pad = self.pad
            if pad == "same":
                pad = same_padding(x, self.spans, self.stride)
            out = self.pool(x, pad)
            if self.ceil_mode:  # The last window must start before the trailing padding.
                for axis, stride in enumerate(self.stride):
                    starts = (x.shape[axis + 2] + pad[-2 * axis - 2] - 1) // stride + 1
                    out = out[(slice(None),) * (axis + 2) + (slice(starts),)]
            return out
    ''',
    needs=(SAME_PADDING,),
)
_WINDOWED_POOL = Helper(
    '''
    class WindowedPool(PaddedPool):
        """A pool that lays each window's values out along a new last axis."""

        def windows(self, x: Tensor) -> Tensor:
            for axis, span in enumerate(self.spans):
                x = x.unfold(axis + 2, span, self.stride[axis])[..., :: self.dilation[axis]]
            return x.flatten(-len(self.spans))
    ''',
    needs=(_PADDED_POOL,),
)


class Pool(Sliding):
    """A statistic of each window."""

    family = "pool"
    main_field = "kernel"
    channelwise = True
    size_fields: ClassVar[tuple[str, ...]] = ("kernel", "stride")

    kernel: Kernel
    stride: PerAxis | None = Field(
        default=None, description="The step between windows; by default the kernel."
    )
    padding: Padding = 0
    dilation: PerAxis = Field(default=1, description="The spacing of the window's positions.")
    round: Rounding | Literal["ceil"] = Field(
        default="auto", description="What to do when the windows don't tile the input."
    )

    @property
    def geometry(self) -> Geometry:
        return Geometry(
            self.kernel, self.stride or self.kernel, self.dilation, self.padding, self.round
        )

    def objection(self, window: Window) -> str | None:
        misses_input = window.size < window.dilation and window.kernel > 1
        if max(window.before, window.overhang) >= window.span or misses_input:
            return (
                f"a window of {window.span} would hold only padding "
                f"({window.before} before and {window.after} after)"
            )
        return None

    def spellings(self, x: Shape) -> dict[str, list[Any]]:
        found = super().spellings(x)
        if self.means_the_same(x, stride=None):
            found["stride"] = [None, *found.get("kernel", [self.kernel])]
        return found

    @property
    def _is_dilated(self) -> bool:
        return max(self.dilation if isinstance(self.dilation, tuple) else [self.dilation]) > 1

    def _following_size(self, kind: str, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        if self.padding not in (0, "valid") or self._is_dilated:
            message = "a window that follows the input's size takes no padding or dilation"
            raise Fault("bad-value", message, field="kernel")
        window = f"{fields['kernel']}, {fields['stride']}"
        if self.round == "ceil":
            window += ", ceil_mode=True"
        return ForwardBody(f"return F.{kind}_pool{site.rank}d(x, {window})")

    def _torch_native(self, kind: str, site: TorchSite, **keywords: object) -> Module | None:
        """PyTorch's own module, where it takes this padding."""
        windows = self.geometry.windows(site.inputs[0])
        if self.geometry.padding_follows_size(site.inputs[0]) or not all(
            w.before == w.after <= w.kernel // 2 for w in windows
        ):
            return None
        return Module(
            f"nn.{kind}Pool{site.rank}d",
            {"kernel_size": self.kernel},
            stride=Unless(self.stride, None),
            padding=Unless(as_written(padding_of(windows)), 0),
            ceil_mode=Unless(windows[0].ceil, False),
            **keywords,
        )

    def _torch_padded(self, source: str, site: TorchSite) -> Module:
        windows = self.geometry.windows(site.inputs[0])
        return Module(
            Helper(source, (_WINDOWED_POOL if "WindowedPool" in source else _PADDED_POOL,)).of_rank(
                site.rank
            ),
            {"kernel_size": tuple(window.kernel for window in windows)},
            stride=tuple(window.stride for window in windows),
            pad="same" if self.padding == "same" else torch_order(padding_of(windows)),
            ceil_mode=Unless(windows[0].ceil, False),
            dilation=Unless(tuple(window.dilation for window in windows), (1,) * site.rank),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        extents = [*per_axis(self.kernel, site.rank, ""), *per_axis(self.stride, site.rank, "")]
        if any(isinstance(extent, Size) for extent in extents):
            raise site.unsupported("ONNX's windows have fixed sizes; use an adaptive pool")
        return self._onnx_pool(site)

    def _onnx_pool(self, site: OnnxSite) -> str:
        raise NotImplementedError

    def _onnx_windows(self, site: OnnxSite, padded: str) -> str:
        """Each window's values along a new last axis."""
        last = site.rank + 2
        x = site.reshape(padded, [*[0] * (site.rank + 1), 1])  # OpenCV 4 misplaces an `Unsqueeze`.
        for axis, w in enumerate(self.geometry.windows(site.shape), 1):
            starts = range(0, w.span, w.dilation)
            taps = [site.slice(x, axis, at, at + 1 - w.span or END, w.stride) for at in starts]
            x = site.op("Concat", *taps, axis=last)
        return x

    def _onnx_node(self, kind: str, site: OnnxSite, x: str, **attributes: object) -> str:
        windows = self.geometry.windows(site.shape)
        kernel, strides = [w.kernel for w in windows], [w.stride for w in windows]
        return site.op(kind, x, kernel_shape=kernel, strides=strides, **attributes)

    def _onnx_pads(self, site: OnnxSite) -> list[int] | None:
        """Padding with which rounding down gives the right windows, if fixed amounts do.

        ONNX's `ceil_mode` is avoided: its shape inference is wrong below opset 22. Rounding down
        over `stride − 1` more padding rounds up, and with at most `kernel − 1` of it every window
        starts inside the input.
        """
        if any(site.free[0]) and self.geometry.padding_follows_size(site.shape):
            return None
        return onnx_order(
            [(w.before, _padding_after(w)) for w in self.geometry.windows(site.shape)]
        )


def _pairs(pads: list[int]) -> list[Pair]:
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _padding_after(window: Window) -> int:
    overhang = window.stride - 1 if window.ceil else 0
    return min(window.after + overhang, window.span - 1)


class MaxPool(Pool):
    """The largest value in each window. Padding is ignored."""

    keyword = "maxpool"
    roundings = ("ceil", "floor")
    value_rule = "selects"

    def takes_overhang(self, window: Window, rank: int) -> bool:
        return window.ceil and window.out > 0

    def to_torch(self, site: TorchSite) -> Module:
        padded = """
            class PaddedMaxPool{n}d(PaddedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    x = F.pad(x, pad, value=-math.inf)
                    window = self.kernel_size, self.stride, 0, self.dilation
                    return F.max_pool{n}d(x, *window, self.ceil_mode)
        """
        native = self._torch_native("Max", site, dilation=Unless(self.dilation, 1))
        return native or self._torch_padded(padded, site)

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        return self._following_size("max", site, fields)

    def _onnx_pool(self, site: OnnxSite) -> str:
        if self._is_dilated:  # OpenCV 4 ignores a pool's `dilations`.
            windows = self.geometry.windows(site.shape)
            ceiled = [(w.before, _padding_after(w)) for w in windows]
            padding = ceiled if windows[0].ceil else onnx_padding(site, self.geometry)
            x = onnx_pad(site, site.x, padding, fill=-inf)
            return site.reduce("Max", self._onnx_windows(site, x), [site.rank + 1], keep=False)
        if (pads := self._onnx_pads(site)) and fits_pads(pads):
            return self._onnx_node("MaxPool", site, site.x, pads=pads)
        padding = _pairs(pads) if pads else onnx_padding(site, self.geometry)
        x = onnx_pad(site, site.x, padding, fill=-inf)
        return self._onnx_node("MaxPool", site, x)


class AvgPool(Pool):
    """The mean of each window."""

    keyword = "avgpool"
    roundings = ("ceil", "floor")
    value_rule = "averages"

    count_pad: bool | None = Field(
        default=None,
        description="Count the padding in the mean; by default true, and false with `same`.",
    )

    def model_post_init(self, context: object) -> None:
        if self._is_dilated and self.round == "ceil":
            message = "a dilated `avgpool` can't round up; pad it instead"
            raise Fault("bad-value", message, field="round", remedies=[{"round": "floor"}])

    def takes_overhang(self, window: Window, rank: int) -> bool:
        return window.ceil and rank < 3 and window.out > 0  # PyTorch's `avg_pool3d` refuses it.

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"count_pad": self.counts_padding}

    def averaged_axes(self, x: Shape) -> tuple[int, ...]:
        windows = enumerate(self.geometry.windows(x), 1)
        return tuple(a for a, w in windows if w.kernel == w.size and not (w.before or w.after))

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        return self._following_size("avg", site, fields)

    @property
    def counts_padding(self) -> bool:
        return self.padding != "same" if self.count_pad is None else self.count_pad

    def to_torch(self, site: TorchSite) -> Module:
        counting = """
            class PaddedAvgPool{n}d(PaddedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    x = F.pad(x, pad)
                    return F.avg_pool{n}d(x, self.kernel_size, self.stride, 0, self.ceil_mode)
        """
        ignoring = """
            class InnerAvgPool{n}d(PaddedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    window = self.kernel_size, self.stride, 0, self.ceil_mode
                    inside = F.avg_pool{n}d(F.pad(torch.ones_like(x[:1, :1]), pad), *window)
                    return F.avg_pool{n}d(F.pad(x, pad), *window) / inside.clamp_min(1e-6)
        """
        if self._is_dilated:
            inside = " / self.windows(F.pad(torch.ones_like(x[:1, :1]), pad)).mean(-1)"
            dilated = f"""
                class DilatedAvgPool(WindowedPool):
                    def pool(self, x: Tensor, pad: tuple) -> Tensor:
                        windows = self.windows(F.pad(x, pad))
                        return windows.mean(-1){"" if self.counts_padding else inside}
            """
            return self._torch_padded(dilated, site)
        windows = self.geometry.windows(site.inputs[0])
        # avg_pool3d refuses an input smaller than its kernel, however it is padded.
        if (site.rank < 3 or not any(w.before for w in windows)) and (
            native := self._torch_native(
                "Avg", site, count_include_pad=Unless(self.counts_padding, True)
            )
        ):
            return native
        return self._torch_padded(counting if self.counts_padding else ignoring, site)

    def _onnx_dilated(self, site: OnnxSite) -> str:
        def means(x: str) -> str:
            windows = self._onnx_windows(site, onnx_pad(site, x, padding))
            return site.reduce("Mean", windows, [site.rank + 1], keep=False)

        padding = onnx_padding(site, self.geometry)
        if self.counts_padding:
            return means(site.x)
        return site.op("Div", means(site.x), means(_ones_like_a_channel(site)))

    def _onnx_pool(self, site: OnnxSite) -> str:
        if self._is_dilated:
            return self._onnx_dilated(site)
        windows, pads = self.geometry.windows(site.shape), self._onnx_pads(site)
        counted = self.counts_padding and any(w.before or w.after for w in windows)
        if pads and not counted and fits_pads(pads):
            return self._onnx_node("AveragePool", site, site.x, pads=pads, count_include_pad=0)
        padding = onnx_padding(site, self.geometry)
        if self.counts_padding and not windows[0].ceil:
            # OpenCV 4 counts a pool's own padding only in files that PyTorch wrote.
            x = onnx_pad(site, site.x, padding, fill=0.0)
            return self._onnx_node("AveragePool", site, x, count_include_pad=1)
        # The divisor differs from window to window: pool a mask of what counts.
        mask = _ones_like_a_channel(site)
        if not pads:
            x, mask = onnx_pad(site, site.x, padding), onnx_pad(site, mask, padding)
        else:
            reach = _pairs(pads)
            inside = [
                (w.before, min(w.after, end)) for w, (_, end) in zip(windows, reach, strict=True)
            ]
            beyond = [(0, end - kept) for (_, end), (_, kept) in zip(reach, inside, strict=True)]
            x = onnx_pad(site, site.x, reach)
            mask = onnx_pad(site, onnx_pad(site, mask, inside, fill=1 if counted else -0.0), beyond)
        return site.op("Div", *(self._onnx_node("AveragePool", site, each) for each in (x, mask)))


def _ones_like_a_channel(site: OnnxSite) -> str:
    return site.op("Expand", site.number(1), site.op("Shape", site.slice(site.x, 0, 0, 1)))


class MedianPool(Pool):
    """The median of each window, padded with zeros; of an even count, the middle two's mean."""

    keyword = "medianpool"
    size_fields = ()
    value_rule = "selects"

    round: Rounding = "auto"

    def to_torch(self, site: TorchSite) -> Module:
        median = """
            class MedianPool(WindowedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    ranked = self.windows(F.pad(x, pad)).sort().values
                    count = math.prod(self.kernel_size)
                    return (ranked[..., (count - 1) // 2] + ranked[..., count // 2]) / 2
        """
        return self._torch_padded(median, site)

    def _onnx_pool(self, site: OnnxSite) -> str:
        windows, last = self.geometry.windows(site.shape), site.rank + 1
        x = self._onnx_windows(site, onnx_pad(site, site.x, onnx_padding(site, self.geometry)))
        count = prod(window.kernel for window in windows)
        upper_half, _ = site.multi_op("TopK", 2, x, site.ints([count // 2 + 1]), axis=last + 1)
        middle = site.slice(upper_half, last, (count - 1) // 2, END)
        return site.reduce("Mean", middle, [last], keep=False)
