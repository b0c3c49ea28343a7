"""`archspec diff`."""

import json
import sys
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.render import printable
from archspec.diagnostics.source import Source, Span


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A spec, a bundled name or any model.")],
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
    from archspec.reports.subject import subject_of

    if not (b or set_b or variant_b or input_b):
        message = "name a second spec, or change A with --set-b, --variant-b or --input-b"
        raise typer.BadParameter(message, param_hint="B")
    for_a = options.spec_options(set_, variant, input, strict)
    for_b = options.spec_options(
        [*(set_ or ()), *(set_b or ())], variant_b or variant, input_b or input, strict
    )
    subjects, diagnostics = [], list[Diagnostic]()
    for model, model_options in (a, for_a), (b or a, for_b):
        try:
            subjects.append(subject_of(options.drafted(model, model_options)))
            diagnostics += subjects[-1].diagnostics
        except SpecError as error:
            diagnostics += error.diagnostics
        except ArchspecError as error:
            if not as_json:
                raise
            diagnostics.append(
                Diagnostic("unknown-file", str(error), Span(Source(model, ""), 0, 0))
            )
    # A mistake in a file that both sides read is one mistake.
    diagnostics = list({(d.file, d.span.start, d.message): d for d in diagnostics}.values())
    difference = None if errors_of(diagnostics) else Difference(*(x.graph for x in subjects))
    if as_json:
        verdict = {"ok": bool(difference), "diagnostics": [d.to_json() for d in diagnostics]}
        console.say(json.dumps(verdict | (diff_json(difference) if difference else {})))
    else:
        console.report(diagnostics)
        if difference:
            paint, width = console.painter(sys.stdout), console.width(sys.stdout) or 80
            titles = [x.title for x in subjects]
            names = [a, b] if b and titles[0] == titles[1] else titles
            console.say(printable(" → ".join(names)), "strong")
            console.say(diff_text(difference, paint, width))
    if not difference:
        raise typer.Exit(1)
