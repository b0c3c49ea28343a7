"""Trying and applying the fixes that problems propose. Each is checked on a new draft."""

from archspec.diagnostics.record import Diagnostic
from archspec.frontend.draft import Draft


def checked_diagnostics(draft: Draft) -> list[Diagnostic]:
    """A draft's diagnostics, with only those fixes that are shown to work."""
    if draft.graph and not any(diagnostic.fixes for diagnostic in draft.diagnostics):
        return draft.diagnostics
    from archspec.frontend.repair.fixes import with_fixes  # A sound spec is spared the import.

    return with_fixes(draft)
