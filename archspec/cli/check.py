"""`archspec check`."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import strftime
from typing import Annotated, NamedTuple

import typer

from archspec.cli import console, options
from archspec.cli.watch import on_every_save
from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.render import printable
from archspec.diagnostics.source import Span
from archspec.frontend.draft import Options
from archspec.network import Network, draft_of, network_of
from archspec.reports.table import table

_CLEAR_SCREEN = "\033[2J\033[H"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}


def _amount(text: str) -> int:
    found = re.fullmatch(
        r"(\d{1,30}\.?\d*(?:e\d{1,2})?) ?([kmgbt]?)", re.sub("[,_]", "", text.lower())
    )
    if not found:
        raise typer.BadParameter(f"write a number such as 600M or 4.1G, not `{text}`")
    return round(float(found[1]) * _MULTIPLES[found[2]])


class Outcome(NamedTuple):
    """One checked spec. `files` are those on which this depends, missing ones included."""

    spec: str
    name: str | None
    network: Network | None
    diagnostics: list[Diagnostic]
    files: list[Path]


class Checker(NamedTuple):
    options: Options
    as_json: bool
    depth: int
    quiet: bool
    budgets: dict[str, int | None]

    def examine(self, spec: str) -> Outcome:
        network, name, files = None, None, [Path(spec)]
        try:
            draft = draft_of(spec, self.options)
            name = draft.document.title if draft.document else None
            files += [draft.source.path or Path(spec), *draft.library.paths]
            network = network_of(draft)
            start = Span(draft.source, 0, 0)
            diagnostics = [*network.diagnostics, *self._over_budget(network, start)]
        except SpecError as error:
            diagnostics = error.diagnostics
        return Outcome(spec, name, network, diagnostics, files)

    def show(self, outcomes: Iterable[Outcome]) -> bool:
        """Print the outcomes, and tell whether all passed."""
        results: list[bool] = []
        for outcome in outcomes:
            if results and not (self.as_json or self.quiet):
                console.say("")
            results.append(self._show(outcome))
        return all(results)

    def watch(self, specs: Sequence[str]) -> None:
        for spec in specs:
            if Path(spec).is_fifo() or Path(spec).is_char_device():
                raise ArchspecError(f"`{spec}` can be read only once, so it can't be watched")
        saves = on_every_save(
            lambda: [self.examine(spec) for spec in specs],
            lambda outcomes: [path for outcome in outcomes for path in outcome.files],
        )
        for outcomes in saves:
            if self.as_json:
                self.show(outcomes)
                continue
            if sys.stdout.isatty():
                print(_CLEAR_SCREEN, end="", flush=True)
            verdict = "ok" if self.show(outcomes) else "failed"
            console.say(f"{strftime('%X')} {verdict}; watching for changes, Ctrl-C ends\n", "faint")

    def _show(self, outcome: Outcome) -> bool:
        spec, name, network, diagnostics, _ = outcome
        errors = len(errors_of(diagnostics))
        if self.as_json:
            unknown: dict[str, object] = {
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
    depth: Annotated[int, options.number(0, 999, "How many levels of blocks to show.")] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only what is wrong.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Check again at every save.")] = False,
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
    specs = specs or [options.DEFAULT_SPEC]
    if watch:
        with suppress(KeyboardInterrupt):
            checker.watch(specs)
    elif not checker.show(map(checker.examine, specs)):
        raise typer.Exit(1)
