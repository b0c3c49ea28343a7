"""Running a PyTorch network's calls in ONNX Runtime, whenever that gives the same values."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from math import isfinite

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.overrides import has_torch_function

from archspec.backends.onnx.inference.engine import Engine
from archspec.backends.onnx.inference.program import Program, Sizes
from archspec.backends.pytorch.copies import tensors_of
from archspec.weights import tensors as lazy


class Offload:
    """The bridge from tensors to the engine, for a `network` that computes `program`.

    The network must be as it was built (see `is_as_built`), and never change.
    """

    def __init__(self, network: nn.Module, program: Program) -> None:
        self._network, self._program = network, program
        self._engine: Engine | None = None

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """The network's outputs, or None where PyTorch must compute them or say what is wrong."""
        if has_torch_function(inputs) or is_tracing() or torch.is_autocast_enabled("cpu"):  # type: ignore[no-untyped-call]
            return None
        arrays = []
        for x in inputs:
            if (array := _array_of(x)) is None:
                return None
            arrays.append(array)
        engine, threads = self._engine, torch.get_num_threads()
        if engine is None or engine.threads != threads:
            engine = self._engine = self._new_engine(threads)
        outputs = engine.run(arrays)
        return None if outputs is None else list(map(torch.from_numpy, outputs))

    def _new_engine(self, threads: int) -> Engine:
        # No array is kept, since sending a tensor to another process moves its memory.
        weights = self._network.state_dict().items()
        tensors = {key: lazy.Tensor(x.shape, x.numpy) for key, x in weights}
        dtypes = [torch.int64 if is_int else torch.float32 for is_int in self._program.integers]
        fits = lru_cache(partial(_fits, self._network, dtypes))
        return Engine(self._program, tensors, threads, fits)


def constants_of(network: nn.Module) -> dict[str, Tensor]:
    """The buffers that the `state_dict` leaves out, and that a program has built in."""
    weights = network.state_dict().keys()
    return {name: x for name, x in network.named_buffers() if name not in weights}


def is_as_built(network: nn.Module, constants: Mapping[str, Tensor]) -> bool:
    """Whether it is on the CPU in float32, and no conversion has rounded its constants."""
    for x in tensors_of(network):
        if not x.is_cpu or (x.is_floating_point() and x.dtype != torch.float32):
            return False
    return all(x.is_cpu and x.equal(network.get_buffer(name)) for name, x in constants.items())


def _fits(network: nn.Module, dtypes: Sequence[torch.dtype], sizes: Sizes) -> bool:
    """Whether PyTorch takes inputs of these sizes.

    An empty batch shows that without any arithmetic, but some layers refuse it at every size.
    """
    for batch in 0, 1:
        pairs = zip(sizes, dtypes, strict=True)
        try:
            network(
                *(torch.zeros(batch, *size, dtype=dtype, device="cpu") for size, dtype in pairs)
            )
        except Exception:  # The real call raises it again.
            continue
        return True
    return False


def _array_of(x: Tensor) -> np.ndarray | None:
    """An input's own memory, if it needs no derivative and ONNX Runtime reads it as PyTorch does.

    ONNX Runtime's pools hide NaN, and its look-ups count a negative index from the end.
    """
    try:
        if (x.requires_grad and torch.is_grad_enabled()) or unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
            return None
        array = x.numpy()
    except (AttributeError, RuntimeError, TypeError):  # No tensor, or none in the CPU's memory.
        return None
    if array.dtype == np.float32:
        # The quickest pass over the values. Those whose squares overflow go to PyTorch too.
        return array if isfinite(np.vdot(array, array)) else None
    return array if array.dtype == np.int64 and array.min(initial=0) >= 0 else None
