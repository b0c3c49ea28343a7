"""Pools whose output size is fixed, whatever the input's."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.fields import PerAxis
from archspec.ops.onnx_site import Extent, OnnxSite, Size
from archspec.ops.shapes import Free, Shape, per_axis, spatial_rank
from archspec.ops.torch_site import ForwardBody, Module, TorchSite
from archspec.ops.types import Layout, Type


class FixedPool(Op):
    """A pool into a fixed number of bins."""

    family = "pool"
    channelwise = True

    @property
    def bins(self) -> int | tuple[int, ...]:
        return 1

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0][0], *per_axis(self.bins, spatial_rank(inputs[0]), "size")

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        """What is pooled whole is no longer a sequence, so a `linear` after it gives features."""
        return inputs[0].layout if max(out[1:]) > 1 else "channels_first"

    def averaged_axes(self, x: Shape) -> tuple[int, ...]:
        if self.bin_statistic != "Average":
            return ()
        return tuple(axis for axis, bins in enumerate(self.output_shape(x)) if axis and bins == 1)

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][:1] + (False,) * (len(free[0]) - 1)

    def to_torch(self, site: TorchSite) -> Module:
        kind = "Max" if self.bin_statistic == "Max" else "Avg"
        return Module(f"nn.Adaptive{kind}Pool{site.rank}d", {"output_size": self.bins})

    def to_onnx(self, site: OnnxSite) -> str:
        counts = per_axis(self.bins, site.rank, "size")
        follows_size = any(isinstance(count, Size) for count in counts)
        if set(counts) == {1}:
            return site.op(f"Global{self.bin_statistic}Pool", site.x)
        sizes = list(zip(site.shape[1:], site.out[1:], strict=True))
        if not (follows_size or any(site.free[0])) and all(
            size % bins == 0 for size, bins in sizes
        ):
            kernel = [size // bins for size, bins in sizes]
            return site.op(f"{self.bin_statistic}Pool", site.x, kernel_shape=kernel, strides=kernel)
        x = site.x
        for axis, count in enumerate(counts, 1):
            x = self._onnx_bins(site, x, axis, count)
        return x

    def _onnx_bins(self, site: OnnxSite, x: str, axis: int, bins: Extent) -> str:
        """Gather each bin's positions, the last repeated to a common width, and reduce them."""
        size = site.extent(axis)
        column = site.op("Unsqueeze", site.count_to(bins), site.ints([1]))

        def edges(first: int, round_up: Extent) -> str:
            index = site.op("Add", column, site.ints([first]))
            scaled = site.op("Add", site.op("Mul", index, site.ints([size])), site.ints([round_up]))
            return site.op("Div", scaled, site.ints([bins]))

        starts, ends = edges(0, 0), edges(1, bins - 1)
        positions = site.op("Add", starts, site.count_to(size // bins + 2))
        clamped = site.op("Min", positions, site.op("Sub", ends, site.ints([1])))
        x = site.op("Gather", x, clamped, axis=axis + 1)
        if self.bin_statistic == "Max":
            return site.reduce("Max", x, [axis + 1], keep=False)
        inside = site.op("Cast", site.op("Less", positions, ends), to=site.real)
        share = site.op("Div", inside, site.op("Cast", site.op("Sub", ends, starts), to=site.real))
        share = site.op("Reshape", share, site.ints([bins, -1] + [1] * (site.rank - axis)))
        return site.reduce("Sum", site.op("Mul", x, share), [axis + 1], keep=False)


class GlobalAvgPool(FixedPool):
    """The mean of each channel. Every spatial axis stays, at size 1."""

    keyword = "global_avgpool"
    bin_statistic = "Average"
    value_rule = "averages"


class GlobalMaxPool(FixedPool):
    """The largest value of each channel. Every spatial axis stays, at size 1."""

    keyword = "global_maxpool"
    bin_statistic = "Max"
    value_rule = "selects"


class AdaptivePool(FixedPool):
    """A pool whose bins a field gives."""

    main_field = "size"
    size_fields = ("size",)

    size: PerAxis = Field(description="The output size.")

    @property
    def bins(self) -> int | tuple[int, ...]:
        return self.size

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"size": self.output_shape(x)[1:]}

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        kind = "max" if self.bin_statistic == "Max" else "avg"
        return ForwardBody(f"return F.adaptive_{kind}_pool{site.rank}d(x, {fields['size']})")


class AdaptiveAvgPool(AdaptivePool):
    """The mean of each of `size` bins; bin `i` runs from `⌊i·W/size⌋` to `⌈(i+1)·W/size⌉`."""

    keyword = "adaptive_avgpool"
    bin_statistic = "Average"
    value_rule = "averages"


class AdaptiveMaxPool(AdaptivePool):
    """The largest value in each of `size` bins, which are those of `adaptive_avgpool`."""

    keyword = "adaptive_maxpool"
    bin_statistic = "Max"
    value_rule = "selects"
