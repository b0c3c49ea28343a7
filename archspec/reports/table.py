"""The table that `check` prints: aligned for a terminal, or as CSV or Markdown."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from textwrap import wrap
from typing import NamedTuple

from archspec.analysis.receptive import Field, fields_of, tracking_ends
from archspec.diagnostics.render import Paint, plain, printable
from archspec.ir.graph import Graph, Node
from archspec.reports.labels import (
    bound_label,
    macs_label,
    uncounted_label,
    untracked_label,
    with_mode,
)
from archspec.reports.rows import TableRow, activation_bytes, rows_of, training_layers
from archspec.support.quantities import short, size_in_bytes

# An underscore between letters or digits has no meaning in Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")


class _Cells(NamedTuple):
    """A row as people read it. The defaults are the headings."""

    name: str = "layer"
    kind: str = "type"
    output: str = "output"
    params: str = "params"
    macs: str = "MACs"
    field: str = "field"
    memory: str = "memory"


def table(graph: Graph, depth: int = 1, paint: Paint = plain, width: int = 80) -> str:
    """The table for a terminal. Each scope deeper than `depth` is one row."""
    fields = fields_of(graph)
    rows = [_cells(" " * row.level + row.name, row) for row in rows_of(graph, depth, fields)]
    heading, *lines = _aligned([_Cells(), *rows], width)
    rule = paint("─" * max(map(len, [heading, *lines])), "faint")
    cost, *more = totals(graph, fields)
    head = [paint(printable(graph.name), "strong"), paint(heading, "faint"), rule]
    foot = [rule, *wrap(_outputs(graph), width), paint(cost, "strong"), *more]
    return "\n".join([*head, *lines, *foot])


def markdown_table(graph: Graph, depth: int = 1) -> str:
    """The name, the table and the totals, in GitHub's Markdown."""
    fields = fields_of(graph)
    rows = [_cells(row.path, row) for row in rows_of(graph, depth, fields) if row.figures]
    heading, *lines = (f"| {' | '.join(map(markdown_text, row))} |" for row in [_Cells(), *rows])
    rule = "| --- | --- | --- | ---: | ---: | ---: | ---: |"
    summary = "; ".join(filter(None, [_outputs(graph), *totals(graph, fields)]))
    title = f"### {markdown_text(graph.name)}"
    return "\n".join([title, "", heading, rule, *lines, "", markdown_text(summary)])


def csv_table(graph: Graph, depth: int = 1) -> str:
    """Only the rows, with exact numbers, so that a column's sum is the network's total."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["layer", "type", "output", "params", "macs", "field", "memory"])
    for row in rows_of(graph, depth):
        if row.figures:
            output, params, macs, field, memory, has_uncounted = row.figures
            cost = bound_label(macs, str) if has_uncounted else macs
            words = map(spreadsheet_text, [row.path, row.kind or "input", output])
            writer.writerow([*words, params, cost, field, memory])
    return text.getvalue().removesuffix("\n")


def totals(graph: Graph, fields: Mapping[Node, Field]) -> list[str]:
    """The lines under the table."""
    macs = macs_label(graph.eval_nodes)
    lines = [
        f"{graph.params:,} parameters ({size_in_bytes(4 * graph.params)}), {macs} MACs",
        f"{size_in_bytes(activation_bytes(graph.eval_nodes))} of activations a sample, in float32",
    ]
    if ends := tracking_ends(fields, graph):
        lines.append(printable(untracked_label(ends)))
    further = training_layers(graph)
    if any(node.macs or node.uncounted for node in further):
        lines.append(f"{macs_label(further)} MACs more in training")
    if graph.uncounted_layers:
        lines.append(printable(uncounted_label(graph)))
    return lines


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet won't run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _outputs(graph: Graph) -> str:
    outputs = [with_mode(f"{each.name} {each.node.type}", each) for each in graph.outputs]
    return f"outputs: {', '.join(outputs)}" if len(outputs) > 1 else ""


def _cells(name: str, row: TableRow) -> _Cells:
    if row.figures is None:
        return _Cells(name, row.kind, "", "", "", "", "")
    output, params, macs, field, memory, has_uncounted = row.figures
    cost = short(macs) if macs else ""
    return _Cells(
        name,
        printable(row.kind),
        output,
        f"{params:,}" if params else "",
        bound_label(macs, short) if has_uncounted else cost,
        field,
        size_in_bytes(memory) if memory else "",
    )


def _aligned(rows: Sequence[_Cells], width: int) -> Iterator[str]:
    """Text that doesn't fit its column goes on in the next line, so that nothing is lost."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= width else " "
    room = max(width - sum(widths[2:]) - len(gap) * (len(widths) - 1), 20)
    widths[1] = min(widths[1], max(room - widths[0], room // 2))
    widths[0] = min(widths[0], room - widths[1])
    for row in rows:
        name = row.name
        if len(name) > widths[0]:
            yield name
            name = ""
        kinds = (
            wrap(row.kind, widths[1], break_long_words=False)
            if len(row.kind) > widths[1]
            else [row.kind]
        )
        numbers = [cell.rjust(size) for cell, size in zip(row[3:], widths[3:], strict=True)]
        cells = [
            name.ljust(widths[0]),
            kinds[0].ljust(widths[1]),
            row.output.ljust(widths[2]),
            *numbers,
        ]
        yield gap.join(cells).rstrip()
        yield from (" " * (widths[0] + len(gap) + 1) + rest for rest in kinds[1:])
