"""`archspec sizes`."""

import json
import re
from typing import Annotated

import typer

from archspec.cli import console, options
from archspec.diagnostics.errors import ArchspecError
from archspec.network import network_of
from archspec.ops.shapes import axis_names

_MOST_SIZES = 100_000
_USUAL = range(32, 1025)
_PATIENCE = 40
"""How many times more work a range gets that was asked for."""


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
        range | None,
        typer.Option(
            "--range",
            parser=_range,
            metavar="LOW..HIGH",
            help="The sizes to try; by default 32..1024.",
        ),
    ] = None,
    as_json: options.Json = False,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
) -> None:
    """Tell at which input sizes a spec passes `check`.

    Example: archspec sizes unet --variant padded --input 1x720x1280
    """
    from archspec.analysis.sizes import SEARCH_STEPS, Effort, leading, working_sizes
    from archspec.frontend.repair.size_search import SizeSearch
    from archspec.reports.size_ranges import describe

    draft = options.drafted(spec, options.spec_options(set_, variant, input, strict))
    search = SizeSearch(draft, Effort(SEARCH_STEPS * (_PATIENCE if span else 1)))
    if search.others:
        network_of(draft)  # It raises them.
    lead = leading(search.current)
    if len(lead) == 1:
        raise ArchspecError(f"the input of `{spec}` has no spatial axes, so it has only one size")
    own = [size for size in lead[1:] if size not in _USUAL and not span]
    span = span or _USUAL
    found = working_sizes(search.works, search.current, span)
    searched = found.searched
    if as_json:
        axes = dict(zip(axis_names(lead)[1:], found.by_axis, strict=True))
        unsearched = {} if searched == span else {"unsearched": [searched.stop, span[-1]]}
        console.say(json.dumps({"sizes": found.equal, "axes": axes, **unsearched}))
    elif searched:
        console.say(describe(found, lead, draft.nodes))
        if own:
            low, high = (1 if min(own) < span[0] else span[0]), max(span[-1], *own)
            message = f"sizes from {span[0]} to {span[-1]} were tried; `--range {low}..{high}`"
            console.complain(f"{message} includes the spec's own", "note")
    if searched != span:
        message = (
            "the spec's structure reads the size, so each size is slow to try; "
            f"`--range {searched.stop}..{span[-1]}` tries the rest"
        )
        console.complain(message, "warning")
