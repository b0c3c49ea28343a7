"""`archspec sizes`."""

import json
import re
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.network import draft_of, network_of
from archspec.ops.shapes import axis_names

_MOST_SIZES = 100_000


def _range(text: str) -> range:
    found = re.fullmatch(r"(\d{1,9}) *(?:\.\.|-|:) *(\d{1,9})", text.strip())
    if not found or not 0 < int(found[1]) <= int(found[2]):
        raise typer.BadParameter(
            f"write the smallest and the largest size, as in 32..1024, not `{text}`"
        )
    if len(span := range(int(found[1]), int(found[2]) + 1)) > _MOST_SIZES:
        raise typer.BadParameter(f"it holds {len(span):,} sizes; the limit is {_MOST_SIZES:,}")
    return span


def sizes(
    spec: options.SpecArgument = options.DEFAULT_SPEC,
    span: Annotated[
        range, typer.Option("--range", parser=_range, metavar="LOW..HIGH", help="The sizes to try.")
    ] = "32..1024",  # type: ignore[assignment]
    as_json: options.Json = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Tell at which input sizes a spec passes `check`.

    Example: archspec sizes unet --variant padded --input 1x720x1280
    """
    from archspec.analysis.sizes import working_sizes
    from archspec.frontend.diagnose.size_search import Sizing
    from archspec.reports.sizes import describe

    draft = draft_of(spec, options.spec_options(set_, variant, input, strict))
    sizing = Sizing(draft)
    if sizing.others:
        network_of(draft)  # It raises them.
    current = sizing.current
    if len(current[0]) == 1:
        raise ArchspecError(f"the input of `{spec}` has no spatial axes, so it has only one size")
    found = working_sizes(sizing.works, current, span)
    if as_json:
        axes = dict(zip(axis_names(current[0])[1:], found.by_axis, strict=True))
        console.say(json.dumps({"sizes": found.equal, "axes": axes}))
    else:
        console.say(describe(found, span, draft.nodes))
