"""The few words in which all reports name a layer, a scope and an output."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from archspec.analysis.receptive import Field
from archspec.ir.graph import Graph, Node, Output, Scope, Tree
from archspec.ops.shapes import Fault


def layer_label(node: Node) -> str:
    """Its type and main settings, as in `conv 3×3 s2`."""
    with suppress(Fault):  # A faulty layer may be unable to sum up its settings.
        return f"{node.op.keyword} {node.op.summary(node.input_shape)}".strip()
    return node.op.keyword


def scope_label(tree: Tree) -> str:
    """Its block's name or its kind. One that only repeats a layer or a block has the count too."""
    scope = tree.scope
    children = [each if isinstance(each, Node) else each.scope for each in tree.children]
    repetitions = [child for child in children if child.name.isdigit()]
    if scope.kind == "repeat":
        return f"{scope.label} ×{len(repetitions):,}"
    labels = {child.label if isinstance(child, Scope) else None for child in children}
    if scope.kind != "sequence" and repetitions == children and len(labels) == 1:
        return f"{labels.pop() or scope.label} ×{len(repetitions):,}"
    return scope.label


def field_label(field: Field) -> str:
    """A receptive field: `whole`, or its extents, as one number where all axes agree."""
    if field.is_whole:
        return "whole"
    extents = field.extents
    return "×".join(map(str, extents[:1] if len(set(extents)) == 1 else extents))


def untracked_label(ends: Sequence[Node]) -> str:
    """Why some receptive fields are missing, given the layers at which tracking ends."""
    more = f" and {len(ends) - 1:,} more" if ends[1:] else ""
    return f"receptive fields aren't tracked past `{ends[0].path}`{more}"


def macs_label(nodes: Sequence[Node], number: Callable[[int], str] = "{:,}".format) -> str:
    """The MACs of these layers: `1,024`, or where some aren't known, `≥1,024` or `unknown`."""
    macs = sum(node.macs for node in nodes)
    return bound_label(macs, number) if any(node.uncounted for node in nodes) else number(macs)


def bound_label(least: int, number: Callable[[int], str]) -> str:
    """An amount of which only a part is known."""
    return f"≥{number(least)}" if least else "unknown"


def uncounted_label(graph: Graph) -> str:
    """Why a network's MACs aren't known, given that it has `uncounted_layers`."""
    first, *others = graph.uncounted_layers
    calls = ", ".join(f"`{name}`" for name in first.uncounted)
    text = f"the MACs of {calls} in `{first.path}` aren't known"
    return f"{text}, nor those of {len(others):,} more of its layers" if others else text


def mode_label(output: Output) -> str:
    """The one mode that has an output, or nothing if both have it."""
    return "training" if output.train_only else "eval" if output.eval_only else ""


def with_mode(text: str, output: Output) -> str:
    """Text about an output, as in `aux1 (training)`."""
    return f"{text} ({mode})" if (mode := mode_label(output)) else text
