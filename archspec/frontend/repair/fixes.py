"""Keeping only the fixes that work, and finding the input sizes that would."""

from collections.abc import Iterator
from dataclasses import replace

from archspec.analysis.sizes import (
    SEARCH_STEPS,
    Effort,
    Exhausted,
    Shapes,
    leading,
    nearest,
    without_channels,
)
from archspec.diagnostics.record import Diagnostic, Fix
from archspec.frontend.draft import Draft
from archspec.frontend.evaluate.inputs import resize_edits
from archspec.frontend.repair.size_search import SizeSearch
from archspec.frontend.repair.translation import with_translations
from archspec.ops.fields import either
from archspec.ops.shapes import show
from archspec.ops.types import in_layout

_SEVERITIES = "error", "warning", "note"


def with_fixes(draft: Draft) -> list[Diagnostic]:
    """The draft's diagnostics in the order of their files, each with the fixes that cure it.

    Each fix is tried, within a budget of work. Past that, only safe ones are offered.
    """
    effort = Effort(0 if any(d.code == "limit" for d in draft.diagnostics) else SEARCH_STEPS)
    checked = [
        replace(diagnostic, fixes=tuple(_working(diagnostic, draft, effort)))
        for diagnostic in (draft.diagnostics if draft.graph else _with_sizes(draft))
    ]
    if not draft.graph:
        checked = with_translations(draft, checked)
    files = {name: rank for rank, name in enumerate(dict.fromkeys(d.file for d in checked))}
    return sorted(checked, key=lambda d: (files[d.file], d.span.start))


def _working(diagnostic: Diagnostic, draft: Draft, effort: Effort) -> Iterator[Fix]:
    cured = False
    for fix in diagnostic.fixes:
        if not fix.edits or (fix.fallback and cured):
            continue
        try:
            effort.spend(draft.cost)
            cured = _cures(fix, diagnostic, draft)
        except Exhausted:
            cured = fix.safe and draft.can_edit(diagnostic.span.source)
        if cured:
            yield fix


def _cures(fix: Fix, diagnostic: Diagnostic, draft: Draft) -> bool:
    """Whether it is gone after the fix, with nothing new in its place or anywhere else.

    A fix for an error may uncover warnings, and one for a warning may uncover notes.
    """
    source = diagnostic.span.source
    if not draft.can_edit(source):
        return False
    after = draft.after_edits({source: fix.apply(source.text)})
    grave = _SEVERITIES[: _SEVERITIES.index(diagnostic.severity) + 1]
    others = {
        (d.code, d.file, fix.forward(d.span.start) if d.span.source is source else d.span.start)
        for d in draft.diagnostics
        if (d.code, d.span) != (diagnostic.code, diagnostic.span)
    }
    remaining = [d for d in after.diagnostics if d.severity in grave]
    return all((d.code, d.file, d.span.start) in others for d in remaining)


def _with_sizes(draft: Draft) -> list[Diagnostic]:
    """Tell each fault of size at which nearby input sizes the whole network works."""
    effort = Effort(SEARCH_STEPS)
    search = SizeSearch(draft, effort, effort)
    sized, current = search.faults, search.current
    found = nearest(search.works, current) if sized else []
    if not found:
        return draft.diagnostics
    sizes = either([_shown(draft, shapes) for shapes in found], "and")
    ending = f". The nearest inputs that work are {sizes}"
    if len(found) == 1:
        which = (
            "smallest" if found[0] > current and sized[0].code == "window-too-large" else "nearest"
        )
        ending = f". The {which} input that works is {sizes}"
    return [
        replace(d, message=d.message + ending, fixes=(*d.fixes, *_resizes(draft, d, found)))
        if d in sized
        else d
        for d in draft.diagnostics
    ]


def _resizes(draft: Draft, diagnostic: Diagnostic, found: list[Shapes]) -> Iterator[Fix]:
    if draft.document and draft.options.input is None and diagnostic.span.source is draft.source:
        for shapes in found:
            real = without_channels(draft.inputs, shapes)
            edits = {
                edit
                for syntax, x, shape in zip(
                    draft.document.inputs.values(), draft.inputs, real, strict=True
                )
                if shape != x.shape
                for edit in resize_edits(syntax, x.type, shape, draft.bindings)
            }
            yield Fix(f"make the input {_shown(draft, shapes)}", tuple(sorted(edits)))


def _shown(draft: Draft, shapes: Shapes) -> str:
    """The input whose size was varied, as the spec writes it."""
    lead = shapes.index(leading(shapes))
    return show(
        in_layout(without_channels(draft.inputs, shapes)[lead], draft.inputs[lead].type.layout)
    )
