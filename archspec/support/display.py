"""Where a long job tells how it goes."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import render


class Display:
    """Tells the `archspec` logger, as suits a program. The command line has a subclass."""

    def say(self, line: str) -> None:
        logging.getLogger("archspec").info("%s", line)

    def warn(self, line: str) -> None:
        logging.getLogger("archspec").warning("%s", line)

    def report(self, diagnostic: Diagnostic) -> None:
        self.warn(render(diagnostic))

    def record(self, entries: Mapping[str, object]) -> None:
        """Figures that were just said, as data."""

    def bar(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        """A progress bar for as long as the block lasts, and the function that advances it."""
        return nullcontext(lambda: None)


class SilentDisplay(Display):
    def say(self, line: str) -> None:
        pass

    def warn(self, line: str) -> None:
        pass
