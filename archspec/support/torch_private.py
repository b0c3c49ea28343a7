"""The private names of PyTorch that archspec uses, each with its reason.

PyTorch may rename any of them in a release. So they are used nowhere else, and each is looked up
only when its feature is: losing one raises `PrivateNameMissing` there, and costs nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from archspec.diagnostics.errors import ArchspecError

if TYPE_CHECKING:
    from torch import nn


class PrivateNameMissing(ArchspecError):
    """The installed PyTorch lacks a private name that one feature needs."""

    def __init__(self, name: str, feature: str) -> None:
        version = import_module("torch").__version__
        super().__init__(
            f"{feature} needs `{name}`, which PyTorch {version} doesn't have; "
            "install a newer archspec or an older PyTorch"
        )


def dispatch_mode_class() -> Any:
    """`TorchDispatchMode`, the only way to see the operators that a TorchScript function runs.
    PyTorch documents it, but in a private module."""
    feature = "importing a module that calls TorchScript"
    return _global("torch.utils._python_dispatch", "TorchDispatchMode", feature)


def forward_hook_count(module: "nn.Module") -> int:
    """How many hooks run around a module's `forward`. Any may change what it computes, and no
    public call lists them."""
    feature = "taking a built module as a model or as weights"
    tables = (_attribute(module, x, feature) for x in ("_forward_hooks", "_forward_pre_hooks"))
    return sum(map(len, tables))


def operator_schema(overload: object) -> Any:
    """The names, types and defaults of an ATen operator's arguments, which no public call gives."""
    return _attribute(overload, "_schema", "importing a PyTorch module")


def register_named_tuple(kind: type, name: str) -> None:
    """Let `torch.export.save` store a named tuple. It refuses one that isn't registered, and the
    public `register_dataclass` takes no tuples."""
    feature = "`torch.export.save` of a network with several outputs"
    _global("torch.utils._pytree", "_register_namedtuple", feature)(kind, serialized_type_name=name)


def uncompiled(module: "nn.Module") -> "nn.Module":
    """The module inside what `torch.compile` returned, or else the module itself. The wrapper has
    no public accessor. If the name is lost, a compiled module is read through its wrapper."""
    return getattr(module, "_orig_mod", module)


def _global(module: str, name: str, feature: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise PrivateNameMissing(f"{module}.{name}", feature) from None


def _attribute(owner: object, name: str, feature: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise PrivateNameMissing(f"{type(owner).__name__}.{name}", feature) from None
