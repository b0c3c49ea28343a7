"""Pairing the layers of two graphs that differ in their widths and depths.

Two layers are *alike* if only their numbers of channels differ. The graphs are paired by their
scopes, as `diff` does, and also by their dataflow alone, since another library's module is cut into
other scopes than a spec. The pairing that finds more alike layers wins.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from archspec.analysis.alignment import aligned
from archspec.analysis.pairing import pair_layers
from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.learned import Position
from archspec.ops.resize import RequireSize
from archspec.ops.sequence import Relayout

_WIDTH_FIELDS = "out", "heads", "key_dim", "value_dim", "channels"
_MOST_COMPARISONS = 250_000


class LayerPairs(NamedTuple):
    """For nodes of the new graph, their counterparts in the old one.

    Those that are `alike` also read the same values. The others have `changed`.
    """

    alike: dict[Node, Node]
    changed: dict[Node, Node]

    def reversed(self) -> "LayerPairs":
        return LayerPairs(*({old: new for new, old in pairs.items()} for pairs in self))


def pair_resized(old: Graph, new: Graph, unknown: Set[Node]) -> LayerPairs:
    """Pair two graphs' nodes. The `unknown` ones, of either graph, are like no other."""

    by_scopes = {ours: theirs for theirs, ours in pair_layers(old, new).items()}
    candidates = by_scopes, _by_dataflow(old, new)
    return max((_checked(old, new, pairs, unknown) for pairs in candidates), key=_merit)


def _merit(pairs: LayerPairs) -> tuple[int, ...]:
    """More layers with weights, then more of one width, then of one name, and then earlier ones."""
    weighted = [(ours, theirs) for ours, theirs in pairs.alike.items() if ours.tensors]
    return (
        len(weighted),
        sum(ours.tensors == theirs.tensors for ours, theirs in weighted),
        sum(ours.path == theirs.path for ours, theirs in weighted),
        -sum(ours.index + theirs.index for ours, theirs in weighted),
    )


def fit_sizes_alike(ours: Node, theirs: Node) -> bool:
    """Whether two alike layers agree in what `_kind` passes over of a position table."""
    if not acts_as(ours.op, Position):
        return True
    return ours.op.eval_meaning(ours.input_shape) == theirs.op.eval_meaning(theirs.input_shape)


def passes_on(node: Node) -> bool:
    """Whether a layer gives its input unchanged in eval mode."""
    return node.op.training_only or node.op.is_identity or acts_as(node.op, RequireSize)


def is_transparent(node: Node) -> bool:
    """Whether a layer is of no account in pairing: it only stores its input differently."""
    flattens = node.op.only_reshapes and len(node.shape) == len(node.inputs) == 1
    return passes_on(node) or flattens or acts_as(node.op, Relayout)


def _checked(old: Graph, new: Graph, pairs: Mapping[Node, Node], unknown: Set[Node]) -> LayerPairs:
    pairs = {
        ours: theirs
        for ours, theirs in pairs.items()
        if not (is_transparent(ours) or is_transparent(theirs))
    }
    our_sources = _nearest_paired(new, pairs)
    their_paired = set(pairs.values())
    their_sources = _nearest_paired(old, {theirs: theirs for theirs in their_paired})

    def read_the_same(ours: Node, theirs: Node) -> bool:
        mine = [our_sources[x] for x in _read_by(ours)]
        other = [their_sources[x] for x in _read_by(theirs)]
        if len(mine) == len(other) and not ours.op.commutes:
            return mine == other
        if frozenset().union(*mine) == frozenset().union(*other):
            return True
        further = len(mine) - len(other)
        mine = [our_sources[x] for x in _common_operands(ours, further, pairs.keys())]
        other = [their_sources[x] for x in _common_operands(theirs, -further, their_paired)]
        return frozenset().union(*mine) == frozenset().union(*other)

    result = LayerPairs({}, {})
    for ours, theirs in pairs.items():
        is_known = ours not in unknown and theirs not in unknown
        is_alike = is_known and _kind(ours) == _kind(theirs) and read_the_same(ours, theirs)
        (result.alike if is_alike else result.changed)[ours] = theirs
    return result


def further_branches(merge: Node, count: int, paired: Set[Node]) -> list[Node]:
    """The ends of the `count` branches that the other graph's merge lacks, if there are such."""
    unpaired = [x for x in merge.inputs if behind_transparent(x) not in paired]
    return unpaired[-count:] if 0 < count <= len(unpaired) else []


def _common_operands(node: Node, further: int, paired: Set[Node]) -> list[Node]:
    branches = further_branches(node, further, paired)
    return [x for x in _read_by(node) if x not in branches]


def _nearest_paired(graph: Graph, pairs: Mapping[Node, Node]) -> dict[Node, frozenset[Node]]:
    """For each value, the counterparts of the nearest paired nodes from which it is made."""
    sources: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        if node in pairs:
            sources[node] = frozenset([pairs[node]])
        else:
            sources[node] = frozenset[Node]().union(*(sources[x] for x in _read_by(node)))
    return sources


def _read_by(node: Node) -> Sequence[Node]:
    """A layer's inputs, without those that it only measures."""
    return node.inputs[: len(node.inputs) - node.op.measured_inputs]


def _kind(node: Node) -> dict[str, Any]:
    """What a layer computes in eval mode, apart from its numbers of channels."""
    if node.is_input:
        return {}
    if acts_as(node.op, Position):
        return {"type": node.op.keyword}  # Its fields only say how it fits other sizes.
    fields = node.op.eval_meaning(node.input_shape)
    widths = [*_WIDTH_FIELDS]
    if node.op.family == "attention":
        widths += ["scale", "kv_heads"]
    if node.shape[1:] == node.input_shape[1:]:  # It picks channels, and no positions.
        widths += ["start", "end"]
    if isinstance(fields.get("shape"), tuple):
        fields["shape"] = node.shape[1:]
    if node.op.family == "conv":
        is_grouped = fields.get("groups", 1) > 1
        fields["groups"] = is_grouped, is_grouped and fields["groups"] == node.input_shape[0]
    elif node.op.family == "norm":
        widths.append("groups")
    return {name: value for name, value in fields.items() if name not in widths}


class _Segment(NamedTuple):
    """The layers from one value through which all the dataflow passes to the next."""

    nodes: list[Node]
    form: list[object]


def _by_dataflow(old: Graph, new: Graph) -> dict[Node, Node]:
    """The pairs of the segments that have the same form, aligned in order."""
    ours, theirs = _segments(new), _segments(old)
    pairs = dict(zip(new.inputs, old.inputs, strict=False))
    if len(ours) * len(theirs) <= _MOST_COMPARISONS:
        for our, their in aligned(ours, theirs, _likeness):
            if our and their:
                pairs.update(zip(our.nodes, their.nodes, strict=True))
    return pairs


def _likeness(ours: _Segment, theirs: _Segment) -> int:
    if ours.form != theirs.form:
        return 0
    has_same_widths = [x.tensors for x in ours.nodes] == [x.tensors for x in theirs.nodes]
    return 100 + has_same_widths


def _segments(graph: Graph) -> list[_Segment]:
    """The graph cut at those values, except before a layer that belongs to the one before."""
    operands = _operands(graph)
    order = _canonical_order(graph, operands)
    last_reads = {x: place for place, node in enumerate(order) for x in operands[node]}
    runs: list[list[Node]] = []
    needed_until = max(last_reads.get(x, 0) for x in graph.inputs)
    is_cut = True
    for place, node in enumerate(order):
        is_only_reader = last_reads.get(order[place - 1]) == place
        follows = is_only_reader and _belongs_to(node, order[place - 1])
        if not runs or (is_cut and not follows):
            runs.append([])
        runs[-1].append(node)
        is_cut = needed_until <= place
        needed_until = max(needed_until, last_reads.get(node, 0))
    return [_Segment(run, _form(run, operands)) for run in runs]


def _belongs_to(node: Node, before: Node) -> bool:
    """A norm after a sum doesn't: it may close a whole stage, whichever block comes last."""
    return node.op.family == "activation" or (node.op.family == "norm" and not before.op.is_sum)


def _form(nodes: Sequence[Node], operands: Mapping[Node, list[Node]]) -> list[object]:
    places = {node: place for place, node in enumerate(nodes)}
    return [(_kind(node), [places.get(x) for x in operands[node]]) for node in nodes]


def _operands(graph: Graph) -> dict[Node, list[Node]]:
    """The values that each layer in effect reads. If it commutes, the deepest come first."""
    operands, depths = dict[Node, list[Node]](), dict[Node, int]()
    for node in graph.nodes:
        operands[node] = list(map(behind_transparent, _read_by(node)))
        if node.op.commutes:
            operands[node].sort(key=depths.__getitem__, reverse=True)
        depths[node] = 1 + max((depths[x] for x in operands[node]), default=0)
    return operands


def behind_transparent(node: Node) -> Node:
    while is_transparent(node):
        node = node.inputs[0]
    return node


def _canonical_order(graph: Graph, operands: Mapping[Node, list[Node]]) -> list[Node]:
    """The layers of eval mode, depth first, which doesn't depend on how they were written."""
    order, seen = [], set(graph.inputs)
    pending = [(behind_transparent(out.node), False) for out in reversed(graph.eval_outputs)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((x, False) for x in reversed(operands[node]))]
    return order
