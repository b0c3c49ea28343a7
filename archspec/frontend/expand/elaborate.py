"""Expanding lists of layers into nodes: what each layer reads, and whether and how it applies.

- conv: {out: 8, kernel: 3, act: relu}            conv1       reads input
- residual: {name: r, body: [tanh], repeat: 2}    conv1_act   reads conv1
                                                  r.0.tanh1   reads conv1_act
                                                  r.0.add     reads r.0.tanh1, conv1_act
                                                  r.1.tanh1   reads r.0.add
                                                  r.1.add     reads r.1.tanh1, r.0.add
"""

from collections.abc import Sequence
from typing import cast

from archspec.frontend.expand import calls, changes, containers, repetition, sharing
from archspec.frontend.expand.context import Kind, Operands, Series, Site, Step, label_of
from archspec.frontend.expand.expander import Expander
from archspec.frontend.expand.forecast import ahead
from archspec.frontend.expand.outputs import passing_on
from archspec.frontend.expand.primitives import Primitives
from archspec.frontend.expand.references import Named
from archspec.frontend.parse.document import Definition
from archspec.frontend.parse.library import Library
from archspec.frontend.problems import Failure, Problem, Reporter, Unknown
from archspec.ir.graph import Node, ScopeKind
from archspec.ops.base import Op
from archspec.ops.composite import SCOPE_FIELDS, Split


class Elaborator(Expander):
    """The walk over a spec's layers, which hands each to the part that expands its kind."""

    def __init__(self, library: Library, reporter: Reporter, *, strict: bool) -> None:
        super().__init__(library, reporter)
        self._primitives = Primitives(self, strict=strict)

    def expand(self, steps: Sequence[Step], site: Site) -> None:
        visible = site.visible
        visible.planned = steps
        for step, work in zip(steps, ahead(steps, self.planner.bindings(site)), strict=True):
            start = len(self.nodes)
            self.budget.begin(work)
            try:
                named = self._layer(step, site)
            except Failure as failure:
                named = self.failed(failure, step, step.name, [visible.prev.value], site)
                visible.prev.read = True
                if hasattr(step, "entry"):
                    visible.mention(step.entry.syntax)
                else:
                    visible.doubtful = True
            self.budget.end()
            named.nodes, named.span = range(start, len(self.nodes)), step.span
            self.index.add_layer(step, named, visible)
            visible.names[step.name] = visible.prev = named
            if self.reporter.error_count and (meant := step.misspelt_name()):
                visible.names.setdefault(meant, named).read = True

    def _layer(self, step: Step, site: Site) -> Named:
        if step.failure:
            raise step.failure
        step, site = self.changed(step, step.name, site)
        named = repetition.applications(self, step, site)
        named.kind = step.kind
        return named

    def once(
        self, step: Step, name: str, operands: Operands, site: Site, series: Series | None = None
    ) -> Named:
        self.budget.spend_layer(len(operands), step.span)
        fields, x = step.entry.fields, operands[0][1]
        if (source := step.entry.span.source) is not site.frame.file.document.source:
            site = site._replace(frame=site.frame.as_written_in(source))
        try:
            if "if" in fields and not self._switched_on(step, x, site):
                return passing_on(self, step, operands, site)
            if "freeze" in fields and self._flag(step, "freeze", x, site):
                site = site._replace(frozen=True)
            if "share" in fields and not site.originals:
                with sharing.shared(self, step, x, site, series) as inner:
                    return self._apply(step, name, operands, inner)
            return self._apply(step, name, operands, site)
        except Failure as failure:
            site.visible.mention(step.entry.syntax)
            return self.failed(failure, step, name, [x], site, _keeps_type(step.kind))

    def _flag(self, step: Step, field: str, x: Node, site: Site) -> bool:
        return self.bindings(site, x).condition(step.entry.fields[field].value, field)

    def _switched_on(self, step: Step, x: Node, site: Site) -> bool:
        try:
            return self._flag(step, "if", x, site)
        except Unknown:
            if self.emitter.is_sure(x):
                raise
            return True  # To check what it holds; no shape is trusted here anyway.

    def _apply(self, step: Step, name: str, operands: Operands, site: Site) -> Named:
        kind, x = step.kind, operands[0][1]
        if not isinstance(kind, Definition) and issubclass(kind, Op):
            if step.entry.fields:
                _refuse_scope_fields(step)
            node = self._primitives.expand(step, kind, name, operands, site)
            return self._primitives.named(node, step, kind, site)
        inner = self._scope_for(step, name, site)
        if step.wiring("recompute") and self._flag(step, "recompute", x, site):
            inner.scope.recompute = True
        with changes.applying(self, step, site, inner) as inner:
            if isinstance(kind, Definition):
                return calls.call(self, step, kind, operands, site, inner)
            step.check_arity(operands, 1, 1)
            settings = self.planner.settings(step.entry, kind, site.frame)
            return containers.expand(self, self._primitives, step, settings, x, inner)

    def _scope_for(self, step: Step, name: str, site: Site) -> Site:
        if isinstance(step.kind, Definition):
            return self.enter(site, step, name, "block")
        if step.inline:
            return site
        kind = "repeat" if step.kind is Split else cast(ScopeKind, step.kind.keyword)
        return self.enter(site, step, name, kind)


def _keeps_type(kind: Kind) -> bool:
    """Whether a layer gives what it takes whatever its fields, having no rule of its own."""
    rules = "output_shape", "output_type", "output_layout"
    return all(getattr(kind, rule, None) is getattr(Op, rule) for rule in rules)


def _refuse_scope_fields(step: Step) -> None:
    for field in SCOPE_FIELDS:
        if step.wiring(field):
            message = (
                f"`{field}` is for a block call or a container, not a `{label_of(step.kind)}`; "
                "put it on a `group` around the layers"
            )
            raise Problem("unknown-field", message, step.entry.fields[field].key.span)
