"""Modules that are one layer, though their steps wouldn't show it.

Stochastic depth does nothing in eval mode, and a frozen batch norm spells out a scale and a shift.
What a module holds and what it is called only suggest a layer. It counts as that layer once the
two have been run side by side.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.core.operator_modules import module_of
from archspec.importers.torch.recording import stated_layers
from archspec.importers.torch.recording.recorder import Recorder
from archspec.importers.torch.recording.stated_layers import Suggestion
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
    """Finds such modules while one is recorded, and puts one call in the place of their steps."""

    def __init__(self) -> None:
        self._found: dict[object, WholeLayer | None] = {}
        self._plug_ins = stated_layers.plug_ins()
        self._entered: list[tuple[int, int, list[TensorRef]]] = []

    def watch(self, root: nn.Module, recorder: Recorder) -> None:
        """Add its hooks. They are functions, so copying a module doesn't copy the recorder."""

        def enter(module: nn.Module, inputs: Sequence[Any]) -> None:
            if not recorder.is_paused:
                refs = [recorder.ref_of(x) for x in inputs if isinstance(x, Tensor)]
                self._entered.append((len(recorder.trace.calls), recorder.guard_count, refs))

        def leave(module: nn.Module, inputs: Sequence[Any], result: Any) -> Tensor | None:
            return None if recorder.is_paused else self._replaced(recorder, module, inputs, result)

        for module in root.modules():
            if next(module.children(), None) is None or stated_layers.is_generated(module):
                module.register_forward_pre_hook(enter)
                module.register_forward_hook(leave)

    def _replaced(
        self, recorder: Recorder, module: nn.Module, inputs: Sequence[Any], result: Any
    ) -> Tensor | None:
        """A module's result as that of one recorded call, if the module is one layer."""
        first_call, first_guard, refs = self._entered.pop()
        if not isinstance(result, Tensor) or not refs or len(refs) != len(inputs):
            return None
        is_idle = result is inputs[0] and len(recorder.trace.calls) == first_call
        suggested = stated_layers.suggestions(module, self._plug_ins)
        if not (is_idle or suggested or _has_statistics(module)):
            return None
        with recorder.paused(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            key = type(module), stated_layers.description(module), *(ref.shape for ref in refs)
            if key not in self._found:
                self._found[key] = _layer(module, inputs, is_idle, suggested)
        if not (layer := self._found[key]):
            return None
        if suggested:  # An operator's lowering does the same at every size.
            recorder.drop_guards(first_guard)
        with recorder.paused():
            return recorder.stand_in(layer._replace(module=module.forward), refs, result)


def _layer(
    module: nn.Module, inputs: Sequence[Tensor], is_idle: bool, suggested: Sequence[Suggestion]
) -> WholeLayer | None:
    """The first candidate that computes what the module does."""
    for op, types in _candidates(module, inputs, is_idle, suggested):
        with suppress(Exception):
            if _agree(module, op, types, inputs):
                builder = GraphBuilder()
                sources = [builder.input(f"x{i}", each) for i, each in enumerate(types)]
                layout = builder.add(op, sources, "layer").call_layout
                layouts = [each.layout for each in types]
                return WholeLayer(op, module, [*module.state_dict()], layouts, layout)
    return None


def _candidates(
    module: nn.Module, inputs: Sequence[Tensor], is_idle: bool, suggested: Sequence[Suggestion]
) -> Iterator[tuple[Op, Sequence[Type]]]:
    """Layers that it may be, with their inputs' types. One that `is_idle` returned its input."""
    types = [Type(tuple(x.shape[1:])) for x in inputs]
    yield from stated_layers.lowered_alike(module, inputs, suggested)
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
        factors = deepcopy(module).train().forward(ones).flatten(1)
        kept = float(factors.max())
        rate, dropped = 1 - 1 / kept, float((factors[:, 0] == 0).float().mean())
        values = set(factors.unique().tolist())
        is_per_sample = (factors == factors[:, :1]).all() and values <= {0, kept}
        if is_per_sample and rate > 0 and abs(dropped - rate) <= 5 * (rate / _DRAWS) ** 0.5:
            return round(rate, 6)
    return None


def _agree(module: nn.Module, op: Op, types: Sequence[Type], inputs: Sequence[Tensor]) -> bool:
    """Whether a module and a layer give the same values, with the same made-up weights."""
    theirs, ours = deepcopy(module), module_of(op, types)
    state = theirs.state_dict()
    for tensor in state.values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 1.0).div_(tensor[0].numel() if tensor.ndim > 1 else 1)
    missing, unknown = ours.load_state_dict(state, strict=False)
    if unknown or any(not key.endswith("num_batches_tracked") for key in missing):
        return False
    probes = [3 * torch.randn(x.shape) if x.is_floating_point() else x for x in inputs]
    got, wanted = (each.forward(*(x.clone() for x in probes)) for each in (ours, theirs))
    return error_of(got, wanted) <= _ROUNDING
