"""The input sizes at which a network's shape rules hold."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, pairwise
from math import inf
from typing import NamedTuple

from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op
from archspec.ops.shapes import Fault, Shape, replaced
from archspec.ops.types import Type

Shapes = tuple[Shape, ...]
"""One shape for each input of the network."""
Sizer = Callable[[Sequence[Shapes]], list[bool]]
"""Says of each candidate whether it works. It may raise `Exhausted`."""
Column = tuple[Type | None, ...]
"""One value's type for each candidate, or None where a rule failed on the way to it."""
Refit = Callable[[int], Op | None]
"""For a layer whose fields depend on its input's channels, its operator at another count."""

SEARCH_STEPS = 12_000
"""The work that one search may take, which is less than it takes to start Python."""
_WAYS = -1, 1
_DISTANCES = (0, 8, 40, *range(140, 4200, 200))
_BATCH = 32
_ROWS_A_STEP = 20
_STEPS_A_REFIT = 5


class Exhausted(Exception):
    """A search has used up its work."""


class Effort:
    """The work left to a search, in steps. One shape rule or one expanded layer is about a step."""

    def __init__(self, steps: float = inf) -> None:
        self._left = steps

    def spend(self, steps: float) -> None:
        self._left -= steps
        if self._left < 0:
            raise Exhausted


def fitting(
    nodes: Sequence[Node], candidates: Sequence[Shapes], effort: Effort | None = None
) -> list[bool]:
    """At which of these input shapes the rules of all the nodes hold."""
    return types_at(nodes, candidates, effort)[0]


def types_at(
    nodes: Sequence[Node],
    candidates: Sequence[Shapes],
    effort: Effort | None = None,
    refits: Mapping[Node, Refit] = {},
) -> tuple[list[bool], Mapping[Node, Column]]:
    """Run the type rules on all candidates at once. Gives the verdicts, and each node's column.

    Equal columns are one object, so a layer that a network repeats is worked out once, and once
    for each size that is left after a stride.
    """
    interned: dict[Column, Column] = {}
    results: dict[tuple[int, ...], Column] = {}
    columns: dict[Node, Column] = {}
    inputs = iter(zip(*candidates, strict=True))
    works, effort = [True] * len(candidates), effort or Effort()
    for node in nodes if candidates else ():
        if not node.inputs:
            shapes = next(inputs) if node.is_input else (node.shape,) * len(candidates)
            columns[node] = tuple([node.type._replace(shape=shape) for shape in shapes])
            continue
        operands = [columns[source] for source in node.inputs]
        refit = refits.get(node)
        if refit and all(not x or x.shape[:1] == node.inputs[0].shape[:1] for x in operands[0]):
            refit = None
        key = id(refit or node.op), *map(id, operands)
        if key not in results:
            rows = list(zip(*operands, strict=True))
            types = {row: _output_type(node.op, refit, row) for row in set(rows)}
            effort.spend(len(types) * (_STEPS_A_REFIT if refit else 1) + len(rows) / _ROWS_A_STEP)
            column = tuple([types[row] for row in rows])
            results[key] = interned.setdefault(column, column)
            works = [ok and type is not None for ok, type in zip(works, column, strict=True)]
        columns[node] = results[key]
        if node.owner:
            owners = zip(*(columns[source] for source in node.owner.inputs), strict=True)
            if node.is_tied:  # A table is the same at every size.
                owners = zip(*([type] * len(works) for type in node.input_types), strict=True)
            pairs = zip(works, zip(*operands, strict=True), owners, strict=True)
            works = [ok and (a == b or _same_weights(node.op, a, b)) for ok, a, b in pairs]
    return works, columns


def _output_type(op: Op, refit: Refit | None, inputs: Sequence[Type | None]) -> Type | None:
    known = [type for type in inputs if type]
    if len(known) < len(inputs) or not (fitted := refit(known[0].shape[0]) if refit else op):
        return None
    try:
        return fitted.output_type(*known)
    except Fault:
        return None


def _same_weights(op: Op, *sides: Sequence[Type | None]) -> bool:
    first, second = (op.weight_rule(op.shapes_of([x for x in side if x])) for side in sides)
    return first == second


def with_channels(inputs: Sequence[Node]) -> Shapes:
    """The inputs' shapes as searches take them, in which all axes but the first are positions.

    Integers and lone numbers have no channels, so they get one.
    """
    return tuple((1, *x.shape) if _lacks_channels(x) else x.shape for x in inputs)


def without_channels(inputs: Sequence[Node], shapes: Shapes) -> Shapes:
    """The inverse of `with_channels`."""
    return tuple(shape[_lacks_channels(x) :] for x, shape in zip(inputs, shapes, strict=True))


def _lacks_channels(x: Node) -> bool:
    return not x.shape or (x.type.dtype == "int" and x.shape[0] > 1)


def leading(shapes: Shapes) -> Shape:
    """The shape whose size a search varies: the first that has positions."""
    return next((shape for shape in shapes if len(shape) > 1), shapes[0])


def resized(current: Shapes, sizes: Shape) -> Shapes:
    """With the leading input at these spatial sizes, and the others of its rank in proportion."""
    lead = leading(current)

    def scaled(shape: Shape) -> Shape:
        axes = zip(shape[1:], lead[1:], sizes, strict=True)
        return shape[0], *(max(1, own * new // old) for own, old, new in axes)

    return tuple(scaled(shape) if len(shape) == len(lead) else shape for shape in current)


def nearest(sizer: Sizer, current: Shapes) -> list[Shapes]:
    """The closest working shapes below and above the current ones, as far as any are found."""
    sizes = leading(current)[1:]
    if not sizes:
        return []

    def search(make: Callable[[int], Shape], start: int, way: int) -> Shape | None:
        """The first sizes that work from `start` on, down or up, tried in batches."""
        with suppress(Exhausted):
            for near, far in pairwise(_DISTANCES):
                numbers = range(start + way * near, start + way * far, way)
                batch = [make(number) for number in numbers if number > 0]
                if any(verdicts := sizer([resized(current, each) for each in batch])):
                    return batch[verdicts.index(True)]
        return None

    found = [search(lambda n: (n,) * len(sizes), min(sizes), way) for way in _WAYS]
    cubes = [resized(current, cube) for cube in found if cube]
    if cubes and len(set(sizes)) == 1:
        return cubes
    # Axes are independent, so each is searched with the others held at sizes that work.
    base, boxes = leading(cubes[0])[1:] if cubes else sizes, []
    for way in _WAYS:
        lines = [search(partial(replaced, base, axis), n, way) for axis, n in enumerate(sizes)]
        boxes.append(resized(current, tuple((line or sizes)[a] for a, line in enumerate(lines))))
    boxes = list(dict.fromkeys(boxes))
    try:
        return list(compress(boxes, sizer(boxes)))
    except Exhausted:
        return cubes


def other_size(graph: Graph) -> Shapes | None:
    """Input shapes, near the graph's own, at which it works with weights of the same shapes.

    Larger ones come first, and those whose axes change by different amounts.
    """
    current = with_channels(graph.inputs)
    sizes = leading(current)[1:]
    if not sizes:
        return None
    weighted = [node for node in graph.layers if node.tensors and node.inputs]
    effort = Effort(20 * SEARCH_STEPS)
    with suppress(Exhausted):
        for near, far in pairwise(_DISTANCES):
            steps = [way * n for way in (1, -1) for n in range(near + 1, far + 1)]
            boxes = [
                tuple(size + step * (1 + uneven * axis) for axis, size in enumerate(sizes))
                for uneven in range(min(len(sizes), 2))[::-1]
                for step in steps
            ]
            batch = [
                without_channels(graph.inputs, resized(current, b)) for b in boxes if min(b) > 0
            ]
            works, columns = types_at(graph.nodes, batch, effort)
            for row in compress(range(len(batch)), works):
                inputs = ([columns[x][row] for x in node.inputs] for node in weighted)
                if all(map(_keeps_weights, weighted, inputs)):
                    return batch[row]
    return None


def _keeps_weights(node: Node, inputs: Sequence[Type | None]) -> bool:
    return _same_weights(node.op, node.input_types, inputs)


class Sizes(NamedTuple):
    """The working sizes: with all axes equal, and for each axis by itself.

    `searched` is the part of the asked range that there was work for.
    """

    equal: list[int]
    by_axis: list[list[int]]
    searched: range


def working_sizes(sizer: Sizer, current: Shapes, span: range) -> Sizes:
    """Each axis is tried with the others held at sizes that work, as far as there are any."""
    own = leading(current)[1:]
    rank = len(own)
    equal: list[int] = []
    by_axis: list[list[int]] = [[] for _ in own]

    def among(make: Callable[[int], Shape], sizes: range) -> list[int]:
        return list(compress(sizes, sizer([resized(current, make(size)) for size in sizes])))

    done = tried = 0
    with suppress(Exhausted):
        base = own if sizer([current])[0] else None
        while batch := span[tried : tried + _BATCH]:
            equal += among(lambda size: (size,) * rank, batch)
            tried += len(batch)
            base = base or ((equal[0],) * rank if equal else None)
            if base or tried == len(span):
                lines = [partial(replaced, base or own, axis) for axis in range(rank) if rank > 1]
                found = [among(line, span[done:tried]) for line in lines]
                for sizes, more in zip(by_axis, found, strict=False):
                    sizes += more
                done = tried
    equal = [size for size in equal if size in span[:done]]
    return Sizes(equal, by_axis if rank > 1 else [equal], span[:done])
