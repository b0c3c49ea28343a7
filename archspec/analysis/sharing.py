"""Finding the scope whose weights another uses throughout."""

from collections.abc import Mapping
from typing import NamedTuple

from archspec.ir.graph import Node, Scope, Tree


class Twin(NamedTuple):
    """An earlier scope that does the same work with the same weights.

    `values` maps each of its nodes, and each value that it reads, to the sharer's.
    """

    tree: Tree
    values: dict[Node, Node]


def twin_of(tree: Tree, earlier: Mapping[Scope, Tree]) -> Twin | None:
    weighted = next((node for node in tree.nodes() if node.typing.weights), None)
    if weighted is None or weighted.owner is None:
        return None
    depth = len(weighted.scope.lineage()) - len(tree.scope.lineage())
    lenders = weighted.owner.scope.lineage()
    if depth >= len(lenders) or (lender := earlier.get(lenders[-1 - depth])) is None:
        return None
    theirs, ours = list(lender.nodes()), list(tree.nodes())
    if len(theirs) != len(ours):
        return None
    values = dict(zip(theirs, ours, strict=True))
    for their, our in zip(theirs, ours, strict=True):
        alike = (
            their.path.removeprefix(lender.scope.path) == our.path.removeprefix(tree.scope.path)
            and their.op == our.op
            and their.weights.keys() == our.weights.keys()
            and _kinds(their) == _kinds(our)
            and all(
                values.setdefault(a, b) is b for a, b in zip(their.inputs, our.inputs, strict=True)
            )
        )
        if not alike:
            return None
    return Twin(lender, values)


def _kinds(node: Node) -> list[tuple[int, int]]:
    """What a module is built for: each input's rank and channels."""
    return [(len(shape), shape[0]) for shape in node.input_shapes]
