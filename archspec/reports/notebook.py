"""How a network shows itself in a notebook."""

from html import escape

from archspec.analysis.receptive import fields_of
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.frontend.draft import Options
from archspec.ir.graph import Graph
from archspec.reports.picture import picture
from archspec.reports.subject import Subject, settings_label
from archspec.reports.table import table, totals

_MOST_LINES = 200


def notebook_html(graph: Graph, options: Options | None = None) -> str:
    """The diagram and the totals; where there can be no diagram, the table and the reason."""
    subject = Subject(graph, settings=settings_label(options or Options()))
    try:
        drawn = picture(subject, "svg").decode()
    except ArchspecError as error:
        lines = table(graph).splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["…"]
        text = "\n".join([*lines, "", f"no diagram: {error}"])
        return f"<pre>{escape(text)}</pre>"
    summary = "<br>".join(map(escape, totals(graph, fields_of(graph))))
    return (
        f"<div><p><b>{escape(printable(subject.title))}</b>: {summary}</p>"
        f'<div style="overflow: auto">{drawn[drawn.index("<svg") :]}</div></div>'
    )
