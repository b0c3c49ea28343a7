"""The page to explore: one HTML file that holds its data, its styles and its scripts."""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.reports.page_data import Json, page_data
from archspec.reports.subject import Subject

MOST_LAYERS = 20_000
"""The table has a row for each."""
MOST_LINES = 50_000
_SCRIPTS = (
    *("common", "layout", "wires", "diagram", "summary", "source"),
    *("table", "details", "charts", "insides", "main"),
)


def require_room(subject: Subject) -> None:
    """Refuse a network that is too large for a page."""
    lines = sum(len(source.lines) for source in subject.sources)
    for count, what, most in (
        (len(subject.graph.layers), "layers", MOST_LAYERS),
        (lines, "lines of source", MOST_LINES),
    ):
        if count > most:
            raise ArchspecError(
                f"the page would have {count:,} {what}, and the limit is {most:,}; "
                "draw an .svg or .png file, which folds them"
            )


def page(subject: Subject, depth: int | None = None, insides: Json | None = None) -> bytes:
    """`insides` are what the model computed for a sample, as `runtime/insides` describes them."""
    require_room(subject)
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # Without a `<`, no text in the data can end its element or start a comment.
    data = json.dumps(page_data(subject, depth) | {"insides": insides}, separators=(",", ":"))
    html = Template(_asset("page.html")).substitute(
        title=escape(printable(subject.title)),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return html.encode()


def _asset(name: str) -> str:
    return (files("archspec.reports") / "assets" / name).read_text("utf-8")
