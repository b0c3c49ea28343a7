"""A network's picture in Graphviz's DOT language."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from textwrap import wrap

from archspec.diagnostics.render import printable
from archspec.ir.graph import Node, Output
from archspec.reports.captions import COLOURS, caption, times
from archspec.reports.labels import mode_label
from archspec.reports.parts import Part
from archspec.reports.scene import Arrow, End, Fork, Frame, Scene, insets_of
from archspec.reports.subject import Subject

_INK, _FAINT, _LINE, _ORANGE = "#1c2433", "#5b6679", "#8791a3", "#c2410c"
_FONT = "Helvetica,Arial,Liberation Sans,sans-serif"
_LONG_ARROW = 2
_WIDE_BOX, _NARROW_BOX = 44, 16
"""In characters. Boxes are narrow where they stand side by side."""
# The old ranking goes wrong on some nested clusters, and `pack` loses the labels of edges.
_STYLE = f"""\
  graph [fontname="{_FONT}", labelloc=t, labeljust=l, bgcolor=white, pad=0.25, nodesep=0.3,
    newrank=true, nslimit=20, mclimit=2]
  node [fontname="{_FONT}", shape=box, style="rounded,filled", height=0.3,
    margin="0.12,0.035", penwidth=1]
  edge [fontname="{_FONT}", fontsize=9, fontcolor="{_FAINT}", color="{_LINE}", arrowsize=0.55]"""
_DOWNWARD = "  graph [ranksep=0.09]; node [width=2.2]"
_SIDEWAYS = "  graph [rankdir=LR, ranksep=0.16]; node [width=0.7, height=0.62]"


def dot_source(subject: Subject, scene: Scene, *, with_insets: bool) -> str:
    graph = subject.graph
    width = 128 if scene.is_sideways else 64
    heading = [_text(graph.name, 18, _INK, bold=True)]
    heading += [_text(line, 12, _ORANGE, bold=True) for line in wrap(subject.settings, width)]
    heading.append(_text(subject.totals, 11, _INK))
    about = wrap(graph.description, width, max_lines=4, placeholder=" …")
    heading += [_text(line, 9.5) for line in about]
    lines = ["digraph network {", _STYLE, _SIDEWAYS if scene.is_sideways else _DOWNWARD]
    lines.append(f"  label={_label([*heading, _text(' ', 6)], 'left')}")
    lines += _Writer(subject, scene, "n").lines()
    above = None
    for number, (part, inset) in enumerate(insets_of(scene).items() if with_insets else ()):
        writer = _Writer(subject, inset, f"inset{number}_", is_inset=True)
        title = _text(part.kind, 11, _INK, bold=True) + _text(f"  as in {part.path}", 9.5)
        lines += [f"  subgraph cluster_inset{number} {{", f"    label={_label([title])}"]
        lines += ['    style="rounded,dashed"; color="#b9c1cf"; margin=12']
        lines += [f"  {line}" for line in writer.lines()] + ["  }"]
        if above:  # Stacks the insets in one line.
            lines.append(f"  {above} -> {writer.name(inset.inputs[0])} [style=invis, weight=50]")
        above = writer.name(inset.outputs[-1])
    return "\n".join([*lines, "}", ""])


class _Writer:
    """Writes one scene. Its DOT names are numbered, so a spec's words appear only in labels."""

    def __init__(self, subject: Subject, scene: Scene, prefix: str, is_inset: bool = False) -> None:
        self._subject = subject
        self._scene = scene
        self._prefix = prefix
        self._is_inset = is_inset
        self._numbers: dict[End, int] = {}
        self._tracks = _tracks(scene)

    def name(self, end: End) -> str:
        return f"{self._prefix}{self._numbers.setdefault(end, len(self._numbers))}"

    def lines(self) -> Iterator[str]:
        scene = self._scene
        yield from map(self._terminal, scene.inputs)
        yield from self._contents(scene.contents, 1)
        yield from map(self._terminal, scene.outputs)
        labelled: set[Node] = set()
        for arrow in sorted(scene.arrows, key=lambda arrow: not self._is_straight(arrow)):
            style = ", ".join(self._arrow_style(arrow, arrow.value not in labelled))
            labelled.add(arrow.value)
            yield f"  {self.name(arrow.tail)} -> {self.name(arrow.head)} [{style}]"

    def _arrow_style(self, arrow: Arrow, is_first: bool) -> Iterator[str]:
        """A value's shape stands on its first arrow, and again on a long skip.

        Sideways, a label would lengthen its arrow, so the shape stands in the box instead.
        """
        tail, head, value = arrow
        length = self._scene.length(arrow)
        yield f"weight={20 if self._is_straight(arrow) else 2 if length == 1 else 1}"
        if count := self._scene.bundles.get((tail, head)):
            yield f'label="  {count:,} values ", penwidth=2.5'
        elif (is_first and not self._scene.is_sideways) or (
            length > _LONG_ARROW and isinstance(tail, Part)
        ):
            yield f'label="  {value.type} "'
        if self._is_inset and isinstance(tail, Node):
            yield f"minlen={length}"
        if isinstance(head, Fork):
            yield "arrowhead=none"
        if isinstance(head, Part) and head.holds(self._subject.faulty):
            yield f'color="{COLOURS["fault"]}", fontcolor="{COLOURS["fault"]}"'

    def _is_straight(self, arrow: Arrow) -> bool:
        on_one_track = self._tracks[arrow.tail] == self._tracks[arrow.head]
        return on_one_track and self._scene.length(arrow) == 1

    def _contents(self, contents: Sequence[Frame | Part | Fork], level: int) -> Iterator[str]:
        margin = "  " * level
        for each in contents:
            if isinstance(each, Part):
                yield margin + self._box(each)
                continue
            if isinstance(each, Fork):
                yield margin + self._point(each)
                continue
            part = each.part
            title = [_text(part.label, 10, _INK, bold=True), _text(part.kind, 9) + _count(part)]
            fill = _tint(COLOURS["block"], 0.05 if level % 2 else 0)
            yield f"{margin}subgraph cluster_{self.name(part)} {{"
            yield f"{margin}  label={_label(title, 'left')}"
            yield f'{margin}  style="rounded,filled"; fillcolor="{fill}"; color="#cdd3e4"; margin=8'
            yield from self._contents(each.inside, level + 1)
            yield margin + "}"

    def _box(self, part: Part) -> str:
        title, facts, family = caption(part, self._subject)
        width = _NARROW_BOX if self._scene.is_sideways else _WIDE_BOX
        lines = _joined(facts, width)
        colour = COLOURS[family]
        ink = colour if family == "fault" else _INK
        texts = [
            _text(line, 11, ink, bold=True) for line in wrap(title, width, break_long_words=False)
        ]
        texts[-1] += _count(part)
        texts += [_text(line, 9) for line in lines]
        if family == "fault" and self._subject.culprit:
            message = re.sub("`([^`]*)`", r"“\1”", self._subject.culprit.diagnostic.message)
            texts += [_text(x, 9) for x in wrap(message, _WIDE_BOX, max_lines=8, placeholder=" …")]
        elif self._scene.is_sideways:
            texts.append(_text(str(part.nodes[-1].type), 9, _INK))
        style = f'color="{colour}", fillcolor="{_tint(colour, 0.13)}"'
        style += ", penwidth=2" if family == "fault" else ""
        style += ", width=0.7" if family == "merge" else ""
        return self._node(part, f"label={_label(texts)}, {style}")

    def _terminal(self, end: Node | Output) -> str:
        if self._is_inset:
            return "  " + self._point(end)
        texts = [_text(end.name, 11, "#ffffff", bold=True)]
        if isinstance(end, Output) and mode_label(end):
            texts.append(_text(f"in {mode_label(end)}", 9, "#ffffff"))
        elif isinstance(end, Node) and self._scene.is_sideways:
            texts.append(_text(str(end.type), 9, "#ffffff"))
        return "  " + self._node(
            end, f'label={_label(texts)}, width=0.7, height=0.3, color="#3b465a"'
        )

    def _point(self, end: End) -> str:
        return self._node(end, f'shape=point, width=0.06, height=0.06, color="{_LINE}"')

    def _node(self, end: End, style: str) -> str:
        return f"{self.name(end)} [{style}, group={self._prefix}{self._tracks[end]}]"


def _tracks(scene: Scene) -> dict[End, int]:
    """Numbers the straight lines on which boxes stand: each follows the longest way on."""
    heads: dict[End, list[End]] = {end: [] for end in scene.rows}
    ahead = dict.fromkeys(scene.rows, 0)
    for tail, head, _ in reversed(scene.arrows):
        heads[tail].insert(0, head)
        ahead[tail] = max(ahead[tail], ahead[head] + 1)
    tracks: dict[End, int] = {}
    for number, start in enumerate(sorted(ahead, key=lambda end: -ahead[end])):
        end: End | None = start
        while end is not None and end not in tracks:
            tracks[end] = number
            free = (head for head in heads[end] if head not in tracks)
            end = max(free, key=ahead.__getitem__, default=None)
    return tracks


def _joined(facts: Sequence[str], width: int) -> list[str]:
    """The facts in lines of about `width` characters, none of them broken."""
    lines: list[str] = []
    for fact in facts:
        if lines and len(longer := f"{lines[-1]} · {fact}") <= width:
            lines[-1] = longer
        else:
            lines.append(fact)
    return lines


def _count(part: Part) -> str:
    return _text(f"  {times(part)}", 11, _ORANGE, bold=True) if part.copies else ""


def _label(texts: Sequence[str], align: str = "center") -> str:
    rows = "".join(f'<tr><td align="{align}">{text}</td></tr>' for text in texts)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _text(text: str, size: float, colour: str = _FAINT, bold: bool = False) -> str:
    # Graphviz replaces escapes such as \\N even in HTML labels.
    safe = escape(printable(text), quote=False).replace("\\", "\\\\") or " "
    return f'<font point-size="{size}" color="{colour}">{f"<b>{safe}</b>" if bold else safe}</font>'


def _tint(colour: str, strength: float) -> str:
    """The colour thinned with white."""
    channels = (round(255 - (255 - each) * strength) for each in bytes.fromhex(colour[1:]))
    return f"#{bytes(channels).hex()}"
