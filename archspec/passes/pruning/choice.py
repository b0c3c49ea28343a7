"""Choosing what goes, so that a network meets a budget and loses least.

A greedy search takes the step that loses least for what it saves, until the budget is met, and
then takes back the steps that still fit. A step narrows one group to its next fast width, or drops
a residual block. No graph is built on the way: a layer's own rules give its cost at any width.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from archspec.analysis.channel_groups import ChannelGroups, Group
from archspec.ir.graph import Node
from archspec.passes.pruning.blocks import Block, residual_blocks
from archspec.passes.pruning.budget import LayerCost
from archspec.passes.pruning.importance import Importance

_MOST_WASTE = {16: 0.03, 8: 0.1, 4: 0.1, 1: 1}
"""Vector units work on 8 or 16 channels at once. Widths are multiples of the first of these numbers
with which at most its share of the budget is left unused."""
_WIDE = 64
"""Below this many channels, steps of 16 would be too coarse."""
_LITTLE_WASTE, _MOST_ENDINGS = 0.03, 6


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
    """Chooses for any budget. The `kept` layers keep their inputs and their outputs.

    `groups` and `blocks` are those that may be cut, and `total` is the whole network's cost.
    """

    def __init__(
        self,
        channels: ChannelGroups,
        importance: Importance,
        cost: LayerCost,
        kept: frozenset[Node] = frozenset(),
    ) -> None:
        self.channels, self.importance, self.kept = channels, importance, kept
        self._layer_cost = cost
        self.costs = {node: cost(node, node.inference) for node in channels.graph.layers}
        self.total = sum(self.costs.values())
        self.groups = []
        for group in channels.groups:
            is_judged = group.units[0] in importance.units
            if is_judged and not group.pinned_by and kept.isdisjoint(group.nodes):
                self.groups.append(group)
        blocks = residual_blocks(channels.graph)
        self.blocks = [block for block in blocks if kept.isdisjoint({block.sum, *block.body})]
        self._unit_widths = _unit_widths(channels)

    def within(self, budget: float) -> Choice:
        """A choice that costs at most `budget`, if there is one; else the cheapest."""
        for multiple, most_waste in _MOST_WASTE.items():
            choice = _Search(self, multiple).within(budget)
            if budget * (1 - most_waste) <= choice.cost <= budget:
                break
        return choice

    def cheapest(self) -> Choice:
        """All that can go."""
        steps = [step for group in self.groups for step in self.steps(group, 1)]
        units = frozenset(unit for step in steps for unit in step.units)
        cost = sum(self.costs_without(units, self.blocks).values())
        return Choice(units, tuple(self.blocks), cost)

    def cost_without(self, node: Node, units: Set[int]) -> int:
        return self._layer_cost(node, self.channels.narrowed_layer(node, units))

    def costs_without(self, units: Set[int], blocks: Iterable[Block]) -> dict[Node, int]:
        """The cost of each layer that is left."""
        dropped = {node for block in blocks for node in (block.sum, *block.body)}
        left = [node for node, cost in self.costs.items() if cost and node not in dropped]
        return {node: self.cost_without(node, units) for node in left}

    def steps(self, group: Group, multiple: int) -> list[_Step]:
        """A group's way down, from one fast width to the next, the least important units first."""
        count, losses = len(group.units), self.importance.units
        unit_width = self._unit_widths.get(group.units[0], group.unit_size)
        if count * unit_width < _WIDE:
            multiple = min(multiple, 8)
        stride = multiple // gcd(multiple, unit_width)
        ranked = sorted(group.units, key=losses.__getitem__, reverse=True)
        nodes = [node for node in group.nodes if self.costs.get(node)]
        widths = [count, *reversed(range(stride, count, stride))]
        parts = [ranked[narrower:wider] for wider, narrower in pairwise(widths)]
        return [_Step(sum(losses[unit] for unit in part), nodes, part) for part in parts]


def _unit_widths(channels: ChannelGroups) -> dict[int, int]:
    """The fewest rows or columns that each unit has in any matrix. A head has many."""
    widths: dict[int, int] = {}
    for axes, reads in channels.weights.values():
        for units in axes if reads is not None else ():
            for unit, width in Counter(units).items():
                widths[unit] = min(width, widths.get(unit, width))
    return widths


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
        """A last step that goes far below the budget is undone, to try ending with other steps."""
        best, closed = None, set[int]()
        for _ in range(_MOST_ENDINGS):
            last = self._descend(budget, closed)
            if last is None or self._total > budget:
                break
            reached = list(self._taken)
            while self._take_one_back(budget):
                pass
            if best is None or self._total > best.cost:
                best = self._choice()
            if best.cost >= budget * (1 - _LITTLE_WASTE):
                break
            reached[last] -= 1
            self._go_to(reached)
            closed.add(last)
        return best or self._choice()

    def _descend(self, budget: float, closed: Set[int]) -> int | None:
        """Take the best steps until the budget is met, or none is left. Gives the last's ladder."""
        last = None
        while self._total > budget:
            prices = {}
            for ladder, steps in enumerate(self._ladders):
                if ladder not in closed and self._taken[ladder] < len(steps):
                    # Saving more than is still needed is worth nothing.
                    saving = min(self._saving(ladder), self._total - budget)
                    if saving > 0:
                        prices[ladder] = self._loss(ladder) / saving
            if not prices:
                break
            last = min(prices, key=prices.__getitem__)
            self._move(last, 1)
        return last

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

    def _choice(self) -> Choice:
        blocks = []
        for steps, taken in zip(self._ladders, self._taken, strict=True):
            if taken and steps[0].block:
                blocks.append(steps[0].block)
        return Choice(frozenset(self._removed), tuple(blocks), self._total)

    def _dropping(self, block: Block) -> _Step:
        """A block loses at least what all its own channels do. Unmeasured, it loses one more."""
        importance, groups = self._chooser.importance, self._chooser.groups
        own = sum(importance.units[unit] for n in self._inner[block] for unit in groups[n].units)
        loss = max(own, importance.blocks.get(block, own + 1))
        return _Step(loss, [n for n in (block.sum, *block.body) if self._costs[n]], block=block)

    def _loss(self, ladder: int) -> float:
        """That of its next step. What a block has lost by narrowing isn't lost again."""
        step = self._ladders[ladder][self._taken[ladder]]
        loss = step.loss
        for inner in self._inner[step.block] if step.block else ():
            loss -= sum(earlier.loss for earlier in self._ladders[inner][: self._taken[inner]])
        return loss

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

    def _go_to(self, taken: Sequence[int]) -> None:
        for ladder, wanted in enumerate(taken):
            while self._taken[ladder] != wanted:
                self._move(ladder, 1 if self._taken[ladder] < wanted else -1)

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
        return 0 if self._dropped[node] else self._chooser.cost_without(node, self._removed)
