"""Each linear layer as a conv, so that a classifier slides over larger images.

    8×5×5 → flatten → linear(200→10)    becomes    8×5×5 → conv(out=10, kernel=5)

A value that was flat keeps spatial axes instead, with the same numbers in the same order. It is
flattened again only for a layer that needs that.
"""

from contextlib import suppress
from math import prod

from archspec.analysis.sizes import Shapes, resized
from archspec.ir.builder import infer
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op
from archspec.ops.conv import Conv
from archspec.ops.layout import Flatten, Reshape
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.shapes import Fault, Shape, compact, show
from archspec.passes.rewriter import Model, Rewriter, linear_map
from archspec.passes.unparametrise import unparametrise

_GROWTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
"""By how much the input is enlarged to see whether the outputs follow."""


def to_fully_conv(model: Model) -> Model:
    """The model without flattening linear layers. Its flat outputs gain spatial axes of size 1."""
    model = unparametrise(model)
    sliding = _convert(model, _final_pools(model.graph))
    # Pools of several depths that are joined only line up for as long as they are global.
    return sliding if larger_run(sliding.graph) else _convert(model, set())


def larger_run(graph: Graph) -> tuple[Shapes, Shapes] | None:
    """Larger inputs for which an output grows, and the outputs' shapes then."""
    own = tuple(node.shape for node in graph.inputs)
    for growth in _GROWTHS if len(own[0]) > 1 else ():
        larger = resized(own, tuple(size + growth for size in own[0][1:]))
        resizes = zip(graph.inputs, larger, strict=True)
        types = {node: node.type._replace(shape=shape) for node, shape in resizes}
        with suppress(Fault):
            for node in graph.layers:
                new = infer(node.op, [types[source] for source in node.inputs])
                if new.weights != node.tensors:
                    break
                types[node] = new.type
            else:
                if any(types[output.node] != output.node.type for output in graph.outputs):
                    results = tuple(types[output.node].stored for output in graph.outputs)
                    return tuple(types[node].stored for node in graph.inputs), results
    return None


def _final_pools(graph: Graph) -> set[Node]:
    """The fixed-size pools whose value never meets the image again, as an `se`'s does."""
    rejoins: set[Node] = set()
    for node in reversed(graph.layers):
        if node in rejoins or any(graph.free_axes[node][1:]):
            rejoins.update(node.inputs)
    return {node for node in graph.layers if node.op.bin_statistic} - rejoins


def _convert(model: Model, pools: set[Node]) -> Model:
    """Replace the linear layers by convs, and these fixed-size `pools` by sliding ones."""
    graph, rewriter = model.graph, Rewriter(model)
    rank = max(len(node.shape) for node in graph.inputs) - 1
    for node in graph.layers:
        op, x = node.op, rewriter.values[node.inputs[0]] if node.inputs else None
        if x is None or x.type.layout == "channels_last" or x.type.dtype == "int" or not x.shape:
            rewriter.keep(node, [_in_old_shape(rewriter, source, node) for source in node.inputs])
        elif op.flattens and linear_map(node) and (rank > 0 or len(x.shape) > 1):
            _replace_linear(rewriter, node, rank)
        elif node in pools:
            _replace_pool(rewriter, node)
        elif op.only_reshapes and (len(node.shape) == 1 or node.shape == x.shape):
            rewriter.skip(node, "removed, as the map stays a map")
        elif _may_misfit(op, x.shape):
            rewriter.replace(node, op.model_copy(update={"round": "floor"}))
            rewriter.note("set to `round: floor`, to take any larger size", node)
        elif _takes_maps(node, rewriter.inputs_of(node)):
            rewriter.keep(node)
        else:
            rewriter.keep(node, [_in_old_shape(rewriter, source, node) for source in node.inputs])
    for name, node, *_ in graph.outputs:
        if (value := rewriter.values[node]).shape[:1] != node.shape[:1]:
            rewriter.values[node] = rewriter.insert(Flatten(), [value], f"{name}_flat", graph.root)
            rewriter.note("still giving flat features as an output", node)
    return rewriter.finish(reshapes=True)


def _replace_linear(rewriter: Rewriter, node: Node, rank: int) -> None:
    (x,) = rewriter.inputs_of(node)
    if len(x.shape) == 1:
        x = rewriter.insert(
            Reshape(shape=x.shape + (1,) * rank), [x], f"{node.name}_map", node.scope
        )
    kernel = x.shape[1:]
    shared = {field: value for field, value in node.op if field in Conv.model_fields}
    conv = Conv(**shared, kernel=compact(kernel))
    weights = rewriter.model.weights_of(node)
    weights["weight"] = weights["weight"].reshaped(conv.weight_shape(x.shape))
    new = rewriter.replace(node, conv, [x], weights, variant=x.shape)
    rewriter.note("turned into a conv", node, f"{conv.out} filters of {show(x.shape)}")
    if node.owner and not new.owner:
        rewriter.note("no longer shared, as the input's shape differs", node)


def _replace_pool(rewriter: Rewriter, node: Node) -> None:
    windows = [*map(_even_bins, node.inputs[0].shape[1:], node.shape[1:])]
    if node.shape == node.inputs[0].shape:
        rewriter.skip(node, "removed, as at this size it does nothing")
    elif all(windows):
        kernel, stride = zip(*filter(None, windows), strict=True)
        kind = MaxPool if node.op.bin_statistic == "Max" else AvgPool
        pool = kind(kernel=compact(kernel), stride=compact(stride), round="floor")
        rewriter.replace(node, pool)
        rewriter.note("turned into a sliding pool", node, pool.summary(node.inputs[0].shape))
    else:
        rewriter.keep(node)
        rewriter.note("kept, as no sliding window gives its uneven bins", node)


def _even_bins(size: int, count: int) -> tuple[int, int] | None:
    """The kernel and stride whose windows are an adaptive pool's bins, if there are any."""
    bins = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
    kernel, stride = bins[0][1], bins[1][0] if count > 1 else 1
    even = bins == [(i * stride, i * stride + kernel) for i in range(count)]
    return (kernel, stride) if even and stride else None


def _may_misfit(op: Op, x: Shape) -> bool:
    """Whether its windows refuse some larger size that `round: floor` would take."""
    if getattr(op, "round", None) not in ("auto", "exact"):
        return False
    try:
        for more in range(1, int(max(op.strides(len(x) - 1)))):
            op.output_shape((x[0], *(size + more for size in x[1:])))
    except Fault:
        return True
    return False


def _takes_maps(node: Node, inputs: list[Node]) -> bool:
    """Whether the layer does to these values what it did to its own, some of which were flat."""
    shapes = tuple(source.shape for source in inputs)
    if shapes == node.input_shapes or node.op.only_reshapes or _is_elementwise(node):
        return True
    if (
        node.op.spans_positions
        or len(set(map(len, shapes))) > 1
        or any(prod(shape[1:]) > 1 for shape in shapes)
    ):
        return False
    with suppress(Fault):
        return node.op.output_shape(*shapes) == node.shape + shapes[0][1:]
    return False


def _is_elementwise(node: Node) -> bool:
    shares_one_weight = node.op.family == "activation" and node.inference.params == 1
    return node.op.elementwise or node.op.training_only or shares_one_weight


def _in_old_shape(rewriter: Rewriter, source: Node, reader: Node) -> Node:
    """The new value of `source`, flattened again if it was flat and is now a map."""
    value = rewriter.values[source]
    if value.shape == source.shape:
        return value
    rewriter.note("given flat features, so nothing slides past it", reader)
    return rewriter.insert(Flatten(), [value], f"{reader.name}_flat", reader.scope)
