"""Importance from data: by how much the outputs move when a unit goes and the rest stand in for it.

This is Optimal Brain Surgeon on channels. At the input of each conv and linear layer, let C be the
channels' covariance, and G that of their gradients for random directions of the network's outputs.
Regression on the other channels leaves a variance of 1 / C⁻¹ᵢᵢ of channel i unexplained, so the
outputs' squared error grows by Gᵢᵢ / C⁻¹ᵢᵢ. Each group's units are eliminated in that order, with
both matrices kept up to date. So of two channels that are copies, only the first is cheap.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import gcd

import numpy as np
import torch
from torch import Tensor, nn

from archspec.analysis.channel_groups import ChannelGroups, Group, Units
from archspec.backends.pytorch.gradients import build_for_gradients
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Node
from archspec.passes.pruning.blocks import Block, residual_blocks
from archspec.passes.pruning.importance import Importance
from archspec.passes.rewriter import Model
from archspec.runtime.probe import layer_modules, probe
from archspec.runtime.pruning.matrices import Batches, Matrix, matrices_of, some_rows

_MOST_FEATURES = 2048
"""Beyond this, the positions of a flattened map count as samples, and not as features."""
_ROWS_A_SAMPLE = 32
_ELIMINATED_AT_ONCE = 1 / 16
_LEAST_SHRINKAGE = 1e-3
_SHRINKAGE = 0.1
_AUXILIARY_WEIGHT = 0.1
"""How much an output counts that only training uses."""


def data_importance(
    model: Model,
    channels: ChannelGroups,
    batches: Batches,
    advance: Callable[[], None] = lambda: None,
) -> Importance:
    """One pass forward and back over the batches, after each of which it calls `advance`."""
    graph, generator = model.graph, torch.Generator().manual_seed(0)
    module = build_for_gradients(graph, model.tensors).eval().requires_grad_(False)
    readings = _watched_readings(channels, layer_modules(graph, module), generator)
    blocks = dict.fromkeys(residual_blocks(graph), 0.0)
    tracked = {node for node in graph.layers if node.tensors}
    for node in graph.layers:
        if len(matrices_of(node, channels)) > 1:  # The later ones read values that are inside it.
            tracked.update(node.inputs)
    for batch in batches:
        values: dict[Node, Tensor] = {}
        watch = partial(_watch_blocks, blocks, values)
        inputs, results = list(map(torch.tensor, batch)), [out.node for out in graph.outputs]
        outputs = probe(graph, module, inputs, watch, results=results, tracked=tracked)
        moving, directions = [], []
        for output, value in zip(graph.outputs, outputs, strict=True):
            if value.requires_grad:
                weight = _AUXILIARY_WEIGHT if output.train_only else 1
                moving.append(value)
                directions.append(weight * _direction(value, generator))
        torch.autograd.backward(moving, directions)
        advance()
    by_group = defaultdict(list)
    for reading in readings:
        if reading.rows:
            for first in {channels.group_of[unit].units[0] for unit in reading.units}:
                by_group[first].append(reading)
    losses: dict[int, float] = {}
    for group in channels.groups:
        if not group.pinned_by and by_group[group.units[0]]:
            losses |= _eliminated(group, by_group[group.units[0]])
    return Importance(losses, blocks)


def _direction(output: Tensor, generator: torch.Generator) -> Tensor:
    """A random one, scaled so that all outputs count alike."""
    values = output.detach()
    if values.isnan().any() or values.isposinf().any():
        raise ArchspecError("the model gives NaN or infinity for some of the data")
    size = float(values.nan_to_num(neginf=0).square().mean() * values[0].numel()) ** 0.5
    return torch.randn(output.shape, generator=generator) / (size or 1)


def _watch_blocks(
    losses: dict[Block, float], branches: dict[Node, Tensor], node: Node, value: Tensor
) -> None:
    """A block's loss is the square of the outputs' change without it, to first order."""

    def add(block: Block, gradient: Tensor) -> None:
        change = (gradient * branches.pop(block.branch)).reshape(len(gradient), -1).sum(1)
        losses[block] += float(change.square().sum())

    for block in losses:
        if node is block.branch and value.requires_grad:
            branches[node] = value.detach()
            value.register_hook(partial(add, block))  # type: ignore[no-untyped-call]


class _Reading:
    """The statistics of one matrix's input, whose features belong to `units`."""

    def __init__(self, matrix: Matrix, units: Units, generator: torch.Generator) -> None:
        self._matrix, self._generator = matrix, generator
        self._positions = gcd(*Counter(units).values()) if len(units) > _MOST_FEATURES else 1
        self._order = torch.tensor(units).argsort(stable=True)
        self.units = sorted(units)[:: self._positions] if self._positions > 1 else units
        size = len(self.units)
        self.rows = 0
        self._centre: Tensor | None = None
        self._sum, self._squares = torch.zeros(size), torch.zeros(size, size)
        self._gradients = torch.zeros(size, size)
        self._first_order = 0.0

    def watch(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """A forward pre-hook. The view has only the gradient that comes through this matrix."""
        if not inputs[0].requires_grad:
            return inputs
        view = inputs[0].view_as(inputs[0])
        view.register_hook(partial(self._add, view.detach()))  # type: ignore[no-untyped-call]
        return view, *inputs[1:]

    def _add(self, value: Tensor, gradient: Tensor) -> None:
        x, g = self._features(value), self._features(gradient)
        if self._centre is None:  # Near the mean, so that float32 keeps the variances.
            self._centre = x.mean((0, 1))
        x = x - self._centre
        self._first_order += float((x * g).sum(1).square().sum())
        total = x.shape[0] * x.shape[1]
        rows = some_rows(total, _ROWS_A_SAMPLE * len(x), self._generator)
        x, g = (each[rows // x.shape[1], rows % x.shape[1]] for each in (x, g))
        self.rows += len(rows)
        self._sum += x.sum(0)
        self._squares.addmm_(x.T, x)
        self._gradients.addmm_(g.T, g, alpha=total / len(rows))

    def _features(self, value: Tensor) -> Tensor:
        value = self._matrix.channels_last(value)
        if self._positions == 1:
            return value
        return torch.unflatten(value[..., self._order], 2, (-1, self._positions)).mT.flatten(1, 2)

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """C⁻¹ and G. C is shrunk toward its diagonal, the more the fewer rows a feature has.

        Positions aren't independent, so G is scaled to agree with the changes that were summed
        over each sample. Where a matrix won't be refitted, nothing stands in for a channel, not
        even its mean.
        """
        mean = self._sum.double() / self.rows
        covariance = self._squares.double() / self.rows - mean.outer(mean)
        variances = covariance.diagonal().clamp(min=0)
        predicted = float(variances @ self._gradients.diagonal().double())
        if not self._matrix.can_be_fitted:
            assert self._centre is not None
            covariance = torch.diag(variances + (mean + self._centre).square())
        shrinkage = _LEAST_SHRINKAGE + _SHRINKAGE * len(mean) / self.rows
        floor = 1e-6 * float(variances.mean()) or 1e-12
        precision = torch.linalg.inv(covariance + torch.diag(shrinkage * variances + floor))
        return precision, self._gradients.double() * (self._first_order / (predicted or 1))


def _watched_readings(
    channels: ChannelGroups, layers: dict[Node, nn.Module], generator: torch.Generator
) -> list[_Reading]:
    """One for each matrix that mixes channels of which some may go."""
    readings = []
    for node in channels.graph.layers:
        matrices = [] if node.owner and not node.is_tied else matrices_of(node, channels)
        # Both directions of a recurrent layer have one module, and so one reading.
        for module, matrix in {x.module_in(layers[node]): x for x in matrices}.items():
            axes, reads = channels.weights.get(matrix.key, ((), None))
            if reads is None:
                continue
            units = channels.values[node.inputs[0]] if matrix.is_conv else axes[reads] or []
            if not all(channels.group_of[unit].pinned_by for unit in units):
                readings.append(_Reading(matrix, units, generator))
                module.register_forward_pre_hook(readings[-1].watch)
    return readings


def _eliminated(group: Group, readings: Sequence[_Reading]) -> dict[int, float]:
    """Each unit's loss, as the cheapest are removed a few at a time. It rises in that order."""
    states = [_Elimination(reading, group) for reading in readings]
    left, order, losses = torch.tensor(group.units), [], []
    while len(left):
        alone = torch.stack([state.losses() for state in states]).sum(0)
        ranked = alone.argsort(stable=True)
        going = ranked[: max(int(len(left) * _ELIMINATED_AT_ONCE), 1)]
        staying = ranked[len(going) :]
        together = sum(state.remove(going, staying) for state in states)
        order += left[going].tolist()
        losses += (alone[going] * together / (float(alone[going].sum()) or 1)).tolist()
        left = left[staying]
    rising = np.maximum.accumulate(np.maximum(losses, 1e-30)) * (1 + 1e-9 * np.arange(len(order)))
    return dict(zip(order, rising.tolist(), strict=True))


class _Elimination:
    """A reading's two matrices for the features of one group's remaining units, unit by unit."""

    def __init__(self, reading: _Reading, group: Group) -> None:
        positions = defaultdict(list)
        for position, unit in enumerate(reading.units):
            positions[unit].append(position)
        features = torch.tensor([positions[unit] for unit in group.units])
        self._size, own = features.shape[1], features.flatten()
        self._precision, self._gradients = (each[own][:, own] for each in reading.moments)

    def losses(self) -> Tensor:
        """What each unit would lose if it alone went."""
        precision, gradients = (
            each.reshape(-1, self._size, len(each) // self._size, self._size)
            .diagonal(dim1=0, dim2=2)
            .movedim(2, 0)
            for each in (self._precision, self._gradients)
        )
        unexplained: Tensor = torch.linalg.inv(precision)
        return (unexplained * gradients).sum((1, 2))

    def remove(self, going: Tensor, staying: Tensor) -> float:
        """Gives the loss. The units that stand in for those take over their gradients."""
        within = torch.arange(self._size)
        order = (torch.cat([going, staying])[:, None] * self._size + within).flatten()
        p, g = (each[order[:, None], order] for each in (self._precision, self._gradients))
        n = len(going) * self._size
        unexplained = torch.linalg.inv(p[:n, :n])
        shares = p[n:, :n] @ unexplained
        self._precision = p[n:, n:] - shares @ p[:n, n:]
        columns = g[:, n:] - g[:, :n] @ shares.T
        self._gradients = columns[n:] - shares @ columns[:n]
        return float((unexplained * g[:n, :n]).sum())
