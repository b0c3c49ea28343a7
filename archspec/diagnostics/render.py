"""Diagnostics as text for people."""

import textwrap
from collections.abc import Callable
from unicodedata import combining, east_asian_width

from archspec.diagnostics.record import Diagnostic, Fix
from archspec.diagnostics.source import Source, Span

Paint = Callable[[str, str], str]
"""Gives text a role: `error`, `warning`, `note`, `strong`, `faint` or `good`."""

_EXCERPT = 110
_SHOWN_NOTES = 8


def plain(text: str, role: str) -> str:
    return text


def render(diagnostic: Diagnostic, paint: Paint = plain, width: int | None = None) -> str:
    """A diagnostic as the terminal shows it: its message, its line, its notes and its fixes."""
    span, role = diagnostic.span, diagnostic.severity
    label = f"{role}[{diagnostic.code}]"
    headline = f"{label}: {printable(diagnostic.message)}"
    if width:
        headline = textwrap.fill(
            headline, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    gutter = " " * len(str(span.line))
    lines = [
        paint(label, role) + paint(headline[len(label) :], "strong"),
        f"{gutter}{paint('-->', 'faint')} {_place(span)}",
    ]
    if span.source.text:
        excerpt, indent, length = _excerpt(span)
        bar = paint(f"{gutter} |", "faint")
        lines += [bar, f"{paint(f'{span.line} |', 'faint')} {excerpt}"]
        lines.append(f"{bar} {' ' * indent}{paint('^' * length, role)}")
    notes = [f"{printable(text)} ({_place(at)})" for text, at in diagnostic.notes]
    if len(notes) > _SHOWN_NOTES:
        notes[_SHOWN_NOTES - 2 : -1] = [f"and {len(notes) - _SHOWN_NOTES + 1} more"]
    lines += [f"{gutter} {paint('=', 'faint')} {note}" for note in notes]
    for fix in diagnostic.fixes:
        lines.append(f"{paint('fix', 'good')}: {printable(fix.title)}")
        changed = preview(fix, span.source)
        lines += [paint(f"{n:>{len(gutter)}} | {text}", "faint") for n, text in changed]
    return "\n".join(lines)


def unchecked_note(first: Span) -> str:
    """What is said of the first layer whose input an error leaves in doubt."""
    place = f"{printable(first.source.name)}:{first.line}"
    return f"from {place} on, shapes are unchecked where they follow from an error"


def printable(text: str) -> str:
    """Control characters in a spec must not reach the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


def _place(span: Span) -> str:
    name = printable(span.source.name)
    return f"{name}:{span.line}:{span.column}" if span.source.text else name


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The span's first line, cut to fit, with where its underline starts and how long it is."""
    line, start = span.source.lines[span.line - 1].rstrip(), span.column - 1
    if start > _EXCERPT - 30:
        line, start = "..." + line[start - 30 :], 33
    if len(line) > _EXCERPT:
        line = line[:_EXCERPT] + "..."
    line = printable(line)
    marked = line[start : start + span.end - span.start]
    return line, _columns(line[:start]), max(_columns(marked), 1)


def _columns(text: str) -> int:
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def preview(fix: Fix, source: Source) -> list[tuple[int, str]]:
    """The first lines that the fix changes, as they would read, each with its number."""
    edit = min(fix.edits)
    fixed = Source(source.name, fix.apply(source.text))
    first = fixed.locate(edit.start + len(edit.text) - len(edit.text.lstrip()))[0]
    last = fixed.locate(edit.start + len(edit.text.rstrip()))[0]
    lines = [(n, fixed.lines[n - 1].rstrip()) for n in range(first, max(last, first) + 1)]
    return [(n, printable(text)) for n, text in lines[:3] if len(text) <= _EXCERPT]
