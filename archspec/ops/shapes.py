"""Shapes without the batch, channels first, and the fault that a shape rule raises."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from archspec.diagnostics.codes import Code

Shape = tuple[int, ...]
Free = tuple[bool, ...]
"""For each axis of a shape, whether it follows the size of the network's input."""

AxisName = Literal["channels", "length", "depth", "height", "width"]
Axis = AxisName | int
"""By name, or by its place among the axes after the batch."""
T = TypeVar("T")

_AXES: dict[int, tuple[str, ...]] = {
    0: (),
    1: ("channels",),
    2: ("channels", "length"),
    3: ("channels", "height", "width"),
    4: ("channels", "depth", "height", "width"),
}
MAX_AXES = max(_AXES)
"""The most axes that have names, and that windows can slide over with the channels."""
MAX_NUMBERED_AXES = 7
"""The most axes of any value."""


class Fault(Exception):
    """A layer can't take its fields or its input.

    `field` places the report at that field's value. Each of `remedies` holds field values that
    may cure it. `nearest` marks a fault of spatial size alone: it is a stand-in output shape with
    the right channels, from which checking goes on. `of_channels` marks one that stands whatever
    the other axes are.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        field: str | None = None,
        remedies: Sequence[Mapping[str, object]] = (),
        nearest: Shape | None = None,
        of_channels: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field
        self.remedies = remedies
        self.nearest = nearest
        self.of_channels = of_channels


def show(shape: Sequence[object]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def axis_names(shape: Shape) -> tuple[str, ...]:
    if len(shape) > MAX_AXES:
        return "channels", *(f"axis{axis}" for axis in range(1, len(shape)))
    return _AXES[len(shape)]


def axis_index(axis: Axis, shape: Shape) -> int:
    names = axis_names(shape)
    if isinstance(axis, int):
        if not -len(shape) <= axis < len(shape):
            message = f"a {show(shape)} input has no axis {axis}; its axes are counted from 0"
            raise Fault("bad-value", message, field="axis")
        return axis % len(shape)
    if len(shape) > MAX_AXES and axis != "channels":
        message = f"the axes of a {show(shape)} input have no names; give a number, from 0"
        raise Fault("bad-value", message, field="axis")
    if axis not in names:
        message = f"a {show(shape)} input has no {axis}; its axes are {', '.join(names)}"
        raise Fault("bad-value", message, field="axis")
    return names.index(axis)


def spatial_rank(shape: Shape) -> int:
    """The number of spatial axes, for a layer that needs at least one."""
    if not shape:
        raise Fault("shape-mismatch", "it needs spatial axes but receives one number a sample")
    if len(shape) == 1:
        message = (
            f"it needs spatial axes but receives {shape[0]} flat features; "
            "move it before the `flatten` or `linear`, or `reshape` first"
        )
        raise Fault("shape-mismatch", message)
    if len(shape) > MAX_AXES:
        message = f"it takes at most {MAX_AXES - 1} spatial axes but receives {show(shape)}"
        raise Fault("shape-mismatch", message)
    return len(shape) - 1


def per_axis(value: T | tuple[T, ...], rank: int, field: str) -> tuple[T, ...]:
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        axes = "1 spatial axis" if rank == 1 else f"{rank} spatial axes"
        message = (
            f"`{field}` lists {len(value)} but the input has {axes}; give one, or one for each"
        )
        raise Fault("bad-value", message, field=field)
    return value


def compact(values: tuple[T, ...]) -> T | tuple[T, ...]:
    """One value where all axes agree, as people write it."""
    return values[0] if len(set(values)) == 1 else values


def replaced(values: tuple[T, ...], index: int, value: T) -> tuple[T, ...]:
    return (*values[:index], value, *values[index + 1 :])


def at_other_sizes(inputs: Sequence[Shape], free: Sequence[Free]) -> Iterator[list[Shape]]:
    """The shapes with their free axes enlarged, for finding out which results follow them.

    The steps grow, since a small size can double and still round down to the same result.
    """
    for factor, extra in (2, 0), (1, 1), (4, 0), (1, 64):
        yield [
            tuple(
                size * factor + extra if is_free else size
                for size, is_free in zip(shape, axes, strict=True)
            )
            for shape, axes in zip(inputs, free, strict=True)
        ]


def require_divisible(channels: int, divisor: int, what: str, by: str) -> None:
    if channels % divisor:
        message = f"{by} doesn't divide the {channels} {what} ({channels} / {divisor} = "
        raise Fault("shape-mismatch", f"{message}{ratio(channels, divisor)})", of_channels=True)


def ratio(numerator: int, denominator: int) -> str:
    return f"{numerator / denominator:.3f}".rstrip("0").rstrip(".")
