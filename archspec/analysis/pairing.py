"""Pairing the layers of two networks, even where counted names such as `conv2` have shifted.

    conv1 (8)    conv2 (16)                         conv1 ↔ conv1
    conv1 (8)    conv2 (12)    conv3 (16)           conv2 ↔ conv3, and the other conv2 is new

The two scope trees are aligned level by level, by what their layers do and by chosen names.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from archspec.analysis.alignment import aligned
from archspec.ir.graph import Graph, Node, Tree, scope_tree
from archspec.ir.structure.groups import layer_groups
from archspec.ir.structure.likeness import Operation, entering, signature

_MOST_COMPARISONS = 250_000
"""For one list. Past it, what differs between its ends is paired by name alone."""


class _Item(NamedTuple):
    """A layer group or a scope. Two that differ only in their names have the same `value_number`.

    `inner` are a scope's items. A name that `is_counted` was made up, as `conv2` is.
    """

    name: str
    kind: str
    value_number: int
    nodes: list[Node]
    inner: "Sequence[_Item] | None"
    is_counted: bool


def pair_layers(a: Graph, b: Graph) -> dict[Node, Node]:
    """For each node of `a` that has one, its counterpart in `b`."""
    pairer = _Pairer(_pair_inputs(a, b))
    pairer.pair(*(pairer.items(scope_tree(each.root, each.layers), each) for each in (a, b)))
    return pairer.pairs


def _pair_inputs(a: Graph, b: Graph) -> dict[Node, Node]:
    theirs = {node.name: node for node in b.inputs}
    pairs = {node: theirs.pop(node.name) for node in a.inputs if node.name in theirs}
    others = (node for node in a.inputs if node not in pairs)
    return pairs | dict(zip(others, theirs.values(), strict=False))


class _Pairer:
    def __init__(self, pairs: dict[Node, Node]) -> None:
        self.pairs = pairs
        self._taken: set[Node] = set()
        self._value_numbers: dict[object, int] = {}

    def items(self, tree: Tree, graph: Graph) -> list[_Item]:
        """A scope's children. Norms and activations go with their layers, or they would outvote
        the layers' settings."""
        children = layer_groups(tree, graph, lambda first, _: first.op.takes_norm_and_act)
        return [
            self._scope(child, graph) if isinstance(child, Tree) else self._layer(*child)
            for child in children
        ]

    def _layer(self, node: Node, *followers: Node) -> _Item:
        kind = node.op.keyword
        return self._item(node.name, kind, (kind, repr(vars(node.op))), [node, *followers], None)

    def _scope(self, tree: Tree, graph: Graph) -> _Item:
        inner = self.items(tree, graph)
        computation = signature(
            Operation(item.value_number, entering(item.nodes), item.nodes[-1:]) for item in inner
        )
        return self._item(tree.scope.name, tree.scope.label, computation, list(tree.nodes()), inner)

    def _item(
        self,
        name: str,
        kind: str,
        computation: object,
        nodes: list[Node],
        inner: Sequence[_Item] | None,
    ) -> _Item:
        counted = re.fullmatch(rf"({re.escape(kind)}_?|bn|norm|)\d+|.*\d_(act|bn|norm)", name)
        number = self._value_numbers.setdefault(computation, len(self._value_numbers))
        return _Item(name, kind, number, nodes, inner, bool(counted))

    def pair(self, ours: Sequence[_Item], theirs: Sequence[_Item]) -> None:
        matches = _align(ours, theirs)
        places = set(matches.values())
        free = {item.name: item for j, item in enumerate(theirs) if j not in places}
        for i, our in enumerate(ours):
            if i in matches:
                self._join(our, theirs[matches[i]])
            elif our.name in free and _has_moved(our, free[our.name]):
                self._join(our, free[our.name])
        marks = [(0, 0), *matches.items(), (len(ours), len(theirs))]
        for (i, j), (next_i, next_j) in pairwise(marks):
            self._regroup(ours[i:next_i], theirs[j:next_j])

    def _join(self, our: _Item, their: _Item) -> None:
        if our.inner and their.inner:
            self.pair(our.inner, their.inner)
            return
        self._link(our.nodes[0], their.nodes[0])
        if our.nodes[1:] and their.nodes[1:]:
            self.pair(*([self._layer(node) for node in item.nodes[1:]] for item in (our, their)))

    def _regroup(self, ours: Sequence[_Item], theirs: Sequence[_Item]) -> None:
        """What is left at one place may be the same layers, moved into or out of a block."""
        left = [self._layer(x) for item in ours for x in item.nodes if x not in self.pairs]
        right = [self._layer(x) for item in theirs for x in item.nodes if x not in self._taken]
        for i, j in _align(left, right).items():
            if left[i].value_number == right[j].value_number:
                self._link(left[i].nodes[0], right[j].nodes[0])

    def _link(self, our: Node, their: Node) -> None:
        self.pairs[our] = their
        self._taken.add(their)


def _has_moved(our: _Item, their: _Item) -> bool:
    """Whether two items of one name, which stand in different places, are the same one."""
    return _likeness(our, their) > 0 and (
        not our.is_counted or our.value_number == their.value_number
    )


def _align(ours: Sequence[_Item], theirs: Sequence[_Item]) -> dict[int, int]:
    """The pairs of positions, in order, that are most alike in all."""
    start, our_end, their_end = 0, len(ours), len(theirs)
    while start < min(our_end, their_end) and _is_kept(ours[start], theirs[start]):
        start += 1

    def is_long() -> bool:
        return (our_end - start) * (their_end - start) > _MOST_COMPARISONS

    while is_long() and ours[our_end - 1].value_number == theirs[their_end - 1].value_number:
        our_end, their_end = our_end - 1, their_end - 1
    align = _by_name if is_long() else _by_likeness
    middle = align(ours[start:our_end], theirs[start:their_end])
    return dict(
        [(i, i) for i in range(start)]
        + [(start + i, start + j) for i, j in middle]
        + list(zip(range(our_end, len(ours)), range(their_end, len(theirs)), strict=True))
    )


def _is_kept(our: _Item, their: _Item) -> bool:
    is_same = (our.name, our.value_number) == (their.name, their.value_number)
    return is_same and our.nodes[0].input_shapes == their.nodes[0].input_shapes


def _by_name(ours: Sequence[_Item], theirs: Sequence[_Item]) -> list[tuple[int, int]]:
    places = {item.name: j for j, item in enumerate(theirs)}
    pairs = [(-1, -1)]
    for i, item in enumerate(ours):
        if (j := places.get(item.name, -1)) > pairs[-1][1] and _likeness(item, theirs[j]):
            pairs.append((i, j))
    return pairs[1:]


def _by_likeness(ours: Sequence[_Item], theirs: Sequence[_Item]) -> list[tuple[int, int]]:
    pairs = aligned(
        range(len(ours)), range(len(theirs)), lambda i, j: _likeness(ours[i], theirs[j])
    )
    return [(i, j) for i, j in pairs if i is not None and j is not None]


def _likeness(our: _Item, their: _Item) -> int:
    """A score for two items being the same one, which is 0 if they can't be.

    An equal name decides it if the author chose that name, and only breaks ties if it is counted.
    """
    if (our.inner is None) != (their.inner is None):
        return 0
    is_named_alike = our.name == their.name
    if is_named_alike and not our.is_counted:
        return 1000
    tie_break = 1 if is_named_alike else 0
    if our.kind != their.kind and our.value_number != their.value_number:
        is_swapped = our.inner is None and our.nodes[0].op.family == their.nodes[0].op.family
        return 60 + tie_break if is_swapped or is_named_alike else 0
    score = 200 + tie_break
    if our.value_number == their.value_number:
        score += 50
    if our.nodes[0].input_shapes == their.nodes[0].input_shapes:
        score += 20
    if our.nodes[-1].shape == their.nodes[-1].shape:
        score += 20
    return score
