"""A compiler for convolutional networks: YAML to checked shapes, PyTorch and ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from archspec.version import __version__

if TYPE_CHECKING:
    from archspec.api import (
        build,
        convert,
        copy_weights,
        export_onnx,
        import_model,
        load,
        register_module,
        save,
    )
    from archspec.diagnostics.errors import ArchspecError, SpecError, WeightsError
    from archspec.diagnostics.record import Diagnostic
    from archspec.network import Network
    from archspec.ops import register

__all__ = [
    "ArchspecError",
    "Diagnostic",
    "Network",
    "SpecError",
    "WeightsError",
    "__version__",
    "build",
    "convert",
    "copy_weights",
    "export_onnx",
    "import_model",
    "load",
    "register",
    "register_module",
    "save",
]

_HOMES = ("archspec.diagnostics.errors", "archspec.ops", "archspec.api")


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that the command line can prepare for its imports."""
    if name not in __all__:
        raise AttributeError(f"module 'archspec' has no attribute {name!r}")
    homes = (vars(import_module(home)) for home in _HOMES)
    return next(home[name] for home in homes if name in home)


def __dir__() -> list[str]:
    return __all__
