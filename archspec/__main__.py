"""The `archspec` command."""

import gc
import os


def main() -> None:
    # Start-up is most of a check: spare it collector passes, and pydantic's search for plugins.
    gc.set_threshold(200_000, 50, 100)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from archspec.cli.app import run

    try:
        run()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
