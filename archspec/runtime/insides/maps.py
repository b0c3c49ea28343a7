"""Values as maps: with the channels first, and tokens back in the places that they came from."""

from math import prod

from torch import Tensor

from archspec.analysis.coverage import Coverage, coverage_of
from archspec.analysis.positions import regrouping, token_grids
from archspec.analysis.receptive import fields_of
from archspec.ir.graph import Graph, Node
from archspec.ops.shapes import Shape


class Maps:
    """How each value of a graph lies over its first input."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.fields = fields_of(graph)
        self.grids = token_grids(graph.nodes)
        self._in_place = {graph.inputs[0]}
        for node in graph.layers:
            if self._keeps_places(node):
                self._in_place.add(node)

    def sizes(self, node: Node) -> Shape:
        """Those of its spatial axes. Class tokens and their like are left out."""
        return self.grids[node].sizes if node in self.grids else node.shape[1:]

    def as_map(self, node: Node, value: Tensor) -> Tensor:
        """One sample's value or gradient, as channels × `sizes`."""
        if node.type.layout == "channels_last" and value.dim() > 1:
            value = value.movedim(-1, 0)
        if grid := self.grids.get(node):
            return value[:, grid.start : grid.end].reshape(-1, *grid.sizes)
        return value if value.dim() else value[None]

    def has_known_fields(self, node: Node) -> bool:
        """Whether it is known which part of the first input each of its positions sees."""
        field = self.fields[node]
        is_tracked = field.source is self._graph.inputs[0] and field.is_placed and not field.end
        return is_tracked and (field.is_shared or len(field.axes) == len(self.sizes(node)))

    def lies_over_input(self, node: Node) -> bool:
        """Whether it has several positions, along the axes of the first input."""
        return node in self._in_place and prod(self.sizes(node)) > 1

    def _keeps_places(self, node: Node) -> bool:
        """Whether its positions stand where those of some operand do, that itself is in place."""
        if node in self.grids:
            return self.grids[node].origin in self._in_place
        operands = [node.inputs[index] for index in node.op.seen(len(node.inputs)) if node.inputs]
        placed = [operand for operand in operands if operand in self._in_place]
        if not placed or len(self.sizes(placed[0])) != len(node.shape) - 1:
            return False
        if len(operands) > 1 and all(x.shape[1:] != node.shape[1:] for x in operands):
            return False  # They are joined side by side.
        if placed[0] in self.grids:
            return node.op.keyword == "to_map" and node.shape[1:] == self.sizes(placed[0])
        if node.op.mixes_tokens or regrouping(node):
            return True
        axes = range(1, len(node.shape))
        return all(node.op.reach(node.input_shapes, axis) is not None for axis in axes)

    def coverage(self, node: Node) -> Coverage:
        return coverage_of(self._graph, self.grids[node].origin if node in self.grids else node)
