"""The table that `check` prints."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from textwrap import wrap
from typing import NamedTuple

from archspec.analysis.receptive import receptive_fields
from archspec.diagnostics.render import Paint, plain, printable
from archspec.ir.graph import Graph, Node, Scope, Tree, scope_tree
from archspec.ops.shapes import show
from archspec.support.quantities import short, size_in_bytes

_FIELDS = Mapping[Node, tuple[int, ...] | None]


class _Row(NamedTuple):
    name: str = "layer"
    kind: str = "type"
    output: str = "output"
    params: str = "params"
    macs: str = "MACs"
    field: str = "field"
    memory: str = "memory"


def table(graph: Graph, depth: int = 1, paint: Paint = plain, width: int = 80) -> str:
    """Scopes deeper than `depth` are folded into one row each."""
    fields = receptive_fields(graph)
    rows = [_Row()]
    rows += [_Row(x.name, "", show(x.shape), "", "", "", _memory([x])) for x in graph.inputs]
    rows += _rows(scope_tree(graph.root, graph.layers), depth, 0, fields)
    lines = list(_aligned(rows, width))
    rule = paint("─" * max(map(len, lines)), "faint")
    cost, memory = totals(graph)
    outputs = ", ".join(
        f"{name} {show(node.shape)}" + " (training)" * only for name, node, only in graph.outputs
    )
    summary = wrap(f"outputs: {outputs}", width) if len(graph.outputs) > 1 else []
    title = paint(printable(graph.name), "strong")
    head = [title, paint(lines[0], "faint"), rule]
    return "\n".join([*head, *lines[1:], rule, *summary, paint(cost, "strong"), memory])


def totals(graph: Graph) -> tuple[str, str]:
    return (
        f"{graph.params:,} parameters ({size_in_bytes(4 * graph.params)}), {graph.macs:,} MACs",
        f"{size_in_bytes(activation_bytes(graph.eval_nodes))} of activations a sample, in float32",
    )


def activation_bytes(nodes: Iterable[Node]) -> int:
    return 4 * sum(prod(node.shape) for node in nodes)


def _rows(tree: Tree, depth: int, level: int, fields: _FIELDS) -> Iterator[_Row]:
    margin = " " * level
    for child in tree.children:
        if isinstance(child, Node):
            kind = layer_label(child) + (" (shared)" if child.owner else "")
            yield _row(margin + child.name, kind, [child], fields)
        elif level + 1 < depth:
            yield _Row(margin + child.scope.name, scope_label(child), "", "", "", "", "")
            yield from _rows(child, depth, level + 1, fields)
        else:
            yield _row(margin + child.scope.name, scope_label(child), list(child.nodes()), fields)


def layer_label(node: Node) -> str:
    return f"{node.op.keyword} {node.op.summary(node.inputs[0].shape)}".strip()


def scope_label(tree: Tree) -> str:
    """What a scope is. One that only repeats a layer or a block is that, with the count."""
    scope = tree.scope
    children = [each if isinstance(each, Node) else each.scope for each in tree.children]
    repetitions = [child for child in children if child.name.isdigit()]
    if scope.kind == "repeat":
        return f"{scope.label} ×{len(repetitions):,}"
    labels = {child.label if isinstance(child, Scope) else None for child in children}
    if scope.kind != "sequence" and repetitions == children and len(labels) == 1:
        return f"{labels.pop() or scope.label} ×{len(repetitions):,}"
    return scope.label


def _row(name: str, kind: str, nodes: list[Node], fields: _FIELDS) -> _Row:
    params, macs = sum(node.params for node in nodes), sum(node.typing.macs for node in nodes)
    field = fields[nodes[-1]] or ()
    return _Row(
        name,
        kind,
        show(nodes[-1].shape),
        f"{params:,}" if params else "",
        short(macs) if macs else "",
        show(field[:1] if len(set(field)) == 1 else field),
        _memory(nodes),
    )


def _memory(nodes: list[Node]) -> str:
    return size_in_bytes(activation_bytes(nodes))


def _aligned(rows: list[_Row], width: int) -> Iterator[str]:
    """Text that doesn't fit its column goes on in the next line, so that nothing is lost."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= width else " "
    room = max(width - sum(widths[2:]) - len(gap) * (len(widths) - 1), 20)
    widths[1] = min(widths[1], max(room - widths[0], room // 2))
    widths[0] = min(widths[0], room - widths[1])
    for row in rows:
        name = row.name
        if len(name) > widths[0]:
            yield name
            name = ""
        kinds = (
            wrap(row.kind, widths[1], break_long_words=False)
            if len(row.kind) > widths[1]
            else [row.kind]
        )
        numbers = [cell.rjust(size) for cell, size in zip(row[3:], widths[3:], strict=True)]
        cells = [
            name.ljust(widths[0]),
            kinds[0].ljust(widths[1]),
            row.output.ljust(widths[2]),
            *numbers,
        ]
        yield gap.join(cells).rstrip()
        yield from (" " * (widths[0] + len(gap) + 1) + rest for rest in kinds[1:])
