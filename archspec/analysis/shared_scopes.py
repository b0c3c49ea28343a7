"""Finding the scope whose weights another uses throughout."""

from collections.abc import Mapping
from typing import NamedTuple

from archspec.ir.graph import Node, Scope, Tree
from archspec.ir.structure.likeness import Operation, correspondence, steps_of


class OriginalScope(NamedTuple):
    """An earlier scope that does the same work with the same weights.

    `values` maps each of its nodes, and each value that it reads, to the sharer's.
    """

    tree: Tree
    values: dict[Node, Node]


def original_of(tree: Tree, earlier: Mapping[Scope, Tree]) -> OriginalScope | None:
    """The earlier scope that a scope runs again with the same weights, if there is one."""
    weighted = next((node for node in tree.nodes() if node.tensors), None)
    if weighted is None or weighted.owner is None:
        return None
    depth = len(weighted.scope.lineage()) - len(tree.scope.lineage())
    owners = weighted.owner.scope.lineage()
    if depth >= len(owners) or (original := earlier.get(owners[-1 - depth])) is None:
        return None
    values = correspondence(_steps(original), _steps(tree))
    return None if values is None else OriginalScope(original, values)


def _steps(tree: Tree) -> list[Operation]:
    def kind_of(node: Node) -> object:
        """A module is built for the kind of each input, and serves at any size."""
        inputs = [
            (len(shape), shape[:1], dtype, layout) for shape, dtype, layout in node.input_types
        ]
        return node.path.removeprefix(tree.scope.path), node.op, node.weights.keys(), inputs

    return steps_of(tree.nodes(), kind_of)
