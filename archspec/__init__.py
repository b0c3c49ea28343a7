"""A compiler for convolutional networks: YAML to checked shapes, PyTorch and ONNX."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from archspec.version import __version__

if TYPE_CHECKING:
    from archspec.api import (
        build,
        convert,
        copy_weights,
        evaluate,
        export_onnx,
        import_model,
        inspect,
        load,
        prune,
        register_module,
        save,
        sweep,
        train,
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
    "evaluate",
    "export_onnx",
    "import_model",
    "inspect",
    "load",
    "prune",
    "register",
    "register_module",
    "save",
    "sweep",
    "train",
]

# ONNX Runtime and the Hub's client report on their use unless these are set before they load. That
# is done here because this module runs before any other of ours, and before a source's code.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_DEFINING_MODULES = ("archspec.diagnostics.errors", "archspec.ops", "archspec.api")


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that the command line can prepare for its imports."""
    if name not in __all__:
        raise AttributeError(f"module 'archspec' has no attribute {name!r}")
    namespaces = (vars(import_module(module)) for module in _DEFINING_MODULES)
    return next(namespace[name] for namespace in namespaces if name in namespace)


def __dir__() -> list[str]:
    return __all__
