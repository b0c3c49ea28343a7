"""The language server's protocol: each of the editor's messages, and who answers it."""

import asyncio
import sys
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from time import perf_counter

from lsprotocol import types
from pygls.exceptions import PyglsError
from pygls.lsp.server import LanguageServer

from archspec.lsp.completion import completions
from archspec.lsp.diagnostics import Marker
from archspec.lsp.hints import shape_hints
from archspec.lsp.hover import hover_at
from archspec.lsp.lifecycle import Lifecycle
from archspec.lsp.markup import content
from archspec.lsp.positions import Positions
from archspec.lsp.watching import Watcher
from archspec.lsp.workspace import Workspace
from archspec.version import __version__

_QUICK_FIX, _FIX_ALL = types.CodeActionKind.QuickFix, types.CodeActionKind.SourceFixAll
_PAUSE = 0.2
"""A check waits for more typing for this share of the time that checks have lately taken."""


class Server(LanguageServer):
    """One editor's session."""

    def __init__(self) -> None:
        # Asked to apply ranges, pygls would alter them to fit its own idea of lines.
        super().__init__(
            "archspec", __version__, types.TextDocumentSyncKind.Full, protocol_cls=Lifecycle
        )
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

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self)

    @property
    def is_shut_down(self) -> bool:
        return isinstance(self.protocol, Lifecycle) and self.protocol.is_shut_down

    @property
    def text_abilities(self) -> types.TextDocumentClientCapabilities:
        return self.client_capabilities.text_document or types.TextDocumentClientCapabilities()

    def check_soon(self, uri: str | None = None) -> None:
        """`uri` is the file that has changed. Keys typed during a slow check get one more check."""
        self._changed |= {uri} if uri else set()
        if self._pending:
            self._pending.cancel()
        self._pending = asyncio.get_running_loop().call_later(
            _PAUSE * min(self._check_seconds), self._check
        )

    def _check(self) -> None:
        if self.is_shut_down:
            return
        start = perf_counter()
        try:
            marks = self.marker.marks()
        except Exception as error:  # Such as an installed operator that fails to load.
            self.report_server_error(error, PyglsError)
            marks = self.marker.marks()
        changed, self._changed = self._changed, set()
        for uri in marks | self._published:
            if uri in changed or marks.get(uri) != self._published.get(uri):
                version = self.files.versions.get(uri)
                self.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(uri, marks.get(uri, []), version)
                )
        self._published = marks
        self.watcher.watch(self.files.used_paths())
        self._check_seconds.append(perf_counter() - start)
        # An editor asks for the hints of the file being edited, but not for those of the others.
        abilities = self.client_capabilities.workspace
        can_refresh = abilities and abilities.inlay_hint and abilities.inlay_hint.refresh_support
        if can_refresh and marks.keys() - changed:
            self.workspace_inlay_hint_refresh(None)


server = Server()


def serve() -> int:
    """Answer on standard input and output until the editor leaves, and give the exit code."""
    # Whatever an installed operator prints must not end up among the messages.
    messages, sys.stdout = sys.stdout.buffer, sys.stderr
    server.start_io(stdout=messages)
    return 0 if server.is_shut_down else 1


@server.feature(types.INITIALIZED)
def _initialized(params: types.InitializedParams) -> None:
    server.watcher.watch_workspace()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    server.files.put(
        params.text_document.uri, params.text_document.text, params.text_document.version
    )
    server.check_soon(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _edited(params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    for change in params.content_changes:
        text = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):  # Some send these anyway.
            source, start, end = server.positions.span(server.files.sources[uri], change.range)
            text = source.text[:start] + text + source.text[end:]
        server.files.put(uri, text, params.text_document.version)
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
    uri, only = params.text_document.uri, params.context.only
    actions = []
    if not only or _includes(only, _QUICK_FIX):
        actions += server.marker.quick_fixes(uri, params.range)
    if only and _includes(only, _FIX_ALL):
        actions += server.marker.fix_all(uri)
    return actions


def _includes(asked: Sequence[str], kind: types.CodeActionKind) -> bool:
    """Kinds form a tree: `source` includes `source.fixAll`, and the empty kind includes all."""
    return any(not each or (kind.value + ".").startswith(each + ".") for each in asked)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    file = server.files.drafted(params.text_document.uri)
    text = file and hover_at(file, server.positions.offset(file.source, params.position))
    # Before editors stated their formats, a hover was Markdown and a completion's docs plain text.
    support = server.text_abilities.hover
    formats = (support.content_format if support else None) or [types.MarkupKind.Markdown]
    return types.Hover(content(text, formats)) if text else None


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
    support = server.text_abilities.completion
    item_support = support.completion_item if support else None
    formats = item_support.documentation_format if item_support else None
    replaced = server.positions.range(word)
    return [
        types.CompletionItem(
            each.word,
            kind=each.icon,
            detail=each.detail or None,
            documentation=content(each.docs, formats) if each.docs else None,
            sort_text=f"{rank:05}",
            text_edit=types.TextEdit(replaced, f"{each.word}: " if each.is_key else each.word),
        )
        for rank, each in enumerate(offered)
    ]
