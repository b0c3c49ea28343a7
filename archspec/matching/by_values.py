"""Pairing a network's layers with a source's: two are a pair if they give the same values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from typing import NamedTuple

from torch import Tensor

from archspec.ir.graph import Graph, Node
from archspec.matching.trial import Trial, equal
from archspec.ops.norm import Norm
from archspec.ops.window import Sliding

_CONSIDERED = 64
_GUESSES = 3
_LOOK_AHEAD = 100


class Difference(NamedTuple):
    """The layer of ours at which values first differ, and the source's layer in its place."""

    ours: Node | None
    theirs: Node | None


class Pairing:
    """Walks `nodes` in order from the `entering` values, which stand for the source's inputs.

    Past a layer that the source lacks, it looks for where the two agree again, so an inserted block
    costs only its own weights.
    """

    def __init__(
        self, ours: Graph, nodes: Sequence[Node], entering: Sequence[Node], source: Graph
    ) -> None:
        self.pairs: dict[Node, Node] = {}
        self.differences: list[Difference] = []
        self._ours, self._source = ours, source
        self._trial = trial = Trial(source)
        self._values: dict[Node, Tensor] = {}
        self._replaced: dict[Node, Node] = {}
        for x, theirs in zip(entering, source.inputs, strict=True):
            if prod(x.shape) == prod(theirs.shape):
                self._values[x] = trial.values[theirs]
            else:
                self._replaced[x] = theirs
        self._astray = set[Node]()
        self._lent: dict[Node, Node] = {}
        self._unpaired: dict[object, dict[Node, None]] = {}
        self._by_count: dict[int, list[Node]] = {}
        for node in source.nodes:
            self._by_count.setdefault(prod(node.shape), []).append(node)
            if node.typing.weights:
                self._unpaired.setdefault(_build(node), {})[node] = None
        inserted = _inserted(nodes, source)
        for node in nodes:
            if node in inserted or not (node.typing.weights and self._pair(node)):
                self._pass(node)

    def counterpart(self, node: Node) -> Node | None:
        """The latest node of the source that has this node's value."""
        return self._holder(self._values[node]) if node in self._values else None

    def blame(self, node: Node) -> Difference:
        """For a node whose value the source lacks: the layer at which that began."""
        while strays := [x for x in node.inputs if x in self._values and not self.counterpart(x)]:
            # A source may have the padding inside the layer that we pad for.
            if strays[0].op.family == "layout" and all(map(self.counterpart, strays[0].inputs)):
                break
            node = strays[0]
        before = node.inputs[0]
        while before.inputs and before in self._values and not self.counterpart(before):
            before = before.inputs[0]
        readers = self._readers_of(self.counterpart(before))
        readers.sort(key=lambda each: (each.op.family != node.op.family, each.shape != node.shape))
        return Difference(node, next(iter(readers), None))

    def _readers_of(self, node: Node | None) -> list[Node]:
        """The unpaired layers that change this value, under whichever of its nodes."""
        holders = list(self._holders(self._trial.values[node])) if node else []
        done = {*holders, *self.pairs.values()}
        return [r for holder in holders for r in self._source.readers[holder] if r not in done]

    def _holders(self, value: Tensor) -> Iterator[Node]:
        nodes = reversed(self._by_count.get(value.numel(), ()))
        return (node for node in nodes if equal(value, self._trial.values[node]))

    def _holder(self, value: Tensor) -> Node | None:
        return next(self._holders(value), None)

    def _pair(self, node: Node) -> bool:
        x = self._values.get(node.inputs[0])
        if x is None:
            return False
        trial, unpaired = self._trial, self._unpaired.get(_build(node), {})
        lender = self._lent.get(node.owner or node)
        candidates = [
            each
            for each in islice(unpaired, _CONSIDERED)
            if prod(each.shape) == prod(node.shape) and lender in (None, each.owner or each)
        ]
        alike = [each for each in candidates if equal(x, trial.values[each.inputs[0]])]
        if len(alike) > 1:
            alike.sort(key=lambda each: self._divergence(node, each))
        for theirs in alike or candidates[:_GUESSES]:
            weights = {weight.name: trial.weights[key] for key, weight in theirs.weights.items()}
            if _same_eps(node, theirs) and equal(
                trial.run(node, [x], weights), trial.results[theirs]
            ):
                del unpaired[theirs]
                self.pairs[node], self._values[node] = theirs, trial.values[theirs]
                self._lent[node.owner or node] = theirs.owner or theirs
                self._astray.discard(node.inputs[0])
                return True
        return False

    def _pass(self, node: Node) -> None:
        """Give a value to a layer that has no pair, if there is one that the source also has."""
        inputs = [self._values[x] for x in node.inputs if x in self._values]
        if theirs := self._replaced.get(node.inputs[0]):
            # The input has other channels, so its reader stands for the source's.
            stem = self._source.readers[theirs][0]
            self.differences.append(Difference(node, stem))
            if stem.shape == node.shape:
                self._values[node] = self._trial.values[stem]
            return
        was_astray = not self._astray.isdisjoint(node.inputs)
        results = []
        if not node.typing.weights and len(inputs) == len(node.inputs):
            results.append(self._trial.run(node, inputs, {}))
            holder = isinstance(node.op, Norm) and self._holder(results[0])
            if holder and not _same_eps(node, holder):
                self.differences.append(Difference(node, holder))
                self._astray.add(node)
                return
            if not was_astray:
                self._values[node] = results[0]
                return
        if not was_astray:
            self.differences.append(self.blame(node))
        self._astray.add(node)
        results += [x for x in inputs if x.numel() == prod(node.shape)]
        held = [(holder.index, holder) for x in results if (holder := self._holder(x))]
        if held:
            self._values[node] = self._trial.values[max(held, key=lambda each: each[0])[1]]

    def _divergence(self, ours: Node, theirs: Node) -> int:
        """How unlike what follows the two is. It tells twin branches apart."""
        steps = zip(_future(ours, self._ours), _future(theirs, self._source), strict=False)
        return sum((a - b).total() + (b - a).total() for a, b in islice(steps, _LOOK_AHEAD))


def _inserted(nodes: Sequence[Node], source: Graph) -> set[Node]:
    """Values can't tell a new layer from its like neighbour, but where the names of all the
    source's layers are among ours, the other ones are new."""
    theirs = {node.path: _build(node) for node in source.layers if node.typing.weights}
    ours = {node.path: node for node in nodes if node.typing.weights}
    if all(path in ours and _build(ours[path]) == build for path, build in theirs.items()):
        return {node for path, node in ours.items() if path not in theirs}
    return set()


def _same_eps(ours: Node, theirs: Node) -> bool:
    """Wide values hide a norm's `eps`, which small ones would show."""
    return len({each.op.eps for each in (ours, theirs) if isinstance(each.op, Norm)}) < 2


def _build(node: Node) -> object:
    """What a pair has in common: a linear layer equals a 1×1 conv, and no bias a bias of zero."""
    weights = [w for w in node.typing.weights if w.role != "counter" and w.name != "bias"]
    return node.shape[0], *((weight.name, prod(weight.shape)) for weight in weights)


def _future(node: Node, graph: Graph) -> Iterator[Counter[object]]:
    """From one layer with weights to the next, what follows a node and its places in joins."""
    places = {output.node: place for place, output in enumerate(graph.outputs)}
    frontier = {node}
    while frontier:
        marks: list[object] = []
        reached, pending = set[Node](), list(frontier)
        for value in pending:
            marks += [("output", places[value])] if value in places else []
            for reader in graph.readers[value]:
                if len(reader.inputs) > 1 and not reader.op.commutes:
                    marks.append(("operand", reader.inputs.index(value)))
                if reader not in reached:
                    reached.add(reader)
                    pending += [] if reader.typing.weights else [reader]
        frontier = {reader for reader in reached if reader.typing.weights}
        yield Counter([*marks, *map(_likeness, reached)])


def _likeness(node: Node) -> object:
    windows = node.op.geometry.windows(node.inputs[0].shape) if isinstance(node.op, Sliding) else ()
    sliding = [(w.kernel, w.stride, w.dilation) for w in windows]
    kind = _build(node) if node.typing.weights else node.op.keyword
    return kind, *(sliding if any(each != (1, 1, 1) for each in sliding) else ())
