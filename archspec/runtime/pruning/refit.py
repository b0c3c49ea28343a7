"""Refitting a narrowed network, so that its layers give the original's values again.

In execution order, each conv and linear layer gets the change of weights that best takes its own
inputs, with all their errors so far, to the original's outputs. A layer that ends a residual branch
also makes up for the error of the shortcut. No labels and no gradients are needed.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from math import ceil

import torch
from torch import Tensor, nn

from archspec.analysis.channel_groups import ChannelGroups, kept_positions
from archspec.backends.pytorch.build import build_module
from archspec.ir.graph import Node
from archspec.passes.pruning.importance import scale_after
from archspec.passes.rewriter import Model, sole_readers
from archspec.runtime.probe import call_layer, layer_modules
from archspec.runtime.pruning.least_squares import LeastSquares
from archspec.runtime.pruning.matrices import Batches, Matrix, matrices_of, patches, some_rows
from archspec.weights import tensors as lazy

_ROWS_A_FEATURE, _FEWEST_ROWS = 16, 8192
_ROWS_A_SAMPLE = 64
"""Neighbouring positions tell little that is new, so large maps give only some."""
_FEWEST_SAMPLES = 64
_MOST_KEPT_BYTES = 2**30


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

    The layers at the `unchanged` paths keep theirs. `advance` is called after each layer.
    """
    refitting = _Refitting(original, narrowed, channels, frozenset(removed), batches)
    for node in narrowed.graph.layers:
        if not node.owner and node.path not in unchanged:
            refitting.fit(node)
        advance()
    state = refitting.ours.module.state_dict()
    return narrowed._replace(tensors={key: lazy.Tensor.of(state[key].numpy()) for key in state})


class _Network:
    def __init__(self, model: Model) -> None:
        self.graph = model.graph
        self.module = build_module(model.graph, model.tensors).eval()
        self.layers = layer_modules(model.graph, self.module)


class _Run:
    """A batch part of the way through a network, with the values that are still to be read."""

    def __init__(self, network: _Network, batch: Sequence[Tensor]) -> None:
        self.values = dict(zip(network.graph.inputs, batch, strict=True))
        self._network, self._next, self._any_input = network, len(batch), batch[0]

    def advance_to(self, node: Node) -> None:
        """Run all the layers before this one."""
        graph = self._network.graph
        for layer in graph.nodes[self._next : node.index]:
            values = self.values | {layer: self._call(layer)}
            self.values = {x: v for x, v in values.items() if graph.last_reads[x] > layer.index}
        self._next = node.index

    def seen_by(self, matrix: Matrix) -> tuple[Tensor, Tensor]:
        """The input and the output of a matrix of the layer that is next."""
        seen: list[Tensor] = []
        module = matrix.module_in(self._network.layers[matrix.node])
        with module.register_forward_hook(lambda _, inputs, out: seen.extend([inputs[0], out])):
            self._call(matrix.node)
        return seen[0], seen[1]

    def _call(self, node: Node) -> Tensor:
        operands = [self.values[source] for source in node.inputs] or [self._any_input]
        return call_layer(node, self._network.layers[node], operands)


class _Refitting:
    """Both networks, and each batch's run through them.

    A batch starts only when a layer needs more rows, so the large maps of early layers are held for
    few samples. Runs that would take too much memory start again each time.
    """

    def __init__(
        self,
        original: Model,
        narrowed: Model,
        channels: ChannelGroups,
        removed: frozenset[int],
        batches: Batches,
    ) -> None:
        self.ours, self._theirs = _Network(narrowed), _Network(original)
        self._narrowed, self._channels, self._removed = narrowed, channels, removed
        self._batches = batches
        by_path = {node.path: node for node in original.graph.nodes}
        self._old = {node: by_path[node.path] for node in narrowed.graph.nodes}
        self._sole_readers = sole_readers(narrowed.graph)
        self._runs: dict[int, tuple[_Run, _Run]] = {}
        self._generator = torch.Generator().manual_seed(0)
        self._changed: set[Node] = set()
        for node, old in self._old.items():
            is_rewired = [x.path for x in node.inputs] != [x.path for x in old.inputs]
            reads_less = node.input_types != old.input_types and bool(node.tensors)
            if is_rewired or reads_less or node.op != old.op or self._changed & {*node.inputs}:
                self._changed.add(node)

    def fit(self, node: Node) -> None:
        uses = [node, *(other for other in self.ours.graph.layers if other.owner is node)]
        if self._changed.isdisjoint(uses):
            return
        for old in matrices_of(self._old[node], self._channels):
            if old.name.rpartition(".")[2] == "weight":  # A recurrent layer has no such target.
                self._fit_matrix(old.name, uses)

    def _fit_matrix(self, name: str, uses: Sequence[Node]) -> None:
        matrix = Matrix(uses[0], name)
        module = matrix.module_in(self.ours.layers[matrix.node])
        weight = module.get_parameter("weight")
        linear_map = matrix.node.op.linear_map(matrix.node.input_shape)
        groups = linear_map.groups if linear_map else 1
        offset, sign = self._offset(module, uses)
        problem, samples = LeastSquares(has_intercept=offset is not None), 0
        features = weight.numel() // len(self._kept_outputs(matrix))
        wanted = max(_ROWS_A_FEATURE * features, _FEWEST_ROWS)
        for count, ours, theirs in self._runs_at(matrix.node):
            each_sample = max(_ROWS_A_SAMPLE, ceil(wanted / self._sample_count))
            for node in uses:
                if node is not matrix.node:  # Later uses look ahead, and leave the runs in place.
                    ours, theirs = copy(ours), copy(theirs)
                    ours.advance_to(node)
                    theirs.advance_to(self._old[node])
                rows = self._rows(Matrix(node, name), ours, theirs, count * each_sample)
                problem.add(*(x.reshape(len(x), groups, -1).transpose(0, 1) for x in rows))
            samples += count
            if problem.rows >= wanted and samples >= _FEWEST_SAMPLES:
                break
        change, intercepts = problem.solution()
        if change.isfinite().all():
            if linear_map and linear_map.kind == "conv_transpose":
                change = torch.unflatten(change, 1, (len(weight) // groups, -1))
            weight.add_(change.mT.reshape(weight.shape))
            if offset is not None:
                offset += sign * intercepts.flatten()

    @property
    def _sample_count(self) -> int:
        return sum(len(batch[0]) for batch in self._batches)

    def _offset(self, module: nn.Module, uses: Sequence[Node]) -> tuple[Tensor | None, int]:
        """Where a constant can be added to the result: its bias, or the mean of a batch norm."""
        if (bias := dict(module.named_parameters()).get("bias")) is not None:
            return bias, 1
        followers = [self._sole_readers.get(node) for node in uses]
        norms = {self.ours.layers[node] if node else None for node in followers}
        norm = norms.pop()
        if norms or norm is None or module is not self.ours.layers[uses[0]]:
            return None, 0
        is_scaling = scale_after(self._narrowed, uses[0], self._sole_readers)[1] is not uses[0]
        return dict(norm.named_buffers()).get("running_mean") if is_scaling else None, -1

    def _runs_at(self, node: Node) -> Iterator[tuple[int, _Run, _Run]]:
        """Each batch's size, and its runs through both networks up to a layer."""
        kept_bytes = 0
        for number, batch in enumerate(self._batches):
            if number not in self._runs:
                inputs = list(map(torch.tensor, batch))
                self._runs[number] = _Run(self.ours, inputs), _Run(self._theirs, inputs)
            ours, theirs = self._runs[number]
            ours.advance_to(node)
            theirs.advance_to(self._old[node])
            kept_bytes += sum(x.nbytes for run in (ours, theirs) for x in run.values.values())
            if kept_bytes > _MOST_KEPT_BYTES:
                del self._runs[number]
            yield len(batch[0]), ours, theirs

    def _rows(self, matrix: Matrix, ours: _Run, theirs: _Run, most: int) -> tuple[Tensor, Tensor]:
        """Some rows of what a matrix multiplies, and of what its result falls short by."""
        node = matrix.node
        x, got = ours.seen_by(matrix)
        wanted = theirs.seen_by(Matrix(self._old[node], matrix.name))[1]
        got, wanted = matrix.channels_last(got), matrix.channels_last(wanted)
        rows = some_rows(got.shape[0] * got.shape[1], most, self._generator)
        at = rows // got.shape[1], rows % got.shape[1]
        errors = wanted[at][:, self._kept_outputs(matrix)] - got[at]
        shortfall = self._shortcut_error(matrix, ours, theirs)
        if shortfall is not None and shortfall[0].shape == got.shape:
            errors += shortfall[0][at] * shortfall[1]
        conv = node.op.linear_map(tuple(x.shape[1:])) if matrix.is_conv else None
        return patches(x, conv, rows) if conv else matrix.channels_last(x)[at], errors

    def _shortcut_error(
        self, matrix: Matrix, ours: _Run, theirs: _Run
    ) -> tuple[Tensor, Tensor] | None:
        """If a matrix's result is scaled and added to an earlier value: that value's error, and the
        factor by which the result has to change for it."""
        node, old = matrix.node, self._old[matrix.node]
        scale, last = scale_after(self._narrowed, node, self._sole_readers)
        total = self._sole_readers.get(last)
        is_last = matrices_of(old, self._channels)[-1].name == matrix.name
        if not (is_last and total and total.op.is_sum and len(total.inputs) == 2):
            return None
        side = 1 - total.inputs.index(last)
        other, old_other = total.inputs[side], self._old[total].inputs[side]
        if other not in ours.values or old_other not in theirs.values:
            return None
        got, wanted = _by_position(other, ours), _by_position(old_other, theirs)
        kept = kept_positions(self._channels.values[old_other], self._removed)
        factors = torch.tensor(scale, dtype=torch.float32)
        # A channel that is scaled to almost nothing would need huge weights.
        damping = 0.01 * factors.square().mean() + 1e-6
        return wanted[..., kept] - got, factors / (factors.square() + damping)

    def _kept_outputs(self, matrix: Matrix) -> list[int]:
        old = Matrix(self._old[matrix.node], matrix.name)
        units = self._channels.values[old.node]
        if old.name != "weight":
            units = self._channels.weights[old.key].axes[0] or []
        return kept_positions(units, self._removed)


def _by_position(node: Node, run: _Run) -> Tensor:
    """A value as batch × positions × channels."""
    value = run.values[node]
    if node.type.layout == "channels_first":
        value = value.movedim(1, -1)
    return value.reshape(len(value), -1, value.shape[-1])
