"""The rewrites for inference, which `convert --to fused`, ONNX export and `optimize=True` share.

    conv → batchnorm → dropout → relu    becomes    conv → relu

The passes take turns until none finds more to do.
"""

from collections.abc import Iterator

from archspec.ir.graph import Graph
from archspec.passes.fold_back import fold_back
from archspec.passes.fold_forward import fold_forward
from archspec.passes.merge_branches import merge_branches
from archspec.passes.rewriter import Change, Model
from archspec.passes.scaling import is_scaling
from archspec.passes.strip import strip
from archspec.passes.unparametrise import unparametrise


def fuse(model: Model, *, constants: bool = True) -> Model:
    """The same function in eval mode, at every input size, from fewer layers.

    Without `constants`, the scalings whose numbers stand in the spec stay as layers.
    """
    model, earlier = unparametrise(strip(model)), None
    while model is not earlier:  # A merge can bring a conv next to a norm, and the reverse.
        earlier = model
        for rewrite in fold_back, merge_branches, fold_forward:
            layers = (node for node in model.graph.layers if constants or node.tensors)
            model = rewrite(model, set(filter(is_scaling, layers)))
    return model


def leftovers(fused: Graph, constants: bool) -> Iterator[Change]:
    """The scalings that `fuse` kept, and why."""
    for node in filter(is_scaling, fused.layers):
        if constants or node.tensors:
            yield Change("kept, as no exact fold exists", node.path)
        else:
            yield Change("kept, as there are no weights to carry the constants", node.path)
