"""What differs between two networks, and which weights of the first load into the second."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from archspec.analysis.pairing import pair_layers
from archspec.analysis.receptive import Field, fields_of, widest
from archspec.ir.graph import Graph, Node, Output
from archspec.ops.base import acts_as
from archspec.ops.shapes import Shape
from archspec.ops.size_dependent import SizeDependent, mapped

Changes = dict[str, tuple[object, object]]
"""By field, its value in A and in B."""


class LayerPair(NamedTuple):
    """One layer in both networks. `changes` are to what is written, not to what it receives."""

    a: Node
    b: Node
    changes: Changes

    @property
    def is_changed(self) -> bool:
        """A layer that is written the same has still changed if its weights have other shapes."""
        return bool(self.changes) or _weight_shapes(self.a) != _weight_shapes(self.b)


class Transfer(NamedTuple):
    """What becomes of A's `state_dict` keys when they are loaded into B by name.

    `misplaced` are those of `loads` that go into another layer than the one that they came from.
    """

    loads: list[str]
    misplaced: list[str]
    misshapen: list[str]
    missing: list[str]
    unused: list[str]


class Difference:
    """Two networks with their layers paired, and what was added, removed and changed."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self.a, self.b = a, b
        self.counterparts = pair_layers(a, b)
        self.origins = {ours: theirs for theirs, ours in self.counterparts.items()}
        self.removed = [node for node in a.nodes if node not in self.counterparts]
        self.added = [node for node in b.nodes if node not in self.origins]
        self._a_sources = _nearest_among(a, self.counterparts)
        self._b_sources = _nearest_among(b, self.origins)
        self.pairs = [self._pair(self.origins[x], x) for x in b.nodes if x in self.origins]
        self.changed = [pair for pair in self.pairs if pair.is_changed]
        self.renamed = [pair for pair in self.pairs if pair.a.path != pair.b.path]
        self.resized = [x for x in self.pairs if x.a.type != x.b.type and not x.is_changed]
        self.outputs = self._output_changes()
        self.weights = self._transfer()

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.changed or self.renamed or self.outputs)

    @property
    def loaded_params(self) -> int:
        """How many of B's parameters get values from A."""
        weights = (self.b.weights[key] for key in self.weights.loads)
        return sum(prod(weight.shape) for weight in weights if weight.role == "parameter")

    def _pair(self, a: Node, b: Node) -> LayerPair:
        changes: Changes = {}
        if a.op.keyword != b.op.keyword:
            changes["type"] = a.op.keyword, b.op.keyword
        elif a.op != b.op:
            changes = _field_changes(a, b)
        if len(a.inputs) != len(b.inputs) or not all(map(self._is_same_value, a.inputs, b.inputs)):
            changes["from"] = [x.path for x in a.inputs], [x.path for x in b.inputs]
        if (a.owner and self.counterparts.get(a.owner, a.owner)) is not b.owner:
            changes["share"] = a.owner and a.owner.path, b.owner and b.owner.path
        if a.frozen != b.frozen and b.tensors:
            changes["freeze"] = a.frozen, b.frozen
        return LayerPair(a, b, changes)

    def _is_same_value(self, a: Node, b: Node) -> bool:
        """Layers that were only put in or taken out on the way don't count."""
        return self.counterparts.get(self._a_sources[a]) is self._b_sources[b] or not (
            self._a_sources[a] in self.counterparts or self._b_sources[b] in self.origins
        )

    def _output_changes(self) -> dict[str, tuple[Output | None, Output | None]]:
        """The outputs that differ, by name, as they are in A and in B."""
        theirs, ours = ({out.name: out for out in graph.outputs} for graph in (self.a, self.b))
        changes = {}
        for name in theirs | ours:
            a, b = theirs.get(name), ours.get(name)
            is_alike = a and b and (a.train_only, a.eval_only) == (b.train_only, b.eval_only)
            if not (a and b and is_alike and self._is_same_value(a.node, b.node)):
                changes[name] = a, b
        return changes

    def _transfer(self) -> Transfer:
        theirs, ours = layers_by_key(self.a), layers_by_key(self.b)
        transfer = Transfer([], [], [], [], [key for key in theirs if key not in ours])
        for key, node in ours.items():
            if key not in theirs:
                transfer.missing.append(key)
            elif self.a.weights[key].shape != self.b.weights[key].shape:
                transfer.misshapen.append(key)
            else:
                transfer.loads.append(key)
                if self.counterparts.get(theirs[key]) is not node:
                    transfer.misplaced.append(key)
        return transfer


def layers_by_key(graph: Graph) -> dict[str, Node]:
    """By `state_dict` key, the layer that holds it. Batch counters don't matter to loading."""
    return {
        key: node
        for node in graph.layers
        for key, weight in node.weights.items()
        if weight.role != "counter" and not node.owner
    }


def widest_field(graph: Graph) -> Field | None:
    """The largest receptive field that any layer has in eval mode."""
    fields = fields_of(graph)
    value = widest(fields, graph.eval_nodes)
    return fields[value] if value else None


def _nearest_among(graph: Graph, paired: Mapping[Node, Node]) -> dict[Node, Node]:
    """For each node, the first paired one on the way back along first inputs."""
    nearest: dict[Node, Node] = {}
    for node in graph.nodes:
        nearest[node] = node if node in paired or not node.inputs else nearest[node.inputs[0]]
    return nearest


def _field_changes(a: Node, b: Node) -> Changes:
    """The fields that are written differently and mean something else; `[3, 3]` is `3`."""
    written = [_written(node) for node in (a, b)]
    meant = [
        each | node.op.meaning(node.input_shape) for each, node in zip(written, (a, b), strict=True)
    ]
    return {
        name: (written[0].get(name), written[1].get(name))
        for name in written[0] | written[1]
        if all(old.get(name) != new.get(name) for old, new in (written, meant))
    }


def _written(node: Node) -> dict[str, object]:
    """A layer's fields, with an input's shape and any size expression as a spec has them."""

    def size(operand: int, axis: int) -> str:
        measured = node.inputs[operand]
        return f"{measured.path}.{measured.type.axis_names[axis]}"

    if acts_as(op := node.op, SizeDependent):
        return {**dict(op.op), **mapped(op.following, lambda expression: expression.text(size))}
    return dict(op) | ({"shape": node.type.stored} if node.is_input else {})


def _weight_shapes(node: Node) -> list[Shape]:
    return [weight.shape for weight in node.tensors]
