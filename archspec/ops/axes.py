"""Layers that work along chosen axes, in either layout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from archspec.ops.base import POINTWISE, Op, Reach
from archspec.ops.fields import Expects
from archspec.ops.shapes import MAX_AXES, Axis, Fault, Shape, axis_index, axis_names, spatial_rank
from archspec.ops.types import Layout, Type

if TYPE_CHECKING:
    from archspec.ops.channel_site import Channels, ChannelSite


T = TypeVar("T")

_NAMES = "`channels`, `length`, `depth`, `height`, `width`"
OneAxis = Annotated[Axis, Expects(f"{_NAMES}, or an axis's place in the shape, from 0")]
Axes = Annotated[
    Axis | Literal["positions"] | tuple[Axis, ...],
    Expects(f"{_NAMES}, a place from 0, a list of these, or `positions` for all but the channels"),
]


class AlongAxes(Op):
    """A layer with an `axis` field. Numbers count the axes as they are shown."""

    storage = "either"

    axis: Any

    @property
    def takes_any_channels(self) -> bool:
        return True

    def bound(self, inputs: Sequence[Type]) -> Self:
        """Rules see the channels first, even of integers, so each axis gets its name there."""
        x = inputs[0]._replace(layout=self.call_layout(inputs))
        if (x.layout, x.dtype) == ("channels_first", "float") or len(x.shape) > MAX_AXES:
            return self

        def named(axis: Any) -> Any:
            if isinstance(axis, tuple):
                return tuple(map(named, axis))
            return axis if axis == "positions" else axis_names(x.shape)[x.axis_index(axis)]

        axis = named(self.axis)
        return self if axis == self.axis else self.model_copy(update={"axis": axis})

    def axes(self, x: Shape) -> tuple[int, ...]:
        """Its axes as indices into the shape, in ascending order."""
        if self.axis == "positions":
            return tuple(range(1, spatial_rank(x) + 1))
        written = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        axes = sorted({axis_index(axis, x) for axis in written})
        if not axes or len(axes) < len(written):
            raise Fault("bad-value", "`axis` must list axes, each at most once", field="axis")
        return tuple(axes)

    def output_shape(self, *inputs: Shape) -> Shape:
        self.axes(inputs[0])
        return inputs[0]

    def reach(self, inputs: Sequence[Shape], axis: int) -> Reach | None:
        return Reach.whole(inputs[0][axis]) if axis in self.axes(inputs[0]) else POINTWISE

    def meaning(self, x: Shape) -> dict[str, Any]:
        return super().meaning(x) | {"axis": [axis_names(x)[axis] for axis in self.axes(x)]}

    def _without_axes(self, x: Shape, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        axes = self.axes(x)
        return tuple(each for axis, each in enumerate(per_axis) if axis not in axes)

    def _layout_without_axes(self, x: Type) -> Layout:
        """Once the channels are gone, the first of the other axes takes their place."""
        return "channels_first" if 0 in self.axes(x.shape) else x.layout

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        return None if 0 in self.axes(site.shapes[0]) else site.channelwise()
