"""Finding the layers whose width is the number of classes, so that it can be a param.

    linear: 1000            params: {classes: 1000}, and linear: $classes

`run` takes such a param to mean that the output scores classes, so a backbone or an upscaler
must not get one.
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
_CHANNELS_OF_PICTURES = 1, 3
_FAMILIES_OF_ANY_WIDTH = ("activation", "pool", "random")
_OPS_OF_ANY_WIDTH = (BatchNorm, Flatten, Resizing)
_OPS_OF_PROBABILITIES = (Softmax, LogSoftmax, Sigmoid)


def final_layers(graph: Graph, processing: Processing, has_classes: bool | None) -> list[Node]:
    """The last conv or linear layer before the main output, and equally wide ones before others.

    There are none unless that output may score classes. Where nothing says whether it does, as
    `has_classes` can, the last layers are judged by their looks.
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
    if len(graph.eval_outputs) > 1 and heads[1] and heads[1][0].shape[0] == classes:
        return []  # Heads on a pyramid predict more than a score for each class.
    if processing.labels or processing.task in _TASKS_WITH_CLASSES:
        has_classes = True
    elif has_classes is None:
        has_classes = not (_gives_features(main) or _gives_a_picture(main, graph))
    if not has_classes:
        return []
    return [head[0] for head in heads if head and head[0].shape[0] == classes]


def _gives_a_picture(head: Sequence[Node], graph: Graph) -> bool:
    """Whether a head may give a grey or an RGB picture, or a signal like the network's input."""
    last = head[-1]
    if prod(last.shape[1:]) == 1 or acts_as(last.op, Softmax) or acts_as(last.op, LogSoftmax):
        return False
    return last.shape[0] in _CHANNELS_OF_PICTURES or last.shape == graph.inputs[0].shape


def _gives_features(head: Sequence[Node]) -> bool:
    """Whether a head ends as a hidden layer does: in a normalised map, or in an activation that
    gives no probabilities."""
    has_norm = any(node.op.family == "norm" for node in head)
    activations = [node for node in head if node.op.family == "activation"]
    if not activations:
        return has_norm and len(head[0].shape) > 1
    last = activations[-1]
    if any(acts_as(last.op, kind) for kind in _OPS_OF_PROBABILITIES):
        return False
    # SqueezeNet's scores are a conv's rectified map, averaged. A backbone's conv has a norm.
    is_pooled = prod(last.shape[1:]) > 1 and prod(head[-1].shape) == head[0].shape[0]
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
