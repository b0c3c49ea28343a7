"""Where in the source a recording is: in which module, and on which line."""

import inspect
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

import torch
from torch import nn

from archspec.importers.core.terms import ModuleCall
from archspec.importers.torch.calling import Caller

_NOT_THE_SOURCE = torch.__path__[0], str(Path(__file__).parents[2])


class ModuleStack:
    """The modules that are running, outermost first. `finished` is the last that has ended."""

    def __init__(self, root: nn.Module) -> None:
        self.finished = ""
        self._by_path = dict(root.named_modules(remove_duplicate=False))
        self._paths: dict[nn.Module, list[str]] = {}
        for path, module in self._by_path.items():
            self._paths.setdefault(module, []).append(path)
        self._running: list[tuple[str, tuple[ModuleCall, ...]]] = [("", ())]
        self._calls = count()

    @property
    def path(self) -> str:
        return self._running[-1][0]

    @property
    def calls(self) -> tuple[ModuleCall, ...]:
        return self._running[-1][1]

    def path_at(self, error: BaseException) -> str:
        """The path of the innermost module that was running when an error was raised."""
        owners = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
        known = [each for each in owners if isinstance(each, nn.Module) and each in self._paths]
        return self._paths[known[-1]][0] if known else ""

    def watch(self) -> None:
        """Add the hooks that keep it up to date. They enclose those that are there already, and
        do nothing on a copy of a module."""

        def enter(module: nn.Module, *_: Any) -> None:
            if module in self._paths:
                self._enter(module)

        def leave(module: nn.Module, *_: Any) -> None:
            if module in self._paths:
                self.finished = self._running.pop()[0]

        for module, paths in self._paths.items():
            if paths[0]:
                module.register_forward_pre_hook(enter, prepend=True)
                module.register_forward_hook(leave, always_call=True)

    def _enter(self, module: nn.Module) -> None:
        """Of the names of a module that has several, one within its caller is best."""
        caller, outer = self._running[-1]
        prefix, paths = f"{caller}." if caller else "", self._paths[module]
        path = next((each for each in paths if each.startswith(prefix)), paths[0])
        parts = path.split(".")
        first = prefix.count(".") if path.startswith(prefix) else len(parts) - 1
        inner = [
            ModuleCall(parts[end - 1], type(self._by_path[".".join(parts[:end])]).__name__)
            for end in range(first + 1, len(parts) + 1)
        ]
        inner[-1] = inner[-1]._replace(call=str(next(self._calls)))
        self._running.append((path, (*outer, *inner)))


def source_line() -> str:
    """The line of the source's own code that is running, as `file:number`, if any is."""
    for frame in _frames():
        if is_in_source(frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return ""


def is_in_source(file: str) -> bool:
    """Whether a file holds the source's own code, and not PyTorch's or ours."""
    return not file.startswith(_NOT_THE_SOURCE)


def tracks_gradient() -> bool:
    """Whether gradients flow through what is computed now. The `forward` of an `autograd.Function`
    runs with gradients switched off, though it has them."""
    if torch.is_grad_enabled():
        return True
    running = {frame.f_code for frame in _frames() if frame.f_code.co_name == "forward"}
    kinds = [torch.autograd.Function] if running else []
    for kind in kinds:  # The list grows to hold all subclasses.
        if getattr(inspect.unwrap(kind.forward), "__code__", None) in running:
            return True
        kinds += kind.__subclasses__()
    return False


def _frames() -> Iterator[FrameType]:
    """The call stack, from here out to the call of the source's top module."""
    for frame, _ in walk_stack(inspect.currentframe()):
        if frame.f_code is Caller.__call__.__code__:
            return
        yield frame
