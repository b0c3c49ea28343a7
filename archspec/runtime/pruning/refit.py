"""Refitting a narrowed network, so that its layers give the original's values again.

In execution order, each conv and linear layer gets the change of weights that best takes its own
inputs, with all their errors so far, to the original's outputs. A layer that ends a residual branch
also makes up for the error of the shortcut. No labels and no gradients are needed.
"""

from collections.abc import Callable, Collection, Sequence
from math import ceil

import torch
from torch import Tensor

from archspec.analysis.channel_groups import ChannelGroups, kept_positions
from archspec.ir.graph import Node
from archspec.passes.pruning.importance import scale_after
from archspec.passes.rewriter import Model, linear_map, sole_readers
from archspec.runtime.pruning.least_squares import LeastSquares
from archspec.runtime.pruning.matrices import (
    Batches,
    Matrix,
    count_of,
    matrices_of,
    patches,
    some_rows,
)
from archspec.runtime.pruning.stepping import Pair, SideBySide
from archspec.weights import tensors as lazy

_ROWS_A_FEATURE, _FEWEST_ROWS = 16, 8192
_ROWS_A_SAMPLE = 64
"""Neighbouring positions tell little that is new, so large maps give only some."""
_FEWEST_SAMPLES = 64


@torch.no_grad()
def refit(
    original: Model,
    narrowed: Model,
    channels: ChannelGroups,
    removed: Collection[int],
    batches: Batches,
    unchanged: Collection[str] = (),
    advance: Callable[[], None] = lambda: None,
) -> Model:
    """`narrowed` with new weights. It is `original` without the `removed` units of its `channels`.

    The `batches` should be shuffled, since a layer uses only as many as it needs. The layers at the
    `unchanged` paths keep their weights. `advance` is called after each layer.
    """
    refitting = _Refitting(original, narrowed, channels, frozenset(removed), batches)
    for node in narrowed.graph.layers:
        if not node.owner and node.path not in unchanged:
            refitting.fit(node)
        advance()
    state = refitting.network.module.state_dict()
    return narrowed._replace(tensors={key: lazy.Tensor.of(state[key].numpy()) for key in state})


class _Refitting:
    """The narrowed `network`, whose weights are changed in place, beside its original."""

    def __init__(
        self,
        original: Model,
        narrowed: Model,
        channels: ChannelGroups,
        removed: frozenset[int],
        batches: Batches,
    ) -> None:
        self._runs, self._sample_count = SideBySide(narrowed, original, batches), count_of(batches)
        self.network = self._runs.ours
        self._narrowed, self._channels, self._removed = narrowed, channels, removed
        by_path = {node.path: node for node in original.graph.nodes}
        self._old = {node: by_path[node.path] for node in narrowed.graph.nodes}
        self._sole_readers = sole_readers(narrowed.graph)
        self._generator = torch.Generator().manual_seed(0)
        self._changed: set[Node] = set()
        for node, old in self._old.items():
            is_rewired = [x.path for x in node.inputs] != [x.path for x in old.inputs]
            reads_less = node.input_types != old.input_types and bool(node.tensors)
            if is_rewired or reads_less or node.op != old.op or self._changed & {*node.inputs}:
                self._changed.add(node)

    def fit(self, node: Node) -> None:
        """Fit a layer's matrices, for all the layers that share them."""
        uses = [node, *(other for other in self.network.graph.layers if other.owner is node)]
        if not self._changed.isdisjoint(uses):
            for old in matrices_of(self._old[node], self._channels):
                if old.can_be_fitted:
                    self._fit_matrix(Matrix(node, old.name), uses)

    def _fit_matrix(self, matrix: Matrix, uses: Sequence[Node]) -> None:
        weight, offset = matrix.tensors_in(self.network.layers[matrix.node])
        sign = 1
        if offset is None:
            offset, sign = self._mean_after(matrix, uses), -1
        problem = LeastSquares(has_intercept=offset is not None)
        self._add_rows(problem, matrix, uses, weight.numel() // len(self._kept_outputs(matrix)))
        change, intercepts = problem.solution()
        if not change.isfinite().all():
            return
        if (conv := linear_map(matrix.node)) and conv.kind == "conv_transpose":
            change = torch.unflatten(change, 1, (len(weight) // conv.groups, -1))
        weight.add_(change.mT.reshape(weight.shape))
        if offset is not None:
            offset.add_(sign * intercepts.flatten())

    def _mean_after(self, matrix: Matrix, uses: Sequence[Node]) -> Tensor | None:
        """The mean of a batch norm that alone follows each use, which can stand in for a bias."""
        node, layers = matrix.node, self.network.layers
        is_scaled = scale_after(self._narrowed, node, self._sole_readers)[1] is not node
        if not (is_scaled and linear_map(node) and self._sole_readers.keys() >= set(uses)):
            return None
        norm, *others = {layers[self._sole_readers[use]] for use in uses}
        return None if others else dict(norm.named_buffers()).get("running_mean")

    def _add_rows(
        self, problem: LeastSquares, matrix: Matrix, uses: Sequence[Node], features: int
    ) -> None:
        """Give the problem rows until it has enough. Each group of a conv is a problem apart."""
        conv = linear_map(matrix.node)
        groups = conv.groups if conv else 1
        wanted = max(_ROWS_A_FEATURE * features, _FEWEST_ROWS)
        rows_a_sample = max(_ROWS_A_SAMPLE, ceil(wanted / self._sample_count))
        samples = 0
        for pair in self._runs.at(matrix.node, self._old[matrix.node]):
            for use in uses:
                pair = pair.at(use, self._old[use])
                rows = self._rows(Matrix(use, matrix.name), pair, pair.samples * rows_a_sample)
                problem.add(*(x.reshape(len(x), groups, -1).transpose(0, 1) for x in rows))
            samples += pair.samples
            if problem.rows >= wanted and samples >= _FEWEST_SAMPLES:
                break

    def _rows(self, matrix: Matrix, pair: Pair, most: int) -> tuple[Tensor, Tensor]:
        """Some rows of what a matrix multiplies, and of what its result falls short by."""
        node = matrix.node
        x, got = pair.ours.seen_by(matrix)
        wanted = pair.theirs.seen_by(Matrix(self._old[node], matrix.name))[1]
        got, wanted = matrix.channels_last(got), matrix.channels_last(wanted)
        rows = some_rows(got.shape[0] * got.shape[1], most, self._generator)
        at = rows // got.shape[1], rows % got.shape[1]
        errors = wanted[at][:, self._kept_outputs(matrix)] - got[at]
        shortfall = self._for_the_shortcut(matrix, pair)
        if shortfall is not None and shortfall.shape == got.shape:
            errors += shortfall[at]
        conv = node.op.linear_map(tuple(x.shape[1:])) if matrix.is_conv else None
        return patches(x, conv, rows) if conv else matrix.channels_last(x)[at], errors

    def _for_the_shortcut(self, matrix: Matrix, pair: Pair) -> Tensor | None:
        """The change of a matrix's result that cancels the error of what it is added to."""
        node = matrix.node
        scale, last = scale_after(self._narrowed, node, self._sole_readers)
        total = self._sole_readers.get(last)
        is_last = matrices_of(self._old[node], self._channels)[-1].name == matrix.name
        if not (is_last and total and total.op.is_sum and len(total.inputs) == 2):
            return None
        side = 1 - total.inputs.index(last)
        shortcut, original = total.inputs[side], self._old[total].inputs[side]
        if shortcut not in pair.ours.values or original not in pair.theirs.values:
            return None
        if shortcut.type != total.type:
            return None
        kept = kept_positions(self._channels.values[original], self._removed)
        error = pair.theirs.by_position(original)[..., kept] - pair.ours.by_position(shortcut)
        factors = torch.tensor(scale, dtype=torch.float32)
        # A channel that is scaled to almost nothing would need huge weights.
        damping = 0.01 * factors.square().mean() + 1e-6
        return error * factors / (factors.square() + damping)

    def _kept_outputs(self, matrix: Matrix) -> list[int]:
        """The positions in the original matrix's result of those that are left."""
        old = Matrix(self._old[matrix.node], matrix.name)
        units = self._channels.values[old.node]
        if not linear_map(old.node):
            units = self._channels.weights[old.key].axes[0] or []
        return kept_positions(units, self._removed)
