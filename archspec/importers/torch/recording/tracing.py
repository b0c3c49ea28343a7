"""Running a module under the recorder until its trace is complete."""

import warnings
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.core.guards import Guard
from archspec.importers.torch.calling import Caller, UnknownCut
from archspec.importers.torch.copies import working_copy
from archspec.importers.torch.recording import packing, stand_ins
from archspec.importers.torch.recording.instrumenting import Instrumenter
from archspec.importers.torch.recording.numbers import value_of
from archspec.importers.torch.recording.recorder import Recorder
from archspec.importers.torch.recording.trace import Settings, TensorRef, Trace, leaves
from archspec.importers.torch.recording.whole_layers import WholeLayers
from archspec.support.torch_private import PrivateNameMissing, dispatch_mode_class
from archspec.verify.compare import TOLERANCE, error_of

BATCH = 2
"""The traced batch size. At 1 the batch couldn't be told from any other axis of size 1."""
_COPIES = "contiguous", "clone"


class RunFailed(Exception):
    """The module at `path` raised `error`, in a `call` of PyTorch's or in its own code.

    `trace` has the calls before that.
    """

    def __init__(self, error: Exception, recorder: Recorder) -> None:
        super().__init__(str(error))
        self.error = error
        self.trace = recorder.trace
        self.path = recorder.stack.path_at(error)
        self.call = next((call for each, call in recorder.failed_calls if each is error), None)


def trace(module: nn.Module, caller: Caller, inputs: Sequence[Tensor]) -> Trace:
    """What a module does in eval mode. Raises `RunFailed` for an error of its own.

    A run shows whether TorchScript hides some steps, and whether the module looks at values. The
    next one has the settings for that. Code that can't work on traced sizes gets plain ones.
    """
    layers, settings = WholeLayers(), Settings()
    found: Trace | None = None
    try:
        while found is None or found.settings != settings:
            run = _Run(working_copy(module), settings, layers)
            run.record(caller, inputs)
            found = run.recorder.trace
            if run.recorder.has_unknown_tensors:
                settings = settings._replace(sees_scripts=True)
            if any(call.results is None for call in found.calls):
                settings = settings._replace(is_export=True)
    except PrivateNameMissing:
        raise
    except Exception:
        if found is None:
            settings = Settings(traces_sizes=False, sees_scripts=True)
            run = _Run(working_copy(module), settings, layers)
            run.record(caller, inputs)
            found = run.recorder.trace
    return found


def training_trace(
    module: nn.Module, caller: Caller, inputs: Sequence[Tensor], like: Trace
) -> Trace:
    """What a module does in training mode, with plain sizes."""
    copy = working_copy(module)
    copy.train()
    run = _Run(copy, Settings(traces_sizes=False, is_export=like.settings.is_export))
    run.record(caller, inputs)
    return run.recorder.trace


def is_harmless_branch(
    module: nn.Module,
    caller: Caller,
    inputs: Sequence[Tensor],
    settings: Settings,
    guard: Guard,
    *,
    by_outputs: bool,
) -> bool:
    """Whether the other side of a branch only raises an error, or makes the same calls, or (if
    `by_outputs`) gives the same outputs. The module is sent down that side at these inputs."""
    layers = WholeLayers()
    usual = _Run(working_copy(module), settings, layers)
    forced = _Run(working_copy(module), settings, layers, guard.occurrences)
    wanted = usual.record(caller, inputs)
    try:
        got = forced.record(caller, inputs)
    except Exception:  # One of PyTorch's own may only mean that the branch needs a larger input.
        return not forced.recorder.failed_calls
    if _steps(usual.recorder.trace) == _steps(forced.recorder.trace):
        return True
    if by_outputs and got.keys() == wanted.keys():
        return all(error_of(got[name], wanted[name]) <= TOLERANCE for name in got)
    return False


def _steps(trace: Trace) -> list[object]:
    """A trace's calls and guards in a form that compares by value. Mere copies are left out."""
    numbers = defaultdict[TensorRef, int](count().__next__)

    def plain(each: Any) -> object:
        if isinstance(each, TensorRef):
            return numbers[each], each.key, each.shape
        return repr(value_of(each))

    calls = []
    for call in trace.calls:
        if call.name in _COPIES:
            numbers[call.results] = numbers[call.args[0]]
        else:
            calls.append((call.name, *map(plain, leaves((call.args, call.kwargs, call.results)))))
    sites = [guard.site for guard in trace.guards.values()]
    return [*calls, *map(plain, trace.outputs.values()), *sites]


class _Run:
    """One recording of a working copy, which keeps the hooks and functions that this gives it."""

    def __init__(
        self,
        module: nn.Module,
        settings: Settings,
        layers: WholeLayers | None = None,
        inverted: Container[int] = (),
    ) -> None:
        self.recorder = Recorder(module, settings, inverted)
        self._module, self._settings = module, settings
        chosen: stand_ins.StandIns = {}
        if settings.is_export or settings.traces_sizes:
            chosen |= stand_ins.FOR_SIZES
        if settings.is_export:
            chosen |= stand_ins.FOR_EXPORT
        if any(isinstance(part, nn.LSTM | nn.GRU) for part in module.modules()):
            chosen |= packing.STAND_INS
        if chosen:
            Instrumenter(chosen).install(module)
        if layers:
            layers.watch(module, self.recorder)
        self.recorder.stack.watch()

    def record(self, caller: Caller, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        recorder, inputs = self.recorder, [x.clone() for x in inputs]
        for x in inputs:
            recorder.add_input(x)
        with ExitStack() as contexts:
            contexts.enter_context(torch.random.fork_rng(devices=[]))
            contexts.enter_context(torch.enable_grad())
            contexts.enter_context(warnings.catch_warnings(action="ignore"))
            if self._settings.sees_scripts:
                contexts.enter_context(_script_recorder(recorder))
            contexts.enter_context(recorder)
            try:
                outputs = caller(self._module, inputs)
            except (UnknownCut, PrivateNameMissing):
                raise
            except Exception as error:
                raise RunFailed(error, recorder) from error
        recorder.finish(outputs)
        return outputs


def _script_recorder(recorder: Recorder) -> AbstractContextManager[object]:
    """Passes on the operators that TorchScript functions run, which bypass the recorder."""

    class ScriptRecorder(dispatch_mode_class()):  # type: ignore[misc]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if recorder.is_paused or not any(isinstance(x, Tensor) for x in leaves(args)):
                return func(*args, **(kwargs or {}))
            return recorder.run(func.__name__, func, args, kwargs or {})

    return ScriptRecorder()
