"""Noticing any change to a module, in a few microseconds a call.

ONNX Runtime keeps its own copies of the weights, which a write to the module's would leave stale.
A tensor's version counter misses writes through `.data` and NumPy, and a checksum costs as much
as the network. But PyTorch can share memory copy-on-write: while we hold such a clone of a weight,
the first write to the weight, by whatever alias, moves it to another address.
"""

import weakref
from collections.abc import Callable, Iterator
from itertools import chain
from operator import is_

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks_of_all_modules

# Unlike `data_ptr`, neither counts as a write. The first came after PyTorch 2.6.
_address: Callable[[Tensor], int] = (
    getattr(Tensor, "const_data_ptr", None) or vars(torch._C)["_data_address"]
)


class Snapshot:
    """A module's submodules and tensors as they are now. The tensors must be `watchable`."""

    def __init__(self, module: nn.Module) -> None:
        modules, tensors = list(module.modules()), tensors_of(module)
        tables = (table for m in modules for table in (m._modules, m._parameters, m._buffers))
        self._views = [table.values() for table in tables if table]
        self._members = list(chain.from_iterable(self._views))
        self._tensors = list(tensors.values())
        self.values = {name: torch._lazy_clone(tensor) for name, tensor in tensors.items()}
        self._places = self._places_now()

    def is_untouched(self) -> bool:
        """False may also mean that something merely asked for write access, as saving does."""
        members = list(chain.from_iterable(self._views))
        is_same = len(members) == len(self._members) and all(map(is_, members, self._members))
        return is_same and self._places_now() == self._places

    def _places_now(self) -> list[int]:
        """The last two tell a tensor from a slice or a transpose that starts where it did."""
        tensors = self._tensors
        return [
            *map(_address, tensors),
            *map(Tensor.numel, tensors),
            *map(Tensor.is_contiguous, tensors),
        ]


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(chain(parameters, module.named_buffers(remove_duplicate=False)))


def forward_hooks(module: nn.Module) -> Iterator[object]:
    """The live tables of the hooks that running its submodules would call."""
    yield hooks_of_all_modules._global_forward_hooks
    yield hooks_of_all_modules._global_forward_pre_hooks
    for child in list(module.modules())[1:]:
        yield from (child._forward_hooks, child._forward_pre_hooks)


def watchable(tensor: Tensor) -> bool:
    """Whether only PyTorch can write to it: no NumPy array, file or other process has its memory.

    PyTorch marks memory that it has ever lent or borrowed as not resizable. If nothing else holds
    such memory any longer, the tensor moves to memory of its own.
    """
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_shared():  # type: ignore[no-untyped-call]
        return False
    if tensor.untyped_storage().resizable():
        return True
    with torch.inference_mode(tensor.is_inference()):
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        lent = weakref.ref(tensor.untyped_storage())
        tensor.data = tensor.detach().clone()
        if (storage := lent()) is not None:
            tensor.data = tensor.new_empty(0).set_(storage, *geometry)
    return storage is None
