"""Printing, in colour only on a terminal and in whatever encoding the stream has."""

import codecs
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import Paint, plain, render

_STYLES = {"error": "1;31", "warning": "1;33", "strong": "1", "faint": "2", "good": "1;32"}
_STYLES |= {"fixed": _STYLES["good"], "note": _STYLES["strong"]}
_ASCII = {"×": "x", "−": "-", "─": "-", "→": "->", "·": "*", "–": "-"}
_ASCII |= dict(zip("▏▎▍▌▋▊▉█", "...:::##", strict=True))


def prepare_streams() -> None:
    def spell_out(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        text = error.object[error.start : error.end]
        return "".join(_ASCII.get(character, "?") for character in text), error.end

    codecs.register_error("archspec", spell_out)
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # It was closed before the start, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="archspec")


def painter(stream: TextIO) -> Paint:
    if not is_terminal(stream) or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return plain
    return lambda text, role: f"\033[{_STYLES[role]}m{text}\033[0m"


def width(stream: TextIO) -> int | None:
    return (os.get_terminal_size(stream.fileno()).columns or None) if is_terminal(stream) else None


def is_terminal(stream: TextIO) -> bool:
    """Windows calls `NUL` a terminal too, but it has no size."""
    try:
        return stream.isatty() and os.get_terminal_size(stream.fileno()) is not None
    except (OSError, ValueError):
        return False


def say(text: str, role: str | None = None) -> None:
    print(painter(sys.stdout)(text, role) if role else text, flush=True)


def complain(message: str, role: str = "error") -> None:
    print(f"{painter(sys.stderr)(role, role)}: {message}", file=sys.stderr)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """On a terminal, a bar for as long as the block lasts. Gives the function that advances it."""
    if total < 2 or not is_terminal(sys.stderr):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Results that go to the same terminal must pass above the bar, and others stay where they go.
    terminal, is_shared = Console(stderr=True, soft_wrap=True), is_terminal(sys.stdout)
    with Progress(console=terminal, transient=True, redirect_stdout=is_shared) as bars:
        task = bars.add_task(title, total=total)
        yield lambda: bars.advance(task)


def report(diagnostics: Iterable[Diagnostic], *, notes: bool = False) -> None:
    """Print diagnostics. Notes are for the commands that are asked for advice."""
    paint, columns = painter(sys.stderr), width(sys.stderr)
    for diagnostic in diagnostics:
        if notes or diagnostic.severity != "note":
            print(render(diagnostic, paint, columns), end="\n\n", file=sys.stderr)
