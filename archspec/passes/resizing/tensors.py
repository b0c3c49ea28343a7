"""A paired layer's weights at its new width.

A new channel gets fresh weights from all that the layer reads, and the old channels get zeros from
it. So the old channels keep their values, and the new ones, which aren't zero, soon learn.

                 reads old    reads new
    makes old    as it was    0
    makes new    fresh        fresh

A layer norm would notice a fresh channel, so there the new ones keep its statistics (Wang et al.,
2024, "LEMON"). They repeat the old ones as often as all of those fit. The rest start at the old
ones' mean, which shrinks the variance by a known factor that the norm's scale undoes:

    old  a b c        new  a b c a b c m m

A copy comes apart from its original, since only the original is read at first. A group norm also
spans positions, over which a mean varies less than a channel does, so it gets copies throughout.
An `l2norm` takes a sum and no mean, so its new channels all start near zero.

A linear layer that is tied to an embedding reads the very table that makes the new channels. If a
norm comes right before it, that norm's scale has the zeros; otherwise the table has.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from archspec.analysis.channel_groups import Units, carried_positions
from archspec.ir.graph import Node
from archspec.ops.arithmetic import L2Norm
from archspec.ops.attention.layer import Attention
from archspec.ops.base import Draw, Op, Weight, acts_as
from archspec.ops.norm import GroupNorm, LayerNorm, RmsNorm
from archspec.passes.resizing.depths import can_give_zeros
from archspec.passes.resizing.layers import behind_transparent
from archspec.passes.resizing.units import Side, UnitMatch
from archspec.weights.tensors import Tensor, drawn

_SPREAD, _FIRST_COPY_SPREAD = 0.03, 0.001
"""How far new channels under a norm start from those values, as a share of a fresh draw. Two new
ones that were equal would never come apart."""


class Carried(NamedTuple):
    """A weight's new tensor, of which the source gave `given` values."""

    tensor: Tensor
    given: int


class _Axis(NamedTuple):
    """The `new` positions along an axis that have an old one, and those `old` ones."""

    size: int
    new: list[int]
    old: list[int]

    @staticmethod
    def whole(size: int) -> "_Axis":
        return _Axis(size, list(range(size)), list(range(size)))

    @property
    def added(self) -> list[int]:
        return sorted(set(range(self.size)) - set(self.new))


class Widths:
    """Makes the tensors of the `new` graph's paired layers from those of the `old`."""

    def __init__(self, old: Side, new: Side, match: UnitMatch) -> None:
        self._old, self._new, self._match = old, new, match

    def carried(self, ours: Node, theirs: Node, name: str, tensor: Tensor) -> Carried:
        """The old `tensor` of this name, resized along each axis whose units are matched.

        It is the tensor itself if nothing changes, and may still have another shape than the layer
        takes, as in a head for other classes.
        """
        key, old_key = (f"{(node.owner or node).path}.{name}" for node in (ours, theirs))
        axes = [_Axis.whole(size) for size in tensor.shape]
        units = zip(self._new.of_weight(key), self._old.of_weight(old_key), strict=False)
        for index, (new, old) in enumerate(units):
            if new and old and self._are_matched(new, old):
                positions = carried_positions(old, new, self._match.sources)
                kept = {to: at for to, at in enumerate(positions) if at is not None}
                axes[index] = _Axis(len(new), list(kept), list(kept.values()))
        given = prod(len(axis.new) for axis in axes)
        is_same = axes == [_Axis.whole(size) for size in tensor.shape]
        if is_same and not _has_other_scale(ours, theirs):
            return Carried(tensor, given)
        read = partial(self._resized, ours, theirs, key, tensor, axes)
        return Carried(Tensor(tuple(axis.size for axis in axes), read), given)

    def positions(self, ours: Node, theirs: Node) -> list[int | None] | None:
        """The old position of each channel of a paired value, if its units are matched."""
        new, old = self._new.of_value(ours), self._old.of_value(theirs)
        if not self._are_matched(new, old):
            return None
        return carried_positions(old, new, self._match.sources)

    def _are_matched(self, new: Units, old: Units) -> bool:
        """Whether each unit has a known fate, and as many positions as its source."""
        match = self._match
        if not (match.unmatched_new.isdisjoint(new) and match.unmatched_old.isdisjoint(old)):
            return False
        ours, theirs = Counter(new), Counter(old)
        return all(ours[x] == theirs[match.sources[x]] for x in ours if x in match.sources)

    def _resized(
        self, ours: Node, theirs: Node, key: str, tensor: Tensor, axes: Sequence[_Axis]
    ) -> np.ndarray:
        weight, shape = ours.weights[key], tuple(axis.size for axis in axes)
        values = np.asarray(tensor.read(), np.float32)
        for index, axis in enumerate(axes):
            if axis.old != list(range(values.shape[index])):
                values = values.take(axis.old, index)
        if any(axis.added for axis in axes):
            values = self._widened(key, weight._replace(shape=shape), values, axes)
        if acts_as(ours.op, Attention):
            return _with_the_old_scores(ours, theirs, weight.name, values, axes)
        if ours in self._before_tables.values() and weight.role == "parameter" and axes[0].added:
            values[axes[0].added] = 0
        if weight.name == "weight" and (acts_as(ours.op, LayerNorm) or acts_as(ours.op, RmsNorm)):
            return values * np.float32(sqrt(self._share_of_variance(ours)))
        return values

    def _widened(
        self, key: str, weight: Weight, kept: np.ndarray, axes: Sequence[_Axis]
    ) -> np.ndarray:
        reads = None if key in self._before_tables else self._new.channels.weights[key].reads
        values = drawn(_not_zero(weight), 0, key)
        fresh, places = values.copy(), [axis.new for axis in axes]
        if reads is not None:
            values[np.ix_(*places[:reads], axes[reads].added, *places[reads + 1 :])] = 0
        values[np.ix_(*places)] = kept
        for index, units in enumerate(self._new.of_weight(key)):
            if units and index != reads and axes[index].added:
                rows, fresh_rows = np.moveaxis(values, index, 0), np.moveaxis(fresh, index, 0)
                self._start_near_the_old(rows, fresh_rows, units, weight)
        return values

    def _start_near_the_old(
        self, values: np.ndarray, fresh: np.ndarray, units: Units, weight: Weight
    ) -> None:
        """Set the new rows whose channels a norm mixes with the old ones."""
        is_scale = weight.draw.kind == "constant" and weight.draw.value != 0
        for old, new in self._mixed_rows(units):
            norm = self._norms.get(units[new[0]])
            count = len(new) - len(new) % len(old)
            if norm and acts_as(norm, GroupNorm):
                count = len(new)
            elif norm and acts_as(norm, L2Norm):
                count = 0
            copies, rest = new[:count], new[count:]
            for start in range(0, count, len(old)):
                rows = copies[start : start + len(old)]
                spread = _SPREAD if start else _FIRST_COPY_SPREAD
                values[rows] = values[old[: len(rows)]] + spread * _centred(fresh[rows], is_scale)
            if rest:
                values[rest] = _SPREAD * _centred(fresh[rest], is_scale)
                takes_no_mean = norm and (acts_as(norm, RmsNorm) or acts_as(norm, L2Norm))
                if is_scale or not takes_no_mean:
                    values[rest] += values[old].mean(0)

    def _share_of_variance(self, node: Node) -> float:
        """How much of a norm's variance is left, as the channels at the mean add none."""
        units = self._new.of_value(node)
        at_the_mean = sum(len(new) % len(old) for old, new in self._mixed_rows(units))
        return 1 - at_the_mean / len(units)

    def _mixed_rows(self, units: Units) -> list[tuple[list[int], list[int]]]:
        """The old and the new positions of each role that is mixed, in each group of the norm."""
        match, group_of = self._match, self._new.channels.group_of
        role_of = {x: theirs[0] for x, theirs in match.neighbours.items() if group_of[x].mixed}
        firsts = {role: unit for unit, role in role_of.items()}
        old_roles = {x: role for role, unit in firsts.items() for x in match.neighbours[unit]}
        rows: dict[tuple[int, int], tuple[list[int], list[int]]] = {}
        seen = Counter[int]()
        for position, unit in enumerate(units):
            is_new = unit in role_of
            role = role_of[unit] if is_new else old_roles.get(match.sources.get(unit, -1))
            if role is not None:
                rows.setdefault((role, seen[unit]), ([], []))[is_new].append(position)
            seen[unit] += 1
        return [(old, new) for old, new in rows.values() if old and new]

    @cached_property
    def _norms(self) -> dict[int, Op]:
        """For each unit, a norm that mixes it with others."""
        norms = [x for x in self._new.channels.mixing if x.op.family == "norm"]
        return {unit: node.op for node in norms for unit in self._new.of_value(node)}

    @cached_property
    def _before_tables(self) -> dict[str, Node]:
        """For the key of a tied table, the norm whose scale can keep new channels from it."""
        norms: dict[str, Node] = {}
        for node in self._new.graph.layers:
            if node.is_tied:
                before = behind_transparent(node.inputs[0])
                if before.op.family == "norm" and can_give_zeros(before):
                    norms |= dict.fromkeys(node.weights, before)
        return norms


def _centred(rows: np.ndarray, is_constant: bool) -> np.ndarray:
    """Rows that add up to 0, and so keep a mean. A single drawn one stays as it is."""
    return rows - rows.mean(0) if len(rows) > 1 or is_constant else rows


def _not_zero(weight: Weight) -> Weight:
    """A factor that starts at zero would leave a new channel zero on both sides."""
    is_zero = weight.draw.kind == "constant" and weight.draw.value == 0
    if not (is_zero and weight.name.endswith("weight")):
        return weight
    if len(weight.shape) == 1:
        return weight._replace(draw=Draw("constant", 1))
    return weight._replace(draw=Draw("uniform", prod(weight.shape[1:]) ** -0.5))


def _score_scale(node: Node) -> float:
    """An attention layer's factor on its scores."""
    assert acts_as(node.op, Attention)
    return node.op.scale or 1 / sqrt(node.op.plan(node.input_shapes).key_dim)


def _has_other_scale(ours: Node, theirs: Node) -> bool:
    return acts_as(ours.op, Attention) and _score_scale(ours) != _score_scale(theirs)


def _with_the_old_scores(
    ours: Node, theirs: Node, name: str, values: np.ndarray, axes: Sequence[_Axis]
) -> np.ndarray:
    """An attention layer's weight, such that the old heads attend as they did."""
    op = ours.op
    assert acts_as(op, Attention)
    plan, role = op.plan(ours.input_shapes), name.partition(".")[0]
    if role not in plan.roles or len(values) != plan.projections[role][0]:
        return values
    values, start = values.copy(), 0
    has_wider_heads = plan.heads == vars(theirs.op)["heads"]
    for part in role:
        rows = range(start, start + plan.widths[part])
        start = rows.stop
        if part == "q":
            values[rows] *= _score_scale(theirs) / _score_scale(ours)
        elif part == "k" and has_wider_heads:  # New queries and keys would add to the old scores.
            values[[row for row in axes[0].added if row in rows]] = 0
    return values
