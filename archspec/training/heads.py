"""A network's head: its last layers, and the outputs from which a loss is taken."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from torch import Tensor

from archspec.analysis.probabilities import distribution_of
from archspec.data.ports import is_scores
from archspec.diagnostics.errors import ArchspecError
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, needed
from archspec.ops.activation import Sigmoid
from archspec.ops.base import acts_as
from archspec.ops.capabilities import Distribution


class Head(NamedTuple):
    """An output that is trained. Class scores are logits unless they have a `form`.

    Scores that are `independent` stand before a sigmoid, or behind one.
    """

    place: int
    node: Node
    form: Distribution | None
    independent: bool

    def output_in(self, result: Any) -> Tensor:
        """Its part of what a module gave, in float32 and with the channels first."""
        output: Tensor = (result if isinstance(result, Tensor) else result[self.place]).float()
        return output.movedim(-1, 1) if self.node.type.layout == "channels_last" else output


def head_layers(graph: Graph, *, whole: bool) -> Iterator[Node]:
    """The layers from each output back to its last conv or linear layer.

    The `whole` head goes on back for as long as values have no positions.
    """
    last = {output.node for output in graph.outputs}
    before: set[Node] = set()
    for node in reversed(graph.layers):
        is_flat = whole and is_scores(node.type.stored)
        if node in last or (node in before and is_flat):
            yield node
            has_matrix = any(len(weight.shape) > 1 for weight in node.tensors)
            if node in last and not has_matrix:
                last.update(node.inputs)
            else:
                before.update(node.inputs)


def trainable(graph: Graph, *, of_classes: bool) -> tuple[Graph, list[Head]]:
    """The graph to train, with the same weights, and its heads with the main one first.

    They are the outputs that are shaped as the first. Where they score classes, a closing softmax
    or sigmoid is cut off: behind one, a confident mistake rounds to a gradient of 0.
    """
    first = graph.eval_outputs[0]
    if first.eval_only:
        raise ArchspecError(f"`{first.name}` is `eval_only`, so no loss can be taken from it")
    others = [x for x in graph.training_outputs if x is not first and _is_alike(x.node, first.node)]
    outputs = [first, *others]
    taught = set(needed(graph.nodes, [output.node for output in outputs]))
    if untaught := next((x for x in graph.layers if x.params and x not in taught), None):
        raise ArchspecError(
            f"`{untaught.path}` adds nothing to `{first.name}`, so it can't learn; a network with "
            "losses of its own, such as a detector, needs a loop of its own"
        )
    builder, copies = GraphBuilder(graph.root), dict[Node, Node]()
    for node in graph.nodes:
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        copies[node] = builder.copy(node, inputs, owner=owner)
    ends = [_logits(output.node) if of_classes else output.node for output in outputs]
    cut = builder.finish(
        graph.name,
        [Output(x.name, copies[end], x is not first) for x, end in zip(outputs, ends, strict=True)],
    )
    heads: list[Head] = []
    for old, new in zip(outputs, cut.outputs, strict=True):
        is_independent = distribution_of(graph, old.node) == "independent_probabilities"
        heads.append(Head(len(heads), new.node, distribution_of(cut, new.node), is_independent))
    return cut, heads


def _is_alike(node: Node, first: Node) -> bool:
    if is_scores(first.type.stored):
        return is_scores(node.type.stored) and prod(node.shape) == prod(first.shape)
    return len(node.shape) == len(first.shape) and node.shape[0] == first.shape[0]


def _logits(output: Node) -> Node:
    """The input of the softmax or sigmoid that a value is, apart from reshaping; else the value."""
    node, is_vector = output, is_scores(output.type.stored)
    while node.op.is_identity or node.op.training_only or (is_vector and node.op.only_reshapes):
        node = node.inputs[0]
    is_softmax = node.op.gives in ("probabilities", "log_probabilities")
    is_over_classes = is_vector or getattr(node.op, "over_channels", False)
    if (is_softmax and is_over_classes) or acts_as(node.op, Sigmoid):
        return node.inputs[0]
    return output
