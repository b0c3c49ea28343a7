"""Keeping only the fixes that work, and finding the input sizes that would."""

from collections.abc import Iterator
from dataclasses import replace

from archspec.analysis.sizes import Shapes, nearest
from archspec.diagnostics.record import Diagnostic, Fix, errors_of
from archspec.frontend.diagnose.size_search import Sizing
from archspec.frontend.draft import Draft
from archspec.frontend.evaluate.inputs import resize_edits
from archspec.ops.fields import either
from archspec.ops.shapes import show

_RECHECK_WORK = 150_000
"""Layers and lines to spend on re-checking. Past it, fixes go unchecked and so unoffered."""


def with_fixes(draft: Draft) -> list[Diagnostic]:
    """The draft's diagnostics in the order of their files, each with the fixes that cure it."""
    diagnostics = _with_sizes(draft)
    cost = (
        len(draft.nodes) + sum(len(s.text) for s in {draft.source, *draft.library.documents}) // 20
    )
    allowance = 0 if any(d.code == "limit" for d in diagnostics) else _RECHECK_WORK
    checked = []
    for diagnostic in diagnostics:
        working, cured = [], False
        for fix in diagnostic.fixes:
            if not (fix.fallback and cured):
                allowance -= cost
                cured = allowance > 0 and _cures(fix, diagnostic, draft)
                working += [fix] if cured else []
        checked.append(replace(diagnostic, fixes=tuple(working)))
    files = {name: rank for rank, name in enumerate(dict.fromkeys(d.file for d in checked))}
    return sorted(checked, key=lambda d: (files[d.file], d.span.start))


def _cures(fix: Fix, diagnostic: Diagnostic, draft: Draft) -> bool:
    """Whether the error is gone after the fix, with no new one in its place or anywhere else."""
    source = diagnostic.span.source
    if source.is_bundled or not fix.edits:
        return False
    after = draft.after_edit(source, fix.apply(source.text))
    if after is None:
        return False
    others = {
        (d.code, d.file, fix.forward(d.span.start) if d.span.source is source else d.span.start)
        for d in errors_of(draft.diagnostics)
        if (d.code, d.span) != (diagnostic.code, diagnostic.span)
    }
    return all((d.code, d.file, d.span.start) in others for d in errors_of(after.diagnostics))


def _with_sizes(draft: Draft) -> list[Diagnostic]:
    """Tell each fault of size at which nearby input sizes the whole network works."""
    sizing = Sizing(draft)
    sized, current = sizing.faults, sizing.current
    found = nearest(sizing.works, current) if sized else []
    if not found:
        return draft.diagnostics
    sizes = either([show(shapes[0]) for shapes in found], "and")
    ending = f". The nearest inputs that work are {sizes}"
    if len(found) == 1:
        which = (
            "smallest" if found[0] > current and sized[0].code == "window-too-large" else "nearest"
        )
        ending = f". The {which} input that works is {sizes}"
    return [
        replace(d, message=d.message + ending, fixes=(*_resizes(draft, d, found), *d.fixes))
        if d in sized
        else d
        for d in draft.diagnostics
    ]


def _resizes(draft: Draft, diagnostic: Diagnostic, found: list[Shapes]) -> Iterator[Fix]:
    if draft.document and draft.options.input is None and diagnostic.span.source is draft.source:
        for shapes in found:
            written = zip(draft.document.inputs.values(), shapes, strict=True)
            edits = {
                e for syntax, shape in written for e in resize_edits(syntax, shape, draft.bindings)
            }
            yield Fix(f"make the input {show(shapes[0])}", tuple(sorted(edits)))
