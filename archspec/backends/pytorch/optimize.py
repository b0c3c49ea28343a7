"""`build(optimize=True)`: a sealed module for inference, which ONNX Runtime runs where it can."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache
from inspect import signature
from itertools import chain
from typing import Any, NoReturn, Self, get_type_hints

import torch
from torch import Tensor, nn

from archspec.backends.onnx.inference.program import Program
from archspec.backends.onnx.model import finite
from archspec.backends.pytorch.build import build_module
from archspec.backends.pytorch.copies import copy_of, tensors_of, with_plain_tensors
from archspec.backends.pytorch.offload import Offload, constants_of, is_as_built
from archspec.diagnostics.errors import ArchspecError, SpecError, WeightsError
from archspec.ir.graph import Graph
from archspec.passes.fuse import fuse
from archspec.passes.rewriter import Model
from archspec.support.torch_private import (
    HiddenWeights,
    convert_tensors,
    without_tensors_or_children,
)
from archspec.weights.tensors import Tensor as LazyTensor
from archspec.weights.tensors import Tensors, untrained

_FUSED_MARK = "_fused"
"""One more key for a fused `state_dict`, where a fold changed values and left all keys alike."""


def build_optimized(graph: Graph, tensors: Tensors) -> "Optimized":
    """The fused network as a sealed module. Missing weights are drawn as in a plain build."""
    HiddenWeights.require_support()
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


class Optimized(HiddenWeights, nn.Module):
    """A fused network as a module without submodules, parameters or buffers.

    The network inside is immutable, so ONNX Runtime's copy of it can't go stale: `load_state_dict`
    and `to` put a new one in its place. Pickles name this class, and hold `__getstate__`'s entries.
    """

    _network: nn.Module
    _traceable: nn.Module
    _offload: Offload | None
    _on_other_gpus: dict[torch.device, nn.Module]

    def __init__(
        self, network: nn.Module, program: Program | None, plain_keys: Iterable[str]
    ) -> None:
        super().__init__()
        self.training = False
        self._program = program
        self._plain_keys = frozenset(plain_keys)
        self._constants = constants_of(network)
        self._hold(network)

    def _hold(self, network: nn.Module) -> None:
        """Run this network from now on. Assigning it would make it a submodule."""
        offload = None
        if self._program and is_as_built(network, self._constants):
            offload = Offload(network, self._program)
        traceable = with_plain_tensors(network)
        vars(self).update(
            _network=network, _traceable=traceable, _offload=offload, _on_other_gpus={}
        )

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        if torch.compiler.is_compiling():
            return _in_pytorch(self._traceable, inputs, named)
        network = self._network
        if named:
            inputs = signature(network.forward).bind(*inputs, **named).args
        if self._offload and (outputs := self._offload.run(inputs)):
            return _result_type(type(network).forward)(*outputs) if outputs[1:] else outputs[0]
        return _in_pytorch(self._network_for(inputs), inputs, {})

    def _network_for(self, inputs: Sequence[Tensor]) -> nn.Module:
        """The network, or its copy on the inputs' GPU: `DataParallel` finds no weights to copy."""
        weight = next(tensors_of(self._network), None)
        if weight is None or not weight.is_cuda or not inputs:
            return self._network
        device = getattr(inputs[0], "device", weight.device)
        if device.type != "cuda" or device == weight.device:
            return self._network
        if device not in self._on_other_gpus:
            self._on_other_gpus[device] = copy_of(self._network).to(device)
        return self._on_other_gpus[device]

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise ArchspecError(
                "a module built with `optimize=True` can't be trained: its norms are folded and "
                "its dropout is gone; build it without `optimize`"
            )
        return self

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> None:
        if any(convert(x) is not x for x in tensors_of(self._network)):
            with torch.inference_mode(False):
                network = copy_of(self._network)
                convert_tensors(network, convert)
                self._hold(network)

    def _save(self, state: dict[str, Any], prefix: str) -> None:
        state.update(deepcopy(self._network.state_dict(prefix=prefix)))

    def _check(self, state: Mapping[str, Any], prefix: str) -> None:
        self._check_weights(_under(prefix, state))

    def _load(
        self, state: Mapping[str, Any], prefix: str, *, assign: bool
    ) -> tuple[list[str], list[str]]:
        with torch.inference_mode(False):
            network, given = copy_of(self._network), _under(prefix, state)
            if assign:
                given = {key: x.detach().clone() for key, x in given.items()}
            report = network.load_state_dict(given, strict=False, assign=assign)
        self._hold(network)
        return report.missing_keys, report.unexpected_keys

    def _check_weights(self, given: Mapping[str, Any]) -> None:
        """Refuse the plain module's weights, and any that aren't finite, even without `strict`."""
        keys, own, plain = given.keys(), self._network.state_dict().keys(), self._plain_keys
        has_folded_keys = not keys.isdisjoint(plain - own)
        if has_folded_keys or (plain and plain <= keys and not own <= keys):
            raise WeightsError(
                "these weights aren't an optimised module's, whose norms are folded in; give them "
                "to `archspec.build(..., weights=..., optimize=True)`"
            )
        for key, x in given.items():
            if key in own and isinstance(x, Tensor) and not (x.is_meta or x.isfinite().all()):
                raise WeightsError(f"`{key}` holds NaN or infinity; load weights that don't")

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_traceable"], state["_offload"], state["_on_other_gpus"]
        state["_program"] = self._program.to_data() if self._program else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "_program" in state else _upgraded(state))  # type: ignore[no-untyped-call]
        data = state.get("_program")
        self._program = Program.from_data(data) if data else None
        self._hold(self._network)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        raise _sealed(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Module | nn.Parameter | nn.Buffer) or self._is_layer(name):
            raise _sealed(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_layer(name):
            raise _sealed(name)
        super().__delattr__(name)

    def _is_layer(self, name: str) -> bool:
        """Whether the fused network has this part, or the plain one has weights under the name."""
        if "_network" not in vars(self):
            return False
        parts = chain(dict(self._network.named_children()), self._plain_keys)
        return any(path.partition(".")[0] == name for path in parts)

    def get_submodule(self, target: str) -> nn.Module:
        if target:
            raise _sealed(target)
        return self

    def add_module(self, name: str, module: nn.Module | None) -> NoReturn:
        raise _sealed(name)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> NoReturn:
        raise _sealed(name)

    def register_buffer(
        self, name: str, tensor: Tensor | None, persistent: bool = True
    ) -> NoReturn:
        raise _sealed(name)


def _sealed(name: str) -> AttributeError:
    return AttributeError(
        f"a module built with `optimize=True` has no layers or weights to read or set, so no "
        f"`{name}`; change the plain module and build again, with "
        "`archspec.build(spec, weights=plain, optimize=True)`"
    )


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickle from 0.1.0 or 0.2.0, which shared its network's layers.

    They may have been edited, so it gets no program, and runs in PyTorch.
    """
    kept = {name: value for name, value in state.items() if name != "_accelerator"}
    return {"_plain_keys": frozenset(), "_constants": {}} | without_tensors_or_children(kept)


def _under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


@cache
def _result_type(forward: Callable[..., Any]) -> Any:
    return get_type_hints(forward)["return"]


def _in_pytorch(network: nn.Module, inputs: Iterable[Tensor], named: Mapping[str, Tensor]) -> Any:
    by_name = {name: _channels_last(x) for name, x in named.items()}
    result = network(*map(_channels_last, inputs), **by_name)
    if isinstance(result, tuple):
        return type(result)(*(output.contiguous() for output in result))
    return result.contiguous()


def _channels_last(x: Tensor) -> Tensor:
    """The order in memory in which PyTorch's own convs are fastest."""
    is_map = isinstance(x, Tensor) and x.ndim in (4, 5)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_map else x
