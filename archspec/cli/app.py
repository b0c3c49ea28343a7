"""The commands, and how their failures end."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from archspec.cli import console
from archspec.cli.plugins import plugin_option
from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.version import __version__

_ACTIVITIES = {
    "Write and check a network": {
        "new": "catalogue.new",
        "list": "catalogue.list_specs",
        "import": "import_.import_",
        "check": "check.check",
        "sizes": "sizes.sizes",
    },
    "Understand it": {
        "draw": "draw.draw",
        "diff": "diff.diff",
        "inspect": "inspect_.inspect_",
        "bench": "bench.bench",
    },
    "Train and try it": {
        "train": "train.train",
        "sweep": "sweep.sweep",
        "eval": "eval_.eval_",
        "run": "run.run",
    },
    "Shrink and ship it": {
        "prune": "prune.prune",
        "convert": "convert.convert",
        "build": "build.build",
    },
    "Set up an editor": {
        "lsp": "lsp.lsp",
        "schema": "catalogue.schema",
    },
}
"""The groups of `--help`, with the module and the function of each command."""

COMMANDS = {
    name: (activity, place)
    for activity, commands in _ACTIVITIES.items()
    for name, place in commands.items()
}


def _completed(params: list[Any]) -> list[Any]:
    """A command's parameters, with the option that all commands take before `--help`."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""  # Typer would show `<bool>`, as if it took a value.
    return [*params[:-1], plugin_option(), *params[-1:]]


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _completed(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _completed(super().get_params(ctx))


def _print_version(asked: bool) -> None:
    if asked:
        console.say(f"archspec {__version__}")
        raise typer.Exit


def _archspec(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Compile convolutional networks from YAML to checked shapes, PyTorch and ONNX.

    Example: archspec new && archspec check && archspec build --export onnx
    """


def make_app(only: str | None = None) -> typer.Typer:
    """With `only`, the other commands aren't even imported."""
    app = typer.Typer(
        cls=_Group,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_archspec)
    for name in [only] if only in COMMANDS else COMMANDS:
        activity, place = COMMANDS[name]
        module, _, function = place.partition(".")
        command = getattr(import_module(f"archspec.cli.{module}"), function)
        app.command(name, cls=_Command, rich_help_panel=activity)(command)
    return app


def run() -> None:
    console.prepare_streams()
    try:
        make_app(next(iter(sys.argv[1:]), None))(prog_name="archspec")
    except SpecError as error:
        console.report(error.diagnostics)
    except ArchspecError as error:
        console.complain(str(error))
    except OSError as error:
        console.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        console.complain("there isn't enough memory for this network")
    sys.exit(1)
