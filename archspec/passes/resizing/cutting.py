"""A resized model's source with only the cuts made, under its own names, as pruning leaves it."""

from archspec.passes.pruning.narrowing import narrow
from archspec.passes.resizing.resize import Resized
from archspec.passes.rewriter import Model, Rewriter


def cut_source(resized: Resized) -> Model:
    """The source without its dropped channels, and without the removed layers that keep a shape."""
    model = narrow(resized.source, resized.source_channels, resized.dropped)
    by_path = {node.path: node for node in model.graph.nodes}
    bypasses = {by_path[result.path]: by_path[x.path] for result, x in resized.bypasses.items()}
    rewriter = Rewriter(model)
    for node in model.graph.layers:
        if node in bypasses and bypasses[node].type == node.type:
            rewriter.values[node] = rewriter.values[bypasses[node]]
        else:
            rewriter.keep(node)
    return rewriter.finish(reshapes=True)
