"""`archspec import`."""

from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.support.quantities import size_in_bytes


def import_(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="torchvision:NAME, timm:NAME, package.module:factory or an .onnx file.",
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
    no_pretrained: Annotated[
        bool, typer.Option("--no-pretrained", help="The architecture alone: no weights file.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Turn a PyTorch module or an ONNX file into a spec and its weights, once they equal it.

    Example: archspec import timm:resnet50.a1_in1k -o resnet.yaml
    """
    shapes = {name: shape for name, _, shape in (each.rpartition("=") for each in input or ())}
    if len(shapes) < len(input or ()) or ("" in shapes and len(shapes) > 1):
        raise typer.BadParameter("with several, write NAME=SHAPE for each", param_hint="--input")
    from archspec.importers.run import default_path, run_import

    path = output if output and not output.is_dir() else (output or Path()) / default_path(source)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("name a .yaml file", param_hint="-o")
    network, weights, checks = run_import(
        source,
        path,
        input=shapes.get("", shapes or None),
        force=force,
        pretrained=not no_pretrained,
    )
    console.report(network.diagnostics)
    lines = path.read_text("utf-8").count("\n")
    beside = f" and {weights} ({size_in_bytes(weights.stat().st_size)})" if weights else ""
    console.say(f"wrote {path} ({lines} lines, {network.params:,} parameters){beside}")
    console.say("\n".join(checks), "good")
    if not weights and (stale := path.with_suffix(".safetensors")).exists():
        console.complain(f"{stale} is left from before, and may not fit", "warning")
    fixed = [node.path for node in network.graph.layers if node.frozen and node.weights]
    if fixed and not weights:
        message = f"`{fixed[0]}` holds constants of the source, which only a weights file can keep"
        console.complain(message, "warning")
