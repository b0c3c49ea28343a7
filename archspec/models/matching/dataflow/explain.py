"""Putting into words where a network and its source part ways."""

from collections.abc import Sequence

from archspec.frontend.parse.syntax import flow_text
from archspec.ir.graph import Graph, Node
from archspec.models.matching.dataflow.pairing import Pairing
from archspec.models.matching.dataflow.trace import TracedValue, equal


def difference_at(node: Node, pairing: Pairing) -> str:
    """The difference, in words, that leaves the source without this layer's value."""
    node = _first_unmatched(node, pairing)
    theirs = _next_step(pairing.steps_before(node), pairing, node)
    if theirs is None:
        return f"the source has nothing like `{node.path}` ({_described(node)})"
    return (
        f"they differ at `{node.path}`, which is {_described(node)}, "
        f"where the source has {pairing.trace.describe(theirs)}"
    )


def difference_at_the_end(graph: Graph, pairing: Pairing) -> str:
    """The difference, in words, between networks whose weights all paired."""
    results = pairing.trace.outputs
    for output in graph.eval_outputs:
        value, equal_steps, is_reordered, *_ = pairing.outcomes[output.node]
        if value is None or not equal_steps:
            return difference_at(output.node, pairing)
        if not any(equal(value, result) for result in results):
            if not is_reordered and (step := _next_step(equal_steps, pairing)):
                return f"the source goes on with {pairing.trace.describe(step)}"
            return f"the source gives the values of `{output.node.path}` in another order"
    if len(results) < len(graph.eval_outputs):
        return "the source has fewer outputs"
    return "the source gives its outputs in another order"


def _first_unmatched(node: Node, pairing: Pairing) -> Node:
    """The earliest layer before this one at which the values part from the source's."""
    outcomes = pairing.outcomes
    while unmatched := [x for x in node.inputs if not outcomes[x].equal_steps]:
        # A source may have the padding inside the layer that we pad for.
        if unmatched[0].op.family == "layout" and all(
            outcomes[x].equal_steps for x in unmatched[0].inputs
        ):
            return node
        node = unmatched[0]
    for x in node.inputs:  # The right values in the wrong order, as from a `concat`.
        if outcomes[x].is_reordered and not any(outcomes[y].is_reordered for y in x.inputs):
            return x
    return node


def _next_step(
    equal_steps: Sequence[TracedValue], pairing: Pairing, node: Node | None = None
) -> TracedValue | None:
    """What the source does next to a value, of the things that our layers haven't done too."""
    done = {
        step
        for other, outcome in pairing.outcomes.items()
        if other is not node and not outcome.is_lost
        for step in outcome.equal_steps
    }
    steps = [reader for each in equal_steps for reader in each.readers]
    for step in steps:
        if step.value is None or step.operation == "pad" or step in equal_steps:
            steps += step.readers
        elif step not in done:
            return step
    return None


def _described(node: Node) -> str:
    """A layer in a few words, with the fields that often differ and that its summary lacks."""
    words = [f"{node.op.keyword} {node.op.summary(node.input_shape)}".strip()]
    fields = dict(node.op)
    shown = {"eps": float, "padding": str, "approximate": str, "mode": str}
    present = [name for name, kind in shown.items() if isinstance(fields.get(name), kind)]
    words += [f"`{name}: {flow_text(fields[name])}`" for name in present]
    if node.owner:
        words.append(f"with the weights of `{node.owner.path}`")
    return ", ".join(words)
