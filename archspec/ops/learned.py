"""Learned tensors and tables: what a network knows before it sees its input."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from annotated_types import Len
from pydantic import Field

from archspec.ops.base import Op, Weight
from archspec.ops.fields import Count, Expects, Like, Natural, PerAxis
from archspec.ops.initial import TensorInit, tensor_draw, torch_tensor
from archspec.ops.onnx_floats import Floats
from archspec.ops.onnx_site import END, Extent, OnnxSite
from archspec.ops.resample import onnx_filtered, onnx_positions
from archspec.ops.shapes import (
    MAX_AXES,
    MAX_NUMBERED_AXES,
    Fault,
    Free,
    Shape,
    compact,
    per_axis,
    show,
    spatial_rank,
)
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless
from archspec.ops.types import Layout, Type, in_layout

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


_SMALL: TensorInit = {"trunc_normal": 0.02}


class Table(Op):
    """A layer whose one `weight` starts as `init` says."""

    family = "embedding"
    training_fields: ClassVar[tuple[str, ...]] = ("init",)

    init: TensorInit = _SMALL

    def _weight(self, shape: Shape) -> tuple[Weight, ...]:
        return (Weight("weight", shape, tensor_draw(self.init)),)

    def _start(self, shape: Shape) -> dict[str, Module]:
        """The argument that gives a helper its first values."""
        return {"weight": torch_tensor(shape, self.init)}


_PARAMETER = Helper('''
    class LearnedTensor(nn.Module):
        """The same tensor for each sample of `batch`."""

        def __init__(self, weight: Tensor) -> None:
            super().__init__()
            self.weight = nn.Parameter(weight)
            self.shape = tuple(weight.shape)

        def forward(self, batch: Tensor) -> Tensor:
            return self.weight.expand(batch.shape[0], *self.shape).clone()
''')


class Parameter(Table):
    """A learned tensor, the same for every sample, such as a detector's queries.

    It reads nothing. With `freeze` it is a constant.
    """

    keyword = "parameter"
    main_field = "shape"
    arity = (0, 0)
    storage = "raw"

    shape: Annotated[
        tuple[Count, ...], Len(0, MAX_NUMBERED_AXES), Expects("a list of sizes, without the batch")
    ] = Field(description="Its shape, as it is shown.")
    layout: Layout = Field(
        default="channels_first", description="Which end of `shape` holds the channels."
    )

    def output_type(self, *inputs: Type) -> Type:
        if self.layout == "channels_last" and len(self.shape) > MAX_AXES:
            message = f"a value with its channels last has at most {MAX_AXES} axes"
            raise Fault("bad-value", message, field="layout")
        return Type.of_stored(self.shape, self.layout)

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.output_type().shape

    def weight_rule(self, inputs: Sequence[Shape]) -> tuple[Weight, ...]:
        return self._weight(self.shape)

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return (False,) * len(self.shape)

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        if not self.shape:
            return None
        out = site.fresh(site.out.shape[0])
        axis = len(self.shape) - 1 if self.layout == "channels_last" else 0
        site.weight("weight", *[None] * axis, out)
        site.fields = lambda kept: {
            "shape": (*self.shape[:axis], len(kept(out)), *self.shape[axis + 1 :])
        }
        return out

    def to_torch(self, site: TorchSite) -> Module:
        return Module(_PARAMETER, self._start(self.shape))

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Expand", site.weight("weight"), site.ints([site.batch(), *self.shape]))


class Embedding(Table):
    """Looks each integer up in a learned table. A sequence of them gives tokens."""

    keyword = "embedding"
    storage = "raw"
    dtypes = ("int",)
    takes_scalars = True
    training_fields = ("init", "padding_index")

    count: Count = Field(description="How many entries the table has.")
    out: Count = Field(description="The channels of each.")
    padding_index: Natural | None = Field(
        default=None, description="An entry that starts at zero and isn't trained."
    )
    init: TensorInit = {"normal": 1}  # noqa: RUF012 (pydantic copies defaults)

    def model_post_init(self, context: object) -> None:
        if self.padding_index is not None and self.padding_index >= self.count:
            message = f"`padding_index` must be below the `count` of {self.count}"
            raise Fault("bad-value", message, field="padding_index")

    @property
    def index_count(self) -> int:
        return self.count

    def output_shape(self, *inputs: Shape) -> Shape:
        if inputs[0]:
            spatial_rank((self.out, *inputs[0]))
        return self.out, *inputs[0]

    def output_layout(self, inputs: Sequence[Type], out: Shape) -> Layout:
        return "channels_last"

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return self._weight((self.count, self.out))

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return False, *free[0]

    def summary(self, x: Shape) -> str:
        return f"{self.count}→{self.out}"

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        out = site.fresh(self.out)
        site.pin(site.x)
        site.weight("weight", None, out)
        site.fields = lambda kept: {"out": len(kept(out))}
        return out

    def to_torch(self, site: TorchSite) -> Module:
        padding = Unless(self.padding_index, None)
        if self.init == {"normal": 1}:
            sizes = {"num_embeddings": self.count, "embedding_dim": self.out}
            return Module("nn.Embedding", sizes, padding_idx=padding)
        helper = Helper("""
            def embedding_of(weight: Tensor, padding_idx: int | None = None) -> nn.Module:
                if padding_idx is not None:
                    weight[padding_idx] = 0
                return nn.Embedding.from_pretrained(weight, False, padding_idx)
        """)
        return Module(helper, self._start((self.count, self.out)), padding_idx=padding)

    def to_onnx(self, site: OnnxSite) -> str:
        return site.op("Gather", site.weight("weight"), site.x)


_CLASS_TOKEN = Helper("""
    class ClassToken(nn.Module):
        def __init__(self, weight: Tensor) -> None:
            super().__init__()
            self.weight = nn.Parameter(weight)

        def forward(self, x: Tensor) -> Tensor:
            return torch.cat([self.weight.expand(x.shape[0], -1, -1), x], 1)
""")


class ClassToken(Table):
    """Puts learned tokens before a sequence."""

    keyword = "class_token"
    is_affine = True
    main_field = "count"
    storage = "channels_last"

    count: Count = Field(default=1, description="How many.")

    def output_shape(self, *inputs: Shape) -> Shape:
        if spatial_rank(x := inputs[0]) > 1:
            message = f"it needs a sequence but receives a {show(x)} map; put `tokens` before it"
            raise Fault("shape-mismatch", message)
        return x[0], x[1] + self.count

    def weights(self, x: Shape) -> tuple[Weight, ...]:
        return self._weight((self.count, x[0]))

    def reach(self, inputs: Sequence[Shape], axis: int) -> None:
        return None

    def summary(self, x: Shape) -> str:
        return f"×{self.count}" if self.count > 1 else ""

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        site.weight("weight", None, site.x)
        return site.x

    def to_torch(self, site: TorchSite) -> Module:
        return Module(_CLASS_TOKEN, self._start((self.count, site.channels)))

    def to_onnx(self, site: OnnxSite) -> str:
        shape = site.ints([site.batch(), self.count, site.shape[0]])
        return site.op("Concat", site.op("Expand", site.weight("weight"), shape), site.x, axis=1)


_POSITION = '''
    class {name}(nn.Module):
        """Adds a learned table: `prefix` rows for class tokens, then a grid of `size`."""

        def __init__(
            self,
            weight: Tensor,
            size: tuple,
            mode: str | None = None,
            antialias: bool = False,
            prefix: int = 0,
        ) -> None:
            super().__init__()
            self.weight = nn.Parameter(weight)
            self.size, self.prefix = size, prefix
            self.mode, self.antialias = mode, antialias

        def table(self, size: tuple) -> Tensor:
            if self.mode is None or (isinstance(size, tuple) and size == self.size):
                return self.weight
            if self.mode == "truncate":
                return self.weight[: size[0] + self.prefix]
            grid = self.weight[self.prefix :].T.unflatten(1, self.size)[None]
            wide = grid * grid.new_ones(1, dtype=torch.float32)  # At least float32.
            wide = F.interpolate(wide, size, mode=self.mode, antialias=self.antialias)
            return torch.cat([self.weight[: self.prefix], wide[0].flatten(1).T.to(grid.dtype)])

        def forward(self, {takes}) -> Tensor:
            return x + self.table({sizes}){shaped}
'''


class Position(Table):
    """Adds a learned vector for each position. At other sizes the table is resampled.

    For tokens that came from a map, `like` names that map. Any tokens before the map's, such as a
    class token, have rows of their own.
    """

    keyword = "position"
    is_affine = True
    main_field = "size"
    storage = "channels_last"

    size: PerAxis | None = Field(
        default=None, description="The size of the table; by default the size that is checked."
    )
    like: Like = None
    mode: Literal["bicubic", "linear", "truncate"] | None = Field(
        default=None,
        description="How it fits other sizes; by default `bicubic` in 2-D and `linear` in 3-D. A "
        "sequence takes other lengths only if this is set: `truncate` uses the first rows.",
    )
    antialias: bool = Field(default=False, description="In 2-D, resample as timm does.")
    prefix: Natural | None = Field(
        default=None, description="The tokens before the grid; with `like` they are counted."
    )

    def _grid(self, inputs: Sequence[Shape]) -> Shape:
        """The positions that it has to cover."""
        spatial_rank(inputs[0])
        if not self.like:
            return (*inputs[0][1:-1], inputs[0][-1] - (self.prefix or 0))
        spatial_rank(inputs[1])
        return inputs[1][1:]

    def _size(self, inputs: Sequence[Shape]) -> Shape:
        grid = self._grid(inputs)
        return per_axis(self.size or grid, len(grid), "size")

    def _prefix(self, inputs: Sequence[Shape]) -> int:
        spare = max(prod(inputs[0][1:]) - prod(self._grid(inputs)), 0)
        return spare if self.prefix is None else self.prefix

    def _mode(self, rank: int) -> str | None:
        return self.mode or (None, "bicubic", "linear")[rank - 1]

    def bound(self, inputs: Sequence[Type]) -> Self:
        shapes = self.shapes_of(inputs)
        size, prefix = self.size or compact(self._size(shapes)), self._prefix(shapes)
        return self.model_copy(update={"size": size} | ({"prefix": prefix} if self.like else {}))

    def output_shape(self, *inputs: Shape) -> Shape:
        x, grid, size, prefix = (
            inputs[0],
            self._grid(inputs),
            self._size(inputs),
            self._prefix(inputs),
        )
        mode = self._mode(len(grid))
        if len(x) > 2 and (self.like or self.prefix):
            field = "like" if self.like else "prefix"
            raise Fault("bad-value", f"`{field}` is for tokens, not for a map", field=field)
        if {"bicubic": 2, "truncate": 1}.get(mode or "", len(grid)) != len(grid):
            message = f"`{mode}` doesn't apply to positions in {len(grid)}-D"
            raise Fault("bad-value", message, field="mode", remedies=[{"mode": "linear"}])
        if self.antialias and len(grid) != 2:
            raise Fault("bad-value", "`antialias` is for positions in 2-D", field="antialias")
        if min(grid) < 1 or prod(x[1:]) != prefix + prod(grid):
            message = f"{x[1]} tokens aren't {prefix} and then a grid of {show(grid)}"
            raise Fault("shape-mismatch", message, nearest=x)
        if mode == "truncate" and grid > size:
            message = f"its table has {size[0]} positions, too few for {grid[0]}"
            raise Fault("shape-mismatch", message, nearest=x, remedies=[{"size": grid[0]}])
        if mode is None and grid != size:
            message = (
                f"its table has {size[0]} positions, not {grid[0]}; name the map that the tokens "
                "came from with `like`, or set `mode`"
            )
            remedies = [{"mode": "truncate"}, {"mode": "linear"}]
            raise Fault("shape-mismatch", message, nearest=x, remedies=remedies)
        return x

    def weight_rule(self, inputs: Sequence[Shape]) -> tuple[Weight, ...]:
        return self._weight((self._prefix(inputs) + prod(self._size(inputs)), inputs[0][0]))

    def free_axes(self, inputs: Sequence[Shape], free: Sequence[Free]) -> Free:
        return free[0]

    def meaning(self, x: Shape) -> dict[str, Any]:
        size = compact(self.size) if isinstance(self.size, tuple) else self.size
        return super().meaning(x) | {"size": size, "prefix": self.prefix or 0}

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        site.weight("weight", None, site.x)
        return site.x

    def to_torch(self, site: TorchSite) -> Module:
        size, prefix = self._size(site.inputs), self._prefix(site.inputs)
        mode = self._mode(len(size))
        if mode == "linear":
            mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
        sizes = "(x.shape[1] - self.prefix,)" if prefix else "x.shape[1:-1]"
        source = _POSITION.format(
            name="PositionLike" if self.like else "Position",
            takes="x: Tensor, like: Tensor" if self.like else "x: Tensor",
            sizes=site.sizes("like", 1) if self.like else sizes,
            shaped=".reshape(x.shape[1:])" if site.rank > 1 else "",
        )
        return Module(
            Helper(source),
            self._start(self.weight_rule(site.inputs)[0].shape) | {"size": size},
            mode=Unless(mode, None),
            antialias=Unless(self.antialias, False),
            prefix=Unless(prefix, 0),
        )

    def to_onnx(self, site: OnnxSite) -> str:
        size, prefix, channels = self._size(site.shapes), self._prefix(site.shapes), site.shape[0]
        grid = site.extents(1 if self.like else 0)
        if prefix and not self.like:
            grid = [grid[0] - prefix]
        mode = self._mode(len(size))
        if tuple(grid) == size:
            return site.op(
                "Add", site.x, site.weight("weight", in_layout(site.shape, "channels_last"))
            )
        if mode is None:
            raise site.unsupported("its table fits one length; give it `like` or a `mode`")
        table = site.weight("weight")
        if mode == "truncate":
            return site.op("Add", site.x, _rows(site, table, 0, grid[0] + prefix))
        values = site.op("Reshape", _rows(site, table, prefix, END), site.ints([*size, channels]))
        for axis, (old, new) in enumerate(zip(size, grid, strict=True)):
            scale = Floats.of(site, new) / old
            at = onnx_positions(site, "half_pixel", old, new, scale)
            kind: Any = "cubic" if mode == "bicubic" else "linear"
            widening = scale if self.antialias else None
            values = onnx_filtered(site, values, (axis, len(size) - axis), old, at, kind, widening)
        if site.rank == 1:
            values = site.op("Reshape", values, site.ints([-1, channels]))
        if prefix:
            values = site.op("Concat", _rows(site, table, 0, prefix), values, axis=0)
        return site.op("Add", site.x, values)


def _rows(site: OnnxSite, table: str, start: int, end: Extent) -> str:
    return site.op("Slice", table, site.ints([start]), site.ints([end]))
