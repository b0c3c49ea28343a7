"""Flaws: what a graph proves about how its network will fail to learn.

One forward pass finds the values that don't depend on the input, and those that are linear in it:

    conv → instancenorm → global_avgpool → linear      constant: each channel's mean was taken away
    conv → avgpool → linear → softmax                  linear, up to the softmax

It goes by the operators' capabilities, so a layer that promises nothing ends a proof. The analyses
of gradients and of class scores are imported only for a graph that has the layers for them.
"""

from collections.abc import Iterator, Sequence
from math import prod

from archspec.diagnostics.codes import Code
from archspec.ir.graph import Graph, Node

PROJECTIONS = "conv", "linear"
"""The families of the layers that multiply their input by a weight."""


class Flaw:
    """A flaw at `node`. `others` are the further layers that it concerns, as its code has it."""

    __slots__ = ("code", "node", "others", "sizes")

    def __init__(
        self, code: Code, node: Node, others: Sequence[Node] = (), sizes: Sequence[int] = ()
    ) -> None:
        self.code, self.node, self.others, self.sizes = code, node, others, sizes


def operands(node: Node) -> Sequence[Node]:
    """The inputs whose values it reads, and not only their sizes."""
    if len(node.inputs) < 2:
        return node.inputs
    return node.inputs[: len(node.inputs) - node.op.measured_inputs]


def flaws_of(graph: Graph, gives_classes: bool | None) -> list[Flaw]:
    """`gives_classes` tells whether the first output is class scores, if the spec says."""
    constant = _constant_values(graph)
    causes = {constant[output.node] for output in graph.outputs if constant.get(output.node)}
    flaws = [flaw for flaw in dict.fromkeys(constant.values()) if flaw and _counts(flaw, causes)]
    # One inference stands for one operator on one set of shapes.
    kinds = {id(node.inference): node for node in graph.layers}.values()
    if not flaws and (any(constant.values()) or any(map(_may_block_gradients, kinds))):
        from archspec.analysis.gradient_flaws import gradient_flaws

        flaws += gradient_flaws(graph, [flaw for flaw in constant.values() if flaw])
    first = graph.eval_outputs[0].node
    if any(node.op.gives for node in kinds) or unmoved(first).op.rectifies:
        from archspec.analysis.score_flaws import score_flaws

        flaws += score_flaws(graph, gives_classes)
    return [*flaws, *_linear_flaws(graph), *_cancelled_biases(graph)]


def unmoved(value: Node) -> Node:
    """The layer that computed a value, before any that only rearrange it or act in training."""
    while value.inputs and (value.op.training_only or _only_moves(value)):
        value = value.inputs[0]
    return value


def _only_moves(node: Node) -> bool:
    op = node.op
    keeps_count = prod(node.shape) == prod(node.inputs[0].shape)
    return op.is_identity or (op.family == "layout" and op.value_rule == "selects" and keeps_count)


def _counts(flaw: Flaw, causes: set[Flaw | None]) -> bool:
    """A softmax of one score is a mistake even where other paths lead to the output."""
    return flaw in causes or flaw.code == "constant-softmax"


def is_flat(node: Node) -> bool:
    """Whether its result is constant between jumps, so that it passes no gradient."""
    op = node.op
    return op.is_step_function or (op.family == "norm" and op.keeps_only_sign(node.input_shape))


def _may_block_gradients(node: Node) -> bool:
    if is_flat(node) or node.op.stops_gradient:
        return True
    return bool(node.tensors) and node.tensors[0].draw[:2] == ("constant", 0) and node.op.is_affine


def _constant_values(graph: Graph) -> dict[Node, Flaw | None]:
    """The values that don't depend on the input in training, each with the flaw that made it so.

    A learned tensor has none.
    """
    constant: dict[Node, Flaw | None] = {}
    fixed_means: dict[Node, tuple[set[int], Node]] = {}
    for node in graph.layers:
        op = node.op
        if not node.inputs or (constant and all(x in constant for x in operands(node))):
            constant[node] = next(filter(None, map(constant.get, node.inputs)), None)
            continue
        source = node.inputs[0]
        if op.ignores_input(source.shape):
            constant[node] = Flaw("constant-softmax" if op.gives else "constant-output", node)
        elif op.rectifies and source.op.gives == "log_probabilities":
            constant[node] = Flaw("constant-output", node, [source])
        elif axes := op.fixed_mean_axes(source.shape):
            fixed_means[node] = {axis for axis in axes if node.shape[axis] > 1}, node
        elif source in fixed_means:
            spanned, origin = fixed_means[source]
            if spanned <= set(op.averaged_axes(source.shape)):
                constant[node] = Flaw("constant-output", origin, [node])
            elif _keeps_fixed_means(node, spanned):
                fixed_means[node] = spanned, origin
    return constant


def _keeps_fixed_means(node: Node, axes: set[int]) -> bool:
    """Whether its mean over these axes is a function of its input's mean over them."""
    op, x = node.op, node.inputs[0].shape
    if len(node.inputs) > 1 or node.shape[1:] != x[1:]:
        return False
    if op.training_only or op.is_identity or (op.is_affine and op.elementwise):
        return True
    if 0 in axes or not op.is_affine:
        return False
    if op.family in PROJECTIONS:
        product = op.linear_map(x)
        return product is not None and all(w.kernel == w.stride == 1 for w in product.windows)
    return bool(node.tensors)  # A batch norm, or a learned scale or offset.


def _is_affine(node: Node) -> bool:
    op = node.op
    if op.is_affine or op.training_only or op.is_identity or op.value_rule == "averages":
        return True
    return (op.family == "layout" and op.value_rule == "selects") or not node.inputs


def _linear_flaws(graph: Graph) -> Iterator[Flaw]:
    """A network that is linear as a whole, or else each pair of linear layers in a row.

    A pair that is narrowest in the middle is a low-rank layer, and one with a frozen half is a
    probe or an adapter.
    """
    layers = _linear_network(graph)
    stacked = []
    for node in graph.layers:
        if node.op.family == "linear" and (earlier := _linear_before(node, graph)):
            x = earlier.input_shape
            features = prod(x) if earlier.op.flattens else x[0]
            is_bottleneck = earlier.shape[0] < min(features, node.shape[0])
            if _is_learned(earlier) and _is_learned(node) and (layers or not is_bottleneck):
                stacked.append(Flaw("stacked-linear", node, [earlier]))
    if len(layers) > len(stacked) + 1:
        yield Flaw("linear-network", layers[0], layers)
    else:
        yield from stacked


def _linear_network(graph: Graph) -> list[Node]:
    """The convs and linear layers, if some follow others and the outputs are linear in the inputs.

    A closing softmax or sigmoid only puts the scores into another form.
    """
    ends = [unmoved(output.node) for output in graph.outputs]
    closing = {end for end in ends if end.op.gives}
    depths = dict.fromkeys(graph.inputs, 0)
    for node in graph.layers:
        if not (_is_affine(node) or node in closing):
            return []
        if any(x in closing and node.tensors for x in node.inputs):
            return []
        depths[node] = max([depths[x] for x in operands(node)], default=0) + _is_learned(node)
    return list(filter(_is_learned, graph.layers)) if max(depths.values()) > 1 else []


def _is_learned(node: Node) -> bool:
    return node.op.family in PROJECTIONS and not node.frozen


def _linear_before(node: Node, graph: Graph) -> Node | None:
    """A linear layer that feeds this one alone, through nothing that acts in eval mode."""
    source = node.inputs[0]
    while source.op.training_only:
        source = source.inputs[0]
    alike = source.op.family == "linear" and (len(source.shape) > 1) == (len(node.shape) > 1)
    return source if alike and sole_reader(graph, source) else None


def sole_reader(graph: Graph, node: Node) -> Node | None:
    """The one layer that reads a value, unless there are more or the network returns it."""
    readers = graph.readers[node]
    is_returned = any(output.node is node for output in graph.outputs)
    return readers[0] if len(readers) == 1 and not is_returned else None


def _cancelled_biases(graph: Graph) -> Iterator[Flaw]:
    """A frozen batch norm keeps its statistics, and so cancels nothing."""
    for node in graph.layers:
        if node.op.family != "norm" or node.frozen:
            continue
        source = node.inputs[0]
        has_bias = len(source.tensors) > 1 and any(w.name == "bias" for w in source.tensors)
        is_cancelled = has_bias and _is_learned(source) and node.op.cancels_bias(source.shape)
        if is_cancelled and sole_reader(graph, source):
            yield Flaw("cancelled-bias", source, [node])
