"""Layers that have no ONNX lowering of their own, as the built-in layers that equal them.

    gate    becomes    gate.pool → gate.fc → gate.sigmoid1 → gate.mul1

That is how a registered module reaches ONNX.
"""

from archspec.diagnostics.errors import ArchspecError
from archspec.ir.graph import Node
from archspec.ops.base import Op
from archspec.ops.layout import Permute
from archspec.ops.sequence import ChannelsLast
from archspec.ops.types import Type
from archspec.passes.rewriter import Model, Rewriter


def decompose(model: Model) -> Model:
    """The model with each layer that has a decomposition replaced by it."""
    parts = {node: found for node in model.graph.eval_nodes if (found := _parts(node, model))}
    if not parts:
        return model
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if node not in parts:
            rewriter.keep(node)
            continue
        pairs = zip(rewriter.inputs_of(node), parts[node].graph.inputs, strict=True)
        inputs = [_retyped(rewriter, x, wanted.type, node) for x, wanted in pairs]
        result = rewriter.inline(parts[node], inputs, node)
        rewriter.values[node] = _retyped(rewriter, result, node.type, node)
    return rewriter.finish()


def _parts(node: Node, model: Model) -> Model | None:
    try:
        found = node.op.decomposed(node.input_types, model.weights_of(node))
    except ArchspecError as error:
        message = f"`{node.path}` ({node.op.keyword}) has no equal among the built-in layers"
        raise ArchspecError(f"{message}, which ONNX needs: {error}") from None
    return found and Model(*found)


def _retyped(rewriter: Rewriter, x: Node, wanted: Type, node: Node) -> Node:
    """The same tensor, with another of its axes taken for the channels."""
    if x.type.layout == wanted.layout:
        return x
    axes = len(x.shape)
    steps: list[Op] = [Permute(order=tuple(range(axes)))]  # Its result has the channels first.
    if wanted.layout == "channels_last":
        steps = [Permute(order=(axes - 1, *range(axes - 1))), ChannelsLast()]
    for op in steps:
        x = rewriter.insert(op, [x], f"{node.name}_{op.keyword}", node.scope)
    return x
