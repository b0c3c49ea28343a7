"""The `archspec` command."""

import gc
import os
import sys
from importlib import import_module
from types import ModuleType


def main() -> None:
    # Start-up is most of a check: spare it collector passes, and pydantic's search for plugins.
    gc.set_threshold(200_000, 50, 100)
    _skip_pydantic_plugins()
    from archspec.cli.app import run

    try:
        run()
    finally:
        gc.freeze()


def _skip_pydantic_plugins() -> None:
    """Even with plugins switched off, their loader imports `importlib.metadata`, `email` and
    `socket`, a twentieth of a check. This stands in for it, unless more is asked of it."""

    def real(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        sys.modules.pop(loader.__name__, None)
        return getattr(import_module(loader.__name__), attribute)

    if os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__") == "__all__":
        loader = ModuleType("pydantic.plugin._loader")
        vars(loader).update(get_plugins=tuple, __getattr__=real)
        sys.modules.setdefault(loader.__name__, loader)


if __name__ == "__main__":
    main()
