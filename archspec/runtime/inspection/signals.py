"""The figures of each layer's values and gradient, from one batch forward and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor, nn

from archspec.analysis.flaws import operands, unmoved
from archspec.ir.graph import Graph, Node
from archspec.runtime.probe import call_layer, layer_modules, probe, probe_gradients

_FLAT = 0.005
"""A smaller slope passes back no gradient to speak of. A leaky ReLU's is larger."""
_FLOAT32_LENGTH = 1e12
_FIRST_STEP, _FIRST_STEPS, _ADAMS_EPSILON = 0.01, 3, 1e-8
_NEAR_ZERO = 1e-4
"""Weights with a smaller root mean square are outgrown by the first steps."""
_ROUNDING = 1e-6
"""A mean that is a smaller share of what it averages is rounding error."""


class Signal(NamedTuple):
    """One value over a batch.

    `size` is its root mean square and `spread` its standard deviation. `variation` is the part of
    its size by which the samples differ. `gradient` is the length of its gradient, where that of
    the scores is 1. Of an activation, `dead` is the share of channels that are off everywhere, and
    `saturated` that of the values on another flat stretch.
    """

    size: float
    spread: float
    variation: float
    dead: float | None = None
    saturated: float | None = None
    gradient: float = 0.0

    @property
    def input_share(self) -> float:
        """How much of the value depends on the input, from 0 to 1."""
        return min(self.variation / self.size, 1.0) if self.size else 0.0


Signals = dict[Node, Signal]


def scores_of(output: Node) -> Node:
    """An output as it was before a closing softmax or sigmoid, where losses take it, and before a
    fixed scaling into the units of its targets."""
    last = unmoved(output)
    while not last.tensors and last.op.scale_and_shift({}):
        last = unmoved(output := last.inputs[0])
    return last.inputs[0] if last.op.gives else output


def measure(
    graph: Graph, module: nn.Module, inputs: Sequence[Tensor], *, batch_statistics: bool
) -> Signals:
    """The signal at every node that holds floats. The module is left as it was.

    Nothing is dropped at random. With `batch_statistics`, batch norms act as they do in training.
    """
    layers, signals = layer_modules(graph, module), Signals()
    activations = {node for node in graph.layers if _is_activation(node)}
    kept: dict[Node, Tensor] = {}  # What each activation that is yet to run receives.

    def on_value(node: Node, value: Tensor) -> None:
        if not value.is_floating_point():
            return
        signals[node] = _signal_of(value)
        if _varies_by_rounding_alone(node, signals):
            signals[node] = signals[node]._replace(variation=0.0)
        for reader in activations.intersection(graph.readers[node]):
            kept[reader] = value
        if node in kept:
            dead, saturated = _idle_shares(node, layers[node], kept.pop(node))
            signals[node] = signals[node]._replace(dead=dead, saturated=saturated)

    def on_gradient(node: Node, gradient: Tensor) -> None:
        signals[node] = signals[node]._replace(gradient=_length(gradient))

    results = [output.node for output in graph.outputs]
    scores = [scores_of(output.node) for output in graph.training_outputs]
    with steady(module, batch_statistics=batch_statistics):
        probe_gradients(
            graph,
            module,
            inputs,
            lambda values: _random_objective(values[: len(scores)]),
            on_gradient,
            on_value,
            results=[*scores, *results],
        )
    return signals


def zero_weights(module: nn.Module) -> list[Tensor]:
    """The learned factors at or near zero, as at the end of a branch that starts switched off."""
    factors = [w for name, w in module.named_parameters() if name.endswith("weight")]
    return [weight for weight in factors if weight.requires_grad and _is_near_zero(weight)]


def _is_near_zero(weight: Tensor) -> bool:
    return bool(weight.detach().square().mean() < _NEAR_ZERO**2)


@contextmanager
def after_first_steps(graph: Graph, module: nn.Module, inputs: Sequence[Tensor]) -> Iterator[None]:
    """While this lasts, the weights that start near zero are as some steps of Adam leave them."""
    zeros = zero_weights(module)
    starts = [weight.detach().clone() for weight in zeros]
    scores = [scores_of(output.node) for output in graph.training_outputs]
    try:
        for _ in range(_FIRST_STEPS):
            if not (waiting := list(filter(_is_near_zero, zeros))):
                break
            with steady(module, batch_statistics=True), torch.enable_grad():
                values = probe(graph, module, inputs, results=scores, tracked=set(graph.nodes))
                gradients = torch.autograd.grad(
                    _random_objective(values), waiting, materialize_grads=True
                )
            for weight, gradient in zip(waiting, gradients, strict=True):
                weight.data.sub_(_FIRST_STEP * gradient / (gradient.abs() + _ADAMS_EPSILON))
        yield
    finally:
        for weight, start in zip(zeros, starts, strict=True):
            weight.data.copy_(start)


@contextmanager
def steady(module: nn.Module, *, batch_statistics: bool) -> Iterator[None]:
    """Switch off all that is random, and afterwards put back the modes and the statistics."""
    modes = {part: part.training for part in module.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    module.train()  # A frozen batch norm refuses, and so keeps to its running statistics.
    for part in modes:
        uses_batch = batch_statistics and part.training and hasattr(part, "running_var")
        # A GPU has no gradient for a recurrent layer in eval mode.
        is_recurrent = isinstance(part, nn.RNNBase) and next(part.parameters()).is_cuda
        part.training = is_recurrent or uses_batch
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        for buffer, saved in buffers:
            buffer.copy_(saved)


def _random_objective(values: Sequence[Tensor]) -> Tensor:
    """The values' product with a fixed random direction of length 1, as labels would give."""
    generator, total = torch.Generator().manual_seed(0), torch.zeros(())
    for value in values:
        direction = torch.randn(value.shape, generator=generator)
        total = total + (value * (direction / direction.norm()).to(value.device)).sum()
    return total


def _length(tensor: Tensor) -> float:
    """The squares of a vanishing or an exploding value leave float32's range, and need float64."""
    length = sqrt(tensor.square().sum())
    if 1 / _FLOAT32_LENGTH < length < _FLOAT32_LENGTH:
        return length
    return float(torch.linalg.vector_norm(tensor.cpu(), dtype=torch.float64))


def _signal_of(value: Tensor) -> Signal:
    root = sqrt(value.numel())
    # Differences from one sample are exactly zero where a mean of equal values may not be.
    differences = value - value[:1]
    variation = _length(differences.sub_(differences.mean(0))) / root
    return Signal(_length(value) / root, _length(value - value.mean()) / root, variation)


def _varies_by_rounding_alone(node: Node, signals: Signals) -> bool:
    """Whether it is a mean of values that cancel, as an instance norm's do, or follows from one."""
    sources = operands(node)
    if not sources or any(x not in signals for x in sources):
        return False
    if not any(signals[x].variation for x in sources):
        return True
    is_mean = bool(node.op.averaged_axes(node.input_shape))
    return is_mean and signals[node].size < _ROUNDING * signals[sources[0]].size


def _is_activation(node: Node) -> bool:
    return node.op.family == "activation" and node.op.elementwise


def _idle_shares(node: Node, layer: nn.Module, x: Tensor) -> tuple[float, float]:
    """The shares of an activation's dead channels and saturated values, found from its slopes."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        y = call_layer(node, layer, [x])
        (slopes,) = torch.autograd.grad(y.sum(), x)
    is_flat = slopes.abs() < _FLAT
    is_off = is_flat & (y.abs() < _FLAT) & (not node.op.gives)
    channels = 1 if node.type.layout == "channels_first" and node.shape else -1
    others = [dim for dim in range(x.dim()) if dim != channels % x.dim()]
    dead = is_off.all(others) if node.shape else is_off.all()
    return float(dead.float().mean()), int((is_flat & ~is_off).count_nonzero()) / x.numel()
