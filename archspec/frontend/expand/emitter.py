"""Adding operators to the graph, and carrying on past one that doesn't fit."""

from collections.abc import Sequence

from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Span
from archspec.frontend.diagnose import mismatch
from archspec.frontend.diagnose.problems import Problem, Reporter, Unknown
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand.context import Site
from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import GraphBuilder, Node
from archspec.ops.base import Op
from archspec.ops.shapes import Fault, Free, Shape
from archspec.ops.window import Geometry, Sliding


class Placeholder(Op):
    """Stands for a layer that has a mistake."""

    keyword = "unknown"


class Emitter:
    """After a mistake, shapes are guesses. `_doubts` says which axes, to stop cascades."""

    def __init__(self, reporter: Reporter) -> None:
        self.builder = GraphBuilder()
        self.faults: dict[Node, Diagnostic] = {}
        """The nodes at which the shape rule failed."""
        self.size_faults: set[Node] = set()
        self.channels_read: set[Node] = set()
        """The nodes whose channel count shaped the structure."""
        self.unknowns: set[Node] = set()
        """The stand-ins of whose shape nothing is known."""
        self.first_guess: Node | None = None
        self.placeholders = 0
        self._reporter = reporter
        self._doubts: dict[Node, Free] = {}
        self._resizers: dict[Node, Settings] = {}

    def channels(self, node: Node) -> int:
        self.channels_read.add(node)
        if node in self._doubts and self._doubts[node][0]:
            raise Unknown
        return node.shape[0]

    def is_sure(self, node: Node) -> bool:
        return node not in self._doubts

    def placeholder(
        self, inputs: Sequence[Node], name: str, site: Site, span: Span, keeps_shape: bool
    ) -> Node:
        if not inputs:
            return self.unknown_input(name, span)
        node = self._assume(
            Placeholder.model_construct(), inputs, name, site, span, inputs[0].shape
        )
        if not keeps_shape:
            self._doubts[node] = (True,) * len(node.shape)
            self.unknowns.add(node)
        self.placeholders += 1
        return node

    def unknown_input(self, name: str, span: Span) -> Node:
        node = self.builder.add(
            Placeholder.model_construct(), (), name, span=span, assume=(1, 1, 1)
        )
        self._doubts[node] = True, True, True
        self.first_guess = self.first_guess or node
        self.unknowns.add(node)
        self.placeholders += 1
        return node

    def _assume(
        self, op: Op, inputs: Sequence[Node], name: str, site: Site, span: Span, shape: Shape
    ) -> Node:
        """A node that is as doubtful as its first input."""
        node = self.builder.add(op, inputs, name, site.scope, span=span, assume=shape)
        self.first_guess = self.first_guess or node
        if inputs[0] in self._doubts:
            self._doubts[node] = self._doubts[inputs[0]]
        return node

    def emit(
        self,
        op: Op,
        inputs: Sequence[Node],
        name: str,
        site: Site,
        span: Span,
        settings: Settings,
        operands: Sequence[str] = (),
        remedies: Sequence[dict[str, object]] | None = None,
    ) -> Node:
        """`settings` are those of the written layer; for a generated operator, `remedies` replace
        the operator's own. `operands` name the inputs in a report."""
        owner = self._lender(op, inputs, site, span) if site.lenders else None
        frozen = owner.frozen if owner else site.frozen
        try:
            node = self.builder.add(
                op, inputs, name, site.scope, span=span, owner=owner, frozen=frozen
            )
        except Fault as fault:
            if remedies:  # They mend the other operands to fit the first.
                node = self._assume(op, inputs, name, site, span, inputs[0].shape)
            else:
                guess = fault.nearest or inputs[0].shape
                node = self._assume(op, inputs, name, site, span, guess)
                self._doubts[node] = (fault.nearest is None, *(True for _ in guess[1:]))
            if remedies is not None:
                fault.remedies, fault.field = remedies, None
            if self._stands(fault, inputs):
                self._report(fault, node, site, settings, operands)
            return node
        if "like" in op.exclusive:
            self._resizers[node] = settings
        if self._doubts and any(source in self._doubts for source in inputs):
            doubts = [self._doubts.get(x, (False,) * len(x.shape)) for x in inputs]
            if any(doubt := op.free_axes(node.input_shapes, doubts)):
                self._doubts[node] = doubt
        return node

    def _stands(self, fault: Fault, inputs: Sequence[Node]) -> bool:
        """Whether the fault is there whatever the doubted axes really are."""
        doubts = [self._doubts[source] for source in inputs if source in self._doubts]
        if not doubts:
            return True
        if fault.nearest or any(doubt[0] for doubt in doubts):
            return False
        return fault.of_channels or (fault.field is not None and not self.placeholders)

    def _report(
        self, fault: Fault, node: Node, site: Site, settings: Settings, operands: Sequence[str]
    ) -> None:
        problem = settings.problem(fault)
        if len(node.inputs) > 1 and fault.code == "shape-mismatch":
            problem = mismatch.explain(problem, node, operands, self._resizers)
        if fault.remedies and not isinstance(node.op, settings.layer):
            problem.message += f". Try `{flow_text(dict(fault.remedies[0]))[1:-1]}`"
        if fault.code == "window-misfit":
            problem.fixes += mismatch.floor_everywhere(site.frame.file.document, problem.span)
        if diagnostic := self._reporter.add(problem, site.scope, node.name):
            self.faults[node] = diagnostic
        if fault.nearest:
            self.size_faults.add(node)

    def _lender(self, op: Op, inputs: Sequence[Node], site: Site, span: Span) -> Node | None:
        """The node whose weights `op` shares, once it is shown to be the same layer."""
        assert site.lenders
        twin = next(site.lenders, None)
        if self._doubts:
            return None
        if twin is None or type(twin.op) is not type(op):
            found = (
                f"`{twin.path}` is a `{twin.op.keyword}`"
                if twin
                else "the other has none, or it is switched off"
            )
            message = f"`share` needs the same layers on both sides: this is a `{op.keyword}`, but"
            raise Problem("bad-value", f"{message} {found}", span)
        alike = _same_windows(op, twin)
        for field, value in op:
            theirs = getattr(twin.op, field)
            if value != theirs and field not in ("like", "round", *(Geometry._fields * alike)):
                message = f"`share` needs the same fields, but `{field}` is {flow_text(value)} here"
                message += f" and {flow_text(theirs)} in `{twin.path}`"
                raise Problem("bad-value", message, span)
        if not twin.typing.weights:
            return None
        if site.frozen and not twin.frozen:
            message = f"it is frozen but shares the weights of `{twin.path}`; freeze that instead"
            raise Problem("bad-value", message, span)
        return twin.owner or twin


def _same_windows(op: Op, twin: Node) -> bool:
    """Whether the two slide alike, however that is spelt."""
    if not (isinstance(op, Sliding) and isinstance(twin.op, Sliding)):
        return False
    x, both = twin.inputs[0].shape, (op.geometry, twin.op.geometry)
    try:
        return len({(each.windows(x), each.padding_follows_size(x)) for each in both}) == 1
    except Fault:
        return False
