"""Pairing a network's layers with a source's tensors, by the values that they give.

The layers run in order, on the inputs of the source's trace. A layer with weights tries those that
the source used next, and is paired when it gives a value that the trace holds. Nothing else about
the two has to agree: one `attention` may stand for thirty operations, in another layout.

    ours:    conv a → relu → conv b           source:  F.conv2d(x, w7), F.relu, F.conv2d(·, w2)
    pairs:   a = w7, b = w2

Identical branches both fit at first, so a layer that fits nothing sends the walk back to try the
other choice. Past a real difference, it looks for where the two agree again, so an inserted block
costs only its own weights.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import isclose, prod
from typing import NamedTuple

from torch import Tensor

from archspec.ir.graph import Graph, Node
from archspec.models.matching.dataflow.layers import LayerRunner
from archspec.models.matching.dataflow.pieces import Proposal, assembled, proposals
from archspec.models.matching.dataflow.search import constants_of, first_uses, stored_from
from archspec.models.matching.dataflow.trace import TracedValue, ValueTrace

_SPARE_CONSTANTS = 8
_FARTHER_STARTS = 3
_RETRIES = 600
"""How many layers are run again, at most, to get past one that fits nothing."""
_LARGEST_EPS = 1e-2


class NodeMatch(NamedTuple):
    """How one node was matched. `equal_steps` are the source's steps that have its `value`.

    It `is_reordered` if they have those numbers in another order. `start` is the step at which the
    source first used its `weights`. A node `is_lost` from a difference until the next pair; its
    value, if any, is then a guess.
    """

    value: Tensor | None
    equal_steps: Sequence[TracedValue] = ()
    is_reordered: bool = False
    weights: Proposal | None = None
    start: TracedValue | None = None
    is_lost: bool = False


class Pairing:
    """A backtracking search that pairs the eval-mode layers of `graph` with a source's tensors.

    `outcomes` are by node, and `unfitted` are the layers that fitted nothing. `is_complete` tells
    whether a walk's outcomes end as they should, and `prefix` is the scope of the graph's keys.
    """

    def __init__(
        self, graph: Graph, trace: ValueTrace, prefix: str, is_complete: Callable[["Pairing"], bool]
    ) -> None:
        self.trace = trace
        self.unfitted: list[Node] = []
        self.outcomes = {
            node: self._looked_up(node, step.tensor)
            for node, step in zip(graph.inputs, trace.inputs, strict=True)
        }
        self._nodes = [node for node in graph.eval_nodes if not node.is_input]
        self._prefix, self._is_complete = prefix, is_complete
        self._runner = LayerRunner()
        self._inserted = self._inserted_layers()
        position = self._search(0)
        while position < len(self._nodes):
            self.unfitted.append(node := self._nodes[position])
            self.outcomes[node] = self._guess(node)
            position = self._search(position + 1)

    @property
    def pairs(self) -> dict[Node, Proposal]:
        """The source's tensors for each layer that was paired.

        A learned tensor without inputs always fits; it counts once what reads it has fitted too.
        """
        used = {x for node, each in self.outcomes.items() if not each.is_lost for x in node.inputs}
        return {
            node: each.weights
            for node, each in self.outcomes.items()
            if each.weights and (node.inputs or node in used or not self.unfitted)
        }

    def _search(self, position: int) -> int:
        """Walk on, with backtracking. Gives the farthest position reached, and leaves it so."""
        choices: list[tuple[int, Iterator[NodeMatch]]] = []
        farthest, best, limit = -1, {}, 0
        while position < len(self._nodes) or not (self.unfitted or self._is_complete(self)):
            options = (
                self._options(self._nodes[position]) if position < len(self._nodes) else iter(())
            )
            while (outcome := next(options, None)) is None:
                if position > farthest:
                    farthest, best = position, dict(self.outcomes)
                    limit = self._runner.runs + _RETRIES
                if not choices or self._runner.runs > limit:
                    self.outcomes = best
                    return farthest
                position, options = choices.pop()
                while self._nodes[position] in self.outcomes:
                    self.outcomes.popitem()
            self.outcomes[self._nodes[position]] = outcome
            choices.append((position, options))
            position += 1
        return position

    def _options(self, node: Node) -> Iterator[NodeMatch]:
        """Each way in which a node can be matched, given how its inputs were."""
        given = [self.outcomes[x] for x in node.inputs]
        inputs = [each.value for each in given if each.value is not None]
        is_lost, found = any(each.is_lost for each in given), False
        if len(inputs) == len(given):
            if node.tensors:
                for outcome in self._fits(node, inputs):
                    found = True
                    yield outcome
            else:
                outcome = self._looked_up(node, self._runner.run(node, inputs, {}))
                found = bool(outcome.equal_steps or not is_lost) and self._has_same_eps(
                    node, outcome
                )
                if found:
                    yield outcome._replace(is_lost=is_lost)
        if is_lost and not found:
            yield self._guess(node)

    def _guess(self, node: Node) -> NodeMatch:
        """The match for a layer that the source lacks: the latest value that both have."""
        given = [self.outcomes[x] for x in node.inputs if x.shape == node.shape]
        held = [each for each in given if each.equal_steps]
        latest = max(held, key=lambda each: each.equal_steps[0].index, default=NodeMatch(None))
        return NodeMatch(latest.value, latest.equal_steps, latest.is_reordered, is_lost=True)

    def _fits(self, node: Node, inputs: Sequence[Tensor]) -> Iterator[NodeMatch]:
        """Each set of the source's tensors with which a layer gives a value that it computed."""
        weights = [weight for weight in node.tensors if weight.role != "counter"]

        def tried(proposal: Proposal) -> NodeMatch | None:
            steps = (piece.step for pieces in proposal.values() for piece in pieces)
            if node in self._inserted and any(step and step.is_learned for step in steps):
                return None
            values = {w.name: assembled(proposal[w.name], w.shape) for w in weights}
            outcome = self._looked_up(node, self._runner.run(node, inputs, values))
            fits = outcome.equal_steps and self._has_same_eps(node, outcome)
            return outcome._replace(weights=proposal) if fits else None

        shared = self.outcomes.get(node.owner) if node.owner else None
        if shared:
            if shared.weights and (match := tried(shared.weights)):
                yield match
            return
        nearest, failures = None, 0
        for distance, start, stored, computed in self._starts(node):
            if nearest not in (None, distance) or (distance and failures >= _FARTHER_STARTS):
                return
            for outcome in filter(None, map(tried, proposals(weights, stored, computed))):
                nearest = distance
                yield outcome._replace(start=start)
                # A bias that seems to be zero may yet turn out to be added apart.
                if all(x.step for pieces in (outcome.weights or {}).values() for x in pieces):
                    break
            if distance and nearest is None:
                failures += 1

    def _starts(
        self, node: Node
    ) -> Iterator[tuple[int, TracedValue, list[TracedValue], list[TracedValue]]]:
        """Where the source may have done a layer's work, the nearest first: how many operations
        lie before it, its first step, and the stored and computed constants from there on."""
        taken = {each.start for each in self.outcomes.values()}
        keys = {key.removeprefix(self._prefix) for key in node.weights}
        if not node.inputs:
            count = prod(node.tensors[0].shape)
            uses = (x for step in self.trace.steps if step.varies for x in constants_of(step))
            constants = dict.fromkeys([*(x for x in self.trace.steps if x.key in keys), *uses])
            unused = (x for x in constants if x not in taken and x.tensor.numel() == count)
            yield from ((0, step, [step], []) for step in unused)
            return
        distances = first_uses(self.steps_before(node))
        starts = [step for step in distances if step not in taken]

        def priority(step: TracedValue) -> tuple[bool, int, int]:
            return keys.isdisjoint(x.key for x in constants_of(step)), distances[step], step.index

        for start in sorted(starts, key=priority):
            later = [step for step in starts if step.index >= start.index]
            stored = [*islice(stored_from(later), 2 * len(keys) + _SPARE_CONSTANTS)]
            yield distances[start], start, stored, [x for x in constants_of(start) if x.operands]

    def steps_before(self, node: Node) -> list[TracedValue]:
        """The source's steps for a node's inputs or, where it has none, for what they came from."""
        return [
            step
            for x in dict.fromkeys(node.inputs)
            for step in self.outcomes[x].equal_steps or self.steps_before(x)
        ]

    def _looked_up(self, node: Node, value: Tensor) -> NodeMatch:
        """The match for a node that gives this value.

        It goes on from the source's own copy, which keeps rounding errors from adding up.
        """
        equal_steps, own = self.trace.steps_equal_to(value)
        # Some values recur, zeros above all; the source can't have made this one before its inputs.
        earliest = max(
            (x[0].index for y in node.inputs if (x := self.outcomes[y].equal_steps)), default=0
        )
        equal_steps = [step for step in equal_steps if step.index >= earliest] or equal_steps
        return NodeMatch(
            value if own is None else own, equal_steps, bool(equal_steps) and own is None
        )

    def _has_same_eps(self, node: Node, outcome: NodeMatch) -> bool:
        """Whether the source has a layer's `eps` among its arguments; the values may hide it."""
        eps = getattr(node.op, "eps", None)
        if not (isinstance(eps, float) and outcome.equal_steps and node.inputs):
            return True
        first = min((step.index for step in self.steps_before(node)), default=0)
        steps = [outcome.equal_steps[0]]
        for step in steps:
            steps += [x for x in step.operands if x.index > first and x not in steps]
        small = [number for step in steps for number in step.numbers if 0 < number <= _LARGEST_EPS]
        return not small or any(isclose(eps, number, rel_tol=1e-6) for number in small)

    def _inserted_layers(self) -> set[Node]:
        """The layers that are new, where all the source's keys are among ours.

        Values alone can't tell a new layer from a neighbour of its kind.
        """
        used = {x.key: x.tensor.shape for x in self.trace.steps if x.is_learned and x.readers}
        keys = {x: [k.removeprefix(self._prefix) for k in x.weights] for x in self._nodes}
        ours = {k: w.shape for x in self._nodes for k, w in zip(keys[x], x.tensors, strict=True)}
        if not used or any(ours.get(key or "") != shape for key, shape in used.items()):
            return set()
        return {node for node in self._nodes if node.tensors and used.keys().isdisjoint(keys[node])}
