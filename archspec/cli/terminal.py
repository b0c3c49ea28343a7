"""The display of a long job on the command line."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from archspec.cli import console
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import printable
from archspec.support.display import Display


class Terminal(Display):
    """With `as_json`, standard output holds only the records, and words go to standard error."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def say(self, line: str) -> None:
        text = "\n".join(map(printable, line.splitlines()))
        if self._as_json:
            print(text, file=sys.stderr)
        else:
            console.say(text)

    def warn(self, line: str) -> None:
        console.complain(printable(line), "warning")

    def report(self, diagnostic: Diagnostic) -> None:
        console.report([diagnostic])

    def record(self, entries: Mapping[str, object]) -> None:
        if self._as_json:
            console.say(json.dumps(entries))

    def bar(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return console.progress_bar(title, total)
