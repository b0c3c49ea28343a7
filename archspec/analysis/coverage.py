"""The part of the input over which a map lies.

A padded network's map lies over the whole input. Each unpadded window loses a margin:

    1×64×64  →  conv 25×25  →  40×40, over the pixels 12 to 52
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from archspec.ir.graph import Graph, Node
from archspec.ops.base import Reach

_HALF = Fraction(1, 2)
_LONGEST_PERIOD = 64


class Stretch(NamedTuple):
    """An interval along one axis. Position `p` runs from `p` to `p + 1`."""

    start: Fraction
    end: Fraction

    @property
    def length(self) -> Fraction:
        return self.end - self.start

    @staticmethod
    def whole(size: int) -> "Stretch":
        return Stretch(Fraction(0), Fraction(size))


Coverage = tuple[Stretch, ...]
"""A stretch for each spatial axis of the network's first input."""


def coverage_of(graph: Graph, output: Node) -> Coverage:
    """The part of the first input over which `output`'s positions are evenly spread."""
    sizes = graph.inputs[0].shape[1:]
    whole = tuple(map(Stretch.whole, sizes))
    if len(output.shape[1:]) != len(sizes):
        return whole
    covered = {graph.inputs[0]: whole}
    for node in graph.layers:
        if source := _leading_operand(node, covered):
            covered[node] = _through(node, source, covered[source])
    axes = zip(covered.get(output, whole), sizes, output.shape[1:], strict=True)
    return tuple(_aligned(*axis) for axis in axes)


def _leading_operand(node: Node, covered: dict[Node, Coverage]) -> Node | None:
    """The operand whose positions the result takes over.

    Of several, it is one that isn't broadcast, and of those the one that lost most of the input.
    """
    operands = [
        x for x in node.inputs[: len(node.inputs) - node.op.measured_inputs] if x in covered
    ]
    if len(operands) < 2:
        return next(iter(operands), None)
    full = [x for x in operands if x.shape[1:] == node.shape[1:]] or operands[:1]
    return min(full, key=lambda x: sum(stretch.length for stretch in covered[x]))


def _through(node: Node, source: Node, coverage: Coverage) -> Coverage:
    """Where positions lose their meaning, as among tokens, the coverage stays as it was."""
    if not len(source.shape) == len(node.shape) == len(coverage) + 1:
        return coverage
    stretches = []
    for axis, outer in enumerate(coverage, 1):
        size, out = source.shape[axis], node.shape[axis]
        reach = node.op.reach(node.input_shapes, axis) if size != out else None
        if reach is None or not reach.step:
            stretches.append(outer)
            continue
        inner, scale = _read_stretch(reach, size, out), outer.length / size
        stretches.append(
            Stretch(outer.start + inner.start * scale, outer.start + inner.end * scale)
        )
    return tuple(stretches)


def _read_stretch(reach: Reach, size: int, out: int) -> Stretch:
    """The positions of a layer's input over which its `out` results lie."""
    step = Fraction(reach.step, reach.period)
    length = out * step
    if 0 <= length - size < step:  # It keeps the size, apart from its stride.
        return Stretch.whole(size)
    offsets = [
        _centre(reads) - (position + _HALF) * step
        for position in range(min(reach.period, _LONGEST_PERIOD))
        if (reads := reach.reads(position))
    ]
    start = sum(offsets, Fraction(0)) / max(len(offsets), 1)
    return Stretch(start, start + length)


def _centre(positions: Sequence[int]) -> Fraction:
    return Fraction(positions[0] + positions[-1] + 1, 2)


def _aligned(stretch: Stretch, size: int, out: int) -> Stretch:
    """A map that was brought back to the input's size is meant to lie over all of it, and so is
    one that is off by less than one of its own positions."""
    is_whole = out == size or 0 <= stretch.length - size < stretch.length / out
    return Stretch.whole(size) if is_whole else stretch
