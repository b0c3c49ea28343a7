"""Layer groups: a layer with the norm and the activation that belong to it.

    conv → batchnorm → relu → maxpool → relu        [conv, batchnorm, relu], [maxpool, relu]

A spec writes a group on one line, and a picture draws it as one box.
"""

from collections.abc import Callable, Iterator

from archspec.ir.graph import Graph, Node, Tree

Joins = Callable[[Node, Node], bool]
"""A further condition on a group's first layer and one that would follow it."""

_ORDER = {"norm": 1, "activation": 2}


def followers(node: Node, graph: Graph, joins: Joins) -> list[Node]:
    """The rest of a node's group: a norm, then an activation, each its input's only reader."""
    following = []
    last = node
    while len(graph.readers[last]) == 1:
        (reader,) = graph.readers[last]
        is_output = graph.last_reads[last] != reader.index
        comes_next = _ORDER.get(reader.op.family, 0) > _ORDER.get(last.op.family, 0)
        if is_output or not comes_next or len(reader.inputs) > 1 or not joins(node, reader):
            break
        following.append(reader)
        last = reader
    return following


def layer_groups(tree: Tree, graph: Graph, joins: Joins) -> Iterator[Tree | list[Node]]:
    """A scope's children, each layer in a list with the followers that stand right after it."""
    end = -1

    def is_next(first: Node, follower: Node) -> bool:
        is_adjacent = follower.index == follower.inputs[0].index + 1
        return is_adjacent and follower.scope is first.scope and joins(first, follower)

    for child in tree.children:
        if isinstance(child, Tree):
            yield child
        elif child.index > end:
            group = [child, *followers(child, graph, is_next)]
            end = group[-1].index
            yield group
