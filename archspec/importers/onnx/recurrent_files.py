"""What exporters put around recurrent layers: states with the batch second, and sorted batches."""

from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto, TensorShapeProto, helper

from archspec.importers.onnx.protos import attributes_of, graphs_in
from archspec.importers.states import batch_second_choices

_RECURRENT = "GRU", "LSTM"
_LENGTHS_INPUT = 4


def put_batch_first(graph: GraphProto) -> Sequence[str]:
    """Let the graph take its states with the batch first. Returns their names."""
    states = _batch_second_inputs(graph)
    for port in (port for port in graph.input if port.name in states):
        turned, axes = f"{port.name}/batch_second", port.type.tensor_type.shape.dim
        for node in (node for each in graphs_in(graph) for node in each.node):
            node.input[:] = [turned if name == port.name else name for name in node.input]
        order = [1, 0, *range(2, len(axes))]
        graph.node.insert(0, helper.make_node("Transpose", [port.name], [turned], perm=order))
        axes.insert(0, axes.pop(1))
    return states


def _batch_second_inputs(graph: GraphProto) -> Sequence[str]:
    """The inputs that must have the batch second, for all to declare the same batch."""
    if not any(node.op_type in _RECURRENT for each in graphs_in(graph) for node in each.node):
        return ()
    stored = {tensor.name for tensor in graph.initializer}
    shapes = {x.name: x.type.tensor_type.shape.dim for x in graph.input if x.name not in stored}
    shapes = {name: axes for name, axes in shapes.items() if axes}
    # Free axes that stand for the same batch needn't have the same name.
    readings: list[Callable[[TensorShapeProto.Dimension], object]] = [
        lambda axis: axis.dim_param or axis.dim_value,
        lambda axis: max(axis.dim_value, 0),
    ]
    for size_of in readings:
        for states in batch_second_choices({name: len(axes) for name, axes in shapes.items()}):
            if len({size_of(axes[int(name in states)]) for name, axes in shapes.items()}) == 1:
                return states
    return ()


def without_sorting(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes, without the sorting of the batch by which PyTorch packs a sequence.

    The lengths, the samples and the results are each passed on as they are instead.
    """
    sorts = length_sorts(nodes)
    orders, kept = {node.output[1] for node in sorts}, []
    for node in nodes:
        reads_order = not orders.isdisjoint(node.input[1:2])
        if node in sorts or (node.op_type == "Gather" and reads_order):
            node = helper.make_node("Identity", node.input[:1], node.output[:1], node.name)
        elif (node.op_type == "ScatterElements" and reads_order) or (
            node.op_type == "Cast" and node.input[0] in orders
        ):
            orders.add(node.output[0])  # The inverse order, or the same in another type.
        kept.append(node)
    return kept


def length_sorts(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes that sort the lengths which recurrent layers then take."""
    producers, sorts = {name: node for node in nodes for name in node.output[:1]}, []
    for layer in nodes:
        if layer.op_type in _RECURRENT and len(layer.input) > _LENGTHS_INPUT:
            node = producers.get(layer.input[_LENGTHS_INPUT])
            while node and node.op_type == "Cast":
                node = producers.get(node.input[0])
            if node and node.op_type == "TopK" and attributes_of(node).get("largest", 1):
                sorts.append(node)
    return sorts
