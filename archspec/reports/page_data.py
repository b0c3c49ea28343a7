"""What the page's scripts know. Values and layers are numbered as the graph's nodes are."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import PurePath

from archspec.analysis.receptive import fields_of, tracking_ends, widest
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import preview, unchecked_note
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph, Node, Scope
from archspec.ops.base import acts_as
from archspec.ops.merge import Gate
from archspec.ops.shapes import show
from archspec.reports.attention import attention_facts
from archspec.reports.captions import COLOURS, caption, times
from archspec.reports.labels import layer_label, mode_label
from archspec.reports.parts import Part, operands, outline
from archspec.reports.rows import activation_bytes
from archspec.reports.scene import scene_of
from archspec.reports.subject import Subject
from archspec.reports.uses import attachments_of, uses_of

Json = dict[str, object]


def page_data(subject: Subject, depth: int | None) -> Json:
    return _Describer(subject).page(depth)


class _Describer:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._files = {source: number for number, source in enumerate(subject.sources)}
        graph = subject.graph
        sound = [node for node in graph.nodes if node is not subject.faulty]
        self._sound = Graph("", sound, graph.outputs)
        self._fields = fields_of(self._sound)
        self._with_statistics = _with_statistics(self._sound)
        self._evaluated = set(graph.eval_nodes)
        self._attachments = attachments_of(subject.written) if subject.written else {}
        uses = uses_of(graph, self._attachments)
        self._uses = {span: each for span, each in uses.items() if span.source in self._files}

    def page(self, depth: int | None) -> Json:
        subject, graph = self._subject, self._subject.graph
        parts = outline(subject) if graph.layers else []
        opened = set(scene_of(parts, subject, depth).frames)
        return {
            "name": graph.name,
            "settings": subject.settings,
            "description": graph.description,
            "isSound": subject.is_sound,
            "problems": [self._problem(each) for each in subject.diagnostics],
            "unchecked": self._unchecked(),
            "colours": COLOURS,
            "files": [self._file(source) for source in subject.sources],
            "entries": [
                {"place": self._place(span), "uses": [(each[0], each[-1]) for each in uses]}
                for span, uses in self._uses.items()
            ],
            "inputCount": len(graph.inputs),
            "layers": [self._layer(node) for node in graph.nodes],
            "outputs": [
                {"name": output.name, "value": output.node.index, "mode": mode_label(output)}
                for output in graph.outputs
            ],
            "parts": [self._part(part, opened) for part in parts],
            "hasChosenDepth": depth is not None,
            "blocks": _blocks(graph),
            "widest": value.index if (value := widest(self._fields, self._sound.nodes)) else None,
            "trackingEnds": [end.index for end in tracking_ends(self._fields, self._sound)],
        }

    def _layer(self, node: Node) -> Json:
        facts: Json = {
            "path": node.path,
            "inputs": [source.index for source in operands(node)],
            "places": self._places(
                [self._attachments.get((node.span, node.name), node.span)] if node.span else []
            ),
        }
        if (culprit := self._subject.culprit) and node is culprit.node:
            return facts | {"type": culprit.title, "family": "fault", "shape": "unknown"}
        return facts | {
            "type": "input" if node.is_input else layer_label(node),
            "family": node.op.family,
            "shape": str(node.type),
            "params": node.params,
            "macs": node.macs,
            "uncounted": node.uncounted,
            "memory": activation_bytes([node]),
            "trainOnly": node not in self._evaluated,
            **self._field(node),
            "attention": attention_facts(node),
            "formulas": node.op.formulas(*node.input_shapes) if node.inputs else [],
            "weights": {
                key: show(weight.shape)
                for key, weight in node.weights.items()
                if weight.role == "parameter"
            },
        }

    def _field(self, node: Node) -> Json:
        field = self._fields[node]
        return {
            "field": field.extents or None,
            "isWhole": field.is_whole,
            "trackedUpTo": field.end and field.end.index,
            "hasStatistics": node in self._with_statistics,
        }

    def _part(self, part: Part, opened: set[Part]) -> Json:
        return caption(part, self._subject)._asdict() | {
            "label": part.label,
            "path": part.path,
            "times": times(part),
            "first": part.nodes[0].index,
            "last": part.nodes[-1].index,
            "places": self._places(part.spans),
            "open": part in opened and not part.copies,
            "parts": [self._part(inner, opened) for inner in part.parts],
        }

    def _problem(self, diagnostic: Diagnostic) -> Json:
        span = diagnostic.span
        return {
            "severity": diagnostic.severity,
            "code": diagnostic.code,
            "message": self._without_folders(diagnostic.message),
            "place": self._place(span),
            "where": _where(span),
            "notes": [
                f"{self._without_folders(text)} ({_where(at)})" for text, at in diagnostic.notes
            ],
            "fixes": [
                {"title": self._without_folders(fix.title), "lines": preview(fix, span.source)}
                for fix in diagnostic.fixes
            ],
        }

    def _unchecked(self) -> Json | None:
        if not (layers := self._subject.unchecked):
            return None
        note = self._without_folders(unchecked_note(layers[0]))
        return {"note": note, "places": self._places(layers)}

    def _file(self, source: Source) -> Json:
        """Each line is cut into pieces, each with the number of the innermost entry around it."""
        owners = [-1] * len(source.text)
        numbered = [(span, n) for n, span in enumerate(self._uses) if span.source is source]
        for (_, start, end), number in sorted(numbered, key=lambda x: x[0].start - x[0].end):
            owners[start:end] = [number] * (end - start)
        lines, start = [], 0
        for line in source.lines if source.lines[-1] else source.lines[:-1]:
            owned = zip(line.rstrip("\r\n"), owners[start : start + len(line)], strict=False)
            pieces = groupby(owned, lambda each: each[1])
            lines.append([("".join(c for c, _ in piece), owner) for owner, piece in pieces])
            start += len(line)
        return {"name": _name(source), "lines": lines}

    def _without_folders(self, text: str) -> str:
        for source in self._files:
            text = text.replace(source.name, _name(source))
        return text

    def _places(self, spans: Iterable[Span]) -> list[tuple[int, int, int]]:
        return [place for span in spans if (place := self._place(span))]

    def _place(self, span: Span) -> tuple[int, int, int] | None:
        """Its file's number, and its first and its last line."""
        if span.source not in self._files:
            return None
        return self._files[span.source], span.line, _last_line(span)


def _blocks(graph: Graph) -> list[Json]:
    """Each call of a block and each container, outer ones first, for the search to find."""
    indices: dict[Scope, list[int]] = {}
    for node in graph.layers:
        for scope in node.scope.lineage()[1:]:
            indices.setdefault(scope, []).append(node.index)
    return [
        {"path": scope.path, "type": scope.label, "first": held[0], "last": held[-1]}
        for scope, held in indices.items()
        if scope.kind not in ("repeat", "sequence")
    ]


def _with_statistics(graph: Graph) -> set[Node]:
    """The values on which the whole input bears in a way that their fields leave out: through the
    statistics of a norm, or through a gate."""
    values: set[Node] = set()
    for node in graph.layers:
        op = node.op
        is_source = acts_as(op, Gate) or (op.family == "norm" and op.spans_positions)
        if is_source or not values.isdisjoint(operands(node)):
            values.add(node)
    return values


def _name(source: Source) -> str:
    # Pages get passed around, so they don't tell where the files were.
    return PurePath(source.name).name


def _where(span: Span) -> str:
    name = _name(span.source)
    return f"{name}:{span.line}:{span.column}" if span.source.text else name


def _last_line(span: Span) -> int:
    """A span in block style runs on to the next entry, past blank lines and comments."""
    line, column = span.source.locate(span.end)
    text = span.source.lines[line - 1][: column - 1]
    while line > span.line and text.lstrip()[:1] in ("", "#"):
        line -= 1
        text = span.source.lines[line - 1]
    return line
