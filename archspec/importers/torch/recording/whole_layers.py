"""Modules that are one layer, though their steps wouldn't show it.

Stochastic depth does nothing in eval mode, and a frozen batch norm spells out a scale and a shift.
What a module holds and what it is called only suggest a layer. It counts as that layer once the
two have been run side by side.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.core.lowering import module_of
from archspec.importers.torch.recording import inversion
from archspec.importers.torch.recording.recorder import Recorder
from archspec.importers.torch.recording.trace import TensorRef, WholeLayer
from archspec.ir.builder import GraphBuilder
from archspec.ops.base import Op
from archspec.ops.norm import BatchNorm
from archspec.ops.stochastic import DropPath
from archspec.ops.types import Type
from archspec.verify.compare import error_of

_DRAWS = 4096
_STATISTICS = {"weight", "bias", "running_mean", "running_var"}
_ROUNDING = 1e-5


class WholeLayers:
    """Finds them while a module is recorded, and puts one call in the place of their steps."""

    def __init__(self) -> None:
        self._found: dict[object, WholeLayer | None] = {}
        self._plug_ins = inversion.plug_ins()
        self._entered: list[tuple[int, list[TensorRef]]] = []

    def watch(self, root: nn.Module, recorder: Recorder) -> None:
        for module in root.modules():
            if next(module.children(), None) is None or inversion.is_generated(module):
                module.register_forward_pre_hook(partial(self._enter, recorder))
                module.register_forward_hook(partial(self._leave, recorder))

    def _enter(self, recorder: Recorder, module: nn.Module, inputs: Sequence[Any]) -> None:
        if not recorder.is_paused:
            refs = [recorder.ref_of(x) for x in inputs if isinstance(x, Tensor)]
            self._entered.append((len(recorder.trace.calls), refs))

    def _leave(self, recorder: Recorder, module: nn.Module, inputs: Any, result: Any) -> Any:
        if recorder.is_paused:
            return None
        start, refs = self._entered.pop()
        if not isinstance(result, Tensor) or not refs or len(refs) != len(inputs):
            return None
        is_idle = result is inputs[0] and len(recorder.trace.calls) == start
        kinds = [*self._plug_ins, *inversion.built_ins_for(module)]
        if not (is_idle or kinds or _has_statistics(module)):
            return None
        with recorder.paused(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            key = inversion.description(module), *(ref.shape for ref in refs)
            if key not in self._found:
                self._found[key] = self._layer(module, inputs, is_idle, kinds)
        if not (layer := self._found[key]):
            return None
        with recorder.paused():
            return recorder.stand_in(layer._replace(module=module.forward), refs, result)

    def _layer(
        self, module: nn.Module, inputs: Sequence[Tensor], is_idle: bool, kinds: Sequence[type[Op]]
    ) -> WholeLayer | None:
        for op, types in _suggested(module, inputs, is_idle, kinds):
            with suppress(Exception):
                if _agree(module, op, types, inputs):
                    builder = GraphBuilder()
                    sources = [builder.input(f"x{i}", each) for i, each in enumerate(types)]
                    layout = builder.add(op, sources, "layer").call_layout
                    layouts = [each.layout for each in types]
                    return WholeLayer(op, module, [*module.state_dict()], layouts, layout)
        return None


def _suggested(
    module: nn.Module, inputs: Sequence[Tensor], is_idle: bool, kinds: Sequence[type[Op]]
) -> Iterator[tuple[Op, Sequence[Type]]]:
    types = [Type(tuple(x.shape[1:])) for x in inputs]
    yield from inversion.candidates(module, inputs, kinds)
    if is_idle and (rate := _sample_dropout(module, inputs[0].ndim)):
        yield DropPath(p=rate), types
    if _has_statistics(module):
        yield BatchNorm(eps=getattr(module, "eps", 1e-5)), types


def _has_statistics(module: nn.Module) -> bool:
    """Whether it holds all of a batch norm's tensors, and learns none of them."""
    return {name for name, _ in module.named_buffers(recurse=False)} >= _STATISTICS


def _sample_dropout(module: nn.Module, rank: int) -> float | None:
    """The rate at which it drops whole samples in training and scales the others, if it does."""
    with suppress(Exception):
        ones = torch.ones(_DRAWS, *[2] * (rank - 1))
        factors = _bare(module).train().forward(ones).flatten(1)
        kept = float(factors.max())
        rate, dropped = 1 - 1 / kept, float((factors[:, 0] == 0).float().mean())
        is_per_sample = (factors == factors[:, :1]).all() and set(factors.unique().tolist()) <= {
            0,
            kept,
        }
        if is_per_sample and rate > 0 and abs(dropped - rate) <= 5 * (rate / _DRAWS) ** 0.5:
            return round(rate, 6)
    return None


def _bare(module: nn.Module) -> nn.Module:
    """A copy without the recorder's hooks."""
    hooks = [
        each for part in module.modules() for each in (part._forward_hooks, part._forward_pre_hooks)
    ]
    return deepcopy(module, {id(each): type(each)() for each in hooks})


def _agree(module: nn.Module, op: Op, types: Sequence[Type], inputs: Sequence[Tensor]) -> bool:
    """Whether a module and a layer give the same values, with the same made-up weights."""
    theirs, ours = _bare(module), module_of(op, types)
    state = theirs.state_dict()
    for tensor in state.values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 1.0).div_(tensor[0].numel() if tensor.ndim > 1 else 1)
    missing, unknown = ours.load_state_dict(state, strict=False)
    if unknown or any(not key.endswith("num_batches_tracked") for key in missing):
        return False
    probes = [3 * torch.randn(x.shape) if x.is_floating_point() else x for x in inputs]
    got, wanted = (each(*(x.clone() for x in probes)) for each in (ours, theirs))
    return error_of(got, wanted) <= _ROUNDING
