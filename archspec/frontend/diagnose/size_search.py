"""Trying a draft at other input sizes."""

from collections.abc import Sequence
from contextlib import suppress

from archspec.analysis.sizes import Shapes, fitting
from archspec.diagnostics.record import errors_of
from archspec.frontend.draft import Draft
from archspec.ir.graph import Node
from archspec.ops.shapes import Fault, Free, axis_names


class Sizing:
    """`faults` are the draft's errors that another input size might cure, and `others` the rest."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.inputs = [node for node in draft.nodes if not node.inputs]
        self.current: Shapes = tuple(node.shape for node in self.inputs)
        emitter = draft.emitter
        self._free: dict[Node, Free] = {}
        for node in draft.nodes:
            if node not in emitter.unknowns and all(x in self._free for x in node.inputs):
                self._add(node)
        self.faults = [report for node, report in emitter.faults.items() if node in self._free]
        self.others = [e for e in errors_of(draft.diagnostics) if e not in self.faults]
        if not all(node in self._free for node in self.inputs):
            self.faults = []

    def _add(self, node: Node) -> None:
        """Leave a node out if it fails whatever the size."""
        emitter, free = self._draft.emitter, [self._free[source] for source in node.inputs]
        follows_size = node in emitter.size_faults or any(axes[0] for axes in free)
        if node in emitter.faults and not follows_size:
            return
        with suppress(Fault, ValueError):  # Guessed shapes needn't have the ranks that it takes.
            self._free[node] = node.op.free_axes(node.input_shapes, free)

    def works(self, candidates: Sequence[Shapes]) -> list[bool]:
        """At which of these input shapes there is no fault of size.

        As a rule only the shape rules run again. A spec whose structure reads the size, as by `$in`
        after `flatten`, has to be expanded anew each time.
        """
        read = self._draft.emitter.channels_read
        if any(self._free[node][0] for node in read & self._free.keys()):
            return [self._expands(shapes) for shapes in candidates]
        return fitting(list(self._free), candidates)

    def _expands(self, shapes: Shapes) -> bool:
        named = zip(self.inputs, shapes, strict=True)
        input = {x.name: dict(zip(axis_names(shape), shape, strict=True)) for x, shape in named}
        again = Draft(
            self._draft.source, self._draft.options._replace(input=input), self._draft.edited
        )
        known = {(error.code, error.line) for error in self.others}
        return all((error.code, error.line) in known for error in errors_of(again.diagnostics))
