"""Finding the layers whose width is the number of classes."""

from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.layout import Flatten
from archspec.ops.norm import BatchNorm
from archspec.ops.resize import Resizing

CLASSES = "classes"
_ANY_WIDTH = ("activation", "pool", "random")
_KEEP_CHANNELS = (BatchNorm, Flatten, Resizing)


def final_layers(graph: Graph) -> list[Node]:
    """The last conv or linear layer before the first output, and any as wide for training."""
    sharing = {each for node in graph.layers if node.owner for each in (node, node.owner)}
    outputs = sorted(graph.outputs, key=lambda output: output.train_only)
    finals = [_final_layer(output.node, graph, sharing) for output in outputs]
    first = finals[0]
    if first and outputs[0].node.shape == graph.inputs[0].shape and _is_picture(first):
        return []  # It gives a picture like the one that it takes.
    if len(graph.eval_outputs) > 1 and first and finals[1] and finals[1].shape[0] == first.shape[0]:
        return []  # Heads on a pyramid predict more than a score for each class.
    return [node for node in finals if first and node and node.shape[0] == first.shape[0]]


def _is_picture(node: Node) -> bool:
    return len(node.shape) > 1 and node.shape[0] > 1


def _final_layer(node: Node, graph: Graph, sharing: set[Node]) -> Node | None:
    """None unless its width can change without a change to any other layer."""
    if graph.readers[node]:
        return None
    while len(graph.readers[node]) <= 1 and node not in sharing:
        op = node.op
        if op.takes_norm_and_act:
            is_repeated = any(scope.kind == "repeat" for scope in node.scope.lineage())
            return None if is_repeated or getattr(op, "groups", 1) != 1 else node
        passes_channels = op.is_identity or any(acts_as(op, kind) for kind in _KEEP_CHANNELS)
        if not (passes_channels or op.family in _ANY_WIDTH):
            break
        node = node.inputs[0]
    return None
