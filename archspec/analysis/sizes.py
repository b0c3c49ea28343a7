"""The input sizes at which a network's shape rules hold."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from archspec.graph import Node
from archspec.ops.base import Op
from archspec.ops.shapes import Fault, Shape

Shapes = tuple[Shape, ...]
"""One shape for each input of the network."""
Sizer = Callable[[Sequence[Shapes]], list[bool]]
"""Says of each candidate whether it works."""

_Column = tuple[Shape | None, ...]
_SEARCH_STEPS = (8, 40, 140, 1100, 4200)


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


def resized(current: Shapes, sizes: Sequence[int]) -> Shapes:
    """With the first input at these spatial sizes, and the others of its rank in proportion."""
    first = current[0]
    return tuple(
        (
            shape[0],
            *(
                max(1, own * new // old)
                for own, old, new in zip(shape[1:], first[1:], sizes, strict=True)
            ),
        )
        if len(shape) == len(first)
        else shape
        for shape in current
    )


def nearest(sizer: Sizer, current: Shapes) -> list[Shapes]:
    """The closest working shapes below and above the current ones, as far as there are any."""
    sizes = current[0][1:]
    if not sizes:
        return []
    rank = len(sizes)
    cubes = [_first(sizer, current, lambda n: [n] * rank, min(sizes), way) for way in (-1, 1)]
    if len(set(sizes)) == 1 and any(cubes):
        return [resized(current, found) for found in cubes if found]
    # Axes are independent, so each is searched with the others held at sizes that work.
    base = next(filter(None, cubes), None) or list(sizes)
    found = []
    for way in -1, 1:
        each = [
            _first(sizer, current, lambda n, a=axis: [*base[:a], n, *base[a + 1 :]], size, way)  # type: ignore[misc]
            for axis, size in enumerate(sizes)
        ]
        moved = [line[axis] if line else sizes[axis] for axis, line in enumerate(each)]
        found.append(resized(current, moved))
    found = list(dict.fromkeys(found))
    return [shapes for shapes, works in zip(found, sizer(found), strict=True) if works]


def _first(
    sizer: Sizer, current: Shapes, sizes: Callable[[int], list[int]], start: int, way: int
) -> list[int] | None:
    """The first working size from `start` on, going down or up, in ever larger batches."""
    tried = 0
    for reach in _SEARCH_STEPS:
        batch = [sizes(n) for n in range(start + way * tried, start + way * reach, way) if n > 0]
        for candidate, works in zip(
            batch, sizer([resized(current, c) for c in batch]), strict=True
        ):
            if works:
                return candidate
        tried = reach
    return None


class Sizes(NamedTuple):
    """The working sizes in a range: with all axes equal, and for each axis by itself."""

    equal: list[int]
    by_axis: list[list[int]]


def working_sizes(sizer: Sizer, current: Shapes, span: range) -> Sizes:
    rank = len(current[0]) - 1

    def among(candidates: Iterable[Sequence[int]]) -> list[int]:
        verdicts = sizer([resized(current, sizes) for sizes in candidates])
        return [size for size, works in zip(span, verdicts, strict=True) if works]

    equal = among([size] * rank for size in span)
    if rank == 1:
        return Sizes(equal, [equal])
    working = [current] if sizer([current])[0] else nearest(sizer, current)
    base = (working or [resized(current, equal[:1] * rank) if equal else current])[0][0][1:]
    return Sizes(equal, [among([*base[:a], n, *base[a + 1 :]] for n in span) for a in range(rank)])
