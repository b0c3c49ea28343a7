"""The compiler's errors and warnings as the editor marks them, and their fixes as quick fixes."""

from collections.abc import Callable, Iterator
from pathlib import PurePath

from lsprotocol import types

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Span
from archspec.frontend.draft import Draft
from archspec.lsp.positions import Positions, line_around
from archspec.lsp.workspace import Analysis, Workspace

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class Marker:
    """Places diagnostics. One in a used file is marked there, and in the spec that led to it."""

    def __init__(self, workspace: Workspace, positions: Positions) -> None:
        self._workspace = workspace
        self._positions = positions

    def marks(self) -> dict[str, list[types.Diagnostic]]:
        """Everything that is wrong with the open specs, by URI."""
        marks: dict[str, list[types.Diagnostic]] = {
            uri: [] for uri, _ in self._workspace.analyses()
        }
        for uri, _, mark in self._placed(lambda analysis: analysis.draft.diagnostics):
            marks.setdefault(uri, []).append(mark)
        return marks

    def quick_fixes(self, uri: str, range: types.Range) -> list[types.CodeAction]:
        """The fixes for what is marked on the lines of `range`."""

        def is_asked(mark: types.Diagnostic) -> bool:
            return range.start.line <= mark.range.start.line <= range.end.line

        # Editors ask at every move of the cursor, and trying fixes takes a check for each.
        if not any(map(is_asked, self.marks().get(uri, ()))):
            return []
        return [
            action
            for marked, diagnostic, mark in self._placed(lambda analysis: analysis.fixable)
            if marked == uri and is_asked(mark)
            for action in self._actions(diagnostic, mark)
        ]

    def fix_all(self, uri: str) -> list[types.CodeAction]:
        analysis = self._workspace.analysis(uri)
        if analysis is None or analysis.fixed_text == (source := analysis.draft.source).text:
            return []
        whole = self._positions.range(Span(source, 0, len(source.text)))
        edit = types.WorkspaceEdit({uri: [types.TextEdit(whole, analysis.fixed_text)]})
        kind = types.CodeActionKind.SourceFixAll
        return [types.CodeAction("apply all safe fixes", kind, edit=edit)]

    def _placed(
        self, diagnostics_of: Callable[[Analysis], list[Diagnostic]]
    ) -> Iterator[tuple[str, Diagnostic, types.Diagnostic]]:
        """A mistake in a file that several specs use is marked for the first of them only."""
        finders: dict[object, str] = {}
        for own, analysis in self._workspace.analyses():
            for diagnostic in diagnostics_of(analysis):
                for uri, mark in self._marks(diagnostic, own, analysis.draft):
                    if finders.setdefault((uri, str(mark.range), mark.code), own) == own:
                        yield uri, diagnostic, mark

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
