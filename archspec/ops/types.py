"""The type of a value: its shape, its kind of element, and how its axes are stored."""

from typing import Literal, NamedTuple, TypeVar

from archspec.ops.shapes import Axis, Free, Shape, axis_index, axis_names, show

DType = Literal["float", "int"]
Layout = Literal["channels_first", "channels_last"]
T = TypeVar("T")


class Type(NamedTuple):
    """What is known of a value before the network runs.

    `shape` has no batch and always starts with the channels, so that rules can be written once.
    `layout` changes only how the tensor is stored and shown. 196 tokens of 192 channels are
    `Type((192, 196), layout="channels_last")`, whose tensor is batch × 196 × 192.

    `float` is whatever precision the network runs in, and `int` is int64.
    """

    shape: Shape
    dtype: DType = "float"
    layout: Layout = "channels_first"

    @staticmethod
    def of_stored(stored: Shape, layout: Layout, dtype: DType = "float") -> "Type":
        """The type of a tensor whose axes after the batch are `stored`."""
        if layout == "channels_first" or len(stored) < 2:
            return Type(stored, dtype)
        return Type((stored[-1], *stored[:-1]), dtype, layout)

    @property
    def stored(self) -> Shape:
        """The tensor's shape after the batch, which is also what users are shown."""
        return in_layout(self.shape, self.layout)

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The name of each axis of `shape`. Integers have no channels."""
        is_int = self.dtype == "int" and len(self.shape) < 4
        return axis_names((1, *self.shape))[1:] if is_int else axis_names(self.shape)

    @property
    def position_axes(self) -> Free:
        """For each axis of `shape`, whether it is not the channels. Integers have no channels."""
        return tuple([axis > 0 or self.dtype == "int" for axis in range(len(self.shape))])

    def axis_index(self, axis: Axis) -> int:
        """Where an axis lies in `shape`, given its name or its place as it is shown."""
        if isinstance(axis, int):
            places = in_layout(tuple(range(len(self.shape))), self.layout)
            return places[axis_index(axis, self.stored)]
        names = self.axis_names
        return names.index(axis) if axis in names else axis_index(axis, self.shape)

    def named_sizes(self) -> dict[str, int]:
        """Each axis by its name, in stored order."""
        return dict(zip(in_layout(self.axis_names, self.layout), self.stored, strict=True))

    def __str__(self) -> str:
        return f"{show(self.stored)} int" if self.dtype == "int" else show(self.stored)


def in_layout(per_axis: tuple[T, ...], layout: Layout) -> tuple[T, ...]:
    """Facts about each axis, from channels-first order into the order in which they are stored."""
    return per_axis if layout == "channels_first" else per_axis[1:] + per_axis[:1]


def tensor_dim(axis: int, axes: int, layout: Layout) -> int:
    """Where an axis of a shape with this many axes lies in the tensor, whose 0 is the batch."""
    return axis + 1 if layout == "channels_first" else axis or axes
