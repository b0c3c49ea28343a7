"""A checked network, as programs see it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from archspec.analysis.receptive import receptive_fields
from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.frontend.diagnose.problems import Problem
from archspec.frontend.draft import Draft, Options
from archspec.frontend.parse.library import Spec, open_spec
from archspec.ir.graph import Graph


class LayerRow(dict[str, Any]):
    """One entry of `layers` in `check --json`. Its keys can be read as attributes too."""

    __slots__ = ()

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


class Network:
    """`diagnostics` are the warnings, and `files` those from which it was read."""

    def __init__(
        self, graph: Graph, diagnostics: Sequence[Diagnostic] = (), files: Sequence[Path] = ()
    ) -> None:
        self.graph = graph
        self.diagnostics = list(diagnostics)
        self.files = list(files)

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def params(self) -> int:
        """How many numbers `parameters()` holds."""
        return self.graph.params

    @property
    def macs(self) -> int:
        """Multiply-accumulates of convolutions and linear layers, for one sample in eval mode."""
        return self.graph.macs

    @property
    def inputs(self) -> dict[str, list[int]]:
        return {node.name: list(node.shape) for node in self.graph.inputs}

    @property
    def outputs(self) -> dict[str, list[int]]:
        return {output.name: list(output.node.shape) for output in self.graph.eval_outputs}

    @cached_property
    def layers(self) -> list[LayerRow]:
        """The primitive layers in execution order."""
        fields = receptive_fields(self.graph)
        return [
            LayerRow(
                name=node.path,
                op=node.op.keyword,
                shape=list(node.shape),
                params=node.params,
                macs=node.typing.macs,
                receptive_field=(field := fields[node]) and list(field),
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
        return f"<Network {self.name}: {self.params:,} parameters, {self.macs:,} MACs>"

    def _repr_html_(self) -> str:
        from archspec.reports.notebook import notebook_html

        return notebook_html(self.graph)


def draft_of(spec: Spec, options: Options) -> Draft:
    """Expand a spec. Only one that can't be read at all raises `SpecError`."""
    try:
        return Draft(open_spec(spec), options)
    except Problem as problem:
        raise SpecError([Diagnostic(problem.code, problem.message, problem.span)]) from None


def network_of(draft: Draft) -> Network:
    if draft.graph is None:
        from archspec.frontend.diagnose.fixes import with_fixes

        raise SpecError(with_fixes(draft))
    own = [draft.source.path] if draft.source.path else []
    return Network(draft.graph, draft.diagnostics, [*own, *draft.library.paths])
