"""`--plugin FILE.py`, which every command takes: running a file that registers layers."""

import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.main import get_command

from archspec.diagnostics.errors import ArchspecError


@cache
def plugin_option() -> Any:
    """The option. It acts as it is parsed, so no command's signature has to name it."""
    option = typer.Option(
        metavar="FILE.py",
        help="Run this file first, for the layers that it registers. Repeat for several.",
        callback=_load_all,
        is_eager=True,
        expose_value=False,
        show_default=False,
    )

    def holder(plugin: Annotated[list[Path] | None, option] = None) -> None: ...

    app = typer.Typer(add_completion=False)
    app.command()(holder)
    return get_command(app).params[0]


def _load_all(files: list[Path] | None) -> None:
    for file in files or ():
        load_plugin(Path(file))


def load_plugin(file: Path) -> None:
    """Import a file as the module of its name, which is how generated source and pickles name it.

    As for a script, its neighbours can be imported. What it prints goes to standard error, since
    standard output may be JSON or an editor's protocol.
    """
    from importlib import import_module
    from importlib.util import find_spec

    if file.suffix != ".py" or not file.is_file():
        reason = "isn't a `.py` file" if file.exists() else "doesn't exist"
        raise ArchspecError(f"the plug-in {file} {reason}")
    name, path = file.stem, file.absolute()
    if "." in name:
        raise ArchspecError(f"the plug-in {file} needs a module's name, without dots; rename it")
    sys.path.append(str(path.parent))
    found = None if name == "__main__" else find_spec(name)
    if not (found and found.origin and Path(found.origin).resolve() == path.resolve()):
        raise ArchspecError(f"the plug-in {file} has the name of another module; rename it")
    try:
        with redirect_stdout(sys.stderr):
            import_module(name)
    except (Exception, SystemExit) as error:
        place = f"{file}{_line_in(found.origin, error)}"
        message = f"the plug-in {place} failed: {type(error).__name__}: {error}"
        raise ArchspecError(message) from error


def _line_in(file: str, error: BaseException) -> str:
    """`:12` for the last line of this file that an error passed through, if it did."""
    from traceback import extract_tb

    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    return f":{lines[-1]}" if lines else ""
