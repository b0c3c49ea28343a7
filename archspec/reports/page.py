"""The page to explore: one HTML file that holds its data, its styles and its scripts."""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template

from archspec.analysis.receptive import receptive_fields
from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.render import printable
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph, Node
from archspec.ops.shapes import show
from archspec.reports.captions import COLOURS, caption, times, title_of
from archspec.reports.labels import layer_label
from archspec.reports.parts import Part, operands, outline
from archspec.reports.rows import activation_bytes
from archspec.reports.scene import scene_of
from archspec.reports.subject import Subject

MOST_LAYERS = 20_000
"""The table has a row for each."""
MOST_LINES = 50_000
_SCRIPTS = ("common", "layout", "diagram", "panels", "charts", "main")


def page(subject: Subject, depth: int | None = None) -> bytes:
    graph = subject.graph
    lines = sum(len(source.lines) for source in subject.sources)
    for count, what, most in (
        (len(graph.layers), "layers", MOST_LAYERS),
        (lines, "lines of source", MOST_LINES),
    ):
        if count > most:
            raise ArchspecError(
                f"the page would have {count:,} {what}, and the limit is {most:,}; "
                "draw an .svg or .png file, which folds them"
            )
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # Without a `<`, no text in the data can end its element or start a comment.
    data = json.dumps(_Describer(subject).page(depth), separators=(",", ":"))
    html = Template(_asset("page.html")).substitute(
        title=escape(printable(graph.name)),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return html.encode()


def _asset(name: str) -> str:
    return (files("archspec.reports") / "assets" / name).read_text("utf-8")


class _Describer:
    """The page's data. Values and layers are numbered as the graph's nodes are."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._files = {source: number for number, source in enumerate(subject.sources)}
        sound = [node for node in subject.graph.nodes if node is not subject.faulty]
        self._fields = receptive_fields(Graph("", sound, []))

    def page(self, depth: int | None) -> dict[str, object]:
        subject, graph = self._subject, self._subject.graph
        parts = outline(subject)
        opened = set(scene_of(parts, subject, depth).frames)
        return {
            "name": graph.name,
            "description": graph.description,
            "params": graph.params,
            "macs": graph.macs,
            "memory": activation_bytes(graph.eval_nodes),
            "fault": subject.faulty and {"layer": subject.faulty.index, "text": subject.message},
            "colours": COLOURS,
            "files": [_file(source) for source in subject.sources],
            "layers": [self._layer(node) for node in graph.nodes],
            "outputs": [
                {"name": name, "value": node.index, "trainOnly": train_only}
                for name, node, train_only in graph.outputs
            ],
            "parts": [self._part(part, opened) for part in parts],
        }

    def _layer(self, node: Node) -> dict[str, object]:
        facts = {
            "path": node.path,
            "inputs": [source.index for source in operands(node)],
            "places": self._places([node.span] if node.span else []),
        }
        if node is self._subject.faulty:
            return facts | {"type": title_of(node), "family": "fault", "shape": "?"}
        return facts | {
            "type": layer_label(node) if node.inputs else "input",
            "family": node.op.family,
            "shape": show(node.shape),
            "params": node.params,
            "macs": node.typing.macs,
            "memory": activation_bytes([node]),
            "field": self._fields[node],
            "formulas": node.op.formulas(*node.input_shapes) if node.inputs else [],
            "weights": {
                key: show(weight.shape)
                for key, weight in node.weights.items()
                if weight.role == "parameter"
            },
        }

    def _part(self, part: Part, opened: set[Part]) -> dict[str, object]:
        return caption(part, self._subject)._asdict() | {
            "label": part.label,
            "path": part.path,
            "times": times(part),
            "first": part.nodes[0].index,
            "last": part.nodes[-1].index,
            "places": self._places(list(part.spans)),
            "open": part in opened and not part.copies,
            "parts": [self._part(inner, opened) for inner in part.parts],
        }

    def _places(self, spans: list[Span]) -> list[tuple[int, int, int]]:
        """Each as its file's number and its first and last line."""
        return [
            (self._files[span.source], span.line, _last_line(span))
            for span in spans
            if span.source in self._files
        ]


def _last_line(span: Span) -> int:
    """A span in block style runs on to the next entry, past blank lines and comments."""
    line, column = span.source.locate(span.end)
    text = span.source.lines[line - 1][: column - 1]
    while line > span.line and text.lstrip()[:1] in ("", "#"):
        line -= 1
        text = span.source.lines[line - 1]
    return line


def _file(source: Source) -> dict[str, object]:
    # Pages get passed around, so they don't tell where the files were.
    lines = [line.rstrip("\r\n") for line in source.lines]
    return {"name": PurePath(source.name).name, "lines": lines if lines[-1] else lines[:-1]}
