"""How a network shows itself in a notebook."""

from html import escape

from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.ir.graph import Graph
from archspec.reports.picture import picture
from archspec.reports.subject import Subject
from archspec.reports.table import table, totals

_MOST_LINES = 200


def notebook_html(graph: Graph) -> str:
    """The diagram and the totals; where there can be no diagram, the table and the reason."""
    try:
        drawn = picture(Subject(graph), "svg").decode()
    except ArchspecError as error:
        lines = table(graph).splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["…"]
        text = "\n".join([*lines, "", f"no diagram: {error}"])
        return f"<pre>{escape(text)}</pre>"
    summary = "<br>".join(totals(graph))
    return (
        f"<div><p><b>{escape(printable(graph.name))}</b>: {summary}</p>"
        f'<div style="overflow: auto">{drawn[drawn.index("<svg") :]}</div></div>'
    )
