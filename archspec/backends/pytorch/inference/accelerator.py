"""Running a PyTorch module in ONNX Runtime, whenever that gives what the module would."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.overrides import has_torch_function

from archspec.backends.pytorch.inference.engine import Engine
from archspec.backends.pytorch.inference.program import Program
from archspec.backends.pytorch.inference.snapshot import (
    Snapshot,
    forward_hooks,
    tensors_of,
    watchable,
)
from archspec.weights import tensors as lazy


class Accelerator:
    """Follows a module that computes `program`. Saved pickles name this class.

    New values of the weights are handed to ONNX Runtime. Any other change makes it a different
    network, which is left to PyTorch.
    """

    def __init__(self, program: Program, module: nn.Module) -> None:
        tensors, weights = tensors_of(module), module.state_dict().keys()
        self._program = program
        self._layers = list(module.modules())[1:]
        self._types = {name: (x.shape, x.dtype) for name, x in tensors.items()}
        self._constants = {name: x.clone() for name, x in tensors.items() if name not in weights}
        self._start()

    def _start(self) -> None:
        self._snapshot: Snapshot | None = None
        self._engine: Engine | None = None
        self._hooks: list[object] = []
        self._lock = Lock()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._program, self._layers, self._types, self._constants

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._program, self._layers, self._types, self._constants = state
        self._start()

    def run(self, module: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """The module's outputs, or None where it must run itself."""
        if has_torch_function(inputs) or is_tracing() or torch.is_autocast_enabled("cpu"):  # type: ignore[no-untyped-call]
            return None
        if (arrays := _arrays(inputs)) is None:
            return None
        engine, snapshot = self._engine, self._snapshot
        is_current = snapshot and snapshot.is_untouched()
        if not (is_current and engine and engine.threads == torch.get_num_threads()):
            engine = self.refresh(module)
        if not engine or any(self._hooks) or (outputs := engine.run(arrays)) is None:
            return None
        return list(map(torch.from_numpy, outputs))

    def refresh(self, module: nn.Module) -> Engine | None:
        """An engine for the module as it is now: the same one, if the weights' values are."""
        with self._lock:
            old, engine = self._snapshot, self._engine
            self._snapshot = self._engine = None
            if not self._is_as_built(module):
                return None
            new, threads = Snapshot(module), torch.get_num_threads()
            tensors = {key: _lazy(x) for key, x in new.values.items()}
            is_same = old and all(map(torch.equal, old.values.values(), new.values.values()))
            if is_same and engine and engine.threads == threads:
                engine.tensors = tensors  # So that the old snapshot's memory is freed.
            else:
                engine = Engine(self._program, tensors, threads)
            self._hooks = list(forward_hooks(module))
            self._snapshot, self._engine = new, engine
            return engine

    def _is_as_built(self, module: nn.Module) -> bool:
        tensors = tensors_of(module)
        return (
            {name: (x.shape, x.dtype) for name, x in tensors.items()} == self._types
            and list(module.modules())[1:] == self._layers
            and all(map(watchable, tensors.values()))
            and all(tensors[name].equal(x) for name, x in self._constants.items())
        )


def _lazy(x: Tensor) -> lazy.Tensor:
    """Read through a copy, since lending memory to NumPy counts as a write."""
    return lazy.Tensor(x.shape, lambda: x.detach().clone().numpy())


def _arrays(inputs: Sequence[Tensor]) -> list[np.ndarray] | None:
    """The inputs' own memory, if ONNX Runtime would treat their values as PyTorch does."""
    try:
        arrays = [(x.detach() if x.requires_grad else x).numpy() for x in inputs]
    except (AttributeError, RuntimeError, TypeError):  # No tensor, or none in the CPU's memory.
        return None
    return arrays if all(map(_is_ordinary, arrays)) else None


def _is_ordinary(x: np.ndarray) -> bool:
    """ONNX Runtime's pools hide NaN, and its look-ups count a negative index from the end."""
    if x.dtype == np.float32:
        return bool(np.isfinite(x).all())
    return x.dtype == np.int64 and bool((x >= 0).all())
