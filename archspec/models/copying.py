"""Giving a model's weights to a module of another make."""

from typing import Any

from torch import nn

from archspec.diagnostics.errors import WeightsError
from archspec.frontend.draft import Options
from archspec.models.matching.built import note_new_weights, record_of, unwrapped
from archspec.models.matching.dataflow.copying import copy_into
from archspec.models.matching.drawn import all_drawn
from archspec.models.matching.target import Target
from archspec.models.opening import open_model
from archspec.network import network_of


def copy_model(model: Any, into: nn.Module, input: object) -> list[str]:
    """Fill `into` with a model's weights. Gives the keys of the parameters that got none."""
    if not isinstance(into, nn.Module):
        raise TypeError(f"`into` is a module, not a {type(into).__name__}")
    options, module = Options(input=input), unwrapped(into)
    theirs = record_of(module)
    is_foreign = isinstance(model, nn.Module) and record_of(unwrapped(model)) is None
    if is_foreign and theirs and theirs.is_as_built:  # Then `into` brings the spec.
        opened = open_model(network_of(theirs.draft(options)), weights=model)
    else:
        opened = open_model(model, options)
    network, tensors, report = opened
    if network.graph.weights and not tensors:
        raise WeightsError(f"`{network.name}` is a spec, and has no weights to copy")
    origin = opened.training
    left = copy_into(Target(network.graph, "", network.record), tensors, module)
    if theirs:
        note_new_weights(module, all_drawn(module, origin), report.training)
    return left
