"""Working copies, so that importing a module leaves it as it was."""

from collections import OrderedDict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.results import brief
from archspec.support.torch_private import uncompiled


def working_copy(module: nn.Module, *, shared: bool = True) -> nn.Module:
    """A copy in eval mode, in float32 on the CPU. If `shared`, its parameters share their memory
    with the module's."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = uncompiled(module)
    if isinstance(module, torch.jit.ScriptModule):
        raise ArchspecError("TorchScript can't be traced; import the module that it was made from")
    copies: dict[int, Any] = {}
    for name, tensor in own_tensors(module):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ArchspecError(f"the module's `{name}` has no values yet; run or load it first")
        copies[id(tensor)] = _plain(tensor, shared)
    for part in module.modules():  # A dozen empty tables of hooks each, which are slow to copy.
        tables = (each for each in vars(part).values() if type(each) in (OrderedDict, dict, set))
        copies.update({id(each): type(each)() for each in tables if not each})
    try:
        copy = deepcopy(module, copies)
        copy.eval()  # Not every override of `train` returns the module.
    except Exception as error:
        raise ArchspecError(f"the module can't be copied for tracing: {brief(error)}") from None
    return copy


def own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Its parameters, its buffers and its tensors that are plain attributes, by key."""
    for path, part in module.named_modules():
        held = (
            *part.named_parameters(recurse=False),
            *part.named_buffers(recurse=False),
            *vars(part).items(),
        )
        prefix = f"{path}." if path else ""
        yield from ((prefix + name, each) for name, each in held if isinstance(each, Tensor))


def _plain(tensor: Tensor, shared: bool) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(tensor.detach().to("cpu", dtype, copy=not shared), requires_grad=False)
    return tensor.detach().to("cpu", dtype, copy=True)
