"""`archspec draw`."""

from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.network import draft_of, network_of
from archspec.support.files import claim, replacing
from archspec.support.quantities import size_in_bytes

_FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".svg": "svg",
    ".png": "png",
    ".dot": "dot",
    ".gv": "dot",
}


def draw(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="An .html, .svg, .png or .dot file; else NAME.html."),
    ] = None,
    depth: Annotated[
        int | None,
        options.number(1, 999, "How many levels of blocks to show; else what fits a page."),
    ] = None,
    force: options.Force = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Draw a network as a picture, or as a page to explore. A faulty layer is drawn in red.

    Example: archspec draw resnet50 -o resnet50.svg
    """
    from archspec.reports.page import page
    from archspec.reports.picture import picture
    from archspec.reports.subject import subject_of

    format = _FORMATS.get(output.suffix.lower()) if output else "html"
    if format is None:
        message = f"`{output}` must end in .html, .svg, .png or .dot"
        raise typer.BadParameter(message, param_hint="-o")
    draft = draft_of(spec, options.spec_options(set_, variant, input, strict))
    try:
        if subject := subject_of(draft):
            path = output or Path(f"{subject.graph.name}.html")
            claim(path, [source.path for source in subject.sources], force)
            drawn = page(subject, depth) if format == "html" else picture(subject, format, depth)
            with replacing(path) as (file,):
                file.write_bytes(drawn)
            ending = f", {subject.totals}" if subject.faulty else ""
            console.say(printable(f"wrote {path} ({size_in_bytes(len(drawn))}){ending}"))
    except ArchspecError as error:
        if draft.graph:
            raise
        console.complain(str(error))  # The spec's own errors follow.
    console.report(network_of(draft).diagnostics)
