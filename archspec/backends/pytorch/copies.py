"""Copies of a PyTorch network, with tensors of their own or in the same memory."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import Any

from torch import Tensor, nn


def tensors_of(network: nn.Module) -> Iterator[Tensor]:
    return chain(network.parameters(), network.buffers())


def copy_of(network: nn.Module, *, shares_tensors: bool = False) -> nn.Module:
    """A deep copy, also of layers that keep a computed tensor, which `deepcopy` alone refuses."""
    attributes = (value for part in network.modules() for value in vars(part).values())
    copies: dict[int, Any] = {
        id(x): x.detach() for x in attributes if isinstance(x, Tensor) and not x.is_leaf
    }
    if shares_tensors:
        copies |= {id(x): x for x in tensors_of(network)}
    return deepcopy(network, copies)


def with_plain_tensors(network: nn.Module) -> nn.Module:
    """A copy whose parameters and buffers are plain attributes, in the same memory.

    `torch.export` takes those as constants. In PyTorch 2.6 it refuses a parameter that doesn't
    belong to the module that it was given.
    """
    copy = copy_of(network, shares_tensors=True)
    for part in copy.modules():
        parameters = part.named_parameters(recurse=False, remove_duplicate=False)
        for name, x in [*parameters, *part.named_buffers(recurse=False, remove_duplicate=False)]:
            delattr(part, name)
            setattr(part, name, x.detach())
    return copy
