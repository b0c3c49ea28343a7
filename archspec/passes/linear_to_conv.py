"""Each linear layer as a conv, so that a classifier slides over larger images.

A value that was flat keeps spatial axes instead, with the same numbers in the same order. It is
flattened again only for a layer that needs that.
"""

from contextlib import suppress
from math import prod

from archspec.analysis.sizes import Shapes, resized
from archspec.ir.graph import Graph, GraphBuilder, Node
from archspec.ops.activation import Activation
from archspec.ops.adaptive import FixedPool
from archspec.ops.arithmetic import Constants
from archspec.ops.base import Op
from archspec.ops.conv import Conv, Linear
from archspec.ops.layout import Flatten, Reshape
from archspec.ops.pool import AvgPool, MaxPool
from archspec.ops.shapes import Fault, Shape, compact, show
from archspec.ops.window import Sliding
from archspec.passes.rewriter import Model, Rewriter

_GROWTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
"""By how much the input is enlarged to see whether the outputs follow."""


def to_fully_conv(model: Model) -> Model:
    sliding = _convert(model, _final_pools(model.graph))
    # Pools of several depths that are joined only line up for as long as they are global.
    return sliding if larger_run(sliding.graph) else _convert(model, set())


def larger_run(graph: Graph) -> tuple[Shapes, Shapes] | None:
    """Larger inputs for which an output grows, and the outputs' shapes then."""
    own = tuple(node.shape for node in graph.inputs)
    for growth in _GROWTHS:
        larger = resized(own, tuple(size + growth for size in own[0][1:]))
        shapes, builder = dict(zip(graph.inputs, larger, strict=True)), GraphBuilder()
        with suppress(Fault):
            for node in graph.layers:
                inputs = [builder.input("", shapes[source]) for source in node.inputs]
                new = builder.copy(node, inputs)
                if new.typing.weights != node.typing.weights:
                    break
                shapes[node] = new.shape
            else:
                if any(shapes[output.node] != output.node.shape for output in graph.outputs):
                    return larger, tuple(shapes[output.node] for output in graph.outputs)
    return None


def _final_pools(graph: Graph) -> set[Node]:
    """The fixed-size pools whose value never meets the image again, as an `se`'s does."""
    rejoins: set[Node] = set()
    for node in reversed(graph.layers):
        if node in rejoins or any(graph.free_axes[node][1:]):
            rejoins.update(node.inputs)
    return {node for node in graph.layers if isinstance(node.op, FixedPool)} - rejoins


def _convert(model: Model, pools: set[Node]) -> Model:
    graph, rewriter = model.graph, Rewriter(model)
    rank = max(len(node.shape) for node in graph.inputs) - 1
    for node in graph.layers:
        op, x = node.op, rewriter.values[node.inputs[0]]
        if isinstance(op, Linear) and (rank or len(x.shape) > 1):
            _replace_linear(rewriter, node, op, rank)
        elif isinstance(op, FixedPool) and node in pools:
            _replace_pool(rewriter, node, op)
        elif isinstance(op, Flatten | Reshape) and (len(node.shape) == 1 or node.shape == x.shape):
            rewriter.skip(node, "removed, as the map stays a map")
        elif isinstance(op, Sliding) and _may_misfit(op, x.shape):
            rewriter.replace(node, op.model_copy(update={"round": "floor"}))
            rewriter.note("set to `round: floor`, to take any larger size", node)
        elif _takes_maps(node, rewriter.inputs_of(node)):
            rewriter.keep(node)
        else:
            rewriter.keep(node, [_as_before(rewriter, source, node) for source in node.inputs])
    for name, node, _ in graph.outputs:
        if (value := rewriter.values[node]).shape[0] != node.shape[0]:
            rewriter.values[node] = rewriter.insert(Flatten(), value, f"{name}_flat", graph.root)
            rewriter.note("still giving flat features as an output", node)
    return rewriter.finish()


def _replace_linear(rewriter: Rewriter, node: Node, op: Linear, rank: int) -> None:
    (x,) = rewriter.inputs_of(node)
    if len(x.shape) == 1:
        x = rewriter.insert(Reshape(shape=x.shape + (1,) * rank), x, f"{node.name}_map", node.scope)
    kernel = x.shape[1:]
    conv = Conv(**dict(op), kernel=compact(kernel))
    weights = rewriter.model.weights_of(node)
    weights["weight"] = weights["weight"].reshaped(conv.weight_shape(x.shape))
    new = rewriter.replace(node, conv, [x], weights, variant=x.shape)
    rewriter.note("turned into a conv", node, f"{op.out} filters of {show(x.shape)}")
    if node.owner and not new.owner:
        rewriter.note("no longer shared, as the input's shape differs", node)


def _replace_pool(rewriter: Rewriter, node: Node, op: FixedPool) -> None:
    windows = [*map(_even_bins, node.inputs[0].shape[1:], node.shape[1:])]
    if node.shape == node.inputs[0].shape:
        rewriter.skip(node, "removed, as at this size it does nothing")
    elif all(windows):
        kernel, stride = zip(*filter(None, windows), strict=True)
        kind = MaxPool if op.statistic == "Max" else AvgPool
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


def _may_misfit(op: Sliding, x: Shape) -> bool:
    geometry = op.geometry
    if "round" not in type(op).model_fields or geometry.padding == "same":
        return False
    return any(
        geometry.round == "exact" or window._replace(size=window.size + more).cut_off > 0
        for window in geometry.windows(x)
        for more in range(1, window.stride)
        if geometry.round in ("auto", "exact")
    )


def _takes_maps(node: Node, inputs: list[Node]) -> bool:
    """Whether the layer does to these values what it did to its own, some of which were flat."""
    shapes = tuple(source.shape for source in inputs)
    if shapes == node.input_shapes or isinstance(node.op, Reshape) or _is_elementwise(node):
        return True
    if node.op.spans_positions or any(prod(shape[1:]) > 1 for shape in shapes):
        return False
    with suppress(Fault):
        return node.op.output_shape(*shapes) == node.shape + shapes[0][1:]
    return False


def _is_elementwise(node: Node) -> bool:
    op: Op = node.op
    if isinstance(op, Constants):
        return not any(isinstance(value, tuple) for _, value in op)
    if isinstance(op, Activation):
        return not op.over_channels and node.typing.params <= 1
    return op.training_only


def _as_before(rewriter: Rewriter, source: Node, reader: Node) -> Node:
    value = rewriter.values[source]
    if value.shape == source.shape:
        return value
    rewriter.note("given flat features, so nothing slides past it", reader)
    return rewriter.insert(Flatten(), value, f"{reader.name}_flat", reader.scope)
