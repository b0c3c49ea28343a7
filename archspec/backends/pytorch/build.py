"""A graph and its weights as a live module."""

import numpy as np
import torch
from torch import nn

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.backends.pytorch.codegen.python_file import torch_source
from archspec.backends.pytorch.live import instantiate
from archspec.ir.graph import Graph
from archspec.weights.tensors import Tensors


def build_module(graph: Graph, tensors: Tensors) -> nn.Module:
    """Weights that `tensors` lacks are drawn afresh."""
    if torch.get_default_device().type == "cpu":
        require_memory(graph, weight_bytes(graph), "its weights")
    complete = all(
        key in tensors or weight.role == "counter" for key, weight in graph.weights.items()
    )
    model = instantiate(torch_source(graph), initialise=not complete)
    if tensors:
        targets = model.state_dict()
        for key, tensor in tensors.items():
            targets[key].copy_(torch.from_numpy(np.require(tensor.read(), requirements=["C", "W"])))
    return model
