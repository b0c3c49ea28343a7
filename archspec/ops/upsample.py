"""The `upsample` layer."""

from array import array
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Annotated, Any, Literal

from pydantic import Field

from archspec.ops.base import Reach
from archspec.ops.fields import Expects, Positive
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import Extent, OnnxSite, Size
from archspec.ops.resample import (
    Coordinates,
    Filter,
    NearestRounding,
    onnx_filtered,
    onnx_nearest,
    onnx_positions,
    torch_resampler,
)
from archspec.ops.resize import TWO_INPUTS, Resizing
from archspec.ops.shapes import Fault, Shape, axis_names, per_axis, show, spatial_rank
from archspec.ops.torch_site import ForwardBody, Helper, Module, TorchSite, Unless, function_module

_SMALL_MAP = 128
"""Up to this height plus width, PyTorch's nearest neighbour on the CPU copies an axis whose size
stays, and repeats one whose size doubles, whatever the scale."""

_CONTIGUOUS_UPSAMPLE = Helper('''
    class FractionalUpsample(nn.Upsample):
        """Fixes the memory format, on which PyTorch's nearest neighbours can depend."""

        def forward(self, x: Tensor) -> Tensor:
            return F.interpolate(x.contiguous(), scale_factor=self.scale_factor)
''')
_FLAGS = "align_corners", "antialias"
_ONNX_ROUNDINGS = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}


class Upsample(Resizing):
    """Resizes by a factor, to a size or to another layer's size, as `F.interpolate` does.

    With `coordinates` it follows ONNX's `Resize` instead.
    """

    keyword = "upsample"
    main_field = "scale"
    exclusive = ("scale", "size", "like")
    value_rule = "averages"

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
    antialias: bool = Field(
        default=False, description="Widen the filter when shrinking an image, as Pillow does."
    )
    coordinates: Coordinates | None = Field(
        default=None, description="Where outputs lie in the input, by ONNX's name for the rule."
    )
    rounding: NearestRounding = Field(
        default="floor", description="With `coordinates`, which neighbour is the `nearest`."
    )

    def model_post_init(self, context: object) -> None:
        super().model_post_init(context)
        chosen = [f for f in ("align_corners", "antialias", "coordinates") if getattr(self, f)]
        if len(chosen) > 1:
            message = f"give `{chosen[0]}` or `{chosen[1]}`, not both"
            raise Fault("bad-value", message, field=chosen[1])
        if chosen and not self.coordinates and self.mode == "nearest":
            message = f"`{chosen[0]}` needs `mode: linear` or `mode: bicubic`"
            raise Fault("bad-value", message, field=chosen[0], remedies=[{"mode": "linear"}])
        if self.rounding != "floor" and not (self.coordinates and self.mode == "nearest"):
            message = "`rounding` needs `coordinates` and `mode: nearest`"
            raise Fault("bad-value", message, field="rounding")

    @property
    def _filter(self) -> Filter:
        if self.mode == "nearest":
            return "nearest"
        return "cubic" if self.mode == "bicubic" else "linear"

    @property
    def _coordinates(self) -> Coordinates:
        if self.coordinates or self.align_corners:
            return self.coordinates or "align_corners"
        return "asymmetric" if self.mode == "nearest" else "half_pixel"

    def scales(self, rank: int) -> tuple[float, ...]:
        """The factor for each axis, or none when the size is given."""
        return () if self.scale is None else per_axis(self.scale, rank, "scale")

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        scales = self.scales(spatial_rank(x))
        if self.mode == "bicubic" and len(x) != 3:
            message = f"`bicubic` needs a height and a width alone, but the input is {show(x)}"
            raise Fault("bad-value", message, field="mode", remedies=[{"mode": "linear"}])
        if self.antialias and len(x) != 3:
            message = f"`antialias` needs a height and a width alone, but the input is {show(x)}"
            raise Fault("bad-value", message, field="antialias")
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
        if self._coordinates == "align_corners":
            step = Fraction(size - 1, max(out - 1, 1))
        elif self.scale is not None:
            step = self.strides(len(inputs[0]) - 1)[axis - 1]
        if "half_pixel" in self._coordinates:
            offset = (step - 1) / 2
        support = (2 if self.mode == "bicubic" else 1) * (
            step if self.antialias and step > 1 else 1
        )

        def reads(position: int) -> range:
            at = position * step + offset
            if self.mode == "nearest" or (at.denominator == 1 and not self.antialias):
                return range(floor(at), floor(at) + 1)
            return range(floor(at - support) + 1, ceil(at + support))

        return Reach(reads, step.numerator, step.denominator)

    def strides(self, rank: int) -> tuple[Fraction, ...]:
        return tuple(1 / Fraction(str(scale)) for scale in self.scales(rank) or (1,) * rank)

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"scale": self.scales(len(x) - 1), "mode": self._filter}

    def formulas(self, *inputs: Shape) -> list[str]:
        x, out = inputs[0], self.output_shape(*inputs)
        axes = list(zip(axis_names(x), x, out, strict=True))[1:]
        if self.scale is None:
            source = f", that of `{self.like}`" if self.like else ""
            return [f"{axis}: input {old} → size {new}{source}" for axis, old, new in axes]
        formulas = []
        for (axis, old, new), scale in zip(axes, self.scales(len(axes)), strict=True):
            rounding = "" if old * scale == new else f" → {new}"
            formulas.append(f"{axis}: input {old} · scale {scale:g} = {old * scale:g}{rounding}")
        return formulas

    def summary(self, x: Shape) -> str:
        scales = dict.fromkeys(f"{scale:g}" for scale in self.scales(len(x) - 1))
        size = "×" + ",".join(scales) if scales else super().summary(x)
        return size if self.mode == "nearest" else f"{size} {self.mode}"

    # PyTorch

    def _torch_mode(self, rank: int) -> str:
        linear = ("linear", "bilinear", "trilinear")[rank - 1]
        return linear if self._filter == "linear" else self.mode

    def to_torch(self, site: TorchSite) -> Module:
        scales = self.scales(site.rank)
        if self.like:
            formula = self.torch_formula(site, {"size": site.sizes("like", 1)})
            return Module(function_module("UpsampleLike", formula, takes=TWO_INPUTS))
        if self.coordinates or self.antialias:
            field = "scale" if scales else "size"
            formula = self.torch_formula(site, {field: f"self.{field}"})
            helper = function_module("Resize", formula, f"{field}: tuple")
            return Module(helper, {field: scales or self.target(site.inputs)})
        if self.mode == "nearest" and any(scale > 1 and scale % 1 for scale in scales):
            return Module(_CONTIGUOUS_UPSAMPLE, scale_factor=self.scale)
        return Module(
            "nn.Upsample",
            size=Unless(self.size, None),
            scale_factor=Unless(self.scale, None),
            mode=Unless(self._torch_mode(site.rank), "nearest"),
            align_corners=Unless(self.align_corners or None, None),
        )

    def torch_formula(self, site: TorchSite, fields: Mapping[str, str]) -> ForwardBody:
        size, scale = fields.get("size"), fields.get("scale")
        if not self.coordinates:
            options = [f"size={size}" if size else f"scale_factor={scale}"]
            if self.mode != "nearest":
                options.append(f'mode="{self._torch_mode(site.rank)}"')
            options += [f"{flag}=True" for flag in _FLAGS if getattr(self, flag)]
            if self.antialias:  # PyTorch's kernel for the CPU needs float32 at least.
                wide = "wide = x * x.new_ones(1, dtype=torch.float32)"
                return ForwardBody(
                    f"{wide}\nreturn F.interpolate(wide, {', '.join(options)}).to(x.dtype)"
                )
            return ForwardBody(f"return F.interpolate(x, {', '.join(options)})")
        resample = torch_resampler(self._filter, self.coordinates, self.rounding)
        lines = [f"sizes = {size}" if size else f"scales = {scale}"]
        lines += [f"for dim in range(2, {site.rank + 2}):"]
        if size:
            lines += ["    target, scale = sizes[dim - 2], sizes[dim - 2] / x.shape[dim]"]
        else:
            lines += [
                "    scale = scales[dim - 2]",
                "    target = math.floor(x.shape[dim] * scale)",
            ]
        lines += [f"    x = {resample.name}(x, dim, target, scale)", "return x"]
        return ForwardBody("\n".join(lines), (resample,))

    # ONNX

    def to_onnx(self, site: OnnxSite) -> str:
        scales = self.scales(site.rank)
        if not any(map(any, site.free)):
            ratios = [out / size for size, out in zip(site.shape[1:], site.out[1:], strict=True)]
            if all(ratio.is_integer() for ratio in ratios) and scales in ((), tuple(ratios)):
                scales = tuple(ratios)
        if not self._resize_agrees(site, scales):
            return self._onnx_by_taps(site)
        attributes: dict[str, str] = {
            "mode": self._filter,
            "coordinate_transformation_mode": self._coordinates,
        }
        if self.mode == "nearest":
            attributes["nearest_mode"] = _ONNX_ROUNDINGS.get(self.rounding, self.rounding)
        if scales:
            factors = site.constant([1, 1, *scales], (site.rank + 2,), "float32")
            return site.op("Resize", site.x, "", factors, **attributes)
        leading = site.op("Slice", site.op("Shape", site.x), site.ints([0]), site.ints([2]))
        sizes = site.op("Concat", leading, site.ints(self._onnx_target(site)), axis=0)
        return site.op("Resize", site.x, "", "", sizes, **attributes)

    def _resize_agrees(self, site: OnnxSite, scales: Sequence[float]) -> bool:
        """Whether ONNX's `Resize` gives the same size and values, at every size that can come."""
        if self.antialias or self.coordinates == "half_pixel_symmetric":  # Few runtimes have them.
            return False
        if self.mode == "nearest":
            is_plain = self._coordinates == "asymmetric" and self.rounding == "floor"
            exact = map(_divides_exactly if is_plain else _is_power_of_two, scales)
            return bool(scales) and all(exact) and self._coordinates != "align_corners"
        shrinks = any(new < old for old, new in zip(site.shape, site.out, strict=True))
        if self.mode == "bicubic" and (shrinks or (not scales and any(map(any, site.free)))):
            return False  # Between transposes, ONNX Runtime picks a kernel that can't shrink.
        for axis, scale in enumerate(scales, 1):
            size, single = site.shape[axis], _float32(scale)  # ONNX works sizes out in float32.
            # Where the size is rounded, OpenCV 4 steps by the ratio of the sizes, not the scale.
            if site.free[0][axis]:
                agrees = float(scale).is_integer()
            else:
                sizes = {size * scale, floor(single * size), floor(_float32(single * size))}
                agrees = len(sizes) == 1 and (scale == 1 or size not in sizes)
            if not agrees:
                return False
        return True

    def _onnx_by_taps(self, site: OnnxSite) -> str:
        x, sizes, scales = site.x, site.extents(), self.scales(site.rank)
        targets = [*map(_scaled, sizes, scales)] if scales else self._onnx_target(site)
        for axis, (size, target) in enumerate(zip(sizes, targets, strict=True)):
            old, new = Floats.of(site, size), Floats.of(site, target)
            scale = Floats.of(site, scales[axis]) if scales else new / old
            if self.mode == "nearest" and not self.coordinates:
                # PyTorch multiplies by the step where ONNX divides by the scale.
                step = Floats.of(site, 1 / scales[axis]) if scales else old / new
                if site.rank == 2:
                    step = _nearest_step(step, old, new, Floats.of(site, targets[0] + targets[1]))
                at = Floats.count_to(site, target) * step
            else:
                if scales and not self.coordinates and (self.antialias or self._filter == "linear"):
                    scale = new.where_equal(old, 1, scale)  # PyTorch copies.
                at = onnx_positions(site, self._coordinates, size, target, scale)
            if self.mode == "nearest":
                x = onnx_nearest(site, x, axis + 2, size, at, self.rounding)
            else:
                dims, widening = (axis + 2, site.rank - axis - 1), scale if self.antialias else None
                x = onnx_filtered(site, x, dims, size, at, self._filter, widening)
        return x


def _nearest_step(step: Floats, old: Floats, new: Floats, height_plus_width: Floats) -> Floats:
    short_cut = new.where_equal(old, 1, new.where_equal(old * 2, 0.5, step))
    return height_plus_width.where_less(_SMALL_MAP + 1, short_cut, step)


def _scaled(size: Extent, scale: float) -> Extent:
    return size.scaled(scale) if isinstance(size, Size) else floor(size * scale)


def _float32(value: float) -> float:
    return array("f", [value])[0]


def _is_power_of_two(scale: float) -> bool:
    return float(scale).is_integer() and int(scale).bit_count() == 1


def _divides_exactly(scale: float) -> bool:
    """PyTorch multiplies by `1 / scale` where ONNX divides: they agree unless that rounds down."""
    return float(scale).is_integer() and _float32(1 / scale) >= 1 / scale
