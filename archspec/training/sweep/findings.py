"""What a sweep has found, as a table, as JSON and as CSV."""

import csv
import math
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from archspec.passes.pruning.budget import Measure, milliseconds
from archspec.reports.table import spreadsheet_text
from archspec.runtime.scoring import shown, title
from archspec.support.files import replacing
from archspec.support.quantities import short
from archspec.training.sweep.candidates import Candidate
from archspec.training.sweep.halving import Job, pareto_front

COST_TITLES: dict[Measure, str] = {"params": "params", "macs": "MACs", "latency": "latency"}
_MOST_REASONS_SHOWN = 20


class Outcome(NamedTuple):
    """How a job ended: with the main metric's `score` and its 95% `interval`, or in `failure`."""

    score: float | None = None
    interval: Sequence[float] = ()
    metrics: Mapping[str, float] = {}
    seconds: float = 0
    host: str = ""
    failure: str | None = None

    def is_within_noise_of(self, other: "Outcome") -> bool:
        """Whether the 95% interval of the scores' difference, after Newcombe, holds 0.

        Intervals are lopsided, as those of R² are, so only the sides that face each other count.
        """
        if self.score is None or other.score is None or not (self.interval and other.interval):
            return False
        if self.score > other.score:
            return other.is_within_noise_of(self)
        up, down = self.interval[1] - self.score, other.score - other.interval[0]
        return other.score - self.score <= math.hypot(up, down)


class Row(NamedTuple):
    """A candidate with its longest run, if it had one."""

    candidate: Candidate
    epochs: int = 0
    outcome: Outcome = Outcome()


class Findings:
    """The candidates by their `cost`. If they were trained, in rounds of these `lengths`, they
    have `outcomes`, whose scores are the `metric`'s."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        cost: Measure,
        metric: str = "",
        lengths: Sequence[int] = (),
        outcomes: Mapping[Job, Outcome] = {},
    ) -> None:
        self.cost, self.metric, self._outcomes = cost, metric, outcomes
        self.full_length = max(lengths, default=0)
        self.rows = [self._row(candidate, lengths) for candidate in candidates]
        self.scored = [row for row in self.rows if row.outcome.score is not None]
        points = {n: (self.cost_of(x), x.outcome.score or 0) for n, x in enumerate(self.scored)}
        self.front = [self.scored[number] for number in pareto_front(points)]
        finished = [row for row in self.scored if row.epochs == self.full_length]
        self.best = max(finished, key=self._merit, default=None)
        self.model: Path | None = None

    def _row(self, candidate: Candidate, lengths: Sequence[int]) -> Row:
        for epochs in () if candidate.left_out else reversed(lengths):
            if outcome := self._outcomes.get(Job(candidate.key, epochs)):
                return Row(candidate, epochs, outcome)
        return Row(candidate)

    def cost_of(self, row: Row) -> float:
        return row.candidate.costs[self.cost]

    def _merit(self, row: Row) -> tuple[float, float]:
        return row.outcome.score or 0, -self.cost_of(row)

    def status(self, row: Row) -> str:
        if row.candidate.left_out:
            return "left out"
        if row.outcome.failure:
            return "failed"
        if not row.epochs:
            return "valid"
        return "trained" if row.epochs == self.full_length else "stopped"

    def is_within_noise(self, row: Row) -> bool:
        """Whether it can't be told from the best, in runs of its own length."""
        if self.best is None or row is self.best:
            return False
        return row.outcome.is_within_noise_of(self._rival_of(row))

    def _rival_of(self, row: Row) -> Outcome:
        assert self.best
        return self._outcomes.get(Job(self.best.candidate.key, row.epochs), self.best.outcome)

    def to_json(self) -> dict[str, Any]:
        return {
            "variants": list(map(self._entries, self.rows)),
            "cost": self.cost,
            "metric": self.metric or None,
            "front": list(map(self._entries, self.front)),
            "best": self.best and self._entries(self.best),
            "model": self.model and str(self.model),
        }

    def _entries(self, row: Row) -> dict[str, Any]:
        candidate, outcome = row.candidate, row.outcome
        entries: dict[str, Any] = {
            "values": {name: _plain(text) for name, text in candidate.settings.items()},
            "options": candidate.options,
            "status": self.status(row),
            "reason": candidate.left_out or outcome.failure,
            **{str(measure): candidate.costs.get(measure) for measure in COST_TITLES},
        }
        if self.metric:
            entries |= {
                "epochs": row.epochs,
                "score": outcome.score,
                "interval": list(outcome.interval) or None,
                "metrics": dict(outcome.metrics),
                "seconds": outcome.seconds,
                "on_front": any(row is each for each in self.front),
                "within_noise": self.is_within_noise(row),
            }
        return entries

    def write_csv(self, path: Path) -> None:
        lines = []
        for row in self.rows:
            entries = self._entries(row)
            del entries["values"]
            metrics, interval = entries.pop("metrics", {}), entries.pop("interval", None)
            if self.metric:
                entries["score_low"], entries["score_high"] = interval or (None, None)
            lines.append(_as_cells(row.candidate.settings, entries | metrics))
        columns = list(dict.fromkeys(name for line in lines for name in line))
        with replacing(path) as (draft,), draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(lines)

    def cost_lines(self) -> list[str]:
        """The table of the candidates that are left, the cheapest first, and then the others."""
        kept = sorted((x for x in self.rows if not x.candidate.left_out), key=self.cost_of)
        lines = []
        if kept:
            measures = [each for each in COST_TITLES if each in kept[0].candidate.costs]
            cells = [[*kept[0].candidate.settings, *(COST_TITLES[each] for each in measures)]]
            for row in kept:
                costs = [cost_label(each, row.candidate.costs.get(each)) for each in measures]
                cells.append([*row.candidate.settings.values(), *costs])
            lines = _aligned(cells)
        others = [row.candidate for row in self.rows if row.candidate.left_out]
        if others:
            lines.append(f"left out {len(others):,} of {len(self.rows):,}:")
        for candidate in others[:_MOST_REASONS_SHOWN]:
            lines.append(f"  {label_of(candidate)}: {candidate.left_out}")
        if len(others) > _MOST_REASONS_SHOWN:
            more = len(others) - _MOST_REASONS_SHOWN
            lines.append(f"  … and {more:,} more; --json and results.csv give each its reason")
        return lines

    def front_lines(self) -> list[str]:
        assert self.best
        cells = [[COST_TITLES[self.cost], title(self.metric), "epochs", "options"]]
        for row in self.front:
            cost = cost_label(self.cost, self.cost_of(row))
            score = shown(self.metric, row.outcome.score)
            cells.append([cost, score, str(row.epochs), row.candidate.options])
        lines = ["the front, on which each scores higher than all cheaper ones:"]
        lines += [f"  {line}" for line in _aligned(cells)]
        if any(row.epochs < self.full_length for row in self.front):
            lines.append("shorter runs score lower; to train the front in full, add --finish front")
        bounds = " to ".join(shown(self.metric, bound) for bound in self.best.outcome.interval)
        interval = f" (95% interval {bounds})" if bounds else ""
        score = shown(self.metric, self.best.outcome.score)
        lines.append(f"best: {self.best.candidate.options}, with {score}{interval}")
        if close := [row for row in self.scored if self.is_within_noise(row)]:
            lines.append(
                "in runs of equal length, these differ from it only within the held-out noise:"
            )
        for row in sorted(close, key=self.cost_of)[:_MOST_REASONS_SHOWN]:
            cost = cost_label(self.cost, self.cost_of(row))
            own, rival = (shown(self.metric, x.score) for x in (row.outcome, self._rival_of(row)))
            lines.append(
                f"  {row.candidate.options} ({cost}): {own} against {rival}, "
                f"in runs of {epochs_label(row.epochs)}"
            )
        return lines


def label_of(candidate: Candidate) -> str:
    return " ".join(f"{name}={value}" for name, value in candidate.settings.items())


def epochs_label(count: int) -> str:
    return "1 epoch" if count == 1 else f"{count} epochs"


def cost_label(measure: Measure, cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return milliseconds(cost) if measure == "latency" else short(cost)


def _plain(text: str) -> object:
    """A value as JSON can hold it. YAML 1.1 would take `1e-3` for text."""
    try:
        value = yaml.safe_load(text)
        value = float(value) if isinstance(value, str) else value
    except (yaml.YAMLError, ValueError):
        return text
    is_plain = math.isfinite(value) if isinstance(value, float) else not isinstance(value, date)
    return value if is_plain else text


def _as_cells(settings: Mapping[str, str], entries: Mapping[str, object]) -> dict[str, object]:
    """A param that is called as one of the other columns is told apart from it."""
    cells: dict[str, object] = {}
    for name, text in settings.items():
        is_number = isinstance(_plain(text), int | float)
        cells[f"{name} (set)" if name in entries else name] = (
            text if is_number else spreadsheet_text(text)
        )
    for name, value in entries.items():
        if name != "options":  # A spreadsheet would run `--set` as a formula.
            cells[name] = spreadsheet_text(value) if isinstance(value, str) else value
    return cells


def _aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
