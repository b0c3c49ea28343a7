"""The compiler's errors and warnings as the editor marks them, and their fixes as quick fixes."""

from collections.abc import Iterator
from pathlib import PurePath

from lsprotocol import types

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Span
from archspec.frontend.draft import Draft
from archspec.lsp.positions import Positions, line_around
from archspec.lsp.workspace import Workspace

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


class Marker:
    """Places diagnostics. One in a used file is marked there, and in the spec that led to it."""

    def __init__(self, workspace: Workspace, positions: Positions) -> None:
        self._workspace = workspace
        self._positions = positions

    def marks(self) -> dict[str, list[types.Diagnostic]]:
        """Everything that is wrong with the open specs, by URI."""
        marks: dict[str, list[types.Diagnostic]] = {}
        for own, analysis in self._workspace.analyses():
            marks.setdefault(own, [])
            for diagnostic in analysis.draft.diagnostics:
                for uri, mark in self._marks(diagnostic, own, analysis.draft):
                    if mark not in marks.setdefault(uri, []):
                        marks[uri].append(mark)
        return marks

    def quick_fixes(self, uri: str, range: types.Range) -> list[types.CodeAction]:
        """The fixes for what is marked on the lines of `range`."""
        actions: list[types.CodeAction] = []
        for own, analysis in self._workspace.analyses():
            for diagnostic in analysis.fixable:
                for marked, mark in self._marks(diagnostic, own, analysis.draft):
                    lines = mark.range.start.line, mark.range.end.line
                    if (
                        marked == uri
                        and lines[0] <= range.end.line
                        and range.start.line <= lines[1]
                    ):
                        actions += [x for x in self._actions(diagnostic, mark) if x not in actions]
        return actions

    def _actions(
        self, diagnostic: Diagnostic, mark: types.Diagnostic
    ) -> Iterator[types.CodeAction]:
        source = diagnostic.span.source
        for fix in diagnostic.fixes:
            edits = [
                types.TextEdit(self._positions.range(Span(source, start, end)), text)
                for start, end, text in fix.edits
            ]
            yield types.CodeAction(
                fix.title,
                types.CodeActionKind.QuickFix,
                diagnostics=[mark],
                is_preferred=fix.safe,
                edit=types.WorkspaceEdit({self._workspace.uri_of(source): edits}),
            )

    def _marks(
        self, diagnostic: Diagnostic, own: str, draft: Draft
    ) -> Iterator[tuple[str, types.Diagnostic]]:
        span, notes = diagnostic.span, diagnostic.notes
        if span.source is draft.source:
            yield own, self._mark(diagnostic, span, diagnostic.message)
            return
        if not span.source.is_bundled:
            uri = self._workspace.uri_of(span.source)
            yield uri, self._mark(diagnostic, span, diagnostic.message)
        use = draft.document.body.get("use") if draft.document else None
        calls = (note.span for note in reversed(notes) if note.span.source is draft.source)
        entrance = next(calls, use.span if use else Span(draft.source, 0, 0))
        message = f"{PurePath(span.source.name).name}:{span.line}: {diagnostic.message}"
        yield own, self._mark(diagnostic, entrance, message)

    def _mark(self, diagnostic: Diagnostic, span: Span, message: str) -> types.Diagnostic:
        origin = [("the mistake", diagnostic.span)] if span != diagnostic.span else []
        related = [
            types.DiagnosticRelatedInformation(
                types.Location(self._workspace.uri_of(at.source), self._range(at)), text
            )
            for text, at in [*origin, *diagnostic.notes]
        ]
        return types.Diagnostic(
            self._range(span),
            message,
            _SEVERITIES[diagnostic.severity],
            diagnostic.code,
            source="archspec",
            related_information=related or None,
        )

    def _range(self, span: Span) -> types.Range:
        """As in `check`, only the first line is underlined."""
        line = line_around(span.source, span.start)
        return self._positions.range(span._replace(end=max(min(span.end, line.end), span.start)))
