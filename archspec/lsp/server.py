"""The language server's protocol: each of the editor's messages, and who answers it."""

import asyncio
import sys
from collections import deque
from functools import cached_property
from time import perf_counter

from lsprotocol import types
from pygls.exceptions import PyglsError
from pygls.lsp.server import LanguageServer

from archspec.lsp.completion import completions
from archspec.lsp.diagnostics import Marker
from archspec.lsp.hints import shape_hints
from archspec.lsp.hover import hover_at
from archspec.lsp.positions import Positions
from archspec.lsp.workspace import Workspace
from archspec.version import __version__

_QUICK_FIX, _FIX_ALL = types.CodeActionKind.QuickFix, types.CodeActionKind.SourceFixAll
_PAUSE = 0.2
"""A check waits for more typing for this share of the time that checks have lately taken."""


class Server(LanguageServer):
    """One editor's session."""

    def __init__(self) -> None:
        # Asked to apply ranges, pygls would alter them to fit its own idea of lines.
        super().__init__("archspec", __version__, types.TextDocumentSyncKind.Full)
        self.files = Workspace()
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._changed: set[str] = set()
        self._pending: asyncio.TimerHandle | None = None
        self._check_seconds = deque([0.0], maxlen=3)

    @cached_property
    def positions(self) -> Positions:
        return Positions(self.workspace.position_codec)

    @cached_property
    def marker(self) -> Marker:
        return Marker(self.files, self.positions)

    def check_soon(self, uri: str | None = None) -> None:
        """`uri` is the file that has changed. Keys typed during a slow check get one more check."""
        self._changed |= {uri} if uri else set()
        if self._pending:
            self._pending.cancel()
        self._pending = asyncio.get_running_loop().call_later(
            _PAUSE * min(self._check_seconds), self._check
        )

    def _check(self) -> None:
        start = perf_counter()
        try:
            marks = self.marker.marks()
        except Exception as error:  # Such as an installed operator that fails to load.
            self.report_server_error(error, PyglsError)
            marks = self.marker.marks()
        changed, self._changed = self._changed, set()
        for uri in marks | self._published:
            if uri in changed or marks.get(uri) != self._published.get(uri):
                document = self.workspace.text_documents.get(uri)
                self.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(
                        uri, marks.get(uri, []), document.version if document else None
                    )
                )
        self._published = marks
        self._check_seconds.append(perf_counter() - start)
        # An editor asks for the hints of the file being edited, but not for those of the others.
        abilities = self.client_capabilities.workspace
        can_refresh = abilities and abilities.inlay_hint and abilities.inlay_hint.refresh_support
        if can_refresh and marks.keys() - changed:
            self.workspace_inlay_hint_refresh(None)


server = Server()


def serve() -> None:
    """Answer on standard input and output until the editor leaves."""
    # Whatever an installed operator prints must not end up among the messages.
    messages, sys.stdout = sys.stdout.buffer, sys.stderr
    server.start_io(stdout=messages)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    server.files.put(params.text_document.uri, params.text_document.text)
    server.check_soon(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _edited(params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    for change in params.content_changes:
        text = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):  # Some send these anyway.
            source, start, end = server.positions.span(server.files.sources[uri], change.range)
            text = source.text[:start] + text + source.text[end:]
        server.files.put(uri, text)
    server.check_soon(uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    server.files.close(params.text_document.uri)
    server.check_soon()


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _disk_changed(
    params: types.DidSaveTextDocumentParams | types.DidChangeWatchedFilesParams,
) -> None:
    server.files.outdate_all()
    server.check_soon()


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    if not (file := server.files.drafted(params.text_document.uri)):
        return []
    hints = [
        types.InlayHint(
            server.positions.position(file.source, offset),
            label,
            types.InlayHintKind.Type,
            padding_left=True,
        )
        for offset, label in shape_hints(file)
    ]
    first, last = params.range.start.line, params.range.end.line
    return [hint for hint in hints if first <= hint.position.line <= last]


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([_QUICK_FIX, _FIX_ALL]))
def _fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
    """Fixing all is offered only to an editor that asks for it, as by a command or on saving."""
    if {"source", _FIX_ALL} & set(params.context.only or ()):
        return server.marker.fix_all(params.text_document.uri)
    return server.marker.quick_fixes(params.text_document.uri, params.range)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    file = server.files.drafted(params.text_document.uri)
    text = file and hover_at(file, server.positions.offset(file.source, params.position))
    return types.Hover(_markdown(text)) if text else None


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> types.Location | None:
    if not (file := server.files.drafted(params.text_document.uri)):
        return None
    offset = server.positions.offset(file.source, params.position)
    if not (link := file.draft.index.definition(file.source, offset)):
        return None
    return types.Location(
        server.files.uri_of(link.target.source), server.positions.range(link.target)
    )


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(["$", ".", "{", "["]))
def _complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    if not (analysis := server.files.analysis(params.text_document.uri)):
        return []
    draft = analysis.draft
    word, offered = completions(draft, server.positions.offset(draft.source, params.position))
    replaced = server.positions.range(word)
    return [
        types.CompletionItem(
            each.word,
            kind=each.icon,
            detail=each.detail or None,
            documentation=_markdown(each.docs) if each.docs else None,
            sort_text=f"{rank:05}",
            text_edit=types.TextEdit(replaced, each.word + ": " * each.is_key),
        )
        for rank, each in enumerate(offered)
    ]


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)
