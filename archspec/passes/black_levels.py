"""The pass that tells each layer which scales brightness what value black has where it stands.

    preprocess: {mean: 0.5, std: 0.25}     random_brightness: 0.2
                                        →  random_brightness: {amount: 0.2, black: -2}

Scaling about any other value would change the contrast.
"""

from collections.abc import Sequence
from itertools import cycle, islice

from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import Preprocess

Levels = tuple[float, ...]
"""One number for all channels, or one for each."""


def with_black_levels(graph: Graph, preprocess: Preprocess | None) -> Graph:
    """The graph for inputs that are prepared so. Its weights are the same."""
    if not any(node.op.lacks_black_level for node in graph.layers):
        return graph
    black = _black_levels(graph, preprocess or Preprocess())
    builder, copies = GraphBuilder(graph.root), dict[Node, Node]()
    for node in graph.nodes:
        op = node.op
        if op.lacks_black_level and any(levels := black.get(node, ())):
            op = op.model_copy(update={"black": levels if len(set(levels)) > 1 else levels[0]})
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        copies[node] = builder.copy(node, inputs, op=op, owner=owner)
    outputs = [output._replace(node=copies[output.node]) for output in graph.outputs]
    return builder.finish(graph.name, outputs, graph.description)


def _black_levels(graph: Graph, preprocess: Preprocess) -> dict[Node, Levels]:
    """What a black picture gives at each value that is still a picture."""
    means, stds = _aligned(preprocess.mean, preprocess.std)
    black = {graph.inputs[0]: tuple(-mean / std for mean, std in zip(means, stds, strict=True))}
    for node in graph.layers:
        if not node.inputs or node.inputs[0] not in black or node.tensors:
            continue
        op, before = node.op, black[node.inputs[0]]
        if constants := op.scale_and_shift({}):
            columns = zip(*_aligned(before, *constants), strict=True)
            black[node] = tuple(level * scale + shift for level, scale, shift in columns)
        elif op.training_only or op.is_identity or op.value_rule in ("selects", "averages"):
            if len(set(before)) == 1:
                black[node] = before[:1]
            elif node.shape[:1] == node.inputs[0].shape[:1]:
                black[node] = before
    return black


def _aligned(*values: float | Sequence[float]) -> list[Levels]:
    """Numbers and lists, all as long as the longest."""
    lists = [each if isinstance(each, Sequence) else [each] for each in values]
    return [tuple(islice(cycle(each), max(map(len, lists)))) for each in lists]
