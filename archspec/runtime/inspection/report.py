"""The inspection of a model, as data and as a table."""

from collections.abc import Iterator, Sequence
from math import isfinite, log10
from pathlib import Path
from typing import NamedTuple

import torch

from archspec.analysis.memory import require_memory, weight_bytes
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.render import Paint, plain, printable
from archspec.ir.graph import Graph, Node, needed
from archspec.models.opening import LoadedModel
from archspec.reports.rows import activation_bytes, rows_of
from archspec.runtime.inspection.prognosis import proved_failure
from archspec.runtime.inspection.remedies import diagnostic_with_fixes, seeded_module
from archspec.runtime.inspection.samples import Batch, batch_of, batch_size
from archspec.runtime.inspection.signals import Signal, Signals, scores_of
from archspec.runtime.inspection.verdict import judge
from archspec.support.results import Result

_BAR_WIDTH, _EIGHTHS = 4, " ▏▎▍▌▋▊▉"
_HEADINGS = "layer", "type", "spread", "from input", "idle", "gradient"


class Inspection(NamedTuple):
    """`remarks` are the diagnostics of `check`, and `findings` those that the batch adds."""

    graph: Graph
    batch: Batch
    is_trained: bool
    signals: Signals
    remarks: Sequence[Diagnostic]
    findings: Sequence[Diagnostic]
    is_sound: bool

    def to_json(self) -> Result:
        scored = self._scored
        layers = [
            _as_json(node, self.signals[node], node in scored)
            for node in self.graph.layers
            if node in self.signals
        ]
        return Result(
            name=self.graph.name,
            sound=self.is_sound,
            trained=self.is_trained,
            samples=self.batch.given,
            batch=len(self.batch.inputs[0]),
            layers=layers,
            diagnostics=[Result(each.to_json()) for each in [*self.remarks, *self.findings]],
        )

    def table(self, depth: int = 1, paint: Paint = plain, width: int = 80) -> str:
        """Each scope deeper than `depth` is one row."""
        rows = [_HEADINGS, *self._rows(depth)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        widths[1] = max(min(widths[1], width - sum(widths) + widths[1] - 2 * len(widths)), 12)
        heading, *lines = (_line(row, widths) for row in rows)
        rule = paint("─" * len(heading), "faint")
        weights = "its own weights" if self.is_trained else "its first weights"
        title = printable(f"{self.graph.name}, with {weights}, on {self.batch}")
        verdict = paint(self._verdict, "good" if self.is_sound else "error")
        head = [paint(title, "strong"), paint(heading, "faint"), rule]
        return "\n".join([*head, *lines, rule, verdict])

    @property
    def _scored(self) -> set[Node]:
        """The nodes from which a loss is computed. A closing softmax isn't one."""
        scores = [scores_of(output.node) for output in self.graph.training_outputs]
        return set(needed(self.graph.nodes, scores))

    @property
    def _verdict(self) -> str:
        if self.is_trained:
            return f"its output {'follows' if self.is_sound else 'fails to follow'} its input"
        if not self.is_sound:
            return "as it is, it is unlikely to learn"
        if not any(node.params and not node.frozen for node in self.graph.layers):
            return "the signal gets through, and there are no weights to learn"
        return "the signal and the gradient get through"

    def _rows(self, depth: int) -> Iterator[tuple[str, ...]]:
        inside: dict[str, list[Node]] = {}
        scored = self._scored
        for node in self.signals:
            for path in node.path, *(scope.path for scope in node.scope.lineage()):
                inside.setdefault(path, []).append(node)
        for row in rows_of(self.graph, depth):
            cells: tuple[str, ...] = ("",) * 4
            if row.figures and (nodes := inside.get(row.path)):
                cells = _cells([self.signals[node] for node in nodes], nodes[-1] in scored)
            yield " " * row.level + row.name, printable(row.kind), *cells


@torch.inference_mode(False)
def inspect_model(model: LoadedModel, files: Sequence[Path]) -> Inspection:
    """Inspect a model on these files, or on noise."""
    network, graph = model.network, model.network.graph
    values = batch_size(graph) * activation_bytes(graph.nodes)
    require_memory(graph, 2 * weight_bytes(graph) + values, "its values and their gradients")
    batch = batch_of(network, files)
    is_trained = bool(model.tensors) and model.training == "trained"
    module = seeded_module(graph, model.tensors)
    signals, failure = judge(graph, module, batch.inputs, is_trained=is_trained)
    remarks, findings = network.diagnostics, []
    is_proved = not is_trained and proved_failure(network) is not None
    if failure and not is_proved:
        # A fix to the spec changes nothing about weights that were given.
        inputs = None if model.tensors else batch.inputs
        findings.append(diagnostic_with_fixes(network, failure, inputs))
    return Inspection(
        graph, batch, is_trained, signals, remarks, findings, not (failure or is_proved)
    )


def _as_json(node: Node, signal: Signal, has_gradient: bool) -> Result:
    """JSON has no NaN, so a figure that isn't finite is null."""
    figures = {
        "spread": signal.spread,
        "input_share": signal.input_share,
        "dead": signal.dead,
        "saturated": signal.saturated,
        "gradient": signal.gradient if has_gradient else None,
    }
    finite = {name: x if x is not None and isfinite(x) else None for name, x in figures.items()}
    return Result(name=node.path, op=node.op.keyword, line=node.span and node.span.line, **finite)


def _cells(signals: Sequence[Signal], has_gradient: bool) -> tuple[str, ...]:
    """A row's figures: those of its last layer, and the most idle of its activations."""
    last = signals[-1]
    shares = [(each.dead or 0, "dead") for each in signals]
    shares += [(each.saturated or 0, "saturated") for each in signals]
    idle, kind = max(shares)
    share = last.input_share
    dependence = f"{share:.0%}" if share >= 0.01 or share == 0 else f"{share:.0e}"
    return (
        f"{last.spread:.2g} {_bar(last.spread, -6, 3)}",
        f"{dependence} {_bar(share, -6, 0)}",
        f"{idle:.0%} {kind}" if idle >= 0.005 else "",
        f"{last.gradient:.2g} {_bar(last.gradient, -6, 3)}" if has_gradient else "",
    )


def _bar(value: float, low: int, high: int) -> str:
    """A bar on a logarithmic scale, from 10 to the power of `low` to that of `high`."""
    if not value:
        return " " * _BAR_WIDTH
    share = (log10(value) - low) / (high - low) if isfinite(value) else 1
    whole, eighths = divmod(max(round(min(share, 1) * _BAR_WIDTH * 8), 1), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip().ljust(_BAR_WIDTH)


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    name, kind, *figures = row
    if len(kind) > widths[1]:
        kind = f"{kind[: widths[1] - 3]}..."
    cells = (cell.rjust(size) for cell, size in zip(figures, widths[2:], strict=True))
    return "  ".join([name.ljust(widths[0]), kind.ljust(widths[1]), *cells]).rstrip()
