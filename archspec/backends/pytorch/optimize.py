"""`build(optimize=True)`: an inference-only module, which ONNX Runtime runs where it can."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from inspect import signature
from typing import Any, Self, get_type_hints

import torch
from torch import Tensor, nn

from archspec.backends.onnx.model import finite
from archspec.backends.pytorch.build import build_module
from archspec.backends.pytorch.inference.accelerator import Accelerator
from archspec.backends.pytorch.inference.program import Program
from archspec.diagnostics.errors import ArchspecError, SpecError, WeightsError
from archspec.ir.graph import Graph
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.weights.tensors import Tensor as LazyTensor
from archspec.weights.tensors import Tensors, untrained

_FUSED_MARK = "_fused"
"""One more key for a fused `state_dict`, where a fold changed values and left all keys alike."""
_CONTENTS = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")


def build_optimized(graph: Graph, tensors: Tensors) -> "Optimized":
    """Weights that `tensors` lacks are drawn as a plain build draws them."""
    keys = {key for key, weight in graph.weights.items() if weight.role != "counter"}
    if not keys <= tensors.keys():
        with torch.device("cpu"):
            state = build_module(graph, tensors).state_dict()
        tensors = {key: LazyTensor.of(x.numpy()) for key, x in state.items()}
    plain = Model(graph, untrained(graph, 0) | dict(finite(tensors)))
    fused = fuse(plain)
    with torch.inference_mode(False):
        network = build_module(fused.graph, finite(fused.tensors)).eval().requires_grad_(False)
        if _looks_plain(fused, plain):
            network.register_buffer(_FUSED_MARK, torch.tensor(True))
        return Optimized(network, _program(fused.graph), plain_keys=keys)


def _looks_plain(fused: Model, plain: Model) -> bool:
    """Whether the fused weights are other ones under the same keys."""
    has_same_keys = fused.tensors.keys() == plain.tensors.keys()
    return has_same_keys and any(x is not plain.tensors[key] for key, x in fused.tensors.items())


def _program(graph: Graph) -> Program | None:
    try:
        return Program.of(graph)
    except SpecError as refusal:
        reason = refusal.diagnostics[0].message
        logging.getLogger("archspec").warning("%s runs in PyTorch: %s", graph.name, reason)
        return None


class Optimized(nn.Module):
    """A generated network's submodules, under another `forward`. Saved pickles name this class."""

    _network: nn.Module
    # The defaults serve 0.1.0's pickles.
    _accelerator: Accelerator | None = None
    _plain_keys: frozenset[str] = frozenset()

    def __init__(
        self, network: nn.Module, program: Program | None, plain_keys: Iterable[str]
    ) -> None:
        super().__init__()
        self.training = False
        for name, value in vars(network).items():
            if name in _CONTENTS or name not in vars(self):
                vars(self)[name] = value
        vars(self)["_network"] = network  # As no submodule, so that keys and paths are its own.
        self._plain_keys = frozenset(plain_keys)
        self._accelerator = Accelerator(program, self) if program else None

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise ArchspecError(
                "a module built with `optimize=True` can't be trained: its norms are folded and "
                "its dropout is gone; build it without `optimize`"
            )
        return self

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        network = self._network
        if torch.compiler.is_compiling() or self._modules is not network._modules:
            # `DataParallel`'s replicas have the original's attributes, but submodules of their own.
            return _in_pytorch(partial(type(network).forward, self), inputs, named)
        if accelerator := self._accelerator:
            if named:
                inputs, named = signature(network.forward).bind(*inputs, **named).args, {}
            if outputs := accelerator.run(self, inputs):
                return _result_type(type(network).forward)(*outputs) if outputs[1:] else outputs[0]
        return _in_pytorch(network, inputs, named)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]
        if self._accelerator:
            self._accelerator.refresh(self)  # After a move to a GPU, its sessions are dead weight.
        return self

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        """Refuses the plain module's weights before any is copied, even without `strict`."""
        given = {key.removeprefix(prefix) for key in state if key.startswith(prefix)}
        own, plain = self.state_dict().keys(), self._plain_keys
        has_folded_keys = not given.isdisjoint(plain - own)
        if has_folded_keys or (plain and plain <= given and not own <= given):
            raise WeightsError(
                "these weights aren't an optimised module's, whose norms are folded in; give them "
                "to `archspec.build(..., weights=..., optimize=True)`"
            )
        super()._load_from_state_dict(state, prefix, *rest)


@cache
def _result_type(forward: Callable[..., Any]) -> Any:
    return get_type_hints(forward)["return"]


def _in_pytorch(
    run: Callable[..., Any], inputs: Iterable[Tensor], named: Mapping[str, Tensor]
) -> Any:
    with torch.no_grad():
        by_name = {name: _channels_last(x) for name, x in named.items()}
        result = run(*map(_channels_last, inputs), **by_name)
        if isinstance(result, tuple):
            return type(result)(*(output.contiguous() for output in result))
        return result.contiguous()


def _channels_last(x: Tensor) -> Tensor:
    """The order in memory in which PyTorch's own convs are fastest."""
    is_map = isinstance(x, Tensor) and x.ndim in (4, 5)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_map else x
