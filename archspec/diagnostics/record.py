"""One report about a spec, with the edits that would cure it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from archspec.diagnostics.codes import Code
from archspec.diagnostics.source import Span

Severity = Literal["error", "warning", "note"]
"""Only an error fails a check. A warning is nearly always a mistake, and a note may be meant."""


class Edit(NamedTuple):
    """Replace characters `start` to `end` of the decoded file."""

    start: int
    end: int
    text: str


Basis = Literal["spelling", "translation", "convention", "guess"]
"""Why a fix may be what was meant. A `spelling` mends a slip of the hand, and a `translation` puts
another framework's words into ours. A `convention` is what those frameworks do without being asked.
"""


class Fix(NamedTuple):
    """Edits that cure a mistake. A `fallback` is offered only if the fix before it doesn't work."""

    title: str
    edits: tuple[Edit, ...]
    basis: Basis = "guess"
    fallback: bool = False

    @property
    def safe(self) -> bool:
        """Whether what was written has only this meaning."""
        return self.basis in ("spelling", "translation")

    def as_guess(self) -> "Fix":
        return self._replace(basis="guess")

    def apply(self, text: str) -> str:
        for edit in sorted(self.edits, reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        return text

    def forward(self, offset: int) -> int:
        """Where a character stands after the fix; one that is replaced goes to the edit's start."""
        shift = 0
        for edit in sorted(self.edits):
            if offset < edit.end:
                return min(offset, edit.start) + shift
            shift += len(edit.text) - (edit.end - edit.start)
        return offset + shift

    def inverse(self, text: str) -> "Fix":
        """The fix that turns the result back into `text`."""
        edits, shift = [], 0
        for start, end, new in sorted(self.edits):
            edits.append(Edit(start + shift, start + shift + len(new), text[start:end]))
            shift += len(new) - (end - start)
        return Fix(self.title, tuple(edits))


class Note(NamedTuple):
    """Another place that bears on a report, such as a call that led to it."""

    text: str
    span: Span


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a note, at a place in a spec. `layer` is that layer's path."""

    code: Code
    message: str
    span: Span
    layer: str | None = None
    severity: Severity = "error"
    fixes: tuple[Fix, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def file(self) -> str:
        return self.span.source.name

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    def to_json(self) -> dict[str, object]:
        return {
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "file": self.file,
            "line": self.line,
            "column": self.column,
            "layer": self.layer,
            "fixes": [
                {
                    "title": fix.title,
                    "safe": fix.safe,
                    "edits": [edit._asdict() for edit in fix.edits],
                }
                for fix in self.fixes
            ],
            "notes": [
                {
                    "message": text,
                    "file": span.source.name,
                    "line": span.line,
                    "column": span.column,
                }
                for text, span in self.notes
            ],
        }


def errors_of(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
