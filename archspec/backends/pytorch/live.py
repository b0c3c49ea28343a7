"""Running generated source as a real module, so that pickling, tracing and tracebacks work."""

import copyreg
import linecache
import sys
from contextlib import suppress
from functools import partial
from inspect import signature
from types import ModuleType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from archspec.backends.pytorch.codegen.python_file import checksum
from archspec.backends.pytorch.inputs import checked_call
from archspec.support.torch_private import PrivateNameMissing, register_named_tuple

_PREFIX = "archspec_generated_"
_DEFAULT_DRAWS = {nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_}


def instantiate(source: str, *, initialise: bool = True) -> nn.Module:
    """The source's `Model()`. Without `initialise`, its weights are left for loading."""
    build = _module_of(source).Model
    if initialise:
        return build()  # type: ignore[no-any-return]
    with _SkipDraws():
        return build()  # type: ignore[no-any-return]


def _module_of(source: str) -> ModuleType:
    name = _PREFIX + checksum(source)
    if name not in sys.modules:
        module = ModuleType(name)
        # Angle brackets would keep `linecache` from serving the source to some tools.
        module.__file__ = file = f"{name}.py"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == name:
                copyreg.pickle(value, partial(_reduce, source))
                if issubclass(value, tuple):
                    _name_for_export(value)
        if inputs := getattr(module, "INPUTS", None):  # The source in a 0.1.0 pickle has none.
            parameters = [*signature(module.Model.forward).parameters][1:]
            module.Model.__call__ = checked_call(inputs, parameters)
        sys.modules[name] = module
    return sys.modules[name]


def _name_for_export(outputs: Any) -> None:
    """Let `torch.export.save` store these outputs. Where that can't be done, it says so itself."""
    with suppress(PrivateNameMissing):
        register_named_tuple(outputs, f"archspec.Outputs({', '.join(outputs._fields)})")


def _reduce(source: str, value: Any) -> tuple[Any, ...]:
    """How a generated class's instance is pickled: with its source, which no process can import."""
    if isinstance(value, tuple):
        return restore, (source, type(value).__name__, *value)
    return restore, (source, type(value).__name__), value.__getstate__()


def restore(source: str, name: str, *fields: object) -> object:
    """Saved pickles name this function: it must keep its place and its arguments."""
    kind = getattr(_module_of(source), name)
    return kind.__new__(kind, *fields)


class _SkipDraws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DEFAULT_DRAWS:
            return args[0] if args else kwargs["tensor"]
        if func is Tensor.normal_:  # Not merely skipped: `trunc_normal_` waits for values in range.
            return args[0].zero_()
        return func(*args, **(kwargs or {}))
