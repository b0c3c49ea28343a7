"""Searching the space of input sizes for where a guard comes out the other way.

The search moves along lines from a known size: the batch, each axis, or several axes in step. It
takes ever larger strides and then bisects. Only guards are evaluated; no network runs.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from archspec.importers.core.guards import Guard, Guards, InputSize
from archspec.importers.core.traced_sizes import SizeFormula
from archspec.ops.base import Input
from archspec.ops.types import Type

HORIZON = 2**20
"""The largest batch, and the longest axis, that is considered."""
_NEIGHBOURS = 256
"""How many sizes are visited one by one, for a guard that may change back and forth."""

Axis = tuple[int, int]
"""The number of an input, and of one of its axes."""
BATCH_AXIS: Axis = (-1, 0)


def free_axes(types: Iterable[Type]) -> list[Axis]:
    """The axes whose size a network's input may change."""
    return [
        (number, axis)
        for number, each in enumerate(types)
        for axis, is_free in enumerate(Input.model_construct(**each._asdict()).free_axes((), ()))
        if is_free
    ]


def length(size: InputSize, axis: Axis) -> int:
    return size.batch if axis == BATCH_AXIS else size.types[axis[0]].shape[axis[1]]


def resized(size: InputSize, lengths: dict[Axis, int]) -> InputSize:
    """With other lengths for some axes."""
    types = [
        each._replace(shape=tuple(lengths.get((i, axis), n) for axis, n in enumerate(each.shape)))
        for i, each in enumerate(size.types)
    ]
    return InputSize(lengths.get(BATCH_AXIS, size.batch), tuple(types))


class Line(NamedTuple):
    """The sizes at which the first of `axes` has any length, and the others keep in proportion."""

    origin: InputSize
    axes: tuple[Axis, ...]

    @property
    def start(self) -> int:
        return length(self.origin, self.axes[0])

    def at(self, first: int) -> InputSize:
        lengths = {x: max(length(self.origin, x) * first // self.start, 1) for x in self.axes}
        return resized(self.origin, lengths)


def spatial_lines(origin: InputSize) -> list[Line]:
    """Along each axis, along the same axis of all inputs, and along all axes at once."""
    axes = free_axes(origin.types)
    alike = [tuple(each for each in axes if each[1] == axis[1]) for axis in axes]
    groups = dict.fromkeys([*alike, *((axis,) for axis in axes), tuple(axes)])
    return [Line(origin, group) for group in groups if group]


def crossings(
    guards: Guards, guard: Guard, line: Line, *, thorough: bool = False
) -> Iterator[tuple[int, int]]:
    """Downward and upward on a line, the nearest length at which a guard changes, each with a
    further one at which it has changed too."""
    start = line.start

    def state(first: int) -> object:
        """Equality may hold at one length only, which shows as a change of sign."""
        sides = guards.sides(guard, line.at(first))
        if sides and guard.test in (operator.eq, operator.ne):
            return (sides[0] > sides[1]) - (sides[0] < sides[1])
        return sides and guard.test(*sides)

    own = state(start)
    near = _NEIGHBOURS if thorough or _is_periodic((guard.left, guard.right)) else 1
    below = [*range(start - near, start), *(start >> n for n in range(1, start.bit_length()))]
    above = [*range(start + 1, start + near + 1), 2 * start, 8 * start, 64 * start, HORIZON]
    for lengths in (
        sorted({n for n in below if n > 0}, reverse=True),
        sorted({n for n in above if start < n <= HORIZON}),
    ):
        same = start
        for further in lengths:
            if (found := state(further)) == own:
                same = further
            elif found is not None:
                changed = further
                while abs(changed - same) > 1:
                    middle = (same + changed) // 2
                    same, changed = (middle, changed) if state(middle) == own else (same, middle)
                yield changed, further
                break


def _is_periodic(formulas: Sequence[Any]) -> bool:
    pending, seen = list(formulas), set[int]()
    while pending:
        if isinstance(each := pending.pop(), SizeFormula) and id(each) not in seen:
            if each.function in (operator.mod, operator.and_):
                return True
            seen.add(id(each))
            pending += each.operands
    return False


class Range(NamedTuple):
    """The least and the greatest length of each free axis. `HORIZON` stands for no limit."""

    bounds: dict[Axis, tuple[int, int]]

    @property
    def is_one_size(self) -> bool:
        return all(low == high for low, high in self.bounds.values())

    @property
    def is_unlimited(self) -> bool:
        return all(each == (1, HORIZON) for each in self.bounds.values())

    @property
    def volume(self) -> int:
        """How many sizes it includes."""
        return prod(high - low + 1 for low, high in self.bounds.values())

    def clamped(self, size: InputSize) -> InputSize:
        bounds = self.bounds.items()
        return resized(size, {x: min(max(length(size, x), low), high) for x, (low, high) in bounds})

    def includes(self, size: InputSize) -> bool:
        return self.clamped(size) == size


def range_around(origin: InputSize, guards: Guards, kept: Sequence[Guard]) -> Range:
    """A range in which some guards come out as they do at `origin`."""
    bounds = {}
    for axis in free_axes(origin.types):
        line = Line(origin, (axis,))
        changes = [n for each in kept for n, _ in crossings(guards, each, line, thorough=True)]
        bounds[axis] = (
            max((n + 1 for n in changes if n < line.start), default=1),
            min((n - 1 for n in changes if n > line.start), default=HORIZON),
        )
    # A guard on several axes, such as `h * w > 10_000`, may still fail in a corner. Then the
    # bounds are drawn in, by tenths: the upper ones, or else the lower ones, or else both.
    steps = range(9, 0, -1)
    shares = [
        (10, 10),
        *((10, n) for n in steps),
        *((n, 10) for n in steps),
        *zip(steps, steps, strict=True),
    ]
    for below, above in shares:
        shrunk = {}
        for axis, (low, high) in bounds.items():
            start = length(origin, axis)
            shrunk[axis] = _toward(start, low, below), _toward(start, high, above)
        rows = product(*shrunk.values())
        corners = (resized(origin, dict(zip(shrunk, row, strict=True))) for row in rows)
        if not any(guards.differ(each, origin, corner) for corner in corners for each in kept):
            return Range(shrunk)
    return Range({axis: (length(origin, axis),) * 2 for axis in bounds})


def _toward(start: int, end: int, tenths: int) -> int:
    """Part of the way from one length to another, on a logarithmic scale."""
    return round(start * float((end / start) ** (tenths / 10)))
