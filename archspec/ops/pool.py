"""Pools that slide a window."""

from math import inf, prod
from typing import Literal

from pydantic import Field

from archspec.ops.fields import PerAxis
from archspec.ops.onnx_site import END, OnnxSite
from archspec.ops.padding import SAME_PADDING, onnx_order, onnx_pad, onnx_padding, torch_order
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless
from archspec.ops.window import (
    Geometry,
    Kernel,
    Padding,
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
        ) -> None:
            super().__init__()
            self.kernel_size = kernel_size
            self.stride = stride
            self.pad = pad
            self.ceil_mode = ceil_mode

        def forward(self, x: Tensor) -> Tensor:
            pad = self.pad
            if pad == "same":
                pad = same_padding(x, self.kernel_size, self.stride)
            out = self.pool(x, pad)
            if self.ceil_mode:  # The last window must start before the trailing padding.
                for axis, stride in enumerate(self.stride):
                    starts = (x.shape[axis + 2] + pad[-2 * axis - 2] - 1) // stride + 1
                    out = out[(slice(None),) * (axis + 2) + (slice(starts),)]
            return out
    ''',
    needs=(SAME_PADDING,),
)


class Pool(Sliding):
    family = "pool"
    allocates = True
    main_field = "kernel"

    kernel: Kernel
    stride: PerAxis | None = Field(
        default=None, description="The step between windows; by default the kernel."
    )
    padding: Padding = 0
    round: Rounding | Literal["ceil"] = Field(
        default="auto", description="What to do when the windows don't tile the input."
    )

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.kernel, self.stride or self.kernel, 1, self.padding, self.round)

    def objection(self, window: Window) -> str | None:
        if max(window.before, window.overhang) >= window.kernel:
            return (
                f"a window of {window.kernel} would hold only padding "
                f"({window.before} before and {window.after} after)"
            )
        return None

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
            Helper(source, (_PADDED_POOL,)).of_rank(site.rank),
            {"kernel_size": tuple(window.kernel for window in windows)},
            stride=tuple(window.stride for window in windows),
            pad="same" if self.padding == "same" else torch_order(padding_of(windows)),
            ceil_mode=Unless(windows[0].ceil, False),
        )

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
            [
                (w.before, min(w.after + (w.stride - 1) * w.ceil, w.kernel - 1))
                for w in self.geometry.windows(site.shape)
            ]
        )


class MaxPool(Pool):
    """The largest value in each window. Padding is ignored."""

    keyword = "maxpool"
    roundings = ("ceil", "floor")

    def to_torch(self, site: TorchSite) -> Module:
        padded = """
            class PaddedMaxPool{n}d(PaddedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    x = F.pad(x, pad, value=-math.inf)
                    return F.max_pool{n}d(x, self.kernel_size, self.stride, 0, 1, self.ceil_mode)
        """
        return self._torch_native("Max", site) or self._torch_padded(padded, site)

    def to_onnx(self, site: OnnxSite) -> str:
        if pads := self._onnx_pads(site):
            return self._onnx_node("MaxPool", site, site.x, pads=pads)
        x = onnx_pad(site, site.x, onnx_padding(site, self.geometry), fill=-inf)
        return self._onnx_node("MaxPool", site, x)


class AvgPool(Pool):
    """The mean of each window."""

    keyword = "avgpool"
    roundings = ("ceil", "floor")

    count_pad: bool | None = Field(
        default=None,
        description="Count the padding in the mean; by default true, and false with `same`.",
    )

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
        windows = self.geometry.windows(site.inputs[0])
        # avg_pool3d refuses an input smaller than its kernel, however it is padded.
        if (site.rank < 3 or not any(w.before for w in windows)) and (
            native := self._torch_native(
                "Avg", site, count_include_pad=Unless(self.counts_padding, True)
            )
        ):
            return native
        return self._torch_padded(counting if self.counts_padding else ignoring, site)

    def to_onnx(self, site: OnnxSite) -> str:
        windows, pads = self.geometry.windows(site.shape), self._onnx_pads(site)
        counted = self.counts_padding and any(w.before or w.after for w in windows)
        if pads and not (counted and windows[0].ceil):
            return self._onnx_node(
                "AveragePool", site, site.x, pads=pads, count_include_pad=int(counted)
            )
        padding = onnx_padding(site, self.geometry)
        if not pads and self.counts_padding:
            return self._onnx_node("AveragePool", site, onnx_pad(site, site.x, padding))
        # The divisor differs from window to window: pool a mask of what counts.
        first = site.slice(site.x, 0, 0, 1)
        mask = site.op("Expand", site.number(1), site.op("Shape", first))
        if not pads:
            x, mask = onnx_pad(site, site.x, padding), onnx_pad(site, mask, padding)
        else:
            reach = list(zip(pads[: site.rank], pads[site.rank :], strict=True))
            inside = [
                (w.before, min(w.after, end)) for w, (_, end) in zip(windows, reach, strict=True)
            ]
            beyond = [(0, end - kept) for (_, end), (_, kept) in zip(reach, inside, strict=True)]
            x = onnx_pad(site, site.x, reach)
            mask = onnx_pad(site, onnx_pad(site, mask, inside, fill=1), beyond)
        return site.op("Div", *(self._onnx_node("AveragePool", site, each) for each in (x, mask)))


class MedianPool(Pool):
    """The median of each window, padded with zeros; of an even count, the middle two's mean."""

    keyword = "medianpool"

    round: Rounding = "auto"

    def to_torch(self, site: TorchSite) -> Module:
        median = """
            class MedianPool{n}d(PaddedPool):
                def pool(self, x: Tensor, pad: tuple) -> Tensor:
                    x = F.pad(x, pad)
                    for axis, size in enumerate(self.kernel_size):
                        x = x.unfold(axis + 2, size, self.stride[axis])
                    ranked = x.flatten(-{n}).sort().values
                    count = math.prod(self.kernel_size)
                    return (ranked[..., (count - 1) // 2] + ranked[..., count // 2]) / 2
        """
        return self._torch_padded(median, site)

    def to_onnx(self, site: OnnxSite) -> str:
        windows, last = self.geometry.windows(site.shape), site.rank + 1
        x = onnx_pad(site, site.x, onnx_padding(site, self.geometry))
        x = site.op("Unsqueeze", x, site.ints([last + 1]))
        for axis, w in enumerate(windows, 1):
            ends = [tap + 1 - w.kernel or END for tap in range(w.kernel)]
            taps = [site.slice(x, axis, tap, end, w.stride) for tap, end in enumerate(ends)]
            x = site.op("Concat", *taps, axis=last + 1)
        count = prod(window.kernel for window in windows)
        upper_half, _ = site.multi_op("TopK", 2, x, site.ints([count // 2 + 1]), axis=last + 1)
        middle = site.slice(upper_half, last, (count - 1) // 2, END)
        return site.reduce("Mean", middle, [last], keep=False)
