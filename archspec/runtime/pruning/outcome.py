"""What pruning did to a model, in words and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archspec.data.files import some_of
from archspec.ir.graph import Graph
from archspec.passes.pruning.budget import milliseconds
from archspec.reports.labels import macs_label
from archspec.runtime.scoring import Score, finite_only, shown, title

NEEDS_TRAINING = (
    "channels were chosen by the weights alone, so the result needs training; "
    "with --data it keeps most of what it has learned"
)


@dataclass
class Outcome:
    """The network before and after, the files written with the spec first, and what was measured.

    Pairs have the original first. `error` is that of the outputs on samples that weren't fitted on,
    as a share of how much they vary.
    """

    old: Graph
    new: Graph
    paths: list[Path]
    narrowed: Sequence[str]
    removed_blocks: Sequence[str]
    fitted_samples: int = 0
    error: float | None = None
    seconds: tuple[float, float] | None = None
    scores: list[Score] = field(default_factory=list)
    scored_place: Path | None = None

    @property
    def is_changed(self) -> bool:
        return bool(self.narrowed or self.removed_blocks)

    def to_json(self) -> dict[str, Any]:
        sides = []
        for side, graph in enumerate((self.old, self.new)):
            figures: dict[str, Any] = {"params": graph.params}
            figures["macs"] = None if graph.uncounted_layers else graph.macs
            if self.seconds:
                figures["latency_ms"] = 1000 * self.seconds[side]
            if self.scores:
                figures["metrics"] = finite_only(self.scores[side].metrics)
            sides.append(figures)
        return {
            "files": list(map(str, self.paths)),
            "before": sides[0],
            "after": sides[1],
            "narrowed": list(self.narrowed),
            "removed_blocks": list(self.removed_blocks),
            "fitted_samples": self.fitted_samples,
            "scored_samples": len(self.scores[0].names) if self.scores else 0,
            "output_error": self.error,
        }

    def lines(self) -> Iterator[str]:
        if not self.is_changed:
            yield "it meets the budget already, so nothing was removed"
        if count := len(self.narrowed):
            noun = "layers" if count > 1 else "layer"
            yield f"narrowed {count:,} {noun}: {some_of(self.narrowed)}"
        if count := len(self.removed_blocks):
            noun = "residual blocks" if count > 1 else "residual block"
            yield f"removed {count:,} {noun}: {some_of(self.removed_blocks, 6)}"
        rows = [("", "before", "after", ""), *self._rows()]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        for label, old, new, remark in rows:
            cells = label.ljust(widths[0]), old.rjust(widths[1]), new.rjust(widths[2]), remark
            yield "  ".join(cells).rstrip()
        if self.scores:
            count = len(self.scores[0].names)
            yield f"scored on {count:,} samples of `{self.scored_place}` that it wasn't refitted on"
        elif self.error is not None:
            yield f"on other samples, the outputs are off by {self.error:.0%} of how much they vary"

    def _rows(self) -> Iterator[tuple[str, str, str, str]]:
        old, new = self.old, self.new
        macs = macs_label(old.eval_nodes), macs_label(new.eval_nodes)
        yield "MACs", *macs, _share(old.macs, new.macs)
        yield "parameters", f"{old.params:,}", f"{new.params:,}", _share(old.params, new.params)
        if self.seconds:
            before, after = self.seconds
            yield "latency", milliseconds(before), milliseconds(after), _share(before, after)
        if self.scores:
            first, second = (score.metrics for score in self.scores)
            for name in first:
                yield title(name), shown(name, first[name]), shown(name, second[name]), ""


def _share(old: float, new: float) -> str:
    return f"({new / old:.1%})" if old else ""
