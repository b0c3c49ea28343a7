"""Positions as values: coordinate grids, and sinusoids of positions or of any number."""

from collections.abc import Sequence
from math import log
from typing import Literal

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.fields import Count, NonNegative, Positive
from archspec.ops.functions import TO_FLOAT
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import FLOAT32, OnnxSite
from archspec.ops.shapes import Fault, Free, Shape, replaced, require_divisible, show, spatial_rank
from archspec.ops.torch_site import ForwardBody, Helper, Module, TorchSite, function_module


class Grid(Op):
    """The coordinates of each of its input's positions: one channel an axis, x before y."""

    keyword = "grid"

    offset: float = Field(default=0, description="Added to each index; 0.5 gives the centres.")
    normalize: bool = Field(default=False, description="Run from −1 to 1, as in CoordConv.")

    def model_post_init(self, context: object) -> None:
        if self.offset and self.normalize:
            raise Fault("bad-value", "give `offset` or `normalize`, not both", field="offset")

    @property
    def takes_any_channels(self) -> bool:
        return True

    def output_shape(self, *inputs: Shape) -> Shape:
        return spatial_rank(inputs[0]), *inputs[0][1:]

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return False, *free[0][1:]

    def to_torch(self, site: TorchSite) -> Module:
        axis = "torch.arange(x.shape[dim], device=x.device) + self.offset"
        fields = {"offset": self.offset}
        if self.normalize:
            axis, fields = "torch.linspace(-1, 1, x.shape[dim], device=x.device)", {}
        body = f"""
            axes = [{axis} for dim in range(2, {site.rank + 2})]
            grids = torch.meshgrid(axes, indexing="ij")
            grid = torch.stack([grids[axis] for axis in reversed(range({site.rank}))]).to(x.dtype)
            return grid.expand(x.shape[0]{", -1" * (site.rank + 1)})
        """
        typed = [f"{field}: float" for field in fields]
        return Module(function_module(f"Grid{site.rank}d", body, *typed), fields)

    def to_onnx(self, site: OnnxSite) -> str:
        sizes, planes = site.extents(), []
        shape = site.ints([site.batch(), 1, *sizes])
        for axis, size in enumerate(sizes):
            at = Floats.count_to(site, size) + self.offset
            if self.normalize:
                at = at * 2 / Floats.of(site, size - 1).apply("Max", 1) - 1
            along = at.reshaped(replaced((1,) * (site.rank + 2), axis + 2, -1))
            planes.append(site.op("Expand", along.as_real(), shape))
        return site.op("Concat", *reversed(planes), axis=1)


_JOINED = {
    "interleaved": "torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)",
    "sin_cos": "torch.cat([angles.sin(), angles.cos()], -1)",
    "cos_sin": "torch.cat([angles.cos(), angles.sin()], -1)",
}


class Sinusoids(Op):
    """Sines and cosines of `t / base^(i / (n − shift))`, for `n` values of `i` from 0."""

    family = "embedding"

    base: Positive = Field(default=10000, description="The longest period, over 2π.")
    order: Literal["interleaved", "sin_cos", "cos_sin"] = Field(
        default="interleaved", description="Sines and cosines in turn, or one kind after the other."
    )
    shift: NonNegative = Field(
        default=0, lt=2, description="With 1, as in DDPM, the last frequency is exactly `1 / base`."
    )

    def _decay(self, width: int) -> float:
        """The logarithm of the ratio between neighbouring frequencies."""
        return -log(self.base) / max(width // 2 - self.shift, 1)

    def _torch_sinusoids(self) -> Helper:
        return Helper(f"""
            def {self.order}_sinusoids(at: Tensor, width: int, decay: float) -> Tensor:
                steps = torch.arange(width // 2, device=at.device)
                angles = at[:, None] * torch.exp(steps * decay)
                return {_JOINED[self.order]}
        """)

    def _onnx_sinusoids(self, site: OnnxSite, at: Floats, width: int) -> Floats:
        frequencies = (Floats.count_to(site, width // 2) * self._decay(width)).apply("Exp")
        angles = at.reshaped((-1, 1)) * frequencies
        parts = [angles.apply("Sin"), angles.apply("Cos")][:: -1 if self.order == "cos_sin" else 1]
        if self.order == "interleaved":
            parts = [part.reshaped((0, -1, 1)) for part in parts]
        return Floats(site, site.op("Concat", *(p.value for p in parts), axis=-1)).reshaped(
            (0, width)
        )


class Sinusoidal(Sinusoids):
    """One number a sample, such as a diffusion timestep, as sines and cosines of it.

    The angles are `t / base^(i / (out/2 − shift))`, for `i` from 0.
    """

    keyword = "sinusoidal"
    main_field = "out"
    dtypes = ("float", "int")
    takes_scalars = True

    out: Count = Field(description="The number of features.")

    def output_shape(self, *inputs: Shape) -> Shape:
        if inputs[0] not in ((), (1,)):
            message = f"it takes one number a sample but receives {show(inputs[0])}"
            advice = "; for the positions of a sequence there is `sinusoidal_position`"
            raise Fault("shape-mismatch", message + advice)
        require_divisible(self.out, 2, "features", "a pair of sine and cosine")
        return (self.out,)

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,)

    def to_torch(self, site: TorchSite) -> Module:
        sinusoids = self._torch_sinusoids()
        source = f"""
            class Sinusoidal(ToFloat):
                def __init__(self, width: int, decay: float) -> None:
                    super().__init__()
                    self.width, self.decay = width, decay

                def forward(self, x: Tensor) -> Tensor:
                    return super().forward({sinusoids.name}(x.flatten(), self.width, self.decay))
        """
        helper = Helper(source, (TO_FLOAT, sinusoids))
        return Module(helper, {"width": self.out}, decay=self._decay(self.out))

    def to_onnx(self, site: OnnxSite) -> str:
        at = Floats(site, site.cast(site.x, FLOAT32))
        return self._onnx_sinusoids(site, at, self.out).as_real()


class SinusoidalPosition(Sinusoids):
    """Adds `sinusoidal` of each position, from 0. The axes of a map share the channels in order."""

    keyword = "sinusoidal_position"
    storage = "channels_last"

    def output_shape(self, *inputs: Shape) -> Shape:
        pairs = 2 * spatial_rank(inputs[0])
        by = f"{pairs}, a sine and a cosine for each axis,"
        require_divisible(inputs[0][0], pairs, "channels", by)
        return inputs[0]

    def to_torch(self, site: TorchSite) -> Module:
        sinusoids, width = self._torch_sinusoids(), site.channels // site.rank
        at = "torch.arange(x.shape[{}], device=x.device)"
        body = f"return x + {sinusoids.name}({at.format(1)}, self.width, self.decay).to(x.dtype)"
        if site.rank > 1:
            body = f"""
                axes = [{at.format("dim")} for dim in range(1, {site.rank + 1})]
                grids = torch.meshgrid(axes, indexing="ij")
                tables = [
                    {sinusoids.name}(grids[axis].flatten(), self.width, self.decay)
                    for axis in range({site.rank})
                ]
                return x + torch.cat(tables, 1).view(x.shape[1:]).to(x.dtype)
            """
        fields = "width: int", "decay: float"
        helper = function_module("SinusoidalPosition", ForwardBody(body, (sinusoids,)), *fields)
        return Module(helper, {"width": width}, decay=self._decay(width))

    def to_onnx(self, site: OnnxSite) -> str:
        sizes, width, tables = site.extents(), site.shape[0] // site.rank, []
        for axis, size in enumerate(sizes):
            table = self._onnx_sinusoids(site, Floats.count_to(site, size), width)
            along = table.reshaped((*replaced((1,) * site.rank, axis, -1), width))
            tables.append(site.op("Expand", along.as_real(), site.ints([*sizes, width])))
        return site.op("Add", site.x, site.op("Concat", *tables, axis=-1))
