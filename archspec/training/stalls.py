"""Why a classifier takes every sample for one class."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from archspec.backends.pytorch.build import build_module
from archspec.ir.graph import Graph, Node, needed
from archspec.training.loop import Trainer
from archspec.training.preparation import Plan
from archspec.training.recipe import RATE, Recipe, has_batch_norms

_SAMPLES = 32
_LEAST_VARIATION = 1e-5
"""A value whose spread over the samples is a smaller share of its size ignores the input."""


def cause_of_stall(plan: Plan, trainer: Trainer) -> str:
    objective, recipe = plan.objective, plan.progress.recipe
    dataset, training = objective.setting.dataset, objective.setting.training
    items = list(dataset.items(np.random.default_rng(0).permutation(training)[:_SAMPLES].tolist()))
    sample = dataset.reader._replace(reader=trainer.predictor.reader).sample(items)
    x = torch.from_numpy(sample.inputs[0])
    if not _varies(x):
        return (
            "the samples all look the same once they are prepared; check the files and `preprocess`"
        )
    module = deepcopy(trainer.module).cpu().eval()
    if _first_constant(trainer.graph, module, x):
        with torch.random.fork_rng(devices=[]):
            fresh = build_module(trainer.graph, plan.tensors).train()
            if layer := _first_constant(trainer.graph, _without_noise(fresh), x):
                return (
                    f"from `{layer.path}` on, the values don't depend on the input, even before "
                    "training; mend the spec there"
                )
        return (
            f"training has switched its units off. {lower_rate_advice(plan.network.graph, recipe)}"
        )
    if getattr(objective, "is_uneven", False) and not recipe.balance:
        return "one class is far more common than another; leave out --no-balance"
    with torch.no_grad():
        outputs = _without_noise(module.train())(x)
    scores = (outputs if isinstance(outputs, Tensor) else outputs[0]).flatten(1)
    if has_batch_norms(trainer.graph) and len(scores.argmax(1).unique()) > 1:
        return "its batch norms' running statistics lag behind its weights; it needs more steps"
    return (
        "its scores follow the input, but don't tell the classes apart yet; it may need more "
        "epochs, or the labels may not follow from the samples"
    )


def lower_rate_advice(graph: Graph, recipe: Recipe) -> str:
    norms = "" if has_batch_norms(graph) else ", or add `norm: batchnorm` to the convs"
    return f"Try a lower learning rate, such as --rate {min(recipe.rate / 10, RATE):g}{norms}."


def _without_noise(module: nn.Module) -> nn.Module:
    """The module with only its batch norms left in training mode."""
    for part in module.modules():
        part.training = hasattr(part, "running_var") or part is module
    return module


def _first_constant(graph: Graph, module: nn.Module, x: Tensor) -> Node | None:
    """If the output ignores the input, the first of the layers before it that do."""
    varies: dict[str, bool] = {}
    parts, hooks = dict(module.named_modules()), []
    for node in graph.layers:
        if node.path in parts and node.inputs:

            def note(
                part: nn.Module, inputs: object, output: object, path: str = node.path
            ) -> None:
                varies[path] = not isinstance(output, Tensor) or _varies(output)

            hooks.append(parts[node.path].register_forward_hook(note))
    with torch.no_grad():
        module(x)
    for hook in hooks:
        hook.remove()
    first = None
    for node in reversed(needed(graph.nodes, [graph.eval_outputs[0].node])):
        if varies.get(node.path):
            break
        first = node if node.path in varies else first
    return first


def _varies(batch: Tensor) -> bool:
    batch = batch.float()
    return bool(batch.std(0).max() > _LEAST_VARIATION * batch.abs().max())
