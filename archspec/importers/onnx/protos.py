"""Reading the parts of an ONNX model: tensors, attributes, subgraphs, and nodes on constants."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from archspec.diagnostics.errors import ArchspecError
from archspec.importers.source import brief

REAL_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16}


def array_of(stored: TensorProto, folder: Path) -> np.ndarray:
    """`folder` holds the file's external data."""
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


def evaluated(
    node: NodeProto, inputs: Mapping[str, np.ndarray], opsets: Mapping[str, int]
) -> list[np.ndarray]:
    """A node's results, by ONNX's reference implementation."""
    ins, outs = ([ValueInfoProto(name=n) for n in names if n] for names in (inputs, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "", ins, outs), dict(opsets))
    with np.errstate(all="ignore"):
        return [np.array(result) for result in evaluator.run(None, dict(inputs))]
