"""Fixes that change the written layers from which some nodes came."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from archspec.diagnostics.record import Edit, Fix
from archspec.frontend.expand.context import Step
from archspec.frontend.expand.index import Index
from archspec.frontend.parse.edits import data_of, newline_of, remove_layer, set_fields, yaml_text
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import Node


class LayerEdits:
    """Makes candidate fixes. One has no edits if its layers aren't written where they can change.

    A node is its written layer itself, or else that layer's `norm` or `act`.
    """

    def __init__(self, index: Index) -> None:
        self._index = index

    def setting(self, nodes: Iterable[Node], values: Mapping[str, object]) -> Fix:
        """Give each of these nodes' layers some fields."""
        layers = {node.span: node for node in nodes}
        edits = [edit for node in layers.values() for edit in self._set(node, dict(values))]
        where = f" on {len(layers):,} layers" if len(layers) > 1 else ""
        if len({span and span.source for span in layers}) > 1:
            edits = []
        return Fix(f"set `{flow_text(dict(values))[1:-1]}`{where}", tuple(edits))

    def removal(self, node: Node) -> Fix:
        title = f"remove the `{node.op.keyword}`"
        step = self._step(node)
        if step is None or not self._is_itself(step, node):
            return Fix(title, self._attached(node, "none"))
        return Fix(title, (remove_layer(step.entry),))

    def replacement(self, node: Node, keyword: str) -> Fix:
        """Make a node a layer of another type, without fields but for its name and its source."""
        title = f"write `{keyword}` for `{node.op.keyword}`"
        step = self._step(node)
        if step is None or not self._is_itself(step, node):
            return Fix(title, self._attached(node, keyword))
        entry = step.entry
        written = entry.type.span if entry.fields.keys() & {"name", "from"} else entry.span
        return Fix(
            title, (Edit(written.start, written.start + len(written.text.rstrip()), keyword),)
        )

    def activation_after(self, node: Node, keyword: str) -> Fix:
        title = f"put a `{keyword}` after the `{node.op.keyword}`"
        step = self._step(node)
        if step is None:
            return Fix(title, ())
        entry = step.entry
        if not self._is_itself(step, node):
            main_field = getattr(step.kind, "main_field", None)
            return Fix(title, tuple(set_fields(entry, main_field, {"act": keyword})))
        end = entry.span.start + len(entry.span.text.rstrip())
        return Fix(title, (Edit(end, end, _separator(entry) + keyword),))

    def replacements(self, nodes: Sequence[Node], keyword: str) -> Fix:
        """The `replacement` of several nodes of one type."""
        fixes = [self.replacement(node, keyword) for node in {x.span: x for x in nodes}.values()]
        title = fixes[0].title if fixes else ""
        where = f" in {len(fixes):,} places" if len(fixes) > 1 else ""
        return Fix(title + where, tuple(edit for fix in fixes for edit in fix.edits))

    def residuals(self, nodes: Sequence[Node]) -> Fix:
        """Add its input to each of these layers, in each repetition that keeps the shape."""
        edits = []
        for span, count in Counter(node.span for node in nodes).items():
            step = self._index.step_at(span) if span else None
            if step and not step.entry.is_altered:
                edits += _in_residual(step.entry, getattr(step.kind, "main_field", None), count)
        return Fix("put a `residual` around each layer that keeps its shape", tuple(edits))

    def _step(self, node: Node) -> Step | None:
        step = self._index.step_at(node.span) if node.span else None
        return step if step and not step.entry.is_altered else None

    @staticmethod
    def _is_itself(step: Step, node: Node) -> bool:
        return getattr(step.kind, "keyword", None) == node.op.keyword

    def _set(self, node: Node, values: dict[str, object]) -> Iterable[Edit]:
        step = self._step(node)
        if step is None:
            return ()
        if self._is_itself(step, node):
            return set_fields(step.entry, node.op.main_field, values)
        if node.op.keyword in step.entry.fields and list(values) == [node.op.main_field]:
            return set_fields(step.entry, None, {node.op.keyword: next(iter(values.values()))})
        written = {name: getattr(node.op, name) for name in sorted(node.op.model_fields_set)}
        return self._attached(node, {node.op.keyword: written | values})

    def _attached(self, node: Node, value: object) -> tuple[Edit, ...]:
        """The edits that change the `norm` or the `act` that a node is."""
        step = self._step(node)
        if step is None or node.op.family in ("conv", "linear"):
            return ()
        field = "norm" if node.op.family == "norm" else "act"
        return tuple(set_fields(step.entry, getattr(step.kind, "main_field", None), {field: value}))


def _in_residual(entry: Entry, main_field: str | None, count: int) -> list[Edit]:
    """`count` of the layer's nodes keep their shape. Of one more repetition, the first doesn't."""
    if entry.fields.keys() & {"name", "from", "share", "each"} or not (
        entry.body and (entry.lone or entry.fields)
    ):
        return []
    fields = {main_field: data_of(entry.lone)} if entry.lone else data_of(entry.body)
    repeat = fields.pop("repeat", None)
    layer = f"{entry.type.text}: {yaml_text(fields)}"
    start, end = entry.type.start, entry.type.start + len(entry.span.text.rstrip())
    if entry.span.start != start:  # The layer stands in braces of its own.
        end = entry.body.end
    if repeat is None:
        return [Edit(start, end, f"residual: [{layer}]")]
    if repeat != count + 1:
        return [Edit(start, end, f"residual: {{repeat: {yaml_text(repeat)}, body: [{layer}]}}")]
    rest = f"residual: {{repeat: {count}, body: [{layer}]}}"
    return [Edit(start, end, f"{layer}{_separator(entry)}{rest}")]


def _separator(entry: Entry) -> str:
    """What stands between this layer and a next one, in its list's style."""
    span = entry.span
    before = span.source.text[span.start - span.column + 1 : span.start]
    return newline_of(entry.syntax) + before if before.strip() == "-" else ", "
