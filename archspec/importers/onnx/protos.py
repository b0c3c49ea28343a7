"""Reading the parts of an ONNX model: tensors, attributes, subgraphs, and nodes on constants."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from onnx.reference import ReferenceEvaluator

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.results import brief

REAL_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16}


def array_of(stored: TensorProto, folder: Path) -> np.ndarray:
    """A stored tensor's values. `folder` holds the file's external data."""
    copy = TensorProto()  # Reading external data stores it in the message.
    copy.CopyFrom(stored)
    try:
        return np.array(numpy_helper.to_array(copy, str(folder)))
    except Exception as error:  # Which error a damaged tensor gives varies with the version.
        raise ArchspecError(f"the tensor `{stored.name}` can't be read: {brief(error)}") from None


def attributes_of(node: NodeProto) -> dict[str, Any]:
    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(decoded, value)]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: decoded(helper.get_attribute_value(each)) for each in node.attribute}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the branches and loop bodies inside it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def reads(node: NodeProto) -> list[str]:
    """The values that a node needs, those that its subgraphs take from outside included."""
    graphs = [graph for inner in subgraphs(node) for graph in graphs_in(inner)]
    inside = [name for graph in graphs for each in graph.node for name in each.input]
    given = [port.name for graph in graphs for port in graph.output]
    return [name for name in (*node.input, *inside, *given) if name]


def nodes_leading_to(
    nodes: Sequence[NodeProto],
    results: Iterable[str],
    *,
    known: Container[str] = (),
    inputs_of: Callable[[NodeProto], Iterable[str]] = reads,
) -> list[NodeProto]:
    """Those of some ordered nodes that are needed for `results`, given the `known` values."""
    live, needed = set(results), []
    for node in reversed(nodes):
        if any(name in live and name not in known for name in filter(None, node.output)):
            live.update(inputs_of(node))
            needed.append(node)
    return needed[::-1]


def submodel(
    model: ModelProto, folder: Path, inputs: Sequence[ValueInfoProto], output: ValueInfoProto
) -> ModelProto:
    """The part of a model between these values, with its own copy of the tensors that it reads."""
    names = {port.name for port in inputs}
    nodes = nodes_leading_to(model.graph.node, [output.name], known=names)
    read = {name for node in nodes for name in reads(node)}
    tensors = [
        numpy_helper.from_array(array_of(tensor, folder), tensor.name)
        for tensor in model.graph.initializer
        if tensor.name in read
    ]
    graph = helper.make_graph(nodes, "part", inputs, [output], tensors)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def evaluated(
    node: NodeProto, inputs: Mapping[str, np.ndarray], opsets: Mapping[str, int]
) -> list[np.ndarray]:
    """A node's results, by ONNX's reference implementation."""
    ins, outs = ([ValueInfoProto(name=n) for n in names if n] for names in (inputs, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "", ins, outs), dict(opsets))
    with np.errstate(all="ignore"):
        return [np.array(result) for result in evaluator.run(None, dict(inputs))]
