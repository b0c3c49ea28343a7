"""The files that are open in the editor, and the compiler's draft of each spec among them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pygls.uris import from_fs_path, to_fs_path

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.document import looks_like_spec
from archspec.frontend.repair.autofix import safe_fixes, safely_fixed
from archspec.frontend.repair.fixes import with_fixes
from archspec.lsp.positions import line_around

_OPTIONS = Options(accept_blocks=True)
_MOST_CUTS = 4


class Analysis:
    """One spec's draft, and what is worked out from it only when the editor asks."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.files = {_real(path) for path in draft.paths}

    @cached_property
    def fixable(self) -> list[Diagnostic]:
        """The diagnostics with the fixes that work.

        A safe fix that uncovers the next mistake is kept too, since the editor then shows that.
        """
        if self.draft.graph:
            return with_fixes(self.draft)
        safe = {(error.code, error.span): (fix,) for error, fix in safe_fixes(self.draft)}
        return [
            replace(each, fixes=each.fixes or safe.get((each.code, each.span), ()))
            for each in with_fixes(self.draft)
        ]

    @cached_property
    def fixed_text(self) -> str:
        """The spec's own file as `check --fix` would leave it."""
        return safely_fixed(self.draft)[0].source.text

    @cached_property
    def readable(self) -> Draft:
        """The draft; or while the YAML is broken, that of the lines before the break."""
        draft = self.draft
        for _ in range(_MOST_CUTS):
            if draft.document or not draft.source.text:
                break
            broken = min(draft.diagnostics[-1].span.start, len(draft.source.text) - 1)
            draft = redrafted(draft, draft.source.text[: line_around(draft.source, broken).start])
        return draft


class DraftedFile(NamedTuple):
    """An open file as some draft read it: its own, or that of a spec that uses it."""

    draft: Draft
    source: Source


class Workspace:
    """The text of each open file, saved or not, by its URI."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.versions: dict[str, int] = {}
        self._paths: dict[str, Path] = {}
        self._analyses: dict[str, Analysis | None] = {}

    def put(self, uri: str, text: str, version: int) -> None:
        self.versions[uri] = version
        name = to_fs_path(uri) if uri.startswith("file:") else None
        if name:
            self._paths[uri] = _real(Path(name))
        self.sources[uri] = Source(name or uri, text, Path(name) if name else None)
        self._outdate(uri)

    def close(self, uri: str) -> None:
        self._outdate(uri)
        self.sources.pop(uri, None)
        self.versions.pop(uri, None)
        self._paths.pop(uri, None)

    def outdate_all(self) -> None:
        """After a change on the disk."""
        self._analyses.clear()

    def analysis(self, uri: str) -> Analysis | None:
        """None for a file that isn't open, or isn't a spec."""
        if uri in self.sources and uri not in self._analyses:
            source = self.sources[uri]
            edited = {path: self.sources[each].text for each, path in self._paths.items()}
            self._analyses[uri] = None  # If the compiler fails on one spec, the others go on.
            if looks_like_spec(source.text):
                self._analyses[uri] = Analysis(Draft(source, _OPTIONS, edited))
        return self._analyses.get(uri)

    def analyses(self) -> Iterator[tuple[str, Analysis]]:
        return ((uri, found) for uri in self.sources if (found := self.analysis(uri)))

    def used_paths(self) -> set[Path]:
        """The files that the open specs use, missing ones included."""
        return {_real(path) for _, each in self.analyses() for path in each.draft.library.paths}

    def drafted(self, uri: str) -> DraftedFile | None:
        """A file of blocks alone has no shapes, so it is seen through an open spec that uses it."""
        own = self.analysis(uri)
        file = DraftedFile(own.readable, own.readable.source) if own else None
        if file and file.draft.document and file.draft.document.layers:
            return file
        users = (each.draft for user, each in self.analyses() if user != uri)
        readings = (DraftedFile(draft, source) for draft in users for source in draft.sources)
        return next((each for each in readings if self.uri_of(each.source) == uri), file)

    def uri_of(self, source: Source) -> str:
        """For an open file, the URI by which the editor knows it."""
        if source.path is None:
            return source.name
        real = _real(source.path)
        known = (uri for uri, path in self._paths.items() if path == real)
        return next(known, None) or from_fs_path(str(real)) or source.name

    def _outdate(self, uri: str) -> None:
        path = self._paths.get(uri)
        for user, analysis in list(self._analyses.items()):
            if user == uri or (analysis and path in analysis.files):
                del self._analyses[user]


def redrafted(draft: Draft, text: str) -> Draft:
    """The draft of the same spec with other text."""
    return Draft(draft.source.with_text(text), draft.options, draft.edited)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
