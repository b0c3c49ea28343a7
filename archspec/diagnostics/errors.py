"""The exceptions that users' mistakes raise."""

from collections.abc import Sequence

from archspec.diagnostics.record import Diagnostic, errors_of
from archspec.diagnostics.render import render


class ArchspecError(Exception):
    """A fault in what archspec was given. The message names the cause."""


class SpecError(ArchspecError):
    """A spec is wrong, or can't be built or exported as asked."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(render, errors_of(self.diagnostics)))


class Unwritable(ArchspecError):
    """A file can't be written, as on a full disk."""


class WeightsError(ArchspecError):
    """Weights can't be read, or don't fit the network."""
