"""The optimiser: Muon for the weights of convs and linear layers, and AdamW for all else.

Muon (Jordan et al., 2024) steps along the momentum with all its singular values set to 1, so that
rare directions learn as fast as common ones. Its steps are scaled to about the size of AdamW's, so
one learning rate serves both.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.training.heads import head_layers
from archspec.training.recipe import FRESH_RATE_FACTOR, Recipe

State = dict[str, dict[str, Tensor]]
"""For each weight's key, the averages that its steps depend on."""

_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.99), 1e-8
_MOMENTUM = 0.9
_STEP_SIZE = 0.2
"""The root mean square of Muon's step, as a share of the learning rate."""
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_ITERATIONS = 4
_LEAST_SIDE = 8
_CHEAP_MACS = 50_000_000


class _Group(NamedTuple):
    """What weights that step together share. Muon's have one shape, and are one batch."""

    rate_factor: float
    decay: float
    muon_shape: tuple[int, ...] | None


class Optimizer:
    """Steps a module's weights. Biases and norms don't decay, and those that aren't `pretrained`,
    where others are, learn faster.

    It is no `torch.optim.Optimizer`, as making one imports torch's compiler, which takes a second.
    """

    def __init__(
        self,
        module: nn.Module,
        graph: Graph,
        recipe: Recipe,
        pretrained: Collection[str],
        state: State,
    ) -> None:
        self._weights = {key: x for key, x in module.named_parameters() if x.requires_grad}
        if not self._weights:
            raise ArchspecError(
                "the network has no weights that can learn: it has none, or all are frozen"
            )
        self.param_groups = [{"params": list(self._weights.values())}]  # For `GradScaler`.
        self._dtype = torch.bfloat16 if recipe.precision == "bfloat16" else torch.float32
        self._groups = defaultdict[_Group, list[str]](list)
        self.state: State = {}
        for_muon, given = _muon_keys(graph, recipe.batch) if recipe.muon else set(), set(pretrained)
        for key, weight in self._weights.items():
            factor = FRESH_RATE_FACTOR if given and key not in given else 1
            decay = recipe.weight_decay if weight.ndim > 1 else 0
            self._groups[_Group(factor, decay, weight.shape if key in for_muon else None)].append(
                key
            )
            self.state[key] = {"mean": torch.zeros_like(weight)}
            if key not in for_muon:
                self.state[key] |= {
                    "square": torch.zeros_like(weight),
                    "steps": weight.new_zeros(()),
                }
            for name, stored in state.get(key, {}).items():
                self.state[key][name].copy_(stored)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for group, keys in self._groups.items():
            if keys := [key for key in keys if self._weights[key].grad is not None]:
                step = self._muon if group.muon_shape else self._adamw
                weights, states = [self._weights[x] for x in keys], [self.state[x] for x in keys]
                step(weights, states, rate * group.rate_factor, group.decay)

    def _adamw(
        self,
        weights: Sequence[Tensor],
        states: Sequence[Mapping[str, Tensor]],
        rate: float,
        decay: float,
    ) -> None:
        means, squares, steps = ([x[name] for x in states] for name in ("mean", "square", "steps"))
        adamw(
            list(weights),
            [_gradient(weight) for weight in weights],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=_ADAM_BETAS[0],
            beta2=_ADAM_BETAS[1],
            lr=rate,
            weight_decay=decay,
            eps=_ADAM_EPSILON,
            maximize=False,
        )

    def _muon(
        self,
        weights: Sequence[Tensor],
        states: Sequence[Mapping[str, Tensor]],
        rate: float,
        decay: float,
    ) -> None:
        directions = []
        for weight, state in zip(weights, states, strict=True):
            gradient = _gradient(weight)
            nesterov = gradient.lerp_(state["mean"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            directions.append(_as_matrix(nesterov, weight).to(self._dtype))
        steps = _orthogonalised(torch.stack(directions))
        length = rate * _STEP_SIZE * max(steps.shape[1:]) ** 0.5
        for weight, step in zip(weights, steps, strict=True):
            _as_matrix(weight, weight).mul_(1 - rate * decay).add_(step * -length)


def _gradient(weight: Tensor) -> Tensor:
    assert weight.grad is not None
    return weight.grad


def _as_matrix(tensor: Tensor, weight: Tensor) -> Tensor:
    """A row for each output. For the weight itself it is a view, whichever way that is stored."""
    return (tensor if weight.is_contiguous() else tensor.movedim(1, -1)).flatten(1)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """A batch of matrices with their singular values near 1, by a Newton–Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-20)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


def _muon_keys(graph: Graph, batch: int) -> set[str]:
    """The dense matrices before the head, as far as orthogonalising them is cheap beside a step."""
    head, budget = set(head_layers(graph, whole=False)), max(batch * graph.macs // 2, _CHEAP_MACS)
    keys = set()
    for node in graph.layers:
        if node not in head and _is_dense(node):
            keys |= {
                key for key, weight in node.weights.items() if _suits_muon(weight.shape, budget)
            }
    return keys


def _is_dense(node: Node) -> bool:
    product = node.op.linear_map(node.input_shape) if node.inputs else None
    return product.groups == 1 if product else node.op.family == "attention"


def _suits_muon(shape: tuple[int, ...], most_macs: int) -> bool:
    short, long = sorted((prod(shape[:1]), prod(shape[1:])))
    return short >= _LEAST_SIDE and _ITERATIONS * short * short * (2 * long + short) <= most_macs
