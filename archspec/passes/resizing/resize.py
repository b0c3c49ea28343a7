"""Carrying a model's weights into a graph of other widths and depths."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import starmap
from typing import Literal, NamedTuple

import numpy as np

from archspec.analysis.channel_groups import ChannelGroups
from archspec.ir.graph import Graph, Node
from archspec.passes.pruning.importance import Importance, weight_importance
from archspec.passes.resizing.depths import Insertion, find_insertions, starting_value
from archspec.passes.resizing.layers import (
    LayerPairs,
    fit_sizes_alike,
    is_transparent,
    pair_resized,
)
from archspec.passes.resizing.tensors import Widths
from archspec.passes.resizing.units import Side, match_units
from archspec.passes.rewriter import Model
from archspec.weights.tensors import Tensor, drawn

Action = Literal["widened", "narrowed", "added", "removed"]


class Step(NamedTuple):
    """One group of channels that changed its width, or one block or layer that came or went."""

    action: Action
    path: str
    widths: str = ""

    def __str__(self) -> str:
        return f"{self.path} {self.widths}".rstrip()


@dataclass
class Resized:
    """What the `source` gives a `graph`: its `tensors`, and how many of their values are `given`.

    A tensor has another shape than its weight where a pinned axis differs. `kept` gives, for the
    paired values whose channels are matched, the old position of each channel. It `is_exact` if the
    `steps` surely change no value that both graphs have.

    The source lost the `dropped` units of its `source_channels`. `bypasses` gives, for the last
    value of each run of `removed` layers, the value that takes its place.
    """

    source: Model
    graph: Graph
    pairs: LayerPairs
    unknown: Set[Node]
    is_part: tuple[bool, bool]
    source_channels: ChannelGroups
    dropped: set[int]
    bypasses: dict[Node, Node] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    given: dict[str, int] = field(default_factory=dict)
    kept: dict[Node, list[int | None]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    added: set[Node] = field(default_factory=set)
    removed: set[Node] = field(default_factory=set)
    is_exact: bool = True

    @property
    def is_cut(self) -> bool:
        return any(step.action in ("narrowed", "removed") for step in self.steps)


def resize(
    source: Model,
    graph: Graph,
    *,
    unknown: Set[Node] = frozenset(),
    is_part: tuple[bool, bool] = (False, False),
    importance: Callable[[Model, ChannelGroups], Importance] = weight_importance,
) -> Resized:
    """The source's weights for another graph. Layers that are `unknown` pair with none.

    `is_part` tells of the source and of the graph whether it is one scope of a network, so that its
    outputs may change their width.
    """
    pairs = pair_resized(source.graph, graph, unknown)
    old = _side(source.graph, graph, pairs.reversed(), is_part[0])
    new = _side(graph, source.graph, pairs, is_part[1])
    match = match_units(old, new, cache(lambda: importance(source, old.channels).units))
    dropped = old.removable(match.dropped)
    result = Resized(source, graph, pairs, unknown, is_part, old.channels, dropped)
    widths = Widths(old, new, match)
    for ours, theirs in pairs.alike.items():
        if (positions := widths.positions(ours, theirs)) is not None:
            result.kept[ours] = positions
        is_blocked = any(not new.blocked.isdisjoint(new.of_value(x)) for x in (ours, *ours.inputs))
        given = {weight.name: source.tensors.get(key) for key, weight in theirs.weights.items()}
        for key, weight in ours.weights.items():
            if tensor := given.get(weight.name):
                carried = widths.carried(ours, theirs, weight.name, tensor)
                if not (is_blocked and carried.tensor is tensor):
                    result.tensors[key], result.given[key] = carried
    result.steps += _width_steps(new, result)
    is_mixed = any(new.channels.group_of[unit].mixed for unit in match.added)
    result.is_exact = not is_mixed and all(starmap(fit_sizes_alike, pairs.alike.items()))
    for insertion in _between_matched(new, match.unmatched_new):
        _add(result, insertion)
    for insertion in _between_matched(old, match.unmatched_old):
        result.removed.update(insertion.layers)
        if insertion.passing:
            result.bypasses[insertion.result] = insertion.source
        result.steps += [Step("removed", path) for path in _outermost(insertion, source.graph)]
    result.is_exact = result.is_exact and not result.is_cut
    return result


def _side(graph: Graph, other: Graph, pairs: LayerPairs, is_part: bool) -> Side:
    widths = [output.node.shape[:1] for output in other.outputs]
    results = [
        output.node
        for place, output in enumerate(graph.outputs)
        if is_part or output.node.shape[:1] in widths[place : place + 1]
    ]
    new_heads = _last_layers(graph, [x.node for x in graph.outputs if x.node not in results])
    readers = [node for node in pairs.alike if node not in new_heads]
    insertions = find_insertions(graph, pairs, readers, results)
    pinned = [] if is_part else [output.node for output in graph.outputs]
    carried = [node for node in readers if node.tensors]
    return Side(graph, pairs, list(pairs.alike), insertions, pinned, carried)


def _last_layers(graph: Graph, outputs: Sequence[Node]) -> set[Node]:
    """The layers from these values back to the last that have a matrix."""
    reached = set(outputs)
    for node in reversed(graph.layers):
        if node in reached and not any(len(weight.shape) > 1 for weight in node.tensors):
            reached.update(node.inputs)
    return reached


def _between_matched(side: Side, unmatched: Set[int]) -> Iterator[Insertion]:
    """The insertions with weights whose input is the other graph's, so is worth preserving."""
    for insertion in side.insertions:
        units = side.of_value(insertion.source)
        if insertion.has_weights and unmatched.isdisjoint(units) and side.blocked.isdisjoint(units):
            yield insertion


def _add(result: Resized, insertion: Insertion) -> None:
    def read(node: Node, key: str) -> np.ndarray:
        weight = node.weights[key]
        return starting_value(insertion, node, weight, drawn(weight, 0, key))

    for node in insertion.layers:
        for key, weight in node.weights.items() if not node.owner else ():
            result.tensors[key] = Tensor(weight.shape, partial(read, node, key))
            result.given[key] = 0
    result.added.update(insertion.layers)
    result.steps += [Step("added", path) for path in _outermost(insertion, result.graph)]
    result.is_exact = result.is_exact and insertion.is_exact


def _outermost(insertion: Insertion, graph: Graph) -> list[str]:
    """The largest scopes that hold only an insertion, and its other layers with weights."""
    layers = set(insertion.layers)
    others = {x.scope for x in graph.layers if not (x in layers or is_transparent(x))}
    shared = {outer for scope in others for outer in scope.lineage()}
    paths = []
    for node in insertion.layers:
        own = [scope for scope in node.scope.lineage()[1:] if scope not in shared]
        if node.tensors:
            paths.append(own[0].path if own else node.path)
    return list(dict.fromkeys(paths))


def _width_steps(new: Side, result: Resized) -> Iterator[Step]:
    """A step for the first layer that makes each group whose width changed."""
    makers: dict[Node, bool] = {}
    for group in new.channels.groups:
        paired = [node for node in group.layers if node in result.kept and not node.is_input]
        if paired and _is_carried(result, paired[0], group.nodes):
            makers[paired[0]] = not set(group.units).isdisjoint(new.channels.values[paired[0]])
    for node in sorted(makers, key=lambda node: node.index):
        before, after = _width(result.pairs.alike[node], makers[node]), _width(node, makers[node])
        if before != after:
            action: Action = "widened" if after > before else "narrowed"
            yield Step(action, node.path, f"{before} → {after}")


def _is_carried(result: Resized, maker: Node, users: Sequence[Node]) -> bool:
    """Whether a group's first layer got all its rows, and one of its `users` a whole matrix."""
    for key, weight in maker.weights.items():
        tensor = result.tensors.get(key)
        if weight.role != "counter" and not (tensor and tensor.shape[:1] == weight.shape[:1]):
            return False
    for node in users:
        for key, weight in node.weights.items():
            tensor = result.tensors.get(key)
            if len(weight.shape) > 1 and tensor and tensor.shape == weight.shape:
                return True
    return False


def _width(node: Node, of_result: bool) -> int:
    """A layer's channels, or else the inner ones that its last matrix reads, as in attention."""
    matrices = [weight.shape for weight in node.tensors if len(weight.shape) > 1]
    return node.shape[0] if of_result or not matrices else matrices[-1][1]
