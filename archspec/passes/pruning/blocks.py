"""Residual blocks: branches that can go whole, since their shortcut carries on without them."""

from typing import NamedTuple

from archspec.ir.graph import Graph, Node


class Block(NamedTuple):
    """`sum` adds `branch` to `shortcut`, from which it comes. `body` serves only the branch."""

    sum: Node
    shortcut: Node
    branch: Node
    body: frozenset[Node]

    @property
    def name(self) -> str:
        """The path of the scope that holds the sum and its whole branch, or else of the sum."""
        scope = self.sum.scope
        is_inside = all(scope in node.scope.lineage() for node in self.body)
        return scope.path if is_inside and scope.kind in ("residual", "block") else self.sum.path


def residual_blocks(graph: Graph) -> list[Block]:
    """Those whose branch has weights of its own."""
    shared = {each for node in graph.layers if node.owner for each in (node, node.owner)}
    blocks = []
    for node in graph.layers:
        if node.op.is_sum and len(node.inputs) == 2:
            shortcut, branch = sorted(node.inputs, key=lambda source: source.index)
            body = _serving_only(graph, branch, node)
            follows_shortcut = any(shortcut in inner.inputs for inner in body)
            has_own_weights = any(inner.params for inner in body) and shared.isdisjoint(body)
            if follows_shortcut and has_own_weights and shortcut.type == node.type:
                blocks.append(Block(node, shortcut, branch, body))
    return blocks


def _serving_only(graph: Graph, branch: Node, reader: Node) -> frozenset[Node]:
    """The layers that nothing would need, if `reader` no longer read `branch`."""
    outputs, unneeded = {output.node for output in graph.outputs}, set[Node]()
    pending = [branch] if graph.readers[branch] == [reader] else []
    while pending:
        node = pending.pop()
        is_unread = node is branch or unneeded.issuperset(graph.readers[node])
        if is_unread and not (node in unneeded or node in outputs or node.is_input):
            unneeded.add(node)
            pending += node.inputs
    return frozenset(unneeded)
