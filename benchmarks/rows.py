"""The rows of the table."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from statistics import geometric_mean, median
from time import perf_counter, process_time
from typing import NamedTuple

from archspec.support.timing import take_turns

CPU_TIME_SWITCH = "BENCHMARKS_IN_CPU_TIME"
IN_CPU_TIME = bool(os.environ.get(CPU_TIME_SWITCH))
clock = process_time if IN_CPU_TIME else perf_counter

_TABLE = re.compile(r"^\| Job \| Network \|.*\n.*\n((?:\|.*\n)*)\n.*", re.MULTILINE)
"""With the line after it, which names the machine."""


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


def summary(job: str, results: Mapping[str, Sequence[float]]) -> Row:
    """One row for many networks' pairs of times, which names the worst three and the best."""
    ours, theirs = map(geometric_mean, zip(*results.values(), strict=True))
    ratios = sorted((peer / own, name) for name, (own, peer) in results.items())
    named = [f"{times(ratio)} {name}" for ratio, name in ratios]
    notes = ", ".join([*named[:3], "…", named[-1]] if len(named) > 5 else named)
    return compared(job, f"geometric mean of {len(results)}", ours, theirs, notes)


def race(ours: Callable[[], object], theirs: Callable[[], object], seconds: float) -> list[float]:
    """The two median times."""
    times = take_turns({"ours": ours, "theirs": theirs}, seconds, clock=clock)
    return [median(each) for each in times.values()]


def table(rows: Iterable[Row], machine: str) -> str:
    header = [name if name == "archspec" else name.capitalize() for name in Row._fields]
    lines = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
    return "\n".join([*lines, "", machine])


def updated(page: str, rows: Sequence[Row], machine: str) -> str:
    """The page with these rows in the place of those of the same jobs."""
    found = _TABLE.search(page)
    assert found, "the page has no table of figures"
    old = [Row(*map(str.strip, line.split("|")[1:-1])) for line in found[1].splitlines()]
    merged = [
        row
        for job in dict.fromkeys(row.job for row in (*old, *rows))
        for row in [r for r in rows if r.job == job] or [r for r in old if r.job == job]
    ]
    return page[: found.start()] + table(merged, machine) + page[found.end() :]


def rows_of(module: str, job: str, networks: Sequence[str] | None) -> list[Row]:
    measure = getattr(import_module(f"benchmarks.{module}"), job)
    rows = measure(networks) if networks else measure()
    mark = " †" if IN_CPU_TIME else ""
    return [row._replace(ratio=row.ratio + mark) for row in rows]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
