"""Adding operators to the graph, and carrying on past one that doesn't fit."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from archspec.diagnostics.record import Basis, Diagnostic
from archspec.diagnostics.source import Span
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand import lint
from archspec.frontend.expand.context import Site
from archspec.frontend.parse.syntax import flow_text
from archspec.frontend.problems import Problem, Reporter, Unknown
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Node, Scope, free_as_seen
from archspec.ops.base import Op
from archspec.ops.fields import either
from archspec.ops.shapes import Fault, Free, Shape
from archspec.ops.symbolic import SizeExpr
from archspec.ops.types import Type

if TYPE_CHECKING:
    from archspec.analysis.sizes import Refit


class Placeholder(Op):
    """Stands for a layer that has a mistake."""

    keyword = "unknown"


class Emitter:
    """The graph builder, with a record of what went wrong and of what read a shape.

    After a mistake, shapes are guesses. It remembers which axes are in doubt, and so reports no
    fault that may only follow from an earlier one.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.builder = GraphBuilder()
        self.faults: dict[Node, Diagnostic] = {}
        """The nodes at which the shape rule failed."""
        self.size_faults: set[Node] = set()
        """Those of them whose fault is one of spatial size alone."""
        self.channels_read: set[Node] = set()
        """The nodes whose channel count shaped the structure."""
        self.refits: dict[Node, Refit] = {}
        """The nodes whose own fields read `$in`."""
        self.unknowns: set[Node] = set()
        """The stand-ins of whose shape nothing is known."""
        self.suspects: dict[Shape, Problem] = {}
        """Inputs that may have their channels last, each with the report to make if they do."""
        self.first_guess: Node | None = None
        self.placeholders = 0
        self.reads_sizes = False
        """Whether any size was read. From then on, a call may depend on more than its inputs."""
        self._reporter = reporter
        self._doubts: dict[Node, Free] = {}
        self._resizers: dict[Node, Settings] = {}
        self._free: list[Free] = []

    def channels(self, node: Node, *, shapes_structure: bool = True) -> int:
        """A value's channel count. A reader that has a `Refit` doesn't shape the structure."""
        is_doubted = any(self._doubts.get(node, ())[:1])
        if shapes_structure or is_doubted:
            self.channels_read.add(node)
        if is_doubted:
            raise Unknown
        return node.shape[0] if node.shape else 1

    def size(self, node: Node, axis: int) -> int | SizeExpr:
        """One axis of a value: a number, unless it follows the size of the network's input."""
        if node in self.unknowns or any(self._doubts.get(node, ())[:1]):
            raise Unknown
        self.reads_sizes = True
        return SizeExpr.of(node, axis) if self.free_axes(node)[axis] else node.shape[axis]

    def measure(self, node: Node, quantity: str, span: Span) -> object:
        """What `$x.height` and other such sizes give."""
        if node in self.unknowns:
            raise Unknown
        names = node.type.axis_names
        if quantity == "size":
            return tuple(self.size(node, axis) for axis, n in enumerate(names) if n != "channels")
        if quantity not in names:
            message = f"`{node.path}` is {node.type}, which has no {quantity}"
            if names:
                message += f"; it has {either(list(names), 'and')}"
            raise Problem("bad-expression", message, span) if self.is_sure(node) else Unknown()
        return self.size(node, names.index(quantity))

    def free_axes(self, node: Node) -> Free:
        """Which axes of a value follow the input's size. A guessed one's all may."""
        for later in self.builder.nodes[len(self._free) : node.index + 1]:
            seen = [self._free[source.index] for source in later.inputs]
            self._free.append(_following(later, seen))
        return self._free[node.index]

    def is_sure(self, node: Node) -> bool:
        return node not in self._doubts

    def placeholder(
        self, inputs: Sequence[Node], name: str, scope: Scope, span: Span, keeps_shape: bool = False
    ) -> Node:
        """A stand-in for a layer or an input that has a mistake."""
        guess = inputs[0].shape if inputs else (1, 1, 1)
        node = self._assume(Placeholder.model_construct(), inputs, name, scope, span, guess or (1,))
        if not (keeps_shape and inputs):
            self._doubts[node] = (True,) * len(node.shape)
            self.unknowns.add(node)
        self.placeholders += 1
        return node

    def _assume(
        self, op: Op, inputs: Sequence[Node], name: str, scope: Scope, span: Span, shape: Shape
    ) -> Node:
        """A node that is as doubtful as its first input."""
        layout = inputs[0].type.layout if inputs and len(shape) > 1 else "channels_first"
        guess = Type(shape, layout=layout)
        node = self.builder.add(op, inputs, name, scope, span=span, assume=guess)
        self.first_guess = self.first_guess or node
        if inputs and inputs[0] in self._doubts:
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
        """Add an operator, or a guess at its value if its rules refuse the inputs.

        `settings` are those of the written layer; for a generated operator, `remedies` replace
        the operator's own. `operands` name the inputs in a report.
        """
        if self.suspects and inputs and op.family in ("conv", "pool"):
            self._check_suspect_input(op, inputs[0])
        owner = self._owner(op, site, span) if site.originals else None
        frozen = owner.frozen if owner else site.frozen
        try:
            node = self.builder.add(
                op, inputs, name, site.scope, span=span, owner=owner, frozen=frozen
            )
        except Fault as fault:
            first = inputs[0].shape if inputs else ()
            guess = (first if remedies else fault.nearest or first) or (1,)
            node = self._assume(op, inputs, name, site.scope, span, guess)
            if not remedies:  # Those mend the other operands to fit the first.
                knows_channels = fault.nearest and not self._inherited_doubts(node)[0]
                self._doubts[node] = (not knows_channels, *(True for _ in guess[1:]))
            if remedies is not None:
                fault.remedies, fault.field = remedies, None
            if self._stands(fault, inputs):
                self._report(fault, node, site, settings, operands)
            return node
        if "like" in op.exclusive and not op.named_inputs:
            self._resizers[node] = settings
        if self._doubts and any(doubts := self._inherited_doubts(node)):
            self._doubts[node] = doubts
        return node

    def _inherited_doubts(self, node: Node) -> Free:
        """The axes of a node that follow from guesses."""
        if not any(source in self._doubts for source in node.inputs):
            return (False,) * len(node.shape)
        # A stand-in's layout is a guess too, so a layer that goes by stored axes may give anything.
        if self.unknowns and node.op.storage == "raw":
            return (True,) * len(node.shape)
        return _following(node, [self._doubts.get(x, (False,) * len(x.shape)) for x in node.inputs])

    def _check_suspect_input(self, op: Op, x: Node) -> None:
        """The first window on a suspect input tells whether its channels came last."""
        if (problem := self.suspects.pop(x.shape, None)) and lint.outreaches(op, x.shape):
            self._reporter.add(problem)
            self._doubts[x] = (True,) * len(x.shape)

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
        from archspec.frontend.expand import mismatch  # A sound spec is spared the import.

        problem = settings.problem(fault)
        if len(node.inputs) > 1 and fault.code == "shape-mismatch":
            problem = mismatch.explain(problem, node, operands, self._resizers)
        if fault.remedies and node.op.keyword != settings.layer.keyword:
            problem.message += f". Try `{flow_text(dict(fault.remedies[0]))[1:-1]}`"
        if fault.code == "window-misfit":
            is_chosen = getattr(node.op, "round", None) == "exact"
            basis: Basis = "guess" if is_chosen else "convention"
            problem.fixes = mismatch.rounding_first(fault, problem, site.frame.file.document, basis)
        problem.fixes += mismatch.integer_input(node, problem.span)
        if diagnostic := self._reporter.add(problem, site.scope, node.name):
            self.faults[node] = diagnostic
        if fault.nearest:
            self.size_faults.add(node)

    def _owner(self, op: Op, site: Site, span: Span) -> Node | None:
        """The node whose weights `op` shares, once its original is shown to be the same layer."""
        assert site.originals
        original = next(site.originals, None)
        if self._doubts:
            return None
        is_tied = original is not None and original.op.keyword == op.ties_to
        if original is None or (type(original.op) is not type(op) and not is_tied):
            found = (
                f"`{original.path}` is a `{original.op.keyword}`"
                if original
                else "the other has none, or it is switched off"
            )
            message = f"`share` needs the same layers on both sides: this is a `{op.keyword}`, but"
            raise Problem("bad-value", f"{message} {found}", span)
        if not is_tied:
            _require_same_fields(op, original, span)
        if not original.tensors:
            return None
        if site.frozen and not original.frozen:
            message = (
                f"it is frozen but shares the weights of `{original.path}`; freeze that instead"
            )
            raise Problem("bad-value", message, span)
        return original.owner or original


def _following(node: Node, inputs: Sequence[Free]) -> Free:
    """Which axes of a node follow the marked axes of its inputs; all, if its rule can't tell."""
    if node.is_input:
        return node.type.position_axes
    with suppress(Fault, ValueError, IndexError):  # Guessed shapes needn't have the right ranks.
        seen = free_as_seen(node.op, node.input_types, inputs)
        if len(axes := node.op.free_axes(node.input_shapes, seen)) == len(node.shape):
            return axes
    return (True,) * len(node.shape)


def _require_same_fields(op: Op, original: Node, span: Span) -> None:
    """That the two compute the same on the original's input, however they are spelt."""
    try:
        op = op.bound(original.input_types)
        ours, theirs = op.meaning(original.input_shape), original.op.meaning(original.input_shape)
    except Fault:
        ours, theirs = dict(op), dict(original.op)
    for field, value in ours.items():
        if value != theirs.get(field) and field != "round":
            here, there = (flow_text(getattr(each, field, value)) for each in (op, original.op))
            message = f"`share` needs the same fields, but `{field}` is {here} here and {there}"
            raise Problem("bad-value", f"{message} in `{original.path}`", span)
