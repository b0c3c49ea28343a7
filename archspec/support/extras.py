"""Optional dependencies."""

import shlex
import sys
from importlib import import_module
from importlib.metadata import requires
from types import ModuleType

from archspec.diagnostics.errors import ArchspecError


def require(module: str, extra: str) -> ModuleType:
    """Import what an extra provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        # By their own names: archspec is installed from a path or a URL, which pip can't guess.
        marked = (line.partition(";") for line in requires("archspec-nn") or ())
        packages = [package.strip() for package, _, marker in marked if extra in marker]
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        raise ArchspecError(
            f"this needs `{module}`, from the extra `archspec-nn[{extra}]`; install it with:\n"
            f"  {command}"
        ) from None
