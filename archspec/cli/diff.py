"""`archspec diff`."""

import json
import sys
from typing import Annotated

import typer

from archspec.cli import console, options


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A file or a bundled name.")],
    b: Annotated[str | None, typer.Argument(metavar="B", help="Another; else A again.")] = None,
    as_json: options.Json = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
    set_b: Annotated[list[str] | None, typer.Option(metavar="K=V", help="--set, for B.")] = None,
    variant_b: Annotated[str | None, typer.Option(metavar="NAME", help="--variant, for B.")] = None,
    input_b: Annotated[
        list[str] | None, typer.Option(metavar="SHAPE", help="--input, for B.")
    ] = None,
) -> None:
    """Compare two networks: their layers, their costs, and which of A's weights load into B.

    Example: archspec diff resnet50 resnet101
    """
    from archspec.analysis.diff import Difference
    from archspec.reports.diff import diff_json, diff_text

    if not (b or set_b or variant_b or input_b):
        message = "name a second spec, or change A with --set-b, --variant-b or --input-b"
        raise typer.BadParameter(message, param_hint="B")
    for_a = options.spec_options(set_, variant, input, strict)
    for_b = options.spec_options(
        [*(set_ or ()), *(set_b or ())], variant_b or variant, input_b or input, strict
    )
    difference = Difference(options.checked(a, for_a).graph, options.checked(b or a, for_b).graph)
    if as_json:
        console.say(json.dumps(diff_json(difference)))
    else:
        paint, width = console.painter(sys.stdout), console.width(sys.stdout) or 80
        console.say(diff_text(difference, paint, width))
