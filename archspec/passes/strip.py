"""Removing what does nothing in eval mode.

    conv → dropout → linear, and an auxiliary head    becomes    conv → linear

What is left has the same outputs in both modes.
"""

from archspec.ir.graph import Node
from archspec.passes.rewriter import Model, Rewriter


def strip(model: Model) -> Model:
    """The model without the layers and outputs that only matter in training."""
    graph = model.graph
    if len(graph.eval_outputs) == len(graph.outputs) and not any(map(_is_idle, graph.layers)):
        return model
    rewriter, in_eval = Rewriter(model), set(graph.eval_nodes)
    for output in graph.outputs:
        if output.train_only:
            rewriter.note("no longer an output, being `train_only`", output.node)
    for node in graph.layers:
        if node not in in_eval:
            rewriter.note("removed with a `train_only` output", node)
        elif _is_idle(node):
            rewriter.skip(node, "removed for doing nothing in eval mode")
        else:
            rewriter.keep(node)
    return rewriter.finish(output._replace(eval_only=False) for output in graph.eval_outputs)


def _is_idle(node: Node) -> bool:
    does_nothing = node.op.training_only or node.op.is_identity
    return does_nothing and node.type == node.inputs[0].type
