"""`archspec check`."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import strftime
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from archspec.cli import console, options
from archspec.cli.watch import on_every_save
from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.render import printable, unchecked_note
from archspec.diagnostics.source import Span
from archspec.frontend.draft import Draft, Options
from archspec.frontend.problems import brief
from archspec.ir.graph import Graph
from archspec.network import Network, network_of
from archspec.reports.labels import uncounted_label
from archspec.reports.table import csv_table, markdown_table, table
from archspec.support.quantities import parsed_count

if TYPE_CHECKING:
    from archspec.frontend.repair.autofix import Applied

_CLEAR_SCREEN = "\033[2J\033[H"
_FORMATS = ("text", "csv", "markdown", "json")


def _amount(text: str) -> int:
    count = parsed_count(text)
    if count is None:
        raise typer.BadParameter(f"write a number such as 600M or 4.1G, not `{text}`")
    return count


class Checked(NamedTuple):
    """One checked spec.

    `files` are those on which this depends, missing ones included. `fixed` are the fixes that were
    made, and `fixable` says whether `--fix` would make any. From the layer at `unchecked` on, an
    error may hide others.
    """

    spec: str
    diagnostics: list[Diagnostic]
    files: list[Path]
    name: str | None = None
    network: Network | None = None
    fixed: Sequence["Applied"] = ()
    fixable: bool = False
    unchecked: Span | None = None


class Checker(NamedTuple):
    """The command with its options: how to examine each spec, and how to show the outcome."""

    options: Options
    format: str
    depth: int
    quiet: bool
    fix: bool
    budgets: dict[str, int | None]

    def examine(self, spec: str) -> Checked:
        try:
            draft = options.drafted(spec, self.options)
        except SpecError as error:
            return Checked(spec, error.diagnostics, [Path(spec)])
        draft, fixed = _fixed(draft) if self.fix else (draft, [])
        name = draft.document.title if draft.document else None
        outcome = Checked(spec, draft.diagnostics, [Path(spec), *draft.paths], name, fixed=fixed)
        if not (draft.graph or errors_of(draft.diagnostics)):
            return outcome  # It holds only blocks.
        try:
            network = network_of(draft)
        except SpecError as error:
            return outcome._replace(
                diagnostics=error.diagnostics,
                fixable=_is_fixable(draft),
                unchecked=next(iter(draft.unchecked), None),
            )
        over = self._over_budget(network, Span(draft.source, 0, 0))
        return outcome._replace(network=network, diagnostics=[*network.diagnostics, *over])

    def show(self, outcomes: Iterable[Checked]) -> bool:
        """Print the outcomes, and tell whether all passed."""
        results: list[bool] = []
        for outcome in outcomes:
            if results and not (self.format == "json" or self.quiet):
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
            if self.format == "json":
                self.show(outcomes)
                continue
            if console.is_terminal(sys.stdout):
                print(_CLEAR_SCREEN, end="", flush=True)
            verdict = "ok" if self.show(outcomes) else "failed"
            console.say(f"{strftime('%X')} {verdict}; watching for changes, Ctrl-C ends\n", "faint")

    def _show(self, outcome: Checked) -> bool:
        errors, spec = len(errors_of(outcome.diagnostics)), printable(outcome.spec)
        if self.format == "json":
            console.say(json.dumps(self._as_json(outcome)))
            return not errors
        for error, fix in outcome.fixed:
            at = f" at {brief(error.span.text)}," if error.span.text.strip() else ""
            console.complain(printable(f"{error.file}:{error.line}:{at} {fix.title}"), "fixed")
        if not self.quiet and outcome.network:
            console.say(self._table(outcome.network.graph))
        elif not (self.quiet or errors):
            console.complain(f"{spec} holds only blocks, in which there is no mistake", "note")
        console.report(outcome.diagnostics, notes=not self.quiet)
        if errors > 1:
            console.complain(f"{spec} has {errors} errors")
        if span := outcome.unchecked:
            console.complain(unchecked_note(span), "note")
        if outcome.fixable and not self.fix:
            console.complain(
                "`archspec check --fix` makes the fixes that have only one meaning", "note"
            )
        return not errors

    def _table(self, graph: Graph) -> str:
        if self.format != "text":
            return (csv_table if self.format == "csv" else markdown_table)(graph, self.depth)
        paint, width = console.painter(sys.stdout), console.width(sys.stdout) or 80
        return table(graph, self.depth, paint, width)

    def _as_json(self, outcome: Checked) -> dict[str, object]:
        report: dict[str, object] = {
            "ok": False,
            "name": outcome.name,
            "params": None,
            "macs": None,
        }
        report |= {"inputs": {}, "outputs": {}, "layers": []}
        report |= outcome.network.to_json() if outcome.network else {}
        report["ok"] = not errors_of(outcome.diagnostics)
        report["diagnostics"] = [each.to_json() for each in outcome.diagnostics]
        if span := outcome.unchecked:
            report["unchecked_from"] = {"file": span.source.name, "line": span.line}
        if self.fix:
            report["fixed"] = [
                {"code": error.code, "file": error.file, "line": error.line, "title": fix.title}
                for error, fix in outcome.fixed
            ]
        return report

    def _over_budget(self, network: Network, start: Span) -> list[Diagnostic]:
        diagnostics = []
        for field, unit in ("params", "parameters"), ("macs", "MACs"):
            total, budget = getattr(network.graph, field), self.budgets[field]
            if budget is not None and field == "macs" and network.graph.uncounted_layers:
                diagnostics.append(_unknown_cost(network.graph, budget, start))
            elif budget is not None and total > budget:
                largest = max(network.layers, key=lambda row: row[field] or 0)
                node = next(node for node in network.graph.layers if node.path == largest.name)
                message = (
                    f"`{network.name}` has {total:,} {unit}, {total - budget:,} over the budget of "
                    f"{budget:,}; the largest layer is `{node.path}`, with {largest[field]:,}"
                )
                diagnostics.append(
                    Diagnostic("over-budget", message, node.span or start, node.path)
                )
        return diagnostics


def _unknown_cost(graph: Graph, budget: int, start: Span) -> Diagnostic:
    """A network whose MACs aren't all known meets no budget."""
    node = graph.uncounted_layers[0]
    message = (
        f"`{graph.name}` may be over the budget of {budget:,} MACs: {uncounted_label(graph)}; "
        "`torch.utils.flop_counter.register_flop_formula` gives an operator its cost"
    )
    return Diagnostic("over-budget", message, node.span or start, node.path)


def _fixed(draft: Draft) -> tuple[Draft, list["Applied"]]:
    """Make the safe fixes in the spec's files, and give its draft as it is then."""
    from archspec.frontend.repair.autofix import changed_files, safely_fixed
    from archspec.support.files import replacing

    after, applied = safely_fixed(draft)
    if applied and not (draft.source.path and draft.source.path.is_file()):
        raise ArchspecError(f"`{draft.source.name}` isn't a file of its own, so it can't be fixed")
    contents = changed_files(draft, after)
    for path in contents:
        if not os.access(path, os.W_OK):
            raise ArchspecError(f"`{path}` is read-only, so it can't be fixed")
    with replacing(*contents) as temporary:
        for path, content in zip(temporary, contents.values(), strict=True):
            path.write_bytes(content)
    return after, applied


def _is_fixable(draft: Draft) -> bool:
    from archspec.frontend.repair.autofix import safe_fixes

    return draft.source.path is not None and bool(safe_fixes(draft))


def check(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC", help="Files, bundled names or models.")
    ] = None,
    set_: options.Set = None,
    variant: options.Variant = None,
    input: options.Input = None,
    strict: options.Strict = False,
    as_json: options.Json = False,
    format: Annotated[str | None, options.choice(_FORMATS, "How to print the table.")] = None,
    depth: Annotated[int, options.number(0, 999, "How many levels of blocks to show.")] = 1,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only what is wrong.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Check again at every save.")] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Make the fixes that have only one meaning.")
    ] = False,
    affected: Annotated[
        bool,
        typer.Option(
            "--affected", help="Take changed files, and check the specs that they bear on."
        ),
    ] = False,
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
    if as_json and format not in (None, "json"):
        raise typer.BadParameter("give it or --json, not both", param_hint="--format")
    if fix and watch:
        raise typer.BadParameter(
            "it would change a file that is being edited; leave out --watch", param_hint="--fix"
        )
    chosen = options.spec_options(set_, variant, input, strict)._replace(accept_blocks=True)
    checker = Checker(chosen, format or ("json" if as_json else "text"), depth, quiet, fix, budgets)
    if affected:
        from archspec.frontend.affected import affected_specs

        specs = affected_specs(specs or [])
    else:
        specs = specs or [options.DEFAULT_SPEC]
    if watch:
        with suppress(KeyboardInterrupt):
            checker.watch(specs)
    elif not checker.show(map(checker.examine, specs)):
        raise typer.Exit(1)
