"""The probe: one pass through a built module that shows the value of every node of its graph.

    probe(graph, module, [x], lambda node, value: print(node.path, value.std()))

It calls the module's own layers one by one, in the graph's order, and frees each value after its
last reader. So a layer that is called twice gives two values, and a scope that would be recomputed
runs once. Each value has the batch first and then `node.type.stored`. The layers run in whichever
mode they are in.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from archspec.analysis.flaws import operands
from archspec.analysis.shared_scopes import original_of
from archspec.ir.graph import Graph, Node, Scope, Tree, needed, scope_tree
from archspec.ops.types import Layout

Observer = Callable[[Node, Tensor], object]
"""Is shown a node's value, or the gradient of that. It must not change it."""


def probe(
    graph: Graph,
    module: nn.Module,
    inputs: Sequence[Tensor],
    on_value: Observer | None = None,
    *,
    results: Sequence[Node] | None = None,
    tracked: Collection[Node] = (),
) -> list[Tensor]:
    """The values of `results`, which by default are the outputs of the module's mode.

    Only the layers that those need are run. Autograd records from the `tracked` nodes on, so that
    `torch.autograd.grad` can be asked for the gradient of the values that `on_value` got for them.
    """
    if results is None:
        outputs = graph.training_outputs if module.training else graph.eval_outputs
        results = [output.node for output in outputs]
    nodes, layers = needed(graph.nodes, results), layer_modules(graph, module)
    last_readers = {source: node for node in nodes for source in node.inputs}
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in nodes:
        is_recorded = node in tracked or any(values[x].requires_grad for x in node.inputs)
        with torch.set_grad_enabled(is_recorded):
            if node.is_input:
                value = values[node].detach()
            else:
                given = [values[source] for source in node.inputs]
                value = call_layer(node, layers[node], given or inputs[:1])
            values[node] = _tracked(value) if node in tracked else value
        if on_value:
            on_value(node, values[node])
        for source in node.inputs:
            if last_readers[source] is node and source not in results:
                values.pop(source, None)
    return [values[node] for node in results]


def probe_gradients(
    graph: Graph,
    module: nn.Module,
    inputs: Sequence[Tensor],
    objective: Callable[[list[Tensor]], Tensor],
    on_gradient: Observer,
    on_value: Observer | None = None,
    *,
    results: Sequence[Node] | None = None,
) -> None:
    """Run forward and back, and show the gradient of `objective(results)` at every node.

    A node that no gradient reaches isn't shown. The weights' own `grad` is left as it is.
    """
    leaves = []

    def watch(node: Node, value: Tensor) -> None:
        if on_value:
            on_value(node, value.detach())
        if value.requires_grad:
            value.register_hook(partial(_show, on_gradient, node))  # type: ignore[no-untyped-call]
            if value.is_leaf:
                leaves.append(value)

    values = probe(graph, module, inputs, watch, results=results, tracked=set(graph.nodes))
    with torch.enable_grad():
        loss = objective(values)
    # Autograd goes only where it has to, and a table or a learned tensor has no float before it.
    weights = [
        weight
        for node, layer in layer_modules(graph, module).items()
        if not any(source.type.dtype == "float" for source in operands(node))
        for weight in layer.parameters()
        if weight.requires_grad
    ]
    if loss.requires_grad:
        torch.autograd.grad(loss, [*leaves, *weights], allow_unused=True)


def layer_modules(graph: Graph, module: nn.Module) -> dict[Node, nn.Module]:
    """The submodule that computes each layer. Layers that share their weights have the same one."""
    named = dict(module.named_modules(remove_duplicate=False))
    originals: dict[Node, Node] = {}
    trees = _trees(scope_tree(graph.root, graph.layers))
    for scope, tree in trees.items():
        if scope.path not in named and (original := original_of(tree, trees)):
            for node in original.tree.nodes():
                originals.setdefault(original.values[node], node)
    modules: dict[Node, nn.Module] = {}
    for node in graph.layers:
        source = node.owner or originals.get(node)
        if source and node.is_tied and node not in originals:
            modules[node] = _Tied(named[node.path], modules[source])
        elif source and node.is_tied:
            modules[node] = modules[originals[node]]
        else:
            modules[node] = modules[source] if source else named[node.path]
    return modules


class _Tied(nn.Module):
    """A layer with the module of another type whose weights it uses."""

    def __init__(self, layer: nn.Module, owner: nn.Module) -> None:
        super().__init__()
        self.layer, self.owner = layer, owner

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layer(*inputs, self.owner)  # type: ignore[no-any-return]


def _trees(tree: Tree) -> dict[Scope, Tree]:
    """A tree and all those inside it, the outer ones first."""
    trees = {tree.scope: tree}
    for child in tree.children:
        if isinstance(child, Tree):
            trees |= _trees(child)
    return trees


def call_layer(node: Node, layer: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
    """Call a layer as generated source does. One without inputs takes any, for the batch size."""
    arguments = list(inputs)
    for index, source in enumerate(node.inputs):
        arguments[index] = _moved(arguments[index], source.type.layout, node.operand_layout(index))
    if node.op.flattens:
        arguments[0] = arguments[0].flatten(1)
    return _moved(layer(*arguments), node.call_layout, node.type.layout)


def _moved(value: Tensor, layout: Layout, wanted: Layout) -> Tensor:
    if layout == wanted or value.dim() < 3:
        return value
    return value.movedim(1, -1) if wanted == "channels_last" else value.movedim(-1, 1)


def _tracked(value: Tensor) -> Tensor:
    """The value as a tensor with a gradient of its own, which a layer's mere input lacks."""
    if value.requires_grad:
        return value.view_as(value)
    return value.detach().requires_grad_(value.is_floating_point())


def _show(observer: Observer, node: Node, gradient: Tensor | None) -> None:
    """As a hook, this must return None: anything else would replace the gradient."""
    if gradient is not None:
        observer(node, gradient)
