"""Matching the channels of two graphs, unit by unit (see `analysis/channel_groups.py`).

A unit's *role* is the set of paired values and weights in which it occurs. Units of one role can
stand for each other, so the two graphs' units are matched role by role:

    wider       old  a b c        new  a b c · ·      the further ones are new
    narrower    old  a b c d      new  b d            the most important stay, in their order

A role keeps its size if it is pinned, or touches a layer that changed in more than width.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from archspec.analysis.channel_groups import ChannelGroups, Units
from archspec.ir.graph import Graph, Node, needed
from archspec.passes.resizing.depths import Insertion
from archspec.passes.resizing.layers import LayerPairs, is_transparent
from archspec.passes.rewriter import linear_map

Role = frozenset[tuple[int, str, int]]
"""Each place is a pair's number, a weight's name (none for the value), and an axis."""


class Side:
    """One of the two graphs, with its units.

    `paired` are its alike layers, in the same order as the other side's. `pinned` are values whose
    channels must stay. The layers after the last of `carried` don't hold any channels back.
    """

    def __init__(
        self,
        graph: Graph,
        pairs: LayerPairs,
        paired: Sequence[Node],
        insertions: Sequence[Insertion],
        pinned: Iterable[Node],
        carried: Iterable[Node],
    ) -> None:
        self.graph = graph
        self.insertions = insertions
        # Without outputs, since a backbone's may change.
        self.channels = ChannelGroups(Graph(graph.name, graph.nodes, []), _kept_groups(pairs))
        self._copies = self._copied_units()
        self.body = set(needed(graph.nodes, carried))
        inserted = {node for insertion in insertions for node in insertion.layers}
        self.blocked = self._blocked_units(pairs, inserted)
        self.pinned = {unit for node in pinned for unit in self.of_value(node)}
        for group in self.channels.groups:
            if group.pinned_by:
                self.pinned.update(self._original(list(group.units)))
        self.optional = self._optional_units(inserted)
        self.roles = self._roles(paired)

    def of_value(self, node: Node) -> Units:
        return self._original(self.channels.values[node])

    def of_weight(self, key: str) -> list[Units | None]:
        """The units along each of a weight's first axes."""
        axes = self.channels.weights[key].axes if key in self.channels.weights else ()
        return [axis and self._original(axis) for axis in axes]

    def removable(self, dropped: Set[int]) -> set[int]:
        """These units and their copies, except where a group would be left with none."""
        removable = set[int]()
        for group in self.channels.groups:
            gone = [unit for unit in group.units if self._copies.get(unit, unit) in dropped]
            if len(gone) < len(group.units):
                removable.update(gone)
        return removable

    def _original(self, units: Units) -> Units:
        return [self._copies.get(unit, unit) for unit in units] if self._copies else units

    def _identities(self) -> list[Node]:
        return [node for each in self.insertions for node in each.passing if linear_map(node)]

    def _copied_units(self) -> dict[int, int]:
        """For each unit that an inserted identity makes, the one of which it is a copy."""
        copies: dict[int, int] = {}
        for node in self._identities():
            made, given = (self.channels.values[x] for x in (node, node.inputs[0]))
            for copy, unit in zip(made, given, strict=False):
                copies.setdefault(copy, copies.get(unit, unit))
        return copies

    def _blocked_units(self, pairs: LayerPairs, inserted: Set[Node]) -> set[int]:
        """The units of layers for which the other graph has nothing alike."""
        blocked = set[int]()
        for node in self.body - pairs.alike.keys() - inserted:
            if not is_transparent(node):
                for value in (node, *node.inputs) if node in pairs.changed else (node,):
                    blocked.update(self.of_value(value))
        return blocked

    def _optional_units(self, inserted: Set[Node]) -> set[int]:
        """The units whose role the other graph may lack, since it lacks an insertion."""
        optional = set[int]()
        for group in self.channels.groups:
            if set(group.layers) <= inserted:
                optional.update(group.units)
        for node in self._identities():
            made, given = self.of_value(node), self.of_value(node.inputs[0])
            optional.update(given[len(made) :], made[len(given) :])
        return optional

    def _roles(self, paired: Sequence[Node]) -> dict[Role, Units]:
        places = defaultdict(list)
        for number, node in enumerate(paired):
            for unit in set(self.of_value(node)):
                places[unit].append((number, "", 0))
            for key, weight in node.weights.items():
                for axis, units in enumerate(self.of_weight(key)):
                    for unit in set(units or ()):
                        places[unit].append((number, weight.name, axis))
        roles = defaultdict(list)
        for unit in sorted(places):
            roles[frozenset(places[unit])].append(unit)
        return dict(roles)


def _kept_groups(pairs: LayerPairs) -> dict[str, bool]:
    """For each layer with groups or heads, whether they change in size and not in number."""

    def count(node: Node) -> object:
        fields = node.op.eval_meaning(node.input_shape)
        return fields.get("groups", fields.get("heads"))

    return {
        (ours.owner or ours).path: count(ours) == count(theirs)
        for ours, theirs in pairs.alike.items()
        if not ours.is_input
    }


class UnitMatch(NamedTuple):
    """`sources` gives the old unit of each new one that has one.

    The `unmatched` units, new and old, are of roles that can't be resized. Any other new unit is
    `added`, beside its `neighbours` in the old graph, and any other old one is `dropped`.
    """

    sources: dict[int, int]
    added: set[int]
    dropped: set[int]
    unmatched_new: set[int]
    unmatched_old: set[int]
    neighbours: dict[int, Units]


def match_units(old: Side, new: Side, importance: Callable[[], Mapping[int, float]]) -> UnitMatch:
    """`importance` scores the old units, and is called only if some must go."""
    match = UnitMatch({}, set(), set(), set(), set(), {})
    fixed_old, fixed_new = old.blocked | old.pinned, new.blocked | new.pinned
    spare: dict[Role, Units] = {}
    for role, theirs in old.roles.items():
        ours = new.roles.get(role, [])
        may_resize = fixed_old.isdisjoint(theirs) and fixed_new.isdisjoint(ours)
        if len(ours) == len(theirs) or (may_resize and (ours or old.optional.issuperset(theirs))):
            spare[role] = _assign(match, ours, theirs, importance)
        else:
            match.unmatched_new.update(ours)
            match.unmatched_old.update(theirs)
    for role, ours in new.roles.items():
        if role in old.roles:
            continue
        if not (fixed_new.isdisjoint(ours) and new.optional.issuperset(ours)):
            match.unmatched_new.update(ours)
        elif wider := next((each for each in spare if role < each and spare[each]), None):
            # A new projection leaves these out, but the layers before it still have them.
            spare[wider] = _assign(match, ours, spare[wider], importance)
        else:
            match.added.update(ours)
    match.dropped.update(*spare.values())
    return match


def _assign(
    match: UnitMatch, ours: Units, theirs: Units, importance: Callable[[], Mapping[int, float]]
) -> Units:
    """Give our units theirs, as far as those go. Gives those that are left over."""
    kept = set(theirs if ours else ())
    if 0 < len(ours) < len(theirs):
        scores = importance()
        kept = set(sorted(theirs, key=lambda unit: -scores.get(unit, 0))[: len(ours)])
    match.sources.update(zip(ours, sorted(kept), strict=False))
    match.added.update(ours[len(kept) :])
    match.neighbours.update(dict.fromkeys(ours[len(kept) :], theirs))
    return [unit for unit in theirs if unit not in kept]
