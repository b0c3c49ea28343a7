"""A user's module as built-in layers, for exporting a layer that is registered as a module."""

from collections.abc import Sequence

from torch import nn

from archspec.importers.checks.other_sizes import check_other_sizes
from archspec.importers.checks.outputs import agreement, differs
from archspec.importers.graphs import runnable
from archspec.importers.torch.torch_source import TorchSource
from archspec.ir.graph import Graph
from archspec.ops.types import Type
from archspec.verify.compare import Mismatch
from archspec.verify.inputs import random_inputs
from archspec.weights.tensors import Tensors


def equal_layers(module: nn.Module, types: Sequence[Type]) -> tuple[Graph, Tensors]:
    """A graph that is shown to give the module's outputs, held to its size if need be."""
    source = TorchSource(module, {f"input{i}": each for i, each in enumerate(types, 1)}, "module")
    imported = check_other_sizes(source, source.capture(), lambda _: None).imported
    try:
        agreement(source, imported.graph, runnable(imported), random_inputs(imported.graph))
    except Mismatch as mismatch:
        raise differs(source, imported.graph, mismatch) from None
    return imported.graph, imported.tensors
