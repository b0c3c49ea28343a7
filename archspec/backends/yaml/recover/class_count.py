"""Finding the layers whose width is the number of classes, so that it can be a param.

    linear: 1000            params: {classes: 1000}, and linear: $classes

`run` takes such a param to mean that the output scores classes, so a backbone must not get one.
"""

from collections.abc import Sequence
from math import prod

from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Processing
from archspec.ops.activation import Sigmoid
from archspec.ops.base import acts_as
from archspec.ops.layout import Flatten
from archspec.ops.norm import BatchNorm
from archspec.ops.reduction import LogSoftmax, Softmax
from archspec.ops.resize import Resizing

CLASSES = "classes"
_TASKS_WITH_CLASSES = ("classify", "multilabel", "segment")
_FAMILIES_OF_ANY_WIDTH = ("activation", "pool", "random")
_OPS_OF_ANY_WIDTH = (BatchNorm, Flatten, Resizing)
_OPS_OF_PROBABILITIES = (Softmax, LogSoftmax, Sigmoid)


def final_layers(graph: Graph, processing: Processing) -> list[Node]:
    """The last conv or linear layer before the main output, and equally wide ones before others.

    There are none unless that output may score classes.
    """
    sharing: set[Node] = set()
    for node in graph.layers:
        if node.owner:
            sharing |= {node, node.owner}
    outputs = sorted(graph.outputs, key=lambda output: output.train_only)
    heads = [_head(output.node, graph, sharing) for output in outputs]
    main = heads[0]
    if not main:
        return []
    classes = main[0].shape[0]
    if outputs[0].node.shape == graph.inputs[0].shape and _is_picture(main[0]):
        return []  # It gives a picture like the one that it takes.
    if len(graph.eval_outputs) > 1 and heads[1] and heads[1][0].shape[0] == classes:
        return []  # Heads on a pyramid predict more than a score for each class.
    is_said_to_score = bool(processing.labels) or processing.task in _TASKS_WITH_CLASSES
    if not is_said_to_score and _gives_features(main):
        return []
    return [head[0] for head in heads if head and head[0].shape[0] == classes]


def _is_picture(node: Node) -> bool:
    return len(node.shape) > 1 and node.shape[0] > 1


def _gives_features(head: Sequence[Node]) -> bool:
    """Whether a head ends as a hidden layer does, in an activation that gives no probabilities."""
    activations = [node for node in head if node.op.family == "activation"]
    if not activations:
        return False
    last = activations[-1]
    if any(acts_as(last.op, kind) for kind in _OPS_OF_PROBABILITIES):
        return False
    # SqueezeNet's scores are a conv's rectified map, averaged. A backbone's conv has a norm.
    is_pooled = prod(last.shape[1:]) > 1 and prod(head[-1].shape) == head[0].shape[0]
    has_norm = any(node.op.family == "norm" for node in head)
    return has_norm or not is_pooled


def _head(node: Node, graph: Graph, sharing: set[Node]) -> list[Node]:
    """The layers from the one that sets an output's width to that output.

    Empty unless that width can change without a change to any other layer.
    """
    if graph.readers[node]:
        return []
    head: list[Node] = []
    while len(graph.readers[node]) <= 1 and node not in sharing:
        head.insert(0, node)
        op = node.op
        if op.takes_norm_and_act:
            is_repeated = any(scope.kind == "repeat" for scope in node.scope.lineage())
            is_grouped = getattr(op, "groups", 1) != 1
            return [] if is_repeated or is_grouped else head
        takes_any_width = (
            op.is_identity
            or op.family in _FAMILIES_OF_ANY_WIDTH
            or any(acts_as(op, kind) for kind in _OPS_OF_ANY_WIDTH)
        )
        if not takes_any_width:
            break
        node = node.inputs[0]
    return []
