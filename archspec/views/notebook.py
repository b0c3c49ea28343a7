"""How a network shows itself in a notebook."""

from html import escape

from archspec.diagnostics.render import printable
from archspec.errors import ArchspecError
from archspec.graph import Graph
from archspec.views.picture import picture
from archspec.views.subject import Subject
from archspec.views.table import table, totals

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
