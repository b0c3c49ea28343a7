"""The rows of the table."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple


class Row(NamedTuple):
    job: str
    network: str
    archspec: str
    peer: str
    ratio: str
    notes: str = ""


def compared(job: str, network: str, ours: float, theirs: float, notes: str = "") -> Row:
    row = Row(job, network, duration(ours), duration(theirs), times(theirs / ours), notes)
    progress("  " + ", ".join(filter(None, row)))
    return row


def rows_of(module: str, job: str, networks: Sequence[str] | None) -> list[Row]:
    measure = getattr(import_module(f"benchmarks.{module}"), job)
    return list(measure(networks) if networks else measure())


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
