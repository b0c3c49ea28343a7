"""`archspec check`."""

import json
import re
import sys
from typing import Annotated, NamedTuple

import typer

from archspec.cli import console, options
from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.render import printable
from archspec.errors import SpecError
from archspec.frontend.draft import Options
from archspec.network import Network, draft_of, network_of
from archspec.source import Span
from archspec.views.table import table

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}


def _amount(text: str) -> int:
    found = re.fullmatch(
        r"(\d{1,30}\.?\d*(?:e\d{1,2})?) ?([kmgbt]?)", re.sub("[,_]", "", text.lower())
    )
    if not found:
        raise typer.BadParameter(f"write a number such as 600M or 4.1G, not `{text}`")
    return round(float(found[1]) * _MULTIPLES[found[2]])


class Checker(NamedTuple):
    options: Options
    as_json: bool
    depth: int
    quiet: bool
    budgets: dict[str, int | None]

    def __call__(self, spec: str) -> bool:
        """Check one spec and print the result."""
        network, name = None, None
        try:
            draft = draft_of(spec, self.options)
            name = draft.document and draft.document.title
            network = network_of(draft)
            diagnostics = [
                *network.diagnostics,
                *self._over_budget(network, Span(draft.source, 0, 0)),
            ]
        except SpecError as error:
            diagnostics = error.diagnostics
        errors = len(errors_of(diagnostics))
        if self.as_json:
            unknown = {
                "name": name,
                "params": None,
                "macs": None,
                "inputs": {},
                "outputs": {},
                "layers": [],
            }
            facts = network.to_json() if network else {"ok": False, **unknown}
            verdict = {"ok": not errors, "diagnostics": [each.to_json() for each in diagnostics]}
            console.say(json.dumps(facts | verdict))
            return not errors
        if network and not self.quiet:
            paint, width = console.painter(sys.stdout), console.width(sys.stdout) or 80
            console.say(table(network.graph, self.depth, paint, width))
        console.report(diagnostics)
        if errors > 1:
            console.complain(f"{printable(spec)} has {errors} errors")
        return not errors

    def _over_budget(self, network: Network, start: Span) -> list[Diagnostic]:
        diagnostics = []
        for field, unit in ("params", "parameters"), ("macs", "MACs"):
            total, budget = getattr(network, field), self.budgets[field]
            if budget is not None and total > budget:
                largest = max(network.layers, key=lambda row: row[field])
                node = next(node for node in network.graph.layers if node.path == largest.name)
                message = (
                    f"`{network.name}` has {total:,} {unit}, {total - budget:,} over the budget of "
                    f"{budget:,}; the largest layer is `{node.path}`, with {largest[field]:,}"
                )
                diagnostics.append(
                    Diagnostic("over-budget", message, node.span or start, node.path)
                )
        return diagnostics


def check(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC...", help="Files or bundled names.")
    ] = None,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
    as_json: options.Json = False,
    depth: Annotated[int, typer.Option(min=0, help="How many levels of blocks to show.")] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only what is wrong.")] = False,
    max_params: Annotated[
        int | None, typer.Option(parser=_amount, metavar="25M", help="Fail above this many.")
    ] = None,
    max_macs: Annotated[
        int | None, typer.Option(parser=_amount, metavar="600M", help="Fail above this many.")
    ] = None,
) -> None:
    """Validate specs, and show shapes, parameters, MACs, receptive fields and memory.

    Example: archspec check resnet50 --depth 2 --set classes=10
    """
    budgets = {"params": max_params, "macs": max_macs}
    checker = Checker(
        options.spec_options(set_, variant, input, strict), as_json, depth, quiet, budgets
    )
    results = []
    for spec in specs or [options.DEFAULT_SPEC]:
        if results and not (as_json or quiet):
            console.say("")
        results.append(checker(spec))
    if not all(results):
        raise typer.Exit(1)
