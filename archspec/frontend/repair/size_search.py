"""Trying a draft at other input sizes.

As a rule only the type rules run again. But a spec's structure can read the size:

    - flatten
    - linear: $in // 2           # Only this layer's own field reads it, so only that is made again.
    - head: {width: $in // 2}    # A call may do anything with it.

For the latter, candidates are grouped by the count that is read, and the spec is expanded once for
each group.
"""

from collections.abc import Iterator, Sequence

from archspec.analysis.sizes import Effort, Shapes, types_at, with_channels, without_channels
from archspec.diagnostics.record import errors_of
from archspec.frontend.draft import Draft
from archspec.ir.graph import Node
from archspec.ops.types import in_layout


class SizeSearch:
    """A draft's verdict on other input shapes, within a budget of work.

    `faults` are its errors that another size might cure, and `others` the rest. Expanding it again
    spends `expanding`, and running its rules spends `running`. The channel counts of the first
    `unchanged` nodes are known to be the draft's own.
    """

    def __init__(
        self, draft: Draft, expanding: Effort, running: Effort | None = None, unchanged: int = 0
    ) -> None:
        self._draft = draft
        self._expanding, self._running = expanding, running
        self.current = with_channels(draft.inputs)
        self._varying = set(_varying(draft))
        known: dict[Node, None] = {}
        for node in draft.nodes:
            if all(x in known for x in node.inputs) and self._may_work(node):
                known[node] = None
        emitter = draft.emitter
        self.faults = [report for node, report in emitter.faults.items() if node in known]
        self.others = [e for e in errors_of(draft.diagnostics) if e not in self.faults]
        if not all(node in known for node in draft.inputs):
            self.faults = []
        read = (x for x in known if x in self._varying and x in emitter.channels_read)
        self._read = next((x for x in read if x.index >= unchanged), None)
        self._nodes = [x for x in known if not self._read or x.index <= self._read.index]
        self._groups: dict[int, SizeSearch | None] = {}

    def _may_work(self, node: Node) -> bool:
        """Whether the node has a rule that holds, or that might at another size."""
        emitter = self._draft.emitter
        if node not in emitter.faults or node in emitter.size_faults:
            return node not in emitter.unknowns
        ranks = {len(x.shape) for x in node.inputs}
        if (ranks == {1} and node.op.family in ("conv", "pool")) or len(ranks) > 1:
            return False  # No size gives a value other axes.
        return bool(node.op.measured_inputs or self._varying.intersection(node.inputs))

    def works(self, candidates: Sequence[Shapes]) -> list[bool]:
        """At which of these input shapes there is no fault of size."""
        real = [without_channels(self._draft.inputs, shapes) for shapes in candidates]
        works, columns = types_at(self._nodes, real, self._running, self._draft.emitter.refits)
        if self._read is None or not candidates:
            return works
        groups: dict[int, list[int]] = {}
        for row, type in enumerate(columns[self._read]):
            if works[row] and type:
                groups.setdefault(type.shape[0], []).append(row)
        for channels, rows in groups.items():
            if channels not in self._groups:
                self._groups[channels] = self._expanded(real[rows[0]], self._read)
            search = self._groups[channels]
            verdicts = search.works([candidates[row] for row in rows]) if search else ()
            for row, verdict in zip(rows, verdicts or [False] * len(rows), strict=True):
                works[row] = verdict
        return works

    def _expanded(self, shapes: Shapes, read: Node) -> "SizeSearch | None":
        """The search on the spec as it expands at these shapes, unless it has new errors there."""
        draft = self._draft
        self._expanding.spend(draft.cost)
        inputs = zip(draft.inputs, shapes, strict=True)
        input = {x.name: {"shape": in_layout(shape, x.type.layout)} for x, shape in inputs}
        again = Draft(draft.source, draft.options._replace(input=input), draft.edited)
        search = SizeSearch(again, self._expanding, self._running, read.index + 1)
        known = {(error.code, error.line) for error in self.others}
        return search if all((e.code, e.line) in known for e in search.others) else None


def _varying(draft: Draft) -> Iterator[Node]:
    """The nodes whose channel count may change with the size."""
    emitter = draft.emitter
    refitted: set[Node] = set()
    for node in draft.nodes:
        is_refitted = node in emitter.refits and any(emitter.free_axes(node.inputs[0])[:1])
        if is_refitted or refitted.intersection(node.inputs):
            refitted.add(node)
        if node in refitted or any(emitter.free_axes(node)[:1]):
            yield node
