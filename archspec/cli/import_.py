"""`archspec import`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
import yaml

from archspec.cli import console, options
from archspec.support.quantities import size_in_bytes


def import_(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="torchvision:NAME, timm:NAME, hf://owner/repo, package.module:factory, or an "
            "ONNX, Darknet or Caffe file.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The spec; by default after the source.")
    ] = None,
    input: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="[NAME=]3x224x224", help="An input's shape; by default the source's."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", metavar="NAME", help="End at this module, value or output."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option("--weights", help="A Darknet .weights or Caffe .caffemodel file.")
    ] = None,
    no_pretrained: Annotated[
        bool, typer.Option("--no-pretrained", help="The architecture alone: no weights file.")
    ] = False,
    task: options.TaskOption = None,
    force: options.Force = False,
) -> None:
    """Turn another framework's model into a spec and its weights, once they equal it.

    Example: archspec import timm:resnet50.a1_in1k -o resnet.yaml
    """
    pairs = (each.rpartition("=") for each in input or ())
    shapes = {name: _shape(text) for name, _, text in pairs}
    if len(shapes) < len(input or ()) or ("" in shapes and len(shapes) > 1):
        raise typer.BadParameter("with several, write NAME=SHAPE for each", param_hint="--input")
    from archspec.importers.run import ImportRequest, default_path, run_import

    path = output if output and not output.is_dir() else (output or Path()) / default_path(source)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("name a .yaml file", param_hint="-o")
    with _progress() as advance:
        request = ImportRequest(
            shapes.get("", shapes or None),
            until,
            weights,
            not no_pretrained,
            advance,
            options.task_named(task),
        )
        network, saved, checks, notes = run_import(source, path, request, force=force)
    console.report(network.diagnostics)
    lines = path.read_text("utf-8").count("\n")
    beside = f" and {saved} ({size_in_bytes(saved.stat().st_size)})" if saved else ""
    console.say(f"wrote {path} ({lines} lines, {network.params:,} parameters){beside}")
    console.say("\n".join(checks), "good")
    for note in notes:
        console.say(f"note: {note}", "warning")
    if network.classes and not (network.task or network.labels):
        console.say(
            "the last layer's width is the param `classes`, so `run` shows class scores; "
            "if the outputs are something else, give --task"
        )
    if not saved and (stale := path.with_suffix(".safetensors")).exists():
        console.complain(f"{stale} is left from before, and may not fit", "warning")
    fixed = [
        node.path
        for node in network.graph.layers
        if node.frozen and any(weight.draw.kind != "constant" for weight in node.tensors)
    ]
    if fixed and not saved:
        message = f"`{fixed[0]}` holds constants of the source, which only a weights file can keep"
        console.complain(message, "warning")


def _shape(text: str) -> object:
    """A list or a mapping as Python would give it. `3x224x224` and numbers stay text."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise typer.BadParameter(f"`{text}` isn't valid YAML", param_hint="--input") from None


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """On a terminal, a spinner beside the step that is under way."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda step: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("starting") as status:
        yield lambda step: status.update(Text(step))
