"""Running a module under the recorder until its trace is complete."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from archspec.importers.core.terms import ModuleCall
from archspec.importers.torch.calling import Caller
from archspec.importers.torch.copies import own_tensors, working_copy
from archspec.importers.torch.recording.numbers import Namespace, shadowed
from archspec.importers.torch.recording.recorder import Recorder
from archspec.importers.torch.recording.trace import Trace, leaves
from archspec.importers.torch.recording.whole_layers import WholeLayers

BATCH = 2
"""The traced batch size. At 1 the batch couldn't be told from any other axis of size 1."""
_MOST_RUNS = 4


def trace(module: nn.Module, caller: Caller, inputs: Sequence[Tensor]) -> Trace:
    """What a module does in eval mode. Its own errors pass through.

    A run shows in which files sizes lose their formulas, whether TorchScript hides some steps,
    and whether the module looks at values. The next one mends that.
    Code that can't work on traced sizes gets plain ones.
    """
    layers, files = WholeLayers(), dict[int, Namespace]()
    recorder, sees_scripts, is_export = None, False, False
    with suppress(Exception):
        for _ in range(_MOST_RUNS):
            with shadowed(files.values()), _announced(is_export):
                recorder = _recorded(working_copy(module), caller, inputs, layers, sees_scripts)
            recorder.trace.is_export = is_export
            is_blind = bool(recorder.strangers) and not sees_scripts
            peeks = not is_export and any(call.results is None for call in recorder.trace.calls)
            if not (is_blind or peeks) and files.keys() >= recorder.ledger.lossy.keys():
                break
            files |= recorder.ledger.lossy
            sees_scripts |= is_blind
            is_export |= peeks
    if recorder is None:
        recorder = _recorded(working_copy(module), caller, inputs, layers, True, sizes=False)
    return recorder.trace


def _announced(is_export: bool) -> AbstractContextManager[object]:
    """Libraries leave out their short cuts for special values when they are told of an export."""
    flags = [name for name in ("is_compiling", "is_exporting") if hasattr(torch.compiler, name)]
    raised: Any = dict.fromkeys(flags, lambda: True)
    return patch.multiple(torch.compiler, **raised) if is_export else nullcontext()


def training_trace(
    module: nn.Module, caller: Caller, inputs: Sequence[Tensor], like: Trace
) -> Trace:
    """What a module does in training mode, with plain sizes."""
    copy = working_copy(module)
    copy.train()
    with _announced(like.is_export):
        return _recorded(copy, caller, inputs, None, False, sizes=False).trace


def _recorded(
    module: nn.Module,
    caller: Caller,
    inputs: Sequence[Tensor],
    layers: WholeLayers | None,
    sees_scripts: bool,
    *,
    sizes: bool = True,
) -> Recorder:
    """One run of a working copy, which keeps the hooks."""
    keys = {id(tensor): key for key, tensor in reversed([*own_tensors(module)])}
    stack = _ModuleStack(module)
    recorder = Recorder(keys, stack.place, traces_sizes=sizes)
    if layers:
        layers.watch(module, recorder)
    stack.watch()  # Its hooks enclose the others.
    inputs = [x.clone() for x in inputs]
    for x in inputs:
        recorder.add_input(x)
    with ExitStack() as contexts:
        for context in (
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
            _ScriptRecorder(recorder) if sees_scripts else nullcontext(),
            recorder,
        ):
            contexts.enter_context(context)
        outputs = caller(module, inputs)
    recorder.trace.outputs = {name: recorder.ref_of(x) for name, x in outputs.items()}
    recorder.trace.decisions = recorder.ledger.decisions
    return recorder


class _ScriptRecorder(TorchDispatchMode):
    """Records the operators that TorchScript functions run, which bypass the recorder."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._recorder.is_paused or not any(isinstance(x, Tensor) for x in leaves(args)):
            return func(*args, **(kwargs or {}))
        return self._recorder.run(func.__name__, func, args, kwargs or {})


class _ModuleStack:
    """The modules that are running, outermost first."""

    def __init__(self, root: nn.Module) -> None:
        self._modules = dict(root.named_modules(remove_duplicate=False))
        self._paths: dict[nn.Module, list[str]] = {}
        for path, module in self._modules.items():
            self._paths.setdefault(module, []).append(path)
        self._running: list[tuple[str, tuple[ModuleCall, ...]]] = [("", ())]
        self._finished = ""
        self._calls = count()

    def watch(self) -> None:
        for module, paths in self._paths.items():
            if paths[0]:
                module.register_forward_pre_hook(self._enter, prepend=True)
                module.register_forward_hook(self._leave, always_call=True)

    def place(self) -> dict[str, Any]:
        path, modules = self._running[-1]
        return {"path": path, "modules": modules, "finished": self._finished}

    def _enter(self, module: nn.Module, inputs: object) -> None:
        """Of the names of a module that has several, one within its caller is best."""
        caller, outer = self._running[-1]
        prefix, paths = f"{caller}." if caller else "", self._paths[module]
        path = next((each for each in paths if each.startswith(prefix)), paths[0])
        parts = path.split(".")
        first = prefix.count(".") if path.startswith(prefix) else len(parts) - 1
        inner = [
            ModuleCall(parts[end - 1], type(self._modules[".".join(parts[:end])]).__name__)
            for end in range(first + 1, len(parts) + 1)
        ]
        inner[-1] = inner[-1]._replace(call=str(next(self._calls)))
        self._running.append((path, (*outer, *inner)))

    def _leave(self, module: nn.Module, inputs: object, result: object) -> None:
        self._finished = self._running.pop()[0]
