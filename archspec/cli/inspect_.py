"""`archspec inspect`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.render import printable
from archspec.support.quantities import size_in_bytes


def inspect_(
    model: options.SpecArgument = options.DEFAULT_SPEC,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Pictures, arrays or folders; without any, noise."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="An .html page of the first file's insides, or a .png heat map."
        ),
    ] = None,
    force: options.Force = False,
    depth: Annotated[int, options.number(0, 999, "How many levels of blocks to show.")] = 1,
    json_: options.Json = False,
    weights: options.Weights = None,
    partial: options.Partial = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Run one batch forward and back, and tell whether the network can learn.

    Example: archspec inspect spec.yaml photos/ --depth 2

    Example: archspec inspect model.safetensors photo.jpg -o page.html
    """
    from archspec.data.decoding import silence_pillow
    from archspec.runtime.inspection.report import inspect_model

    silence_pillow()
    spec_options = options.spec_options(set_, variant, input, strict)
    with redirect_stdout(sys.stderr):
        loaded = options.opened(model, spec_options, weights, partial)
    files, writer = paths or [], None
    if output:
        from archspec.runtime.insides.writing import InsidesWriter

        writer = InsidesWriter(loaded, files, output, force=force)
    inspection = inspect_model(loaded, files)
    if output and writer:
        shown = writer.write(inspection.findings)
        size = size_in_bytes(output.stat().st_size)
        with redirect_stdout(sys.stderr if json_ else sys.stdout):
            console.say(printable(f"wrote {output} ({size}): {shown}"))
    if json_:
        console.say(json.dumps(inspection.to_json()))
        return
    if not output:
        paint, width = console.painter(sys.stdout), console.width(sys.stdout) or 100
        console.say(inspection.table(depth, paint, width))
    console.report(inspection.findings)
