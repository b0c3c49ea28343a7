"""What can't be pruned: the layers that users keep, and why a budget is out of reach."""

from collections.abc import Collection, Iterable

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Graph, Node
from archspec.passes.cut import layers_at
from archspec.passes.pruning.budget import Budget
from archspec.passes.pruning.choice import Chooser

_LAYERS_NAMED = 5


def kept_layers(graph: Graph, paths: Iterable[str]) -> frozenset[Node]:
    """The layers at or inside these paths, and those that share their weights."""
    named = {node.owner or node for path in paths for node in layers_at(graph, path)}
    return frozenset(node for node in graph.layers if (node.owner or node) in named)


def out_of_reach(
    chooser: Chooser, budget: Budget, original: float, least: float, name: str
) -> ArchspecError:
    """The error for a budget below the `least` possible, with the dearest layers that are left."""
    cheapest = chooser.cheapest()
    costs = chooser.costs_without(cheapest.units, cheapest.blocks)
    dearest = sorted(costs, key=costs.__getitem__, reverse=True)[:_LAYERS_NAMED]
    lines = [
        f"`{name}` can't be pruned to {budget.shown(budget.limit(original))}: the least possible "
        f"is {budget.shown(least)}, {100 * least / original:.3g}% of what it has. What pins it:"
    ]
    for node in dearest:
        reasons = _reasons(chooser, node, chooser.kept)
        lines.append(f"  `{node.path}`, {costs[node] / cheapest.cost:.0%} of that: {reasons}")
    return ArchspecError("\n".join(lines))


def _reasons(chooser: Chooser, node: Node, kept: Collection[Node]) -> str:
    """Why a layer can't be any narrower."""
    if node in kept:
        return "kept by --keep"
    pins: dict[str, None] = {}
    for group in chooser.channels.groups:
        if node in group.nodes and group not in chooser.groups:
            keeper = next((f"the kept `{x.path}`" for x in group.nodes if x in kept), None)
            pins[group.pinned_by or keeper or "layers that only pass them on"] = None
    return f"has channels tied to {' and '.join(pins)}" if pins else "as narrow as it can be"
