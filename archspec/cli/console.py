"""Printing, in colour only on a terminal and in whatever encoding the stream has."""

import codecs
import io
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import Paint, plain, render

_STYLES = {"error": "1;31", "warning": "1;33", "strong": "1", "faint": "2", "good": "1;32"}
_ASCII = {"×": "x", "−": "-", "─": "-", "→": "->", "·": "*", "–": "-"}


def prepare_streams() -> None:
    def spell_out(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        text = error.object[error.start : error.end]
        return "".join(_ASCII.get(character, "?") for character in text), error.end

    codecs.register_error("archspec", spell_out)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="archspec")


def painter(stream: TextIO) -> Paint:
    if not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return plain
    return lambda text, role: f"\033[{_STYLES[role]}m{text}\033[0m"


def width(stream: TextIO) -> int | None:
    return (os.get_terminal_size(stream.fileno()).columns or None) if stream.isatty() else None


def say(text: str, role: str | None = None) -> None:
    print(painter(sys.stdout)(text, role) if role else text, flush=True)


def complain(message: str, role: str = "error") -> None:
    print(f"{painter(sys.stderr)(role, role)}: {message}", file=sys.stderr)


def report(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(
            render(diagnostic, painter(sys.stderr), width(sys.stderr)), end="\n\n", file=sys.stderr
        )
