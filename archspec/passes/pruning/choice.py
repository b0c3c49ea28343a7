"""Choosing what goes, so that a network meets a budget and loses least.

A greedy search takes the step that loses least for what it saves, until the budget is met, and
then takes back the steps that still fit. A step narrows one group to its next fast width, or drops
a residual block. No graph is built on the way: a layer's own rules give its cost at any width.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from archspec.analysis.channel_groups import ChannelGroups, Group
from archspec.ir.graph import Inference, Node
from archspec.passes.pruning.blocks import Block, residual_blocks
from archspec.passes.pruning.importance import Importance

LayerCost = Callable[[Node, Inference], int]
"""A layer's cost, from its node and from what its rules say once it is narrower."""

_MULTIPLES = 16, 8, 4, 1
"""Vector units work on 8 or 16 channels at once. The smaller ones serve where those can't."""
_MOST_WASTE = {16: 0.03, 8: 0.15, 4: 0.15, 1: 1}
_WIDE = 64
"""Below this many channels, steps of 16 would be too coarse."""


class Choice(NamedTuple):
    """The `units` and `blocks` that go, and the `cost` of what is left."""

    units: frozenset[int]
    blocks: tuple[Block, ...]
    cost: int


class _Step(NamedTuple):
    """Removes some `units` of one group, or else a `block`. `nodes` are those that get cheaper."""

    loss: float
    nodes: Collection[Node]
    units: Sequence[int] = ()
    block: Block | None = None


class Chooser:
    """Chooses for any budget. Layers that are `protected` keep their inputs and their outputs.

    Widths become multiples of `multiple`; by default of the largest that fits the budget well.
    """

    def __init__(
        self,
        channels: ChannelGroups,
        importance: Importance,
        cost: LayerCost,
        protected: Collection[Node] = (),
        multiple: int | None = None,
    ) -> None:
        self.channels, self.importance, self.layer_cost = channels, importance, cost
        self.costs = {node: cost(node, node.inference) for node in channels.graph.layers}
        self.total = sum(self.costs.values())
        self._multiple = multiple
        kept = set(protected)
        self.groups = [
            group
            for group in channels.groups
            if not group.pinned_by
            and group.units[0] in importance.units
            and kept.isdisjoint(group.nodes)
        ]
        blocks = residual_blocks(channels.graph)
        self.blocks = [block for block in blocks if kept.isdisjoint({block.sum, *block.body})]

    def within(self, budget: float) -> Choice:
        """A choice that costs at most `budget`, if there is one; else the cheapest."""
        if self._multiple:
            return _Search(self, self._multiple).within(budget)
        for multiple in _MULTIPLES:
            choice = _Search(self, multiple).within(budget)
            if choice.cost <= budget and choice.cost >= budget * (1 - _MOST_WASTE[multiple]):
                break
        return choice

    def cheapest(self) -> Choice:
        """All that can go."""
        steps = [step for group in self.groups for step in self.steps(group, self._multiple or 1)]
        units = frozenset(unit for step in steps for unit in step.units)
        return Choice(
            units, tuple(self.blocks), sum(self.costs_without(units, self.blocks).values())
        )

    def costs_without(self, units: frozenset[int], blocks: Iterable[Block]) -> dict[Node, int]:
        """The cost of each layer that is left."""
        dropped = {node for block in blocks for node in (block.sum, *block.body)}
        return {
            node: self.layer_cost(node, self.channels.narrowed_layer(node, units))
            for node, cost in self.costs.items()
            if cost and node not in dropped
        }

    def steps(self, group: Group, multiple: int) -> list[_Step]:
        """A group's way down, from one fast width to the next, the least important units first."""
        count, losses = len(group.units), self.importance.units
        if multiple == _MULTIPLES[0] and not self._multiple and count * group.unit_size < _WIDE:
            multiple = _MULTIPLES[1]
        stride = multiple // gcd(multiple, group.unit_size)
        ranked = sorted(group.units, key=losses.__getitem__, reverse=True)
        nodes = [node for node in group.nodes if self.costs.get(node)]
        widths = [count, *reversed(range(stride, count, stride))]
        parts = [ranked[narrower:wider] for wider, narrower in pairwise(widths)]
        return [_Step(sum(losses[unit] for unit in part), nodes, part) for part in parts]


class _Search:
    """One greedy search. Each group, and each block, is a ladder of steps taken in order."""

    def __init__(self, chooser: Chooser, multiple: int) -> None:
        self._chooser = chooser
        self._costs = dict(chooser.costs)
        self._total = chooser.total
        self._removed: set[int] = set()
        self._dropped = Counter[Node]()
        self._ladders = [chooser.steps(group, multiple) for group in chooser.groups]
        self._inner: dict[Block, list[int]] = {}
        for block in chooser.blocks:
            groups = enumerate(chooser.groups)
            self._inner[block] = [n for n, group in groups if block.body.issuperset(group.nodes)]
            self._ladders.append([self._dropping(block)])
        self._taken = [0 for _ in self._ladders]
        self._savings: list[dict[Node, int]] = [{} for _ in self._ladders]
        self._ladders_at: dict[Node, list[int]] = {node: [] for node in self._costs}
        for ladder, steps in enumerate(self._ladders):
            for node in steps[0].nodes if steps else ():
                self._ladders_at[node].append(ladder)

    def within(self, budget: float) -> Choice:
        while self._total > budget:
            # Saving more than is still needed is worth nothing.
            prices = {
                ladder: self._loss(ladder) / min(saving, self._total - budget)
                for ladder, steps in enumerate(self._ladders)
                if self._taken[ladder] < len(steps) and (saving := self._saving(ladder)) > 0
            }
            if not prices:
                break
            self._move(min(prices, key=prices.__getitem__), 1)
        while self._total < budget and self._take_one_back(budget):
            pass
        taken = [
            step for steps, n in zip(self._ladders, self._taken, strict=True) for step in steps[:n]
        ]
        blocks = tuple(step.block for step in taken if step.block)
        return Choice(frozenset(self._removed), blocks, self._total)

    def _take_one_back(self, budget: float) -> bool:
        """Undo the step that lost most for what it saved, of those that the budget has room for."""
        gains = {}
        for ladder in [ladder for ladder, taken in enumerate(self._taken) if taken]:
            before = self._total
            self._move(ladder, -1)
            if before < self._total <= budget:
                gains[ladder] = self._loss(ladder) / (self._total - before)
            self._move(ladder, 1)
        if gains:
            self._move(max(gains, key=gains.__getitem__), -1)
        return bool(gains)

    def _dropping(self, block: Block) -> _Step:
        """A block loses at least what all its own channels do. Unmeasured, it loses one more."""
        importance, groups = self._chooser.importance, self._chooser.groups
        own = sum(importance.units[unit] for n in self._inner[block] for unit in groups[n].units)
        loss = max(own, importance.blocks.get(block, own + 1))
        return _Step(loss, [n for n in (block.sum, *block.body) if self._costs[n]], block=block)

    def _loss(self, ladder: int) -> float:
        """That of its next step. What a block has lost by narrowing isn't lost again."""
        step = self._ladders[ladder][self._taken[ladder]]
        inner = self._inner[step.block] if step.block else []
        return step.loss - sum(x.loss for n in inner for x in self._ladders[n][: self._taken[n]])

    def _saving(self, ladder: int) -> int:
        """That of its next step. Each layer's part is kept until that layer changes."""
        step, known = self._ladders[ladder][self._taken[ladder]], self._savings[ladder]
        if step.block:
            return sum(self._costs[node] for node in step.nodes)
        if len(known) < len(step.nodes):
            self._removed.update(step.units)
            for node in step.nodes:
                if node not in known:
                    known[node] = self._costs[node] - self._cost(node)
            self._removed.difference_update(step.units)
        return sum(known.values())

    def _move(self, ladder: int, by: int) -> None:
        """Take a ladder's next step, or with −1 undo its last."""
        step = self._ladders[ladder][self._taken[ladder] + min(by, 0)]
        self._taken[ladder] += by
        self._removed.symmetric_difference_update(step.units)
        for node in step.nodes:
            if step.block:
                self._dropped[node] += by
            cost = self._cost(node)
            self._total += cost - self._costs[node]
            self._costs[node] = cost
            for other in self._ladders_at[node]:
                self._savings[other].pop(node, None)

    def _cost(self, node: Node) -> int:
        if self._dropped[node]:
            return 0
        chooser = self._chooser
        return chooser.layer_cost(node, chooser.channels.narrowed_layer(node, self._removed))
