"""Measuring how far a resized network is from its source, by running both."""

from collections.abc import Sequence

import torch

from archspec.backends.pytorch.build import build_module
from archspec.ir.graph import Node, Output
from archspec.passes.resizing.resize import Resized
from archspec.passes.rewriter import Model, Rewriter
from archspec.verify.compare import error_of, outputs_of
from archspec.verify.inputs import random_inputs
from archspec.weights.tensors import Tensors, untrained


def difference_from_source(
    resized: Resized, tensors: Tensors, values: Sequence[Node]
) -> float | None:
    """The largest `error_of` these values, in the channels that the source has too.

    It is None if the source can't take the network's inputs.
    """
    inputs = random_inputs(resized.graph)
    ours = _values_of(Model(resized.graph, tensors), values, inputs)
    try:
        theirs = _values_of(resized.source, [resized.pairs.alike[x] for x in values], inputs)
    except (RuntimeError, ValueError, TypeError):
        return None
    errors = []
    for node, got, wanted in zip(values, ours, theirs, strict=True):
        if node.shape:
            kept = {new: old for new, old in enumerate(resized.kept[node]) if old is not None}
            got, wanted = got[:, list(kept)], wanted[:, list(kept.values())]
        errors.append(error_of(got, wanted))
    return max(errors, default=None)


def _values_of(
    model: Model, values: Sequence[Node], inputs: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """These values of a model in eval mode, each with its channels first."""
    rewriter = Rewriter(model._replace(tensors=untrained(model.graph, 0) | dict(model.tensors)))
    for node in model.graph.layers:
        rewriter.keep(node)
    part = rewriter.finish([Output(f"value{place}", node) for place, node in enumerate(values)])
    with torch.random.fork_rng(devices=[]):
        results = outputs_of(build_module(part.graph, part.tensors).eval(), inputs)
    return [
        result.movedim(-1, 1) if node.type.layout == "channels_last" else result
        for node, result in zip(values, results, strict=True)
    ]
