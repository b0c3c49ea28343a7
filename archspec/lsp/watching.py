"""Asking the editor to report changes on the disk to the files that specs use."""

import re
from collections.abc import Collection
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

_YAML_FILES = "**/*.{yaml,yml}"


class Watcher:
    """Registers watchers with an editor that takes them, and does nothing for any other."""

    def __init__(self, server: LanguageServer) -> None:
        workspace = server.client_capabilities.workspace
        support = workspace.did_change_watched_files if workspace else None
        self._server = server
        self._can_register = bool(support and support.dynamic_registration)
        self._takes_folders = bool(support and support.relative_pattern_support)
        self._watched: set[Path] = set()

    def watch_workspace(self) -> None:
        self._register("workspace", [_YAML_FILES])

    def watch(self, used: Collection[Path]) -> None:
        """Watch these files too, which may lie outside the workspace or not exist yet."""
        if new := sorted(set(used) - self._watched):
            self._watched.update(new)
            self._register(f"used-{len(self._watched)}", [self._pattern(path) for path in new])

    def _pattern(self, path: Path) -> types.GlobPattern:
        if self._takes_folders:
            return types.RelativePattern(path.parent.as_uri(), _escaped(path.name))
        return _escaped(path.as_posix())

    def _register(self, name: str, patterns: list[types.GlobPattern]) -> None:
        if not self._can_register:
            return
        watchers = [types.FileSystemWatcher(pattern) for pattern in patterns]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registration = types.Registration(name, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        self._server.client_register_capability(types.RegistrationParams([registration]))


def _escaped(name: str) -> str:
    """A pattern for a name. The protocol's globs have no escapes, so `?` stands for each sign."""
    return re.sub(r"[*\[\]{}]", "?", name)
