"""Applying the fixes that have only one meaning, round after round, until none is left.

A spec that proves to be in Keras's or PyTorch's words also gets their conventions, such as rounding
down, since those are part of what its words mean.
"""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from archspec.diagnostics.record import Basis, Diagnostic, Edit, Fix, errors_of
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft
from archspec.frontend.repair.translation import is_foreign, with_translations

_MOST_ROUNDS = 200
_YAML_CODES = ("yaml-syntax", "bad-expression")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Applied(NamedTuple):
    """A fix that was made, and the error that it was made for."""

    diagnostic: Diagnostic
    fix: Fix


def safely_fixed(draft: Draft) -> tuple[Draft, list[Applied]]:
    """The draft after all its safe fixes. No file is written."""
    applied: list[Applied] = []
    seen = {_texts(draft)}
    has_conventions = False
    for _ in range(_MOST_ROUNDS):
        has_conventions = has_conventions or is_foreign(draft)
        found = safe_fixes(draft)
        if has_conventions and not found:
            found = _fixes(draft, "convention")
        # The YAML comes first, since other fixes go by places in it.
        of_yaml = [each for each in found if each.diagnostic.code in _YAML_CODES]
        chosen = list(_apart(of_yaml or found))
        edits: dict[Source, list[Edit]] = {}
        for diagnostic, fix in chosen:
            edits.setdefault(diagnostic.span.source, []).extend(fix.edits)
        if not edits:
            break
        after = draft.after_edits(
            {s: Fix("", tuple(each)).apply(s.text) for s, each in edits.items()}
        )
        if _texts(after) in seen or (after.document is None and draft.document is not None):
            break
        seen.add(_texts(after))
        draft = after
        applied += chosen
    return draft, applied


def safe_fixes(draft: Draft) -> list[Applied]:
    """For each error that has one, the fix that has only one meaning."""
    return _fixes(draft, "spelling", "translation")


def _fixes(draft: Draft, *bases: Basis) -> list[Applied]:
    """For each error in a file that can be edited, its first fix on one of these bases."""
    return [
        Applied(error, fix)
        for error in errors_of(with_translations(draft, draft.diagnostics))
        if draft.can_edit(error.span.source)
        for fix in [fix for fix in error.fixes if fix.basis in bases and fix.edits][:1]
    ]


def _apart(found: Iterable[Applied]) -> Iterator[Applied]:
    """Those that touch no text that an earlier one touches. The others wait for the next round."""
    taken: list[tuple[Source, Edit]] = []
    for each in found:
        edits = [(each.diagnostic.span.source, edit) for edit in each.fix.edits]
        if not any(
            s is t and a.start <= b.end and b.start <= a.end for s, a in edits for t, b in taken
        ):
            taken += edits
            yield each


def _texts(draft: Draft) -> tuple[str, ...]:
    return draft.source.text, *draft.edited.values()


def changed_files(before: Draft, after: Draft) -> dict[Path, bytes]:
    """The new content of each file that differs, in the encoding that the file has now."""
    texts = {path: text for path, text in after.edited.items() if before.edited.get(path) != text}
    if after.source.path and after.source.text != before.source.text:
        texts[after.source.path.resolve()] = after.source.text
    return {path: _encoded_like(path, text) for path, text in texts.items()}


def _encoded_like(path: Path, text: str) -> bytes:
    with path.open("rb") as file:
        start = file.read(3)
    mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
    return mark + text.encode(_MARKS.get(mark, "utf-8"))
