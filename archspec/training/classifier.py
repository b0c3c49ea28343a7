"""A network made ready for a set of classes: its size, its scores and its starting weights."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from archspec.data.ports import is_scores, ports_of
from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.frontend.draft import Options
from archspec.ir.graph import Graph, Node, needed
from archspec.models.opening import LoadedModel, with_weights
from archspec.network import Network, network_of
from archspec.ops.capabilities import Distribution


class ClassScores(NamedTuple):
    """An output with one number a class. They are logits unless it `gives` a distribution."""

    name: str
    gives: Distribution | None


def for_classes(network: Network, labels: Sequence[str]) -> Network:
    """The network with its `classes` param set. Raises if it then isn't a classifier of them."""
    record = network.record
    document = record.draft().document if record else None
    if record and document and "classes" in document.params:
        sized = network_of(record.draft(Options({"classes": len(labels)})))
        network = sized.replace(
            files=network.files, own_weights=network.own_weights, processing=network.processing
        )
    graph, (inputs, outputs) = network.graph, ports_of(network.graph)
    only = "`archspec train` is for picture classification, and other tasks keep their own loops"
    if len(inputs) > 1 or not inputs[0].takes_pictures:
        raise ArchspecError(f"`{graph.name}` takes {', '.join(map(str, inputs))}; {only}")
    first = graph.eval_outputs[0]
    if not is_scores(first.node.type.stored):
        raise ArchspecError(f"`{graph.name}` gives {outputs[0]}, not a score a class; {only}")
    if (count := prod(first.node.shape)) != len(labels):
        raise ArchspecError(
            f"`{graph.name}` gives {count} score{'s' * (count > 1)}, but there are {len(labels)} "
            f"class folders; add `params: {{classes: {len(labels)}}}` to the spec, and end it "
            "with `linear: $classes`"
        )
    scored = {scores.name for scores in scores_of(graph)}
    taught = set(needed(graph.nodes, [each.node for each in graph.outputs if each.name in scored]))
    if untaught := next((x for x in graph.layers if x.params and x not in taught), None):
        raise ArchspecError(f"`{untaught.path}` adds to no class scores, so it can't learn; {only}")
    return network


def scores_of(graph: Graph) -> list[ClassScores]:
    """The outputs in training mode that the loss is taken from, the main one first."""
    classes = prod(graph.eval_outputs[0].node.shape)
    outputs = sorted(graph.outputs, key=lambda output: output.train_only)
    return [
        ClassScores(output.name, distribution_of(output.node))
        for output in outputs
        if not output.eval_only
        and is_scores(output.node.type.stored)
        and prod(output.node.shape) == classes
    ]


def distribution_of(node: Node) -> Distribution | None:
    """What a value is, looking back through the layers that only move or average numbers."""
    op = node.op
    keeps = op.only_reshapes or op.is_identity or op.training_only or op.bin_statistic == "Average"
    return distribution_of(node.inputs[0]) if keeps and node.inputs else op.gives


def with_fresh_head(network: Network, weights: Any, partial: bool) -> LoadedModel:
    """The network with these weights or its own, if any, in all but its last layer.

    Without `partial`, only the head may differ from the network that they come from.
    """
    loaded = with_weights(network, weights, partial=True)
    if weights is None and network.own_weights is None:
        return loaded
    graph, report = network.graph, loaded.report
    in_eval = set(graph.eval_nodes)
    head = [*_head(graph, whole=True), *(x for x in graph.layers if x not in in_eval)]
    report.leave_out(tuple(f"{node.path}." for node in head))
    # The source's own head may go by another name.
    if len(report.unused) <= sum(len(node.weights) for node in head):
        report.unused = []
    if not (partial or report.is_whole):
        raise WeightsError(
            f"the weights don't fit `{graph.name}`, even apart from its head:\n{report.faults()}\n"
            "To start from those that do fit, use --partial."
        )
    fresh = {key for node in _head(graph, whole=False) for key in node.weights}
    tensors = {key: tensor for key, tensor in loaded.tensors.items() if key not in fresh}
    if not tensors:
        raise WeightsError(f"the weights give `{graph.name}` nothing but its head, which is new")
    return loaded._replace(tensors=tensors)


def _head(graph: Graph, *, whole: bool) -> Iterator[Node]:
    """The layers from each output back to its last conv or linear layer.

    The `whole` head goes on back for as long as values have no positions.
    """
    last = {output.node for output in graph.outputs if is_scores(output.node.type.stored)}
    before: set[Node] = set()
    for node in reversed(graph.layers):
        is_flat = whole and is_scores(node.type.stored)
        if node in last or (node in before and is_flat):
            yield node
            has_matrix = any(len(weight.shape) > 1 for weight in node.tensors)
            (last if node in last and not has_matrix else before).update(node.inputs)
