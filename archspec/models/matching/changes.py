"""Whether two networks compute the same in eval mode with the same weights, and where they don't.

Values are numbered, as in a compiler's common-subexpression elimination: two get the same number
if the same operation, with the same weights, makes them from inputs with the same numbers. Layers
that do nothing in eval mode pass their input's number on.

    old:  input 0, conv 1, dropout 1, silu 2, linear 3
    new:  input 0, conv 1,            relu 4, linear 5     "`relu1` was silu, and is now relu"
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import Graph, Node, needed
from archspec.models.matching.report import Difference
from archspec.passes.resizing.layers import passes_on


class Changes:
    """The differences from an `old` network to a `new` one, whose layers `pairs` maps to the old.

    The layers in `unknown`, of either network, aren't compared: those under one label count as one
    opaque operation. What it reads is still compared.
    """

    def __init__(
        self, old: Graph, new: Graph, pairs: Mapping[Node, Node], unknown: Mapping[Node, str]
    ) -> None:
        self._old, self._new, self._pairs, self._unknown = old, new, pairs, unknown
        self._numbers: dict[Node, int] = {}
        self._known: dict[object, int] = {}
        self._entering: dict[Node, frozenset[int]] = {}
        for node in old.eval_nodes:
            self._number(node, old, node.owner or node)
        for node in new.eval_nodes:
            paired = pairs.get(node.owner or node)
            self._number(node, new, paired and (paired.owner or paired))

    def listed(self, *, may_end_early: bool = False) -> list[Difference]:
        """Each difference, from the input on. There is none if the networks compute the same."""
        old, new = ({self._numbers[x] for x in g.eval_nodes} for g in (self._old, self._new))
        results = [[self._numbers[o.node] for o in g.eval_outputs] for g in (self._old, self._new)]
        if new <= old if may_end_early else results[0] == results[1]:
            return []
        origins = {self._pairs[x]: x for x in self._new.eval_nodes if x in self._pairs}
        before = needed(self._old.nodes, origins) if may_end_early else self._old.eval_nodes
        gone = [x for x in self._differing(before, new) if x not in origins]
        gone = [x for x in gone if x not in self._unknown]
        found = []
        for node in self._differing(self._new.eval_nodes, old):
            theirs = self._pairs.get(node)
            while theirs and gone and gone[0].index < theirs.index:
                found.append(_gone(gone.pop(0)))
            if node in self._unknown:
                continue
            if theirs is None:
                found.append(Difference(node.path, f"`{node.path}` ({_summary(node)}) is new"))
            elif change := self._change(theirs, node, is_first=not found):
                found.append(Difference(node.path, change))
        return [*found, *map(_gone, gone)] or [self._other_outputs()]

    def _number(self, node: Node, graph: Graph, owner: Node | None) -> None:
        """Give a node its value number. `owner` is the old network's layer with its weights."""
        key: object
        if node in self._unknown:
            key = self._unknown[node], self._numbers_entering(node)
        elif node.is_input:
            key = graph.inputs.index(node)
        elif passes_on(node):
            self._numbers[node] = self._numbers[node.inputs[0]]
            return
        else:
            inputs = [self._numbers[_operand(node, x)] for x in node.inputs]
            operands = tuple(sorted(inputs) if node.op.commutes else inputs)
            key = _hashable(_meaning(node)), operands, (owner or node) if node.weights else None
        self._numbers[node] = self._known.setdefault(key, len(self._known))

    def _numbers_entering(self, node: Node) -> frozenset[int]:
        """The numbers of the values that reach an unknown layer from outside its label."""
        numbers = set[int]()
        for source in node.inputs:
            if self._unknown.get(source) == self._unknown[node]:
                numbers |= self._entering[source]
            else:
                numbers.add(self._numbers[source])
        self._entering[node] = frozenset(numbers)
        return self._entering[node]

    def _differing(self, nodes: Sequence[Node], others: set[int]) -> Iterator[Node]:
        """The layers that give a value which the other network lacks."""
        for node in nodes:
            is_layer = not (node.is_input or passes_on(node))
            if is_layer and node in self._numbers and self._numbers[node] not in others:
                yield node

    def _change(self, old: Node, new: Node, *, is_first: bool) -> str | None:
        """What differs in one layer. After the first difference, its inputs always may."""
        if old.op.keyword != new.op.keyword:
            return f"`{new.path}` was {_summary(old)}, and is now {_summary(new)}"
        if _meaning(old) != _meaning(new):
            before, after = _field_changes(old, new)
            return f"`{new.path}` had {before}, and now has {after}"
        sources = [self._pairs.get(x) for x in map(unchanged_source, new.inputs)]
        is_rewired = None not in sources and sources != [unchanged_source(x) for x in old.inputs]
        kept = all(unchanged_source(x) in self._pairs.values() for x in old.inputs)
        if is_rewired and (kept or is_first):
            read = (
                ", ".join(f"`{unchanged_source(x).path}`" for x in each.inputs)
                for each in (old, new)
            )
            return "`{}` read {}, and now reads {}".format(new.path, *read)
        if new.owner and self._pairs.get(new.owner) is not old.owner:
            return f"`{new.path}` now shares the weights of `{new.owner.path}`"
        return None

    def _other_outputs(self) -> Difference:
        graphs = self._old, self._new
        outputs = (", ".join(f"`{o.node.path}`" for o in each.eval_outputs) for each in graphs)
        return Difference("", "the outputs were {}, and are now {}".format(*outputs))


def unchanged_source(node: Node) -> Node:
    """The earliest node that has this one's value in eval mode."""
    while passes_on(node):
        node = node.inputs[0]
    return node


def _operand(reader: Node, value: Node) -> Node:
    """The value that a layer in effect reads: a flatten before one that flattens is skipped."""
    value = unchanged_source(value)
    is_needless = reader.op.flattens and value.op.only_reshapes and len(value.shape) == 1
    return (
        value.inputs[0]
        if is_needless and value.inputs[0].type.layout == "channels_first"
        else value
    )


def _meaning(node: Node) -> dict[str, Any]:
    """All that decides what a layer computes in eval mode, apart from its inputs and weights."""
    layouts = [x.type.layout for x in node.inputs] if node.op.storage == "raw" else []
    return node.op.eval_meaning(node.input_shape) | {"": layouts}


def _hashable(value: Any) -> object:
    if isinstance(value, Mapping):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _summary(node: Node) -> str:
    return f"{node.op.keyword} {node.op.summary(node.input_shape)}".strip()


def _gone(node: Node) -> Difference:
    return Difference(node.path, f"`{node.path}` ({_summary(node)}) is gone")


def _field_changes(old: Node, new: Node) -> tuple[str, str]:
    """The fields that differ, as each spec writes them."""
    names = [name for name, value in old.op if value != getattr(new.op, name)]
    names = [name for name in names if name not in new.op.training_fields]
    if not names:
        return _summary(old), _summary(new)
    before, after = (
        ", ".join(f"`{name}: {flow_text(getattr(node.op, name))}`" for name in names)
        for node in (old, new)
    )
    return before, after
