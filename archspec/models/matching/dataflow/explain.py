"""Putting into words where a network and its source part ways."""

from collections.abc import Sequence

from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import Graph, Node
from archspec.models.matching.dataflow.pairing import Pairing
from archspec.models.matching.dataflow.trace import TracedValue, equal


def difference_at(node: Node, pairing: Pairing) -> str:
    """For a layer whose value the source lacks: the layer at which that began."""
    node = _first_stray(node, pairing)
    theirs = _next_step(pairing.held_before(node), pairing, node)
    if theirs is None:
        return f"the source has nothing like `{node.path}` ({_described(node)})"
    return (
        f"they differ at `{node.path}`, which is {_described(node)}, "
        f"where the source has {pairing.trace.describe(theirs)}"
    )


def difference_at_the_end(graph: Graph, pairing: Pairing) -> str:
    """For networks whose weights all paired, and whose outputs still differ."""
    results = pairing.trace.outputs
    for output in graph.eval_outputs:
        value, holders, is_reordered, *_ = pairing.outcomes[output.node]
        if value is None or not holders:
            return difference_at(output.node, pairing)
        if not any(equal(value, result) for result in results):
            if not is_reordered and (step := _next_step(holders, pairing)):
                return f"the source goes on with {pairing.trace.describe(step)}"
            return f"the source gives the values of `{output.node.path}` in another order"
    if len(results) < len(graph.eval_outputs):
        return "the source has fewer outputs"
    return "the source gives its outputs in another order"


def _first_stray(node: Node, pairing: Pairing) -> Node:
    outcomes = pairing.outcomes
    while strays := [x for x in node.inputs if not outcomes[x].holders]:
        # A source may have the padding inside the layer that we pad for.
        if strays[0].op.family == "layout" and all(outcomes[x].holders for x in strays[0].inputs):
            return node
        node = strays[0]
    for x in node.inputs:  # The right values in the wrong order, as from a `concat`.
        if outcomes[x].is_reordered and not any(outcomes[y].is_reordered for y in x.inputs):
            return x
    return node


def _next_step(
    holders: Sequence[TracedValue], pairing: Pairing, node: Node | None = None
) -> TracedValue | None:
    """What the source does next to a value, of the things that our layers haven't done too."""
    done = {
        step
        for other, outcome in pairing.outcomes.items()
        if other is not node and not outcome.is_lost
        for step in outcome.holders
    }
    steps = [reader for holder in holders for reader in holder.readers]
    for step in steps:
        if step.value is None or step.operation == "pad" or step in holders:
            steps += step.readers
        elif step not in done:
            return step
    return None


def _described(node: Node) -> str:
    """A layer in a few words, with the fields that often differ and that its summary lacks."""
    words = [f"{node.op.keyword} {node.op.summary(node.input_shape)}".strip()]
    fields = dict(node.op)
    shown = {"eps": float, "padding": str, "approximate": str, "mode": str}
    told = [name for name, kind in shown.items() if isinstance(fields.get(name), kind)]
    words += [f"`{name}: {flow_text(fields[name])}`" for name in told]
    if node.owner:
        words.append(f"with the weights of `{node.owner.path}`")
    return ", ".join(words)
