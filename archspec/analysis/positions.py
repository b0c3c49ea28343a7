"""Where a map's positions go when layers only move them: into tokens, or into coarser cells.

8×2×3  → tokens → 6×8  → class_token → 7×8       [class] (0,0) (0,1) (0,2) (1,0) (1,1) (1,2)
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from archspec.ir.graph import Node
from archspec.ops.base import POINTWISE, Reach, acts_as
from archspec.ops.layout import Slice
from archspec.ops.learned import ClassToken
from archspec.ops.merge import Concat
from archspec.ops.patterns import Rearrange
from archspec.ops.sequence import Tokens
from archspec.ops.shapes import Shape
from archspec.ops.types import Layout


class TokenGrid(NamedTuple):
    """In a sequence, the tokens from `start` on are the positions of `origin`, row by row."""

    origin: Node
    start: int = 0

    @property
    def sizes(self) -> Shape:
        return self.origin.shape[1:]

    @property
    def end(self) -> int:
        return self.start + prod(self.sizes)


def token_grids(nodes: Sequence[Node]) -> dict[Node, TokenGrid]:
    """The grid of each sequence that holds a map's positions."""
    grids: dict[Node, TokenGrid] = {}
    for node in nodes:
        if len(node.shape) == 2 and node.inputs and (grid := _grid_of(node, grids)):
            grids[node] = grid
    return grids


def _grid_of(node: Node, grids: Mapping[Node, TokenGrid]) -> TokenGrid | None:
    op, first = node.op, node.inputs[0]
    if makes_tokens(node):
        return TokenGrid(first)
    if acts_as(op, ClassToken) and first not in grids:
        return TokenGrid(first, op.count)
    operands = [node.inputs[index] for index in op.seen(len(node.inputs))]
    source = next((each for each in operands if each in grids), None)
    if source is None:
        return None
    origin, start = grid = grids[source]
    if source.shape[1] == node.shape[1]:
        return grid if _keeps_order(node) else None
    if acts_as(op, ClassToken):
        return TokenGrid(origin, start + op.count)
    if acts_as(op, Concat) and sum(each in grids for each in operands) == 1:
        before = operands[: operands.index(source)]
        return TokenGrid(origin, start + sum(each.shape[1] for each in before))
    if acts_as(op, Slice):
        kept = op.kept(first.shape)
        if kept.step == 1 and kept.start <= start and grid.end <= kept.stop:
            return TokenGrid(origin, start - kept.start)
    return None


def makes_tokens(node: Node) -> bool:
    """Whether it lays a map's positions out in one row, and leaves the channels as they are."""
    op, x = node.op, node.inputs[0]
    if len(x.shape) < 3 or node.shape != (x.shape[0], prod(x.shape[1:])):
        return False
    if acts_as(op, Rearrange):
        before, after = _spatial_groups(node, op)
        return [name for group in before for name in group] == list(after[0])
    return acts_as(op, Tokens) or (op.only_reshapes and x.type.layout == node.type.layout)


def _keeps_order(node: Node) -> bool:
    """Whether each token of its result stands for the same place as that of its input."""
    return node.op.mixes_tokens or node.op.reach(node.input_shapes, 1) is not None


def regrouping(node: Node) -> list[Reach] | None:
    """What each axis reads, if the layer is a `rearrange` that trades positions for channels.

    `(h y) w c -> h w (y c)` joins positions into cells, and its reverse splits them.
    """
    op, x = node.op, node.inputs[0]
    if not acts_as(op, Rearrange) or len(x.shape) != len(node.shape):
        return None
    reaches = []
    axes = zip(*_spatial_groups(node, op), x.shape[1:], node.shape[1:], strict=True)
    for before, after, size, out in axes:
        if before == after:
            reaches.append(POINTWISE)
        elif after and before[: len(after)] == after:
            reaches.append(_joined(size // out))
        elif before and after[: len(before)] == before:
            reaches.append(_split(out // size))
        else:
            return None
    return reaches


def _joined(count: int) -> Reach:
    return Reach(lambda at: range(at * count, (at + 1) * count), step=count)


def _split(count: int) -> Reach:
    return Reach(lambda at: (at // count,), period=count)


_Groups = Sequence[Sequence[str]]


def _spatial_groups(node: Node, op: Rearrange) -> tuple[_Groups, _Groups]:
    """The names in each spatial axis of the pattern, before and after."""

    def spatial(groups: _Groups, layout: Layout) -> _Groups:
        return groups[:-1] if layout == "channels_last" else groups[1:]

    before, after = op.groups
    return spatial(before, node.inputs[0].type.layout), spatial(after, node.type.layout)
