"""Layers that read a map at positions which the network computes."""

from collections.abc import Sequence
from itertools import product as combinations
from math import prod
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from archspec.ops.base import Op
from archspec.ops.conv import Convolution
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import Extent, OnnxSite
from archspec.ops.padding import SAME_PADDING, onnx_padding
from archspec.ops.shapes import Fault, Free, Shape, per_axis, require_divisible, show, spatial_rank
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless, function_module
from archspec.ops.window import Geometry, Rounding, Sliding

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite

_CUBIC = -0.75
"""The slope of PyTorch's bicubic filter at a distance of 1."""


class GridSample(Op):
    """Reads a map at the points of a grid, as `F.grid_sample`. `from` gives the map and the grid.

    The grid has a channel for each axis, x before y, that runs from −1 to 1 over the map, as those
    of `grid: {normalize: true}` do with `align_corners`. The result has the grid's positions.
    """

    keyword = "grid_sample"
    main_field = "from"
    arity = (2, 2)

    mode: Literal["bilinear", "nearest", "bicubic"] = Field(
        default="bilinear", description="How values between positions are found."
    )
    pad_mode: Literal["zeros", "border", "reflection"] = Field(
        default="zeros", description="What lies outside the map."
    )
    align_corners: bool = Field(
        default=False, description="−1 and 1 are the centres of the end positions, not their edges."
    )

    def output_shape(self, *inputs: Shape) -> Shape:
        x, grid = inputs
        rank = spatial_rank(x)
        if rank == 1:
            message = f"it needs a map or a volume but receives a {show(x)} sequence"
            raise Fault("shape-mismatch", message)
        if self.mode == "bicubic" and rank > 2:
            raise Fault("bad-value", "`bicubic` is for maps in 2-D", field="mode")
        if len(grid) != len(x) or grid[0] != rank:
            message = (
                f"its second input is the grid, which needs {rank} channels and {rank} spatial "
                f"axes, but with the channels first it is {show(grid)}"
            )
            raise Fault("shape-mismatch", message, of_channels=True)
        return x[0], *grid[1:]

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def sized_by(self, inputs: Sequence[Shape]) -> int:
        return 1

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0][0], *free[1][1:]

    def summary(self, x: Shape) -> str:
        return self.mode

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        site.pin(site.inputs[1])
        return site.x

    def to_torch(self, site: TorchSite) -> Module:
        body = """
            points = grid.movedim(1, -1)
            return F.grid_sample(x, points, self.mode, self.pad_mode, self.align_corners)
        """
        fields = "mode: str", "pad_mode: str", "align_corners: bool"
        helper = function_module("GridSample", body, *fields, takes="x: Tensor, grid: Tensor")
        settings = {"mode": self.mode, "pad_mode": self.pad_mode}
        return Module(helper, settings, align_corners=self.align_corners)

    def to_onnx(self, site: OnnxSite) -> str:
        grid = site.transpose(site.widened(site.inputs[1]), [*range(1, site.rank + 1), 0])
        return self.onnx_sampled(site, site.x, site.shape[0], grid, site.extents(1))

    def onnx_sampled(
        self, site: OnnxSite, x: str, channels: int, grid: str, out: Sequence[Extent]
    ) -> str:
        """`x`, of the site's size, at a float32 grid of size `out` with the coordinates last.

        `GridSample` came with opset 16, and for volumes with 20. Where it is lacking, and for the
        cubic taps that ONNX Runtime pads in another way than PyTorch, each tap is gathered.
        """
        x, is_new = site.widened(x), site.opset >= 20
        has_operator = is_new or (site.opset >= 16 and site.rank == 2)
        if not has_operator or (self.mode == "bicubic" and self.pad_mode != "zeros"):
            values = self._gathered(site, x, channels, grid)
            return site.narrowed(site.reshape(values, [channels, *out]))
        values = site.op(
            "GridSample",
            x,
            grid,
            mode=self.mode.removeprefix("bi") if is_new else self.mode,
            padding_mode=self.pad_mode,
            align_corners=int(self.align_corners),
        )
        return site.narrowed(values)

    def _gathered(self, site: OnnxSite, x: str, channels: int, grid: str) -> str:
        """The weighted sum of each point's taps, as batch × channels × points."""
        rank, sizes = site.rank, [Floats.of(site, size) for size in site.extents()]
        points = site.transpose(site.reshape(grid, [-1, rank]), [1, 0])
        coordinates = site.multi_op("Split", rank, points, site.ints([1] * rank), axis=1)
        taps = [
            self._taps(site, Floats(site, coordinate), size)
            for coordinate, size in zip(reversed(coordinates), sizes, strict=True)
        ]
        flat, terms = site.reshape(x, [channels, -1]), []
        for (position, weight), *others in combinations(*taps):
            index = position.as_ints()  # Float32 can't count a large volume's positions.
            for size, (position, share) in zip(sizes[1:], others, strict=True):
                index = site.op("Add", site.op("Mul", index, size.as_ints()), position.as_ints())
                weight = weight * share
            indices = site.op("Expand", index, site.ints([1, channels, 1]))
            values = site.op("GatherElements", flat, indices, axis=2)
            terms.append(site.op("Mul", values, weight.value))
        return site.fold("Add", terms)

    def _taps(
        self, site: OnnxSite, coordinate: Floats, size: Floats
    ) -> list[tuple[Floats, Floats]]:
        """Along one axis, the positions that each point reads, with their weights."""
        span, edge = (size - 1, 0.0) if self.align_corners else (size, -0.5)
        at = (coordinate + 1) * span / 2 + edge

        def inside(at: Floats) -> Floats:
            if self.pad_mode == "reflection":
                period = span.apply("Max", 1) * 2
                turns = ((at - edge) / period).apply("Round")
                at = (at - edge - turns * period).apply("Abs") + edge
            return at.apply("Max", 0).apply("Min", size - 1)

        if self.pad_mode != "zeros" and self.mode != "bicubic":
            at = inside(at)
        if self.mode == "nearest":
            taps = [(at.apply("Round"), Floats.of(site, 1))]
        else:
            steps = (-1, 0, 1, 2) if self.mode == "bicubic" else (0, 1)
            first = at.apply("Floor")
            taps = [(first + step, self._weight(at - first, step)) for step in steps]
        padded = []
        for position, weight in taps:
            nearest = inside(position)
            if self.pad_mode == "zeros":
                weight = nearest.where_equal(position, weight, 0)
            padded.append((nearest, weight))
        return padded

    def _weight(self, fraction: Floats, step: int) -> Floats:
        """That of the tap `step` positions on, for a point `fraction` past its position."""
        distance = (fraction - step).apply("Abs")
        if self.mode == "bilinear":
            return distance * -1 + 1
        if step in (0, 1):
            return (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1
        return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC


_DEFORM_CONV = Helper(
    '''
    class DeformConv2d(nn.Conv2d):
        """A conv whose taps `offsets` move. `before` is its leading padding."""

        def __init__(self, *args, before: tuple | str, offset_groups: int = 1, **kwargs):
            super().__init__(*args, **kwargs)
            self.before = before
            self.offset_groups = offset_groups

        def coordinates(self, x: Tensor, offsets: Tensor, axis: int) -> Tensor:
            """From -1 to 1, as [batch * offset groups, *kernel size, *size]."""
            kernel, stride = self.kernel_size[axis], self.stride[axis]
            dilation, before = self.dilation[axis], self.before[axis]
            if self.before == "same":
                axes = zip(self.kernel_size, self.dilation, strict=True)
                spans = [d * (k - 1) + 1 for k, d in axes]
                before = same_padding(x, spans, self.stride)[2 - 2 * axis]
            taps = torch.arange(kernel, device=x.device).float() * dilation - before
            starts = torch.arange(offsets.shape[2 + axis], device=x.device) * stride
            at = taps[:, None, None] + starts
            moves = offsets[:, axis::2].unflatten(1, (-1, *self.kernel_size)).flatten(0, 1)
            at = moves + (at if axis else at[..., None])
            return (2 * at + 1) / x.shape[2 + axis] - 1

        def forward(self, x: Tensor, offsets: Tensor, mask: Tensor | None = None) -> Tensor:
            grid = torch.stack([self.coordinates(x, offsets, axis) for axis in (1, 0)], -1)
            maps = x.unflatten(1, (self.offset_groups, -1)).flatten(0, 1).to(grid.dtype)
            taps = F.grid_sample(maps, grid.flatten(1, 3), align_corners=False).to(x.dtype)
            if mask is not None:
                taps = taps * mask.reshape(taps[:, :1].shape)
            taps = taps.reshape(x.shape[0], -1, offsets.shape[2], offsets.shape[3])
            weight = self.weight.flatten(1)[..., None, None]
            return F.conv2d(taps, weight, self.bias, groups=self.groups)
    ''',
    needs=(SAME_PADDING,),
)


class DeformConv(Convolution, Sliding):
    """A 2-D conv whose taps move, as torchvision's `deform_conv2d`, whose weights it has.

    `from` gives the map, the offsets and perhaps a mask, both of the result's size. The offsets
    have a y and then an x for each tap, and the mask a factor for each. With several times as many
    channels, they move that many groups of the map's channels apart.
    """

    keyword = "deform_conv"
    arity = (2, 3)
    is_affine = False

    round: Rounding = "auto"

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.kernel, self.stride, self.dilation, self.padding, self.round)

    @property
    def _taps(self) -> int:
        return prod(per_axis(self.kernel, 2, "kernel"))

    def _offset_groups(self, inputs: Sequence[Shape]) -> int:
        return inputs[1][0] // (2 * self._taps)

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        if spatial_rank(x) != 2:
            raise Fault("shape-mismatch", f"it needs a map in 2-D but receives {show(x)}")
        out = super().output_shape(x)
        if len(inputs) == 1:  # As `means_the_same` asks.
            return out
        groups = max(self._offset_groups(inputs), 1)
        wanted = {"offsets": 2 * groups * self._taps, "mask": groups * self._taps}
        for given, (role, channels) in zip(inputs[1:], wanted.items(), strict=False):
            if given != (channels, *out[1:]):
                each = "two channels" if role == "offsets" else "one channel"
                message = (
                    f"its {role} must be {show((channels, *out[1:]))}, not {show(given)}: {each} "
                    f"for each of {self._taps} taps, at each position of its result"
                )
                if given[0] != channels:
                    raise Fault("shape-mismatch", message, of_channels=True)
                raise Fault("shape-mismatch", message, nearest=out)
        require_divisible(x[0], groups, "input channels", f"the offsets' {groups} groups")
        return out

    def weight_shape(self, x: Shape) -> Shape:
        return self.out, x[0] // self.group_count(x[0]), *per_axis(self.kernel, 2, "kernel")

    def macs(self, x: Shape, out: Shape) -> int:
        return prod(self.weight_shape(x)) * prod(out[1:])

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:  # type: ignore[override]
        return None

    def summary(self, x: Shape) -> str:
        return self._describe(x, self.geometry.windows(x))

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        for channels in site.inputs[1:]:
            site.pin(channels)
        site.tie_across(site.x, self._offset_groups(site.shapes))
        return super().channel_rule(site)

    def to_torch(self, site: TorchSite) -> Module:
        x = site.inputs[0]
        before = tuple(window.before for window in self.geometry.windows(x))
        return self._module(
            _DEFORM_CONV,
            site,
            before="same" if self.geometry.padding_follows_size(x) else before,
            offset_groups=Unless(self._offset_groups(site.inputs), 1),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        """Each tap is sampled, and a 1×1 conv weighs them. Few runtimes have `DeformConv`."""
        channels, groups = site.shape[0], self._offset_groups(site.shapes)
        (rows, columns), share = site.extents(1), channels // groups

        def grouped(x: str, *shape: Extent) -> str:
            """With the offsets' groups folded into the batch."""
            return site.op("Reshape", x, site.ints([-1, *shape]))

        kernel, size = per_axis(self.kernel, 2, "kernel"), (rows * self._taps, columns)
        moves = grouped(site.widened(site.inputs[1]), *kernel, 2, rows, columns)
        moves = site.op("Transpose", moves, perm=[0, 1, 2, 4, 5, 3])
        y_and_x = site.multi_op("Split", 2, moves, site.ints([1, 1]), axis=-1)
        x_and_y = [self._coordinates(site, Floats(site, y_and_x[axis]), axis) for axis in (1, 0)]
        grid = grouped(site.op("Concat", *x_and_y, axis=-1), *size, 2)
        maps = grouped(site.x, share, *site.extents())
        taps = GridSample().onnx_sampled(site, maps, share, grid, size)
        if len(site.inputs) > 2:
            taps = site.op("Mul", taps, grouped(site.inputs[2], 1, *size))
        taps = grouped(taps, channels * self._taps, rows, columns)
        weight, *bias = self._onnx_weights(site)
        weight = site.reshape(weight, [-1, 1, 1])
        count = self.group_count(channels)
        return site.op("Conv", taps, weight, *bias, kernel_shape=[1, 1], group=count)

    def _coordinates(self, site: OnnxSite, moves: Floats, axis: int) -> str:
        """Along an axis, from −1 to 1, for moves of batch × *kernel × *size × 1."""
        window = self.geometry.windows(site.shape)[axis]
        before, _ = onnx_padding(site, self.geometry)[axis]
        taps = Floats.count_to(site, window.kernel) * window.dilation - before
        starts = Floats.count_to(site, site.extent(axis + 1, 1)) * window.stride
        at = taps.reshaped((-1, *[1] * (4 - axis))) + starts.reshaped((-1, *[1] * (2 - axis)))
        return (((moves + at) * 2 + 1) / site.extent(axis + 1) - 1).value
