"""A checked network, as programs see it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from archspec.analysis.receptive import fields_of
from archspec.diagnostics.errors import ArchspecError, SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.frontend.draft import Draft, Options
from archspec.frontend.repair import checked_diagnostics
from archspec.ir.graph import Graph
from archspec.ir.preprocess import TASKS, Processing, Task, task_misfit
from archspec.passes.black_levels import with_black_levels
from archspec.support.results import Result
from archspec.weights.record import Record


class Network:
    """A network that has passed its checks.

    `diagnostics` are the warnings and notes, and `files` those from which it was read. `record` is
    its spec as a weights file stores it. If it was opened from a whole model, `own_weights` gives
    those. `classes` is the spec's param of that name, if that is a whole number.
    """

    def __init__(
        self,
        graph: Graph,
        diagnostics: Sequence[Diagnostic] = (),
        files: Sequence[Path] = (),
        record: Record | None = None,
        own_weights: Callable[[], object] | None = None,
        classes: int | None = None,
    ) -> None:
        self._written_graph = graph
        self.graph = with_black_levels(graph, record.processing.preprocess if record else None)
        self.classes = classes
        self.diagnostics = list(diagnostics)
        self.files = list(files)
        self.record = record
        self.own_weights = own_weights

    def replace(
        self,
        *,
        processing: Processing,
        files: Sequence[Path],
        own_weights: Callable[[], object] | None = None,
        training: Mapping[str, object] | None = None,
    ) -> "Network":
        """The same network with what came with its weights, as far as that suits it."""
        ends = self.graph.inputs[0].shape, self.graph.eval_outputs[0].node.shape
        fitted = processing.fitted(*(shape[0] if shape else 1 for shape in ends))
        if fitted.task and task_misfit(fitted.task, ends[1]):
            fitted = fitted._replace(task=None)
        record = self.record and self.record._replace(processing=fitted, training=training)
        weights = own_weights or self.own_weights
        return Network(self._written_graph, self.diagnostics, files, record, weights, self.classes)

    def respecified(self, record: Record, options: Options | None = None) -> "Network":
        """The network of another spec or other params, with all else that this one has."""
        return network_of(record.draft(options)).replace(
            files=self.files, own_weights=self.own_weights, processing=self.processing
        )

    @property
    def processing(self) -> Processing:
        """How pictures become its input, and what its outputs are called."""
        return self.record.processing if self.record else Processing()

    @property
    def labels(self) -> list[str]:
        return list(self.processing.labels)

    @property
    def task(self) -> Task | None:
        """What it is for, if it says so."""
        return self.processing.task

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def params(self) -> int:
        """How many numbers `parameters()` holds."""
        return self.graph.params

    @property
    def macs(self) -> int | None:
        """Multiply-accumulates of convolutions and linear layers, for one sample in eval mode.

        None if a registered module runs an operation whose cost isn't known.
        """
        return None if self.graph.uncounted_layers else self.graph.macs

    @property
    def inputs(self) -> dict[str, list[int]]:
        return {node.name: list(node.type.stored) for node in self.graph.inputs}

    @property
    def outputs(self) -> dict[str, list[int]]:
        return {output.name: list(output.node.type.stored) for output in self.graph.eval_outputs}

    @cached_property
    def layers(self) -> list[Result]:
        """The primitive layers in execution order."""
        fields = fields_of(self.graph)
        return [
            Result(
                name=node.path,
                op=node.op.keyword,
                shape=list(node.type.stored),
                params=node.params,
                macs=None if node.uncounted else node.macs,
                receptive_field=(field := fields[node].map_extents(node)) and list(field),
                line=node.span and node.span.line,
            )
            for node in self.graph.layers
        ]

    def to_json(self) -> dict[str, object]:
        return {
            "ok": True,
            "name": self.name,
            "params": self.params,
            "macs": self.macs,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "layers": self.layers,
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
        }

    def __repr__(self) -> str:
        macs = "unknown" if self.macs is None else f"{self.macs:,}"
        return f"<Network {self.name}: {self.params:,} parameters, {macs} MACs>"

    def _repr_html_(self) -> str:
        from archspec.reports.notebook import notebook_html

        return notebook_html(self.graph)


def check_task(task: Task, graph: Graph) -> None:
    """Refuse a task that a user gave, unless it is one and suits the network."""
    if task not in TASKS:
        raise ArchspecError(f"`task` is one of {', '.join(TASKS)}; not {task!r}")
    if misfit := task_misfit(task, graph.eval_outputs[0].node.shape):
        raise ArchspecError(misfit)


def network_of(draft: Draft) -> Network:
    """The network of an expanded spec. Raises `SpecError` if that has mistakes."""
    diagnostics = checked_diagnostics(draft)
    if draft.graph is None:
        raise SpecError(diagnostics)
    param = draft.bindings.params.get("classes")
    classes = param.value if param and type(param.value) is int else None
    record = Record.of_draft(draft)
    return Network(draft.graph, diagnostics, draft.paths, record, classes=classes)
