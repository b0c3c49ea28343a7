"""The scaling layers that `train` added to a source, for a network whose spec lacks them.

They are as much a result of training as the weights are. So the two networks are compared without
them, and the network then gets them together with the weights.
"""

from collections.abc import Collection, Iterable

from archspec.frontend.parse.edits import yaml_text
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node
from archspec.models.matching.changes import unchanged_source
from archspec.models.matching.report import Difference, Loaded, ScalingLayer
from archspec.models.matching.target import Target
from archspec.models.scaling import INPUT_SCALE, OUTPUT_SCALE, scaling_layers, with_scaling
from archspec.weights.record import Record


def lacked_scaling(record: Record, source: Target, graph: Graph) -> list[ScalingLayer]:
    """A record's scaling layers that bear on its part `source`, where `graph` has none."""
    inside = set(source.nodes)
    bearing = {unchanged_source(x) for x in (*source.nodes, *source.entering)}
    for output in source.graph.eval_outputs:
        if not inside.isdisjoint(output.node.inputs):
            bearing.add(output.node)
    nodes = {node.path: node for node in bearing if _is_constant_scaling(node)}
    lacked = [name for name in (INPUT_SCALE, OUTPUT_SCALE) if not _own_scaling(graph, name)]
    if nodes.keys().isdisjoint(lacked):
        return []
    items = scaling_layers(record)
    names = [name for name in lacked if name in nodes and name in items]
    return [ScalingLayer(nodes[name], items[name]) for name in names]


def without(graph: Graph, layers: Collection[ScalingLayer]) -> Graph:
    """The graph as it was before it got these layers."""
    if not layers:
        return graph
    skipped = {layer.node for layer in layers}
    builder, copies = GraphBuilder(graph.root), dict[Node, Node]()
    for node in graph.nodes:
        inputs, owner = [copies[x] for x in node.inputs], node.owner and copies[node.owner]
        copies[node] = inputs[0] if node in skipped else builder.copy(node, inputs, owner=owner)
    outputs = [output._replace(node=copies[output.node]) for output in graph.outputs]
    return builder.finish(graph.name, outputs, graph.description)


def settle_scaling(target: Target, loaded: Loaded, *, gives_the_head: bool) -> None:
    """Leave in `loaded.scaling` the layers that the network can get, and report on them all."""
    offered, loaded.scaling = loaded.scaling, []
    for layer in offered:
        name = layer.node.path
        own = _own_scaling(target.graph, name)
        if own and own.op == layer.node.op:
            continue
        if name == OUTPUT_SCALE and not gives_the_head:
            loaded.notes.append(f"`{name}` isn't added, since it belongs to the source's head")
        elif own or not _has_place_for(target, layer):
            loaded.changes.insert(0, Difference(name, _lack_of(layer)))
        else:
            loaded.scaling.append(layer)
            what = "inputs" if name == INPUT_SCALE else "outputs"
            loaded.notes.append(f"added the layer `{name}`, with which training scaled the {what}")


def scaled(record: Record, layers: Iterable[ScalingLayer]) -> Record:
    """The spec with those of the layers for which it has a place."""
    for layer in layers:
        record = with_scaling(record, layer.node.path, layer.item) or record
    return record


def _lack_of(layer: ScalingLayer) -> str:
    return (
        f"they were trained with `{layer.node.path}`, which can't be added here; "
        f"without it they give other values: {yaml_text(layer.item)}"
    )


def _has_place_for(target: Target, layer: ScalingLayer) -> bool:
    name, graph = layer.node.path, target.graph
    if name == INPUT_SCALE and graph.inputs[0] not in map(unchanged_source, target.entering):
        return False
    return bool(target.record and with_scaling(target.record, name, layer.item))


def _own_scaling(graph: Graph, name: str) -> Node | None:
    """The layer, under any name, that scales the network where the one of this name would."""
    if name == OUTPUT_SCALE:
        candidates = [unchanged_source(output.node) for output in graph.eval_outputs[:1]]
    else:
        readers = (node for node in graph.eval_nodes if node.inputs)
        candidates = [x for x in readers if unchanged_source(x.inputs[0]) is graph.inputs[0]]
    return next(filter(_is_constant_scaling, candidates), None)


def _is_constant_scaling(node: Node) -> bool:
    return not node.weights and node.op.scale_and_shift({}) is not None
