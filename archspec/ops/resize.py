"""Layers that bring a value to a given size, or to another value's."""

from array import array
from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Annotated, Literal

from pydantic import Field

from archspec.ops.base import Op, Reach
from archspec.ops.fields import Expects, Like, PerAxis, Positive, either
from archspec.ops.onnx_site import FLOAT32, INT64, Extent, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, axis_names, per_axis, show, spatial_rank
from archspec.ops.torch_site import Module, TorchSite, Unless, function_module

_TWO_INPUTS = "x: Tensor, like: Tensor"


class Resizing(Op):
    """With `like`, the layer that it names is the second input, read only for its size."""

    family = "layout"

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

    def summary(self, x: Shape) -> str:
        return f"like {self.like}" if self.like else f"to {show(self.target([x]))}"

    def _onnx_target(self, site: OnnxSite) -> Sequence[Extent]:
        return site.extents(1) if self.like else site.out[1:]


class Crop(Resizing):
    """Keeps the centre. An odd excess loses its extra position at the end."""

    keyword = "crop"
    main_field = "size"
    exclusive = ("size", "like")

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

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            for dim in range(2, {n} + 2):
                size = SIZE
                x = x.narrow(dim, (x.shape[dim] - size) // 2, size)
            return x
        """.replace("{n} + 2", str(site.rank + 2))
        if self.like:
            body = body.replace("SIZE", "like.shape[dim]")
            return Module(function_module(f"CropLike{site.rank}d", body, takes=_TWO_INPUTS))
        body = body.replace("SIZE", "self.size[dim - 2]")
        helper = function_module(f"CenterCrop{site.rank}d", body, "size: tuple")
        return Module(helper, {"size": self.target(site.inputs)})

    def to_onnx(self, site: OnnxSite) -> str:
        kept = self._onnx_target(site)
        starts = [(size - part) // 2 for size, part in zip(site.extents(), kept, strict=True)]
        ends = [start + part for start, part in zip(starts, kept, strict=True)]
        axes = range(2, site.rank + 2)
        return site.op("Slice", site.x, site.ints(starts), site.ints(ends), site.ints(axes))


class Upsample(Resizing):
    """Resizes by a factor, to a size or to another layer's size, as `F.interpolate` does."""

    keyword = "upsample"
    main_field = "scale"
    exclusive = ("scale", "size", "like")

    scale: Annotated[
        Positive | tuple[Positive, ...] | None,
        Expects("a number above 0, or a list with one per axis"),
    ] = Field(default=None, description="The factor; the size is rounded down.")
    mode: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = Field(
        default="nearest", description="How values are interpolated."
    )
    align_corners: bool = Field(
        default=False, description="Keep the corner positions' centres in place."
    )

    def model_post_init(self, context: object) -> None:
        super().model_post_init(context)
        if self.align_corners and self.mode == "nearest":
            message = "`align_corners` needs `mode: linear` or `mode: bicubic`"
            raise Fault("bad-value", message, field="align_corners", remedies=[{"mode": "linear"}])

    def scales(self, rank: int) -> tuple[float, ...]:
        """The factor for each axis, or none when the size is given."""
        return () if self.scale is None else per_axis(self.scale, rank, "scale")

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        scales = self.scales(spatial_rank(x))
        if self.mode == "bicubic" and len(x) != 3:
            message = f"`bicubic` needs a height and a width alone, but the input is {show(x)}"
            raise Fault("bad-value", message, field="mode", remedies=[{"mode": "linear"}])
        if not scales:
            return x[0], *self.target(inputs)
        sizes = [floor(size * scale) for size, scale in zip(x[1:], scales, strict=True)]
        out = (x[0], *(max(size, 1) for size in sizes))
        if 0 in sizes:
            raise Fault("window-too-large", f"the scale leaves nothing of {show(x)}", nearest=out)
        return out

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach:
        size, out = inputs[0][axis], self.output_shape(*inputs)[axis]
        step, offset = Fraction(size, out), Fraction(0)
        if self.align_corners:
            step = Fraction(size - 1, max(out - 1, 1))
        elif self.scale is not None:
            step = self.strides(len(inputs[0]) - 1)[axis - 1]
        if self.mode != "nearest" and not self.align_corners:
            offset = (step - 1) / 2

        def reads(position: int) -> range:
            at = position * step + offset
            if self.mode == "nearest" or at.denominator == 1:
                return range(floor(at), floor(at) + 1)
            further = self.mode == "bicubic"
            return range(floor(at) - further, ceil(at) + further + 1)

        return Reach(reads, step.numerator, step.denominator)

    def strides(self, rank: int) -> tuple[Fraction, ...]:
        return tuple(1 / Fraction(str(scale)) for scale in self.scales(rank) or (1,) * rank)

    def summary(self, x: Shape) -> str:
        scales = dict.fromkeys(f"{scale:g}" for scale in self.scales(len(x) - 1))
        size = "×" + ",".join(scales) if scales else super().summary(x)
        return size if self.mode == "nearest" else f"{size} {self.mode}"

    def to_torch(self, site: TorchSite) -> Module:
        mode = self.mode
        if mode.endswith("linear"):
            mode = ("linear", "bilinear", "trilinear")[site.rank - 1]
        corners = self.align_corners or None
        if self.like:
            body = """
                size = like.shape[2:]
                return F.interpolate(x, size, mode=self.mode, align_corners=self.align_corners)
            """
            fields = "mode: str", "align_corners: bool | None"
            helper = function_module("UpsampleLike", body, *fields, takes=_TWO_INPUTS)
            return Module(helper, mode=mode, align_corners=corners)
        return Module(
            "nn.Upsample",
            size=Unless(self.size, None),
            scale_factor=Unless(self.scale, None),
            mode=Unless(mode, "nearest"),
            align_corners=Unless(corners, None),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        scales = self.scales(site.rank)
        if not any(axis for free in site.free for axis in free):
            ratios = [out / size for size, out in zip(site.shape[1:], site.out[1:], strict=True)]
            if all(ratio.is_integer() for ratio in ratios) and scales in ((), tuple(ratios)):
                scales = tuple(ratios)
        if self.mode == "nearest" and not (scales and all(map(_divides_exactly, scales))):
            return self._onnx_gather(site)
        coordinates = "align_corners" if self.align_corners else "half_pixel"
        attributes: dict[str, object] = {"mode": "cubic" if self.mode == "bicubic" else "linear"}
        if self.mode == "nearest":
            coordinates, attributes = "asymmetric", {"mode": "nearest", "nearest_mode": "floor"}
        attributes["coordinate_transformation_mode"] = coordinates
        if not scales:
            leading = site.op("Slice", site.op("Shape", site.x), site.ints([0]), site.ints([2]))
            sizes = site.op("Concat", leading, site.ints(self._onnx_target(site)), axis=0)
            return site.op("Resize", site.x, "", "", sizes, **attributes)
        self._check_sizes_agree(site, scales)
        factors = site.constant([1, 1, *scales], (site.rank + 2,), "float32")
        return site.op("Resize", site.x, "", factors, **attributes)

    @staticmethod
    def _check_sizes_agree(site: OnnxSite, scales: Sequence[float]) -> None:
        """ONNX works out the size in float32, and PyTorch in float64."""
        for axis, scale in enumerate(scales, 1):
            single = _float32(scale)
            if single != scale and (
                site.free[0][axis]
                or site.out[axis] != floor(single * site.shape[axis])
                or site.out[axis] != floor(_float32(single * site.shape[axis]))
            ):
                raise site.unsupported(
                    f"ONNX rounds a scale of {scale} to another size; give `size` or `like`"
                )

    def _onnx_gather(self, site: OnnxSite) -> str:
        """Nearest neighbours by PyTorch's float32 arithmetic, which `Resize` rounds otherwise."""

        def single(value: str) -> str:
            return site.op("Cast", value, to=FLOAT32)

        x, sizes, scales = site.x, site.extents(), self.scales(site.rank)
        targets = list(self._onnx_target(site))
        for axis, size in enumerate(sizes):
            if scales:
                if not isinstance(size, int):
                    self._check_sizes_agree(site, scales)
                    numerator, denominator = float(scales[axis]).as_integer_ratio()
                    targets[axis] = size * numerator // denominator
                step = site.constant([1 / scales[axis]], (), "float32")
            else:
                step = site.op("Div", single(site.ints([size])), single(site.ints([targets[axis]])))
            source = site.op("Mul", single(site.count_to(targets[axis])), step)
            index = site.op("Min", site.op("Cast", source, to=INT64), site.ints([size - 1]))
            x = site.op("Gather", x, index, axis=axis + 2)
        return x


def _float32(value: float) -> float:
    return array("f", [value])[0]


def _divides_exactly(scale: float) -> bool:
    """PyTorch multiplies by `1 / scale` where ONNX divides: they agree unless that rounds down."""
    return float(scale).is_integer() and _float32(1 / scale) >= 1 / scale
