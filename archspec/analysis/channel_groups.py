"""Which channels go together: those that can only be added or removed at once.

A *unit* is a smallest set of such channels. A sum ties channel 3 of one conv to channel 3 of
another, so both are one unit; an attention head is one too. A *group* holds the units that play
the same part in the same layers, so the network's size is a function of its groups' widths.

    conv a ─┬─ conv b ─ conv c ─ add ─ linear       groups: {a, c}, {b},
            └────────────────────┘                  and, pinned, the input and {linear}

Each operator's `channel_rule` numbers its channels and ties some; a union-find does the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import count
from typing import NamedTuple

from archspec.ir.builder import GraphBuilder, infer
from archspec.ir.graph import Graph, Inference, Node
from archspec.ops.base import Op
from archspec.ops.channel_site import Channels, ChannelSite, WeightAxes

Units = list[int]
"""The unit of each position along an axis."""
IndexMap = tuple[list[int] | None, ...]
"""The positions that stay along each of a weight's first axes, or None for all."""


class Group(NamedTuple):
    """Units that are alike, in the order of their first channels.

    `layers` make them, and `nodes` are all that make, carry or read them. A unit has `unit_size`
    channels in the first of the `layers`. `pinned_by` says why they must stay, if they must. They
    are `mixed` if a statistic is taken over them, as by a layer norm, so that adding or removing
    one changes the others.
    """

    units: tuple[int, ...]
    layers: tuple[Node, ...]
    nodes: tuple[Node, ...]
    unit_size: int
    pinned_by: str | None
    mixed: bool


class ChannelGroups:
    """A graph's `groups`, and the units along each axis of its `values` and its `weights`.

    A grouped conv, a group norm or an attention layer either has whole groups or heads as units,
    or keeps their number and has the same position of each as a unit. `keep_groups` chooses the
    second by a layer's path. By default only layers with few groups, or one head, keep them.
    """

    def __init__(self, graph: Graph, keep_groups: Mapping[str, bool] | None = None) -> None:
        self.graph = graph
        self._sites: dict[Node, ChannelSite] = {}
        self._pins: list[tuple[Channels, str]] = []
        self._lists: dict[int, tuple[Channels, Units]] = {}
        numbers, channels = count(), dict[Node, Channels]()
        for node in graph.nodes:
            operands = node.inputs[: len(node.inputs) - node.op.measured_inputs]
            inputs = [channels[source] for source in operands]
            keeps = (keep_groups or {}).get((node.owner or node).path)
            place = node.op, node.input_types, node.type, inputs, numbers, keeps
            site = ChannelSite(*place)
            out = None if node.is_input else node.op.channel_rule(site)
            if out is None:
                site = ChannelSite(*place)
                out = site.fresh(node.shape[0] if node.shape else 0)
                site.pinned += [*inputs, out]
            self._sites[node], channels[node] = site, out
            if node.owner:
                self._share_weights(node, node.owner)
            self._pins += [(pinned, _reason(node)) for pinned in site.pinned]
        self._pins += [(channels[out.node], f"the output `{out.name}`") for out in graph.outputs]
        ties = (tied for site in self._sites.values() for tied in site.ties)
        self._unit_of = _components(next(numbers), ties)
        self.values = {node: self._units(each) for node, each in channels.items()}
        self.weights = {
            key: WeightAxes(tuple(axis and self._units(axis) for axis in axes), reads)
            for node in graph.layers
            for key, (axes, reads) in self._weights_of(node).items()
        }
        self.groups = self._grouped()

    @cached_property
    def group_of(self) -> dict[int, Group]:
        """Each unit's group."""
        return {unit: group for group in self.groups for unit in group.units}

    @property
    def mixing(self) -> list[Node]:
        """The layers that take a statistic over their channels."""
        return [node for node, site in self._sites.items() if site.mixed]

    def narrowed(self, removed: Set[int]) -> Graph:
        """The graph without these units. Every group must keep one, and pinned groups all."""
        builder, copies = GraphBuilder(self.graph.root), dict[Node, Node]()
        for node in self.graph.nodes:
            inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
            op = self.narrowed_op(node, removed)
            copies[node] = builder.copy(node, inputs, op=op, owner=owner)
        outputs = [output._replace(node=copies[output.node]) for output in self.graph.outputs]
        return builder.finish(self.graph.name, outputs, self.graph.description)

    def narrowed_layer(self, node: Node, removed: Set[int]) -> Inference:
        """One layer without these units, which tells its cost with no graph built."""
        types = [
            x.type._replace(shape=(len(kept_positions(self.values[x], removed)), *x.shape[1:]))
            if x.shape
            else x.type
            for x in node.inputs
        ]
        return infer(self.narrowed_op(node, removed), types)

    def kept_indices(self, removed: Set[int]) -> dict[str, IndexMap]:
        """What is left of each weight that indexes channels, without these units."""
        return {
            key: tuple(axis and kept_positions(axis, removed) for axis in weight.axes)
            for key, weight in self.weights.items()
        }

    def narrowed_op(self, node: Node, removed: Set[int]) -> Op:
        """A layer's operator without these units."""
        site = self._sites[node]
        if all(removed.isdisjoint(self._units(each)) for each in (*site.inputs, *site.made)):
            return node.op
        changes = site.fields(lambda channels: kept_positions(self._units(channels), removed))
        return node.op.model_copy(update=changes) if changes else node.op

    def _weights_of(self, node: Node) -> dict[str, WeightAxes]:
        stated = self._sites[node].weights
        return {key: stated[w.name] for key, w in node.weights.items() if w.name in stated}

    def _share_weights(self, node: Node, owner: Node) -> None:
        """Tie what both index by a weight's axis. The rows of an embedding's table must stay."""
        site, theirs = self._sites[node], self._weights_of(owner)
        for key, ours in self._weights_of(node).items():
            for axis, other in zip(ours.axes, theirs[key].axes, strict=True):
                if axis and other:
                    site.tie(axis, other)
                elif axis:
                    site.pin(axis)

    def _units(self, channels: Channels) -> Units:
        """Most layers pass their input's very list on, so each list is translated once."""
        if id(channels) not in self._lists:
            self._lists[id(channels)] = channels, [self._unit_of[each] for each in channels]
        return self._lists[id(channels)][1]

    def _grouped(self) -> list[Group]:
        """Units are alike if they occur equally often in every list."""
        makers: dict[int, list[Node]] = defaultdict(list)
        users: dict[int, list[Node]] = defaultdict(list)
        for node, site in self._sites.items():
            for channels in site.made:
                makers[id(self._units(channels))].append(node)
            for units in (*map(self._units, (*site.inputs, *site.made)), self.values[node]):
                users[id(units)].append(node)
        mixed = {id(self._units(each)) for site in self._sites.values() for each in site.mixed}
        reasons = {id(self._units(each)): reason for each, reason in reversed(self._pins)}
        occurrences: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for _, units in self._lists.values():
            for unit, times in Counter(units).items():
                occurrences[unit].append((id(units), times))
        alike = defaultdict(list)
        for unit in sorted(occurrences):
            alike[tuple(occurrences[unit])].append(unit)
        groups = []
        for signature, units in alike.items():
            lists = dict(signature)
            made = [(node, times) for key, times in signature for node in makers[key]]
            group = Group(
                tuple(units),
                layers=_in_order(node for node, _ in made),
                nodes=_in_order(node for key in lists for node in users[key]),
                unit_size=min(made, key=lambda each: each[0].index)[1],
                pinned_by=next((reasons[key] for key in lists if key in reasons), None),
                mixed=not mixed.isdisjoint(lists),
            )
            groups.append(group)
        return groups


def kept_positions(units: Units, removed: Set[int]) -> list[int]:
    return [position for position, unit in enumerate(units) if unit not in removed]


def carried_positions(old: Units, new: Units, sources: Mapping[int, int]) -> list[int | None]:
    """For each position of an axis in a resized network, its position in the old network.

    `sources` gives the old unit for a new one. A unit without one has None for its positions.
    """
    positions = defaultdict(list)
    for position, unit in enumerate(old):
        positions[unit].append(position)
    remaining = {unit: iter(positions[sources[unit]]) for unit in set(new) & sources.keys()}
    return [next(remaining[unit], None) if unit in remaining else None for unit in new]


def _reason(node: Node) -> str:
    return f"the input `{node.name}`" if node.is_input else f"`{node.path}` ({node.op.keyword})"


def _in_order(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(set(nodes), key=lambda node: node.index))


def _components(size: int, ties: Iterable[Sequence[int]]) -> list[int]:
    """Union-find: for each number below `size`, the least one to which the ties join it."""
    parents = list(range(size))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for tied in ties:
        roots = [root(number) for number in tied]
        least = min(roots)
        for each in roots:
            parents[each] = least
    return [root(number) for number in range(size)]
