"""Running a network from picture to picture at a picture's own size.

The picture is mirrored at its edges up to a size that the network takes, and the result is cut
back. Where memory or a fixed size needs it, this is done in tiles. Each reads a *halo* around its
*core*, so that the cores join without a seam.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import product
from math import ceil, isqrt, lcm, prod
from typing import NamedTuple

import numpy as np

from archspec.analysis.coverage import coverage_of
from archspec.analysis.memory import activation_bytes, available_memory
from archspec.analysis.receptive import receptive_fields
from archspec.analysis.sizes import types_at
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph
from archspec.ir.preprocess import Size

Forward = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""A model as a function from a batch for each input to one for each output."""

_USUAL_HALO, _USUAL_ALIGNMENT, _USUAL_BYTES_A_PIXEL = 32, 32, 2048
"""For a network whose layers aren't known."""
_VALUES_ALIVE = 3
"""A runtime holds about so many times the largest layer's inputs and output."""
_MOST_BYTES = 2**31
_MOST_PADDING, _SEARCH_STEP = 1024, 32
_PROBED_SIDES = 128, 256


class Sizing(NamedTuple):
    """How a network's output follows its input: it lacks `margins`, and is `scale` times as large.

    `sizes` gives sizes to try for an input of at least some size. Tiles start at multiples of
    `alignment`, so that strides fall as in the whole picture, and have sides of at most `longest`.
    """

    scale: Fraction
    margins: Sequence[tuple[int, int]]
    sizes: Callable[[Size], Iterable[Size]]
    alignment: int
    halo: int
    longest: Size

    def output_size(self, size: Size) -> tuple[Fraction, ...]:
        pairs = zip(size, self.margins, strict=True)
        return tuple((side - sum(margin)) * self.scale for side, margin in pairs)

    def only(self, size: Size) -> "Sizing":
        """For a file that was exported at this size alone."""
        usable = min(side - sum(margin) for side, margin in zip(size, self.margins, strict=True))
        alignment = self.alignment if self.alignment <= usable // 4 else self.scale.denominator
        halo = min(self.halo, usable // 4)
        return Sizing(self.scale, self.margins, lambda _: [size], alignment, halo, size)


def sizing_of(graph: Graph) -> Sizing | None:
    """None unless the network's first output is a map that follows the size of its one input."""
    source, output = graph.inputs[0], graph.eval_outputs[0].node
    if (len(graph.inputs), len(source.shape), len(output.shape)) != (1, 3, 3):
        return None
    if graph.free_axes[output] != (False, True, True):
        return None
    coverage, sides = coverage_of(graph, output), source.shape[1:]
    margins = [(int(x.start), int(side - x.end)) for x, side in zip(coverage, sides, strict=True)]
    scales = {out / x.length for out, x in zip(output.shape[1:], coverage, strict=True)}
    if len(scales) > 1 or min(map(min, margins)) < 0:
        return None
    field = receptive_fields(graph)[output]
    is_local = field and not any(node.op.spans_positions for node in graph.eval_nodes)
    # Tiles change a network that reads the whole picture, so it gets all the memory there is.
    memory = min(available_memory() // 2, _MOST_BYTES) if is_local else available_memory() // 2
    longest = isqrt(memory * prod(sides) // (_VALUES_ALIVE * activation_bytes(graph, 1)))
    halo = ceil(max(field) / 2) if field else _USUAL_HALO
    sizing = Sizing(
        scales.pop(), margins, _rounded_up, _total_stride(graph), halo, (longest, longest)
    )
    sizes = cache(partial(_next_size, graph, sizing))
    return sizing._replace(sizes=sizes) if sizes((sides[0] + 1, sides[1] + 1)) else None


def probed_sizing(forward: Forward, blank: Callable[[Size], np.ndarray]) -> Sizing | None:
    """For a file with free sides and unknown layers, from its outputs for two blank inputs."""
    small, large = _PROBED_SIDES
    first, second = (forward([blank((side, side))])[0].shape[-1] for side in _PROBED_SIDES)
    if second <= first:
        return None
    scale = Fraction(second - first, large - small)
    lost = max(int(small - first / scale), 0)
    longest = isqrt(
        int(available_memory() // 2 / (_USUAL_BYTES_A_PIXEL * max(float(scale), 1) ** 2))
    )
    margins = [(lost // 2, lost - lost // 2)] * 2
    return Sizing(scale, margins, _rounded_up, _USUAL_ALIGNMENT, _USUAL_HALO, (longest, longest))


def run_in_tiles(forward: Forward, sizing: Sizing, x: np.ndarray) -> list[np.ndarray]:
    """The outputs for a batch with its channels first. Tiles give only the first output."""
    sides, scale = x.shape[2:], sizing.scale
    x = np.pad(x, [(0, 0), (0, 0), *sizing.margins], "symmetric")
    axes = zip(sides, sizing.longest, sizing.margins, strict=True)
    spans = [list(_spans(side, most - sum(margin), sizing)) for side, most, margin in axes]
    result = None
    for rows, columns in product(*spans):
        down = slice(rows.start, rows.end + sum(sizing.margins[0]))
        across = slice(columns.start, columns.end + sum(sizing.margins[1]))
        first, *others = _run_padded(forward, sizing, x[..., down, across])
        core = first[..., rows.core(scale, rows.start), columns.core(scale, columns.start)]
        if all(len(each) == 1 for each in spans):
            return [core, *others]
        if result is None:
            size = [ceil(side * scale) for side in sides]
            result = np.empty((*first.shape[:2], *size), first.dtype)
        result[..., rows.core(scale, 0), columns.core(scale, 0)] = core
    assert result is not None
    return [result]


class _Span(NamedTuple):
    """Along one axis, a tile reads from `start` to `end`, and its core lies within that."""

    start: int
    core_start: int
    core_end: int
    end: int

    def core(self, scale: Fraction, origin: int) -> slice:
        """The core's place in an output that begins at the input's position `origin`."""
        return slice(*(ceil((at - origin) * scale) for at in (self.core_start, self.core_end)))


def _spans(side: int, longest: int, sizing: Sizing) -> Iterator[_Span]:
    if side <= longest:
        yield _Span(0, 0, side, side)
        return
    alignment = sizing.alignment
    halo = min(ceil(sizing.halo / alignment), longest // 3 // alignment) * alignment
    core = max((longest - 2 * halo) // alignment, 1) * alignment
    for start in range(0, side, core):
        end = min(start + core, side)
        yield _Span(max(start - halo, 0), start, end, min(end + halo, side))


def _run_padded(forward: Forward, sizing: Sizing, x: np.ndarray) -> list[np.ndarray]:
    height, width = x.shape[2:]
    failure = ArchspecError(f"the network takes no size near {height}×{width}")
    for size in sizing.sizes((height, width)):
        padding = [(0, 0), (0, 0), (0, size[0] - height), (0, size[1] - width)]
        try:
            outputs = forward([np.pad(x, padding, "symmetric")])
        except ArchspecError as error:
            failure = error
            continue
        if outputs[0].shape[2:] == sizing.output_size(size):
            return outputs
    raise failure


def _rounded_up(size: Size) -> list[Size]:
    """The size itself, and then its next multiples of each power of 2."""
    height, width = size
    multiples = (2**power for power in range(8))
    return list(dict.fromkeys((ceil(height / m) * m, ceil(width / m) * m) for m in multiples))


def _next_size(graph: Graph, sizing: Sizing, least: Size) -> list[Size]:
    """The first size from `least` on at which the output is as `sizing` says, if there is one."""
    channels, own_height, own_width = graph.inputs[0].shape
    output = graph.eval_outputs[0].node

    def first_that_works(sizes: Sequence[Size]) -> Size | None:
        works, types = types_at(graph.eval_nodes, [((channels, *size),) for size in sizes])
        for size, is_legal, out in zip(sizes, works, types[output], strict=True):
            if is_legal and out and out.shape[1:] == sizing.output_size(size):
                return size
        return None

    def search(candidate: Callable[[int], Size]) -> Size | None:
        for start in range(0, _MOST_PADDING, _SEARCH_STEP):
            sizes = [candidate(more) for more in range(start, start + _SEARCH_STEP)]
            if found := first_that_works(sizes):
                return found
        return None

    tall = search(lambda more: (least[0] + more, own_width))
    wide = search(lambda more: (own_height, least[1] + more))
    found = tall and wide and first_that_works([(tall[0], wide[1])])
    return [found] if found else []


def _total_stride(graph: Graph) -> int:
    """The least shift of the input that shifts every map by whole positions."""
    strides = {graph.inputs[0]: (Fraction(1), Fraction(1))}
    for node in graph.eval_nodes:
        if node.inputs and len(node.shape) == 3:
            leading = node.inputs[node.op.sized_by(node.input_shapes)]
            if leading in strides:
                down, across = node.op.strides(2)
                strides[node] = strides[leading][0] * down, strides[leading][1] * across
    return lcm(*(stride.numerator for pair in strides.values() for stride in pair))
