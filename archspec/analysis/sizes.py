"""The input sizes at which a network's shape rules hold."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, pairwise
from typing import NamedTuple

from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.shapes import Fault, Shape, replaced

Shapes = tuple[Shape, ...]
"""One shape for each input of the network."""
Sizer = Callable[[Sequence[Shapes]], list[bool]]
"""Says of each candidate whether it works."""

_Column = tuple[Shape | None, ...]
_WAYS = -1, 1
_SEARCH_STEPS = (0, 8, 40, 140, 1100, 4200)


def fitting(nodes: Sequence[Node], candidates: Sequence[Shapes]) -> list[bool]:
    """Run the shape rules on all candidates at once.

    A column holds one value's shape for each candidate. Equal columns are one object, so a layer
    that a network repeats is worked out once, and once for each size that is left after a stride.
    """
    interned: dict[_Column, _Column] = {}
    results: dict[tuple[int, ...], _Column] = {}
    columns: dict[Node, _Column] = {}
    inputs = iter(zip(*candidates, strict=True))
    works = [True] * len(candidates)
    for node in nodes if candidates else ():
        if not node.inputs:
            columns[node] = next(inputs)
            continue
        operands = [columns[source] for source in node.inputs]
        key = id(node.op), *map(id, operands)
        if key not in results:
            rows = list(zip(*operands, strict=True))
            shapes = {row: _shape(node.op, row) for row in set(rows)}
            column = tuple([shapes[row] for row in rows])
            results[key] = interned.setdefault(column, column)
            works = [ok and shape is not None for ok, shape in zip(works, column, strict=True)]
        columns[node] = results[key]
        if node.owner:
            lent = zip(works, operands[0], columns[node.owner.inputs[0]], strict=True)
            weights = node.op.weights
            works = [
                bool(ok and a and b and (a == b or weights(a) == weights(b))) for ok, a, b in lent
            ]
    return works


def _shape(op: Op, inputs: Sequence[Shape | None]) -> Shape | None:
    known = [shape for shape in inputs if shape]
    try:
        return op.output_shape(*known) if len(known) == len(inputs) else None
    except Fault:
        return None


def resized(current: Shapes, sizes: Shape) -> Shapes:
    """With the first input at these spatial sizes, and the others of its rank in proportion."""

    def scaled(shape: Shape) -> Shape:
        axes = zip(shape[1:], current[0][1:], sizes, strict=True)
        return shape[0], *(max(1, own * new // old) for own, old, new in axes)

    return tuple(scaled(shape) if len(shape) == len(current[0]) else shape for shape in current)


def nearest(sizer: Sizer, current: Shapes) -> list[Shapes]:
    """The closest working shapes below and above the current ones, as far as there are any."""
    sizes = current[0][1:]
    if not sizes:
        return []

    def search(make: Callable[[int], Shape], start: int, way: int) -> Shape | None:
        """The first sizes that work from `start` on, down or up, tried in ever larger batches."""
        for near, far in pairwise(_SEARCH_STEPS):
            batch = [make(n) for n in range(start + way * near, start + way * far, way) if n > 0]
            verdicts = sizer([resized(current, each) for each in batch])
            if any(verdicts):
                return batch[verdicts.index(True)]
        return None

    cubes = [
        cube for way in _WAYS if (cube := search(lambda n: (n,) * len(sizes), min(sizes), way))
    ]
    if cubes and len(set(sizes)) == 1:
        return [resized(current, cube) for cube in cubes]
    # Axes are independent, so each is searched with the others held at sizes that work.
    base, found = cubes[0] if cubes else sizes, []
    for way in _WAYS:
        lines = [search(partial(replaced, base, axis), n, way) for axis, n in enumerate(sizes)]
        found.append(resized(current, tuple((line or sizes)[a] for a, line in enumerate(lines))))
    found = list(dict.fromkeys(found))
    return list(compress(found, sizer(found)))


class Sizes(NamedTuple):
    """The working sizes in a range: with all axes equal, and for each axis by itself."""

    equal: list[int]
    by_axis: list[list[int]]


def working_sizes(sizer: Sizer, current: Shapes, span: range) -> Sizes:
    rank = len(current[0]) - 1

    def among(make: Callable[[int], Shape]) -> list[int]:
        return list(compress(span, sizer([resized(current, make(size)) for size in span])))

    equal = among(lambda size: (size,) * rank)
    if rank == 1:
        return Sizes(equal, [equal])
    base = current[0][1:]
    if not sizer([current])[0]:
        others = [shapes[0][1:] for shapes in nearest(sizer, current)]
        base = next(iter([*others, *((size,) * rank for size in equal[:1])]), base)
    return Sizes(equal, [among(partial(replaced, base, axis)) for axis in range(rank)])
