"""The optimisers: Muon for the weights of convs and linear layers, and AdamW for all else.

Muon (Jordan et al., 2024) steps along the momentum with all its singular values set to 1, so that
rare directions learn as fast as common ones. Its steps are scaled to the size of AdamW's, so one
learning rate serves both.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.training.heads import head_layers
from archspec.training.recipe import FRESH_RATE_FACTOR, WEIGHT_DECAY, Recipe

_MOMENTUM = 0.9
_STEP_SIZE = 0.4
"""The root mean square of a step, as a share of the learning rate."""
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_ITERATIONS = 4
_LEAST_SIDE = 8
_CHEAP_MACS = 50_000_000


class Muon(torch.optim.Optimizer):
    """`dtype` is the precision in which steps are orthogonalised."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)  # Weights of one shape are orthogonalised as one batch.
            for weight in group["params"]:
                if weight.grad is not None:
                    alike[weight.shape, weight.stride()].append(weight)
            for weights in alike.values():
                directions = torch.stack([self._direction(weight) for weight in weights])
                length = group["lr"] * _STEP_SIZE * max(directions.shape[1:]) ** 0.5
                for weight, step in zip(weights, _orthogonalised(directions), strict=True):
                    matrix = _as_matrix(weight).mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(step, alpha=length)

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov's momentum."""
        assert weight.grad is not None
        state, gradient = self.state[weight], _as_matrix(weight.grad, like=weight)
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        return gradient.lerp(momentum, _MOMENTUM).to(self._dtype)


def _as_matrix(tensor: Tensor, like: Tensor | None = None) -> Tensor:
    """A row for each output. For a weight it is a view, whichever way that is stored."""
    is_plain = (tensor if like is None else like).is_contiguous()
    return (tensor if is_plain else tensor.movedim(1, -1)).flatten(1)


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


def make_optimizers(
    module: nn.Module, graph: Graph, recipe: Recipe, pretrained: Collection[str]
) -> list[torch.optim.Optimizer]:
    """Each of their groups has a `factor` on the rate. Biases and norms don't decay."""
    learned = {key: weight for key, weight in module.named_parameters() if weight.requires_grad}
    if not learned:
        raise ArchspecError(
            "the network has no weights that can learn: it has none, or all are frozen"
        )
    for_muon = _muon_keys(graph, recipe.batch) if recipe.muon else set()

    def groups(keys: Iterable[str]) -> list[dict[str, Any]]:
        grouped = defaultdict(list)
        for key in keys:
            factor = FRESH_RATE_FACTOR if pretrained and key not in pretrained else 1
            grouped[factor, WEIGHT_DECAY if learned[key].ndim > 1 else 0].append(learned[key])
        return [{"params": p, "factor": f, "weight_decay": d} for (f, d), p in grouped.items()]

    optimizers: list[torch.optim.Optimizer] = []
    if own := groups(key for key in learned if key not in for_muon):
        is_fused = next(iter(learned.values())).device.type in ("cpu", "cuda")
        optimizers.append(torch.optim.AdamW(own, fused=is_fused))
    if own := groups(key for key in learned if key in for_muon):
        dtype = torch.bfloat16 if recipe.precision == "bfloat16" else torch.float32
        optimizers.append(Muon(own, dtype))
    return optimizers


def _muon_keys(graph: Graph, batch: int) -> set[str]:
    """The dense matrices before the head, as far as orthogonalising them is cheap beside a step."""
    head = set(head_layers(graph, whole=False))
    return {
        key
        for node in graph.layers
        if node not in head and _is_dense(node)
        for key, weight in node.weights.items()
        if len(weight.shape) > 1 and _is_worthwhile(weight.shape, batch * graph.macs)
    }


def _is_dense(node: Node) -> bool:
    product = node.op.linear_map(node.input_shape) if node.inputs else None
    return product.groups == 1 if product else node.op.family == "attention"


def _is_worthwhile(shape: tuple[int, ...], macs_a_batch: int) -> bool:
    short, long = sorted((shape[0], prod(shape[1:])))
    cost = _ITERATIONS * short * short * (2 * long + short)
    return short >= _LEAST_SIDE and cost <= max(macs_a_batch / 2, _CHEAP_MACS)
