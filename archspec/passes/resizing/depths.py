"""The layers that only one of two graphs has, and the weights with which they change nothing.

    x + branch(x)          is x once the branch is *silenced*: its last scale or weights are zero
    conv → norm → relu     is x with an identity for a kernel, if x came from a relu
    concat(x, branch(x))   is x to readers that have zeros for the further channels

Each such *insertion* is found backwards, from a value that the other graph has too.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from math import prod

import numpy as np

from archspec.ir.graph import Graph, Node
from archspec.ops.base import Weight, acts_as
from archspec.ops.linear import Projection
from archspec.ops.merge import Concat, Mul
from archspec.ops.norm import BatchNorm, Norm, RmsNorm
from archspec.passes.resizing.layers import (
    LayerPairs,
    behind_transparent,
    further_branches,
    is_transparent,
)
from archspec.passes.rewriter import linear_map
from archspec.passes.scaling import is_scaling

_FAINT = 2.0**-24
"""The scale of a silenced layer before an activation: at exactly 0, a relu passes no gradient."""
_RECTIFIERS = "relu", "relu6"
_ZERO_AT_ZERO = (
    *_RECTIFIERS,
    "leaky_relu",
    "prelu",
    "gelu",
    "silu",
    "mish",
    "hardswish",
    "tanh",
    "glu",
)


@dataclass
class Insertion:
    """Layers that can give their `source`'s value again, as `result`.

    Those in `passing` lie on its way. The others are in `branches`, among them the `silenced` ones,
    each with the factor on its weights.
    """

    result: Node
    source: Node
    passing: list[Node] = field(default_factory=list)
    branches: set[Node] = field(default_factory=set)
    silenced: dict[Node, float] = field(default_factory=dict)

    @property
    def layers(self) -> list[Node]:
        return sorted({*self.passing, *self.branches}, key=lambda node: node.index)

    @property
    def has_weights(self) -> bool:
        return any(node.tensors for node in self.layers)

    @property
    def is_exact(self) -> bool:
        """Whether it surely gives the same value. If not, it gives the nearest that it can."""
        zeros = (
            x for x in self.branches - self.silenced.keys() if _reaches(x, self.silenced.keys())
        )
        return all(map(_keeps_zeros, zeros)) and all(map(self._passes_exactly, self.passing))

    def _passes_exactly(self, node: Node) -> bool:
        if node.op.family != "activation":
            is_learned_scaling = bool(node.tensors) and is_scaling(node)
            return is_learned_scaling or not (node.op.family == "norm" or is_scaling(node))
        if node.op.keyword == "prelu":  # Its slope starts at 1.
            return True
        earlier = [x for x in self.passing if x.index < node.index and x.op.family == "activation"]
        before = earlier[0] if earlier else self.source
        while is_transparent(before) or before.op.family == "pool":
            before = before.inputs[0]
        return node.op.keyword in _RECTIFIERS and before.op.keyword == node.op.keyword


def find_insertions(
    graph: Graph, pairs: LayerPairs, readers: Iterable[Node], results: Iterable[Node]
) -> list[Insertion]:
    """The graph's insertions, in the order in which they run.

    They end in a residual sum, or else in what the paired `readers` read, or in one of `results`.
    """
    finder = _Finder(pairs)
    readers, results = set(readers), set(results)
    for node in reversed(graph.layers):
        if node in readers:
            finder.before(node)
        elif node in results or node.op.is_sum:
            finder.ending_in(node)
    return sorted(finder.found, key=lambda insertion: insertion.result.index)


class _Finder:
    def __init__(self, pairs: LayerPairs) -> None:
        self.found: list[Insertion] = []
        self._pairs = pairs
        self._paired = pairs.alike.keys() | pairs.changed.keys()
        self._taken: set[Node] = set()

    def before(self, reader: Node) -> None:
        """Those that a paired layer reads. A sum or a concat may also have further operands."""
        further = len(reader.inputs) - len(self._pairs.alike[reader].inputs)
        if branches := further_branches(reader, further, self._paired):
            kept = next(x for x in reader.inputs if x not in branches)
            insertion = Insertion(branches[-1], kept)
            if self._add_branches(insertion, reader, branches, kept):
                self._accept(insertion)
        for operand in reader.inputs:
            self.ending_in(operand, may_narrow=reader.op.is_sum)

    def ending_in(self, result: Node, *, may_narrow: bool = False) -> None:
        """Only a sum's projection `may_narrow`: elsewhere nothing else carries what it drops."""
        if result in self._taken or behind_transparent(result) in self._paired:
            return
        insertion = Insertion(result, result)
        while insertion.source not in self._paired and insertion.source not in self._taken:
            node = insertion.source
            source = self._passed_on(insertion, node, may_narrow)
            if source is None:
                return
            insertion.passing.insert(0, node)
            insertion.source = source
        if insertion.source not in self._pairs.changed:
            self._accept(insertion)

    def _accept(self, insertion: Insertion) -> None:
        self.found.append(insertion)
        self._taken.update(insertion.layers)

    def _passed_on(self, insertion: Insertion, node: Node, may_narrow: bool) -> Node | None:
        """The operand that a layer can pass on, if any."""
        if len(node.inputs) > 1:
            for shortcut in sorted(node.inputs, key=lambda x: x.index):
                branches = list(node.inputs)
                branches.remove(shortcut)
                if self._add_branches(insertion, node, branches, shortcut):
                    return shortcut
            return None
        is_plain = node.op.family in ("norm", "activation") or is_scaling(node)
        keeps_shape = is_plain and node.shape == node.input_shape
        is_able = is_transparent(node) or keeps_shape or _can_be_identity(node, may_narrow)
        return node.inputs[0] if is_able and not node.owner else None

    def _add_branches(
        self, insertion: Insertion, merge: Node, ends: list[Node], shortcut: Node
    ) -> bool:
        """Add the branches that end in these operands, if the merge can ignore them."""
        shared = self._unpaired_before([shortcut], since=set())
        layers = self._unpaired_before(ends, since=shared)
        silenced: dict[Node, float] = {}
        if merge.op.is_sum:
            can_ignore = all(_silence(end, layers, silenced) for end in ends)
        else:
            can_ignore = acts_as(merge.op, Concat) and merge.shape[1:] == ends[0].shape[1:]
        if can_ignore:
            insertion.branches |= layers
            insertion.silenced |= silenced
        return can_ignore

    def _unpaired_before(self, ends: Iterable[Node], since: Set[Node]) -> set[Node]:
        """The unpaired layers that lead to these values, other than those in `since`."""
        layers, pending = set[Node](), list(ends)
        while pending:
            node = pending.pop()
            if not (node in layers or node in self._paired or node in since):
                layers.add(node)
                pending += node.inputs
        return layers


def _reaches(node: Node, targets: Set[Node]) -> bool:
    """Whether one of the targets is the first layer with a matrix or a scale before this one."""
    while node.inputs and not can_give_zeros(node):
        node = node.inputs[0]
    return node in targets


def _keeps_zeros(node: Node) -> bool:
    is_linear = node.op.is_sum or node.op.value_rule in ("selects", "averages", "multiplies")
    is_plain = is_transparent(node) or node.op.family in ("pool", "layout")
    return is_linear or is_plain or node.op.keyword in _ZERO_AT_ZERO


def _silence(node: Node, branch: Set[Node], silenced: dict[Node, float], factor: float = 0) -> bool:
    """Find the layers of the branch that make this value zero. Gives whether there are such."""
    while node in branch and node.inputs:
        if can_give_zeros(node):
            silenced[node] = factor
            return True
        if node.op.is_sum or acts_as(node.op, Concat):
            return all(_silence(x, branch, silenced, factor) for x in node.inputs)
        if acts_as(node.op, Mul):
            by_size = sorted(node.inputs, key=lambda x: -prod(x.shape))
            return any(_silence(x, branch, silenced, factor) for x in by_size)
        if node.op.family == "activation":
            factor = _FAINT
        elif node.owner or len(node.inputs) - node.op.measured_inputs > 1:
            return False
        node = node.inputs[0]
    return False


def can_give_zeros(node: Node) -> bool:
    """Whether zeros for its own last weights and bias make its result zero, and can then learn."""
    is_known = any(acts_as(node.op, kind) for kind in (Norm, RmsNorm, Projection))
    is_linear = is_known or is_scaling(node) or node.op.family == "attention"
    has_factor = any(each.name in ("weight", "weight_g", "proj.weight") for each in node.tensors)
    return is_linear and has_factor and not (node.frozen or node.owner)


def _can_be_identity(node: Node, may_narrow: bool) -> bool:
    """Whether it is a conv or a linear layer that can copy its input into its first channels."""
    product = linear_map(node) if node.inputs else None
    if not product or product.kind == "conv_transpose" or node.tensors[0].name != "weight":
        return False
    given, made = node.input_shape, node.shape
    keeps_positions = given[1:] == made[1:] or prod(given[1:]) == prod(made[1:]) == 1
    reads_in_place = all(
        window.stride == 1 and window.before < window.span and window.before % window.dilation == 0
        for window in product.windows
    )
    has_room = made[0] == given[0] or (product.groups == 1 and (made[0] > given[0] or may_narrow))
    return keeps_positions and reads_in_place and has_room


def starting_value(
    insertion: Insertion, node: Node, weight: Weight, drawn: np.ndarray
) -> np.ndarray:
    """A weight of one of an insertion's layers, given the values that were `drawn` for it."""
    if node in insertion.silenced:
        name = weight.name.removeprefix("proj.")
        if name == "bias":
            return np.zeros_like(drawn)
        if name in ("weight", "weight_g"):
            factor = np.float32(insertion.silenced[node])
            return np.asarray((drawn if drawn.any() else np.ones_like(drawn)) * factor)
    if node not in insertion.passing:
        return drawn
    if node.op.family == "activation":
        return np.ones_like(drawn) if node.op.keyword == "prelu" else drawn
    if product := linear_map(node):
        values, copied = drawn.copy(), np.arange(min(node.shape[0], node.input_shape[0]))
        values[copied] = 0
        if weight.name == "weight":
            taps = [window.before // window.dilation for window in product.windows]
            values[copied, copied % values.shape[1], *taps] = 1
        return values
    if acts_as(node.op, BatchNorm) and weight.name == "running_var":
        return np.full_like(drawn, 1 - node.op.eps)
    if is_scaling(node) and weight.name in ("weight", "bias"):
        return np.full_like(drawn, weight.name == "weight")
    return drawn
