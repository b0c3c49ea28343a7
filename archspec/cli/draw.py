"""`archspec draw`."""

from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.render import printable
from archspec.models.opening import open_draft
from archspec.support.files import claim, replacing
from archspec.support.quantities import size_in_bytes

_FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
    ".dot": "dot",
    ".gv": "dot",
}


def draw(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Ends in .html, .svg, .png, .pdf or .dot; else NAME.html."
        ),
    ] = None,
    depth: Annotated[
        int | None,
        options.number(1, 999, "How many levels of blocks to show; else what fits a page."),
    ] = None,
    left_to_right: Annotated[
        bool, typer.Option("--left-to-right", help="Lay a picture out sideways.")
    ] = False,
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
        message = f"`{output}` must end in .html, .svg, .png, .pdf or .dot"
        raise typer.BadParameter(message, param_hint="-o")
    if left_to_right and format == "html":
        message = "the page runs downward; name an .svg, .png, .pdf or .dot file with -o"
        raise typer.BadParameter(message, param_hint="--left-to-right")
    opened = open_draft(spec, options.spec_options(set_, variant, input, strict))
    subject = subject_of(opened.draft)
    try:
        # A picture has no room for errors, and without a red layer it would pass for sound.
        if subject.is_sound or subject.culprit or format == "html":
            path = output or Path(f"{subject.graph.name}.html")
            claim(path, [*opened.draft.paths, *opened.files], force)
            if format == "html":
                drawn = page(subject, depth)
            else:
                drawn = picture(subject, format, depth, is_sideways=left_to_right)
            with replacing(path) as (file,):
                file.write_bytes(drawn)
            ending = "" if subject.is_sound else f", {subject.totals}"
            console.say(printable(f"wrote {path} ({size_in_bytes(len(drawn))}){ending}"))
    finally:
        console.report(subject.diagnostics)
    if not subject.is_sound:
        raise typer.Exit(1)
