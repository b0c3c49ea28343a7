"""Finding the layers whose width is the number of classes, so that it can be a param.

linear: 1000            params: {classes: 1000}, and linear: $classes
"""

from archspec.ir.graph import Graph, Node
from archspec.ops.base import acts_as
from archspec.ops.layout import Flatten
from archspec.ops.norm import BatchNorm
from archspec.ops.resize import Resizing

CLASSES = "classes"
_FAMILIES_OF_ANY_WIDTH = ("activation", "pool", "random")
_OPS_OF_ANY_WIDTH = (BatchNorm, Flatten, Resizing)


def final_layers(graph: Graph) -> list[Node]:
    """The last conv or linear layer before the main output, and equally wide ones before others."""
    sharing: set[Node] = set()
    for node in graph.layers:
        if node.owner:
            sharing |= {node, node.owner}
    outputs = sorted(graph.outputs, key=lambda output: output.train_only)
    finals = [_final_layer(output.node, graph, sharing) for output in outputs]
    main = finals[0]
    if main is None:
        return []
    classes = main.shape[0]
    if outputs[0].node.shape == graph.inputs[0].shape and _is_picture(main):
        return []  # It gives a picture like the one that it takes.
    if len(graph.eval_outputs) > 1 and finals[1] and finals[1].shape[0] == classes:
        return []  # Heads on a pyramid predict more than a score for each class.
    return [node for node in finals if node and node.shape[0] == classes]


def _is_picture(node: Node) -> bool:
    return len(node.shape) > 1 and node.shape[0] > 1


def _final_layer(node: Node, graph: Graph, sharing: set[Node]) -> Node | None:
    """The layer that sets an output's width, if that can change without a change to any other."""
    if graph.readers[node]:
        return None
    while len(graph.readers[node]) <= 1 and node not in sharing:
        op = node.op
        if op.takes_norm_and_act:
            is_repeated = any(scope.kind == "repeat" for scope in node.scope.lineage())
            is_grouped = getattr(op, "groups", 1) != 1
            return None if is_repeated or is_grouped else node
        takes_any_width = (
            op.is_identity
            or op.family in _FAMILIES_OF_ANY_WIDTH
            or any(acts_as(op, kind) for kind in _OPS_OF_ANY_WIDTH)
        )
        if not takes_any_width:
            break
        node = node.inputs[0]
    return None
