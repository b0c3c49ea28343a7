"""Flaws in how a network gives its class scores: squashed twice, or cut off at zero."""

from collections.abc import Iterator
from math import prod

from archspec.analysis.flaws import PROJECTIONS, Flaw, unmoved
from archspec.analysis.probabilities import graph_distributions
from archspec.ir.graph import Graph, Node

_NORMALISED = "probabilities", "log_probabilities"
_MOST_CLASSES, _FEATURE_MULTIPLE = 1000, 32
"""Unless the spec says, an output is taken for features if it is wider, or such a multiple."""


def score_flaws(graph: Graph, gives_classes: bool | None) -> Iterator[Flaw]:
    """`gives_classes` tells whether the first output is class scores, if the spec says."""
    forms = graph_distributions(graph)
    ends = {unmoved(output.node) for output in graph.outputs}
    for node in graph.layers:
        if not node.op.gives:
            continue
        given = forms.get(node.inputs[0])
        is_softmax_again = given == "probabilities" and forms.get(node) in _NORMALISED
        if is_softmax_again or (node in ends and _squashes_again(node)):
            yield Flaw("squashed-twice", node, [unmoved(node.inputs[0])])
    scores = unmoved(graph.eval_outputs[0].node)
    if forms.get(scores) and (len(scores.shape) == 1 or forms[scores] in _NORMALISED):
        scores, gives_classes = unmoved(scores.inputs[0]), bool(scores.op.gives)
    if not scores.op.rectifies:
        return
    if gives_classes:
        yield Flaw("rectified-scores", scores)
    elif gives_classes is None and _look_like_class_scores(scores, graph):
        yield Flaw("rectified-scores", scores, sizes=scores.shape[:1])


def _squashes_again(node: Node) -> bool:
    """Whether it follows a sigmoid, or is a sigmoid that follows a softmax."""
    before = unmoved(node.inputs[0]).op.gives
    if before == "probabilities":
        return node.op.gives == "independent_probabilities"
    return before == "independent_probabilities"


def _look_like_class_scores(value: Node, graph: Graph) -> bool:
    width = value.shape[0] if value.shape else 1
    if width == prod(graph.inputs[0].shape):  # An autoencoder's.
        return False
    is_few = 1 < width <= _MOST_CLASSES and width % _FEATURE_MULTIPLE != 0
    source = value.inputs[0]
    if source.op.family == "norm":
        source = source.inputs[0]
    return is_few and prod(value.shape) == width and source.op.family in PROJECTIONS
