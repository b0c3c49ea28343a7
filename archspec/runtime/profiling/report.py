"""What `bench` measured, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from archspec.diagnostics.render import printable
from archspec.ir.graph import Graph, Node
from archspec.ops.shapes import show
from archspec.reports.rows import rows_of
from archspec.support.quantities import size_in_bytes

if TYPE_CHECKING:
    from archspec.runtime.profiling.training import TrainingStep

WAYS = {"eager": "eager PyTorch", "optimized": "optimize=True", "onnx": "ONNX Runtime"}
"""The methods of `Runners`, and their titles."""

_BAR_WIDTH = 20
_KIND_WIDTH = 28


class LayerShare(NamedTuple):
    """A row of `check`'s table: a layer or a closed block. Shares are of the whole network."""

    path: str
    type: str
    ms: float
    time_share: float
    mac_share: float | None
    """None where the network's MACs aren't all known."""


def layer_shares(graph: Graph, seconds: Mapping[Node, float], depth: int) -> list[LayerShare]:
    inside: dict[str, float] = Counter()  # type: ignore[assignment]
    for node, time in seconds.items():
        for path in node.path, *(scope.path for scope in node.scope.lineage()):
            inside[path] += time
    return [
        LayerShare(
            row.path,
            row.kind,
            1000 * inside[row.path],
            inside[row.path] / (inside[""] or 1),
            None if graph.uncounted_layers else row.figures.macs / (graph.macs or 1),
        )
        for row in rows_of(graph, depth)
        if row.figures and row.path in inside
    ]


class Report(NamedTuple):
    """`times` has the seconds of every run, for each of the `WAYS` that could run."""

    graph: Graph
    batch: int
    threads: int
    times: Mapping[str, Sequence[float]]
    layers: Sequence[LayerShare]
    training: "TrainingStep | None"

    def as_json(self) -> dict[str, Any]:
        ways = {
            way: {"median_ms": 1000 * median(each), "best_ms": 1000 * min(each), "runs": len(each)}
            for way, each in self.times.items()
        }
        return {
            "name": self.graph.name,
            "batch": self.batch,
            "threads": self.threads,
            **ways,
            "layers": [layer._asdict() for layer in self.layers],
            "training": self.training and self.training._asdict(),
        }

    def title(self) -> str:
        shapes = ", ".join(show((self.batch, *node.type.stored)) for node in self.graph.inputs)
        threads = "1 CPU thread" if self.threads == 1 else f"{self.threads} CPU threads"
        return f"{printable(self.graph.name)} on {shapes}, {threads}"

    def lines(self) -> Iterator[str]:
        for section in self._latencies(), self._layers(), self._training():
            yield from section

    def _latencies(self) -> Iterator[str]:
        row = "{:<14}{:>12}{:>12}{:>12}{:>10}{:>8}".format
        yield row("", "median ms", "best ms", "samples/s", "speed-up", "runs")
        for way, each in self.times.items():
            typical = median(each)
            yield row(
                WAYS[way],
                *(_milliseconds(1000 * time) for time in (typical, min(each))),
                f"{self.batch / typical:,.1f}",
                f"{median(self.times['eager']) / typical:.2f}×",
                f"{len(each):,}",
            )

    def _layers(self) -> Iterator[str]:
        if not self.layers:
            return
        names = max(len("layer"), *(len(layer.path) for layer in self.layers))
        kinds = min(max(len("type"), *(len(layer.type) for layer in self.layers)), _KIND_WIDTH)
        row = f"{{:<{names}}}  {{:<{kinds}}}{{:>10}}{{:>8}}{{:>8}}  {{}}".format
        yield from ("", "each layer's share, in eager PyTorch")
        yield row("layer", "type", "ms", "time", "MACs", "").rstrip()
        largest = max(layer.time_share for layer in self.layers) or 1
        for path, kind, ms, time_share, mac_share in self.layers:
            kind = printable(kind if len(kind) <= kinds else kind[: kinds - 3] + "...")
            macs = f"{mac_share:.1%}" if mac_share else ""
            if mac_share is None:
                macs = "unknown"
            bar = "#" * round(_BAR_WIDTH * time_share / largest)
            yield row(path, kind, _milliseconds(ms), f"{time_share:.1%}", macs, bar).rstrip()

    def _training(self) -> Iterator[str]:
        if step := self.training:
            peak, weights = size_in_bytes(step.peak_bytes), size_in_bytes(step.weight_bytes)
            yield ""
            yield f"training memory at batch {step.batch:,}: {peak}, of which {weights} are weights"
            yield f"Adam's state adds {size_in_bytes(2 * step.gradient_bytes)}"
            yield f"a pass forward and back takes {_milliseconds(1000 * step.seconds)} ms"


def _milliseconds(ms: float) -> str:
    return f"{ms:,.{3 if ms < 1 else 2}f}"
