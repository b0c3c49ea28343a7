"""The layers that an ONNX file was written from, kept as JSON in its metadata.

    {"layer": "conv", "name": "stem", "scope": 0, "from": [0], "fields": {"out": 8, "kernel": 3}}

A layer such as `attention` is dozens of nodes, so this is how it imports as itself again. Values,
scopes and owners of shared weights are given by their place in the lists. The `digest` of the
file's graph is kept too, so that a reader can tell whether the list still describes it.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import ModelProto

from archspec.backends.onnx.digest import model_digest
from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Graph, Node, Output, Scope
from archspec.ops.registry import operators
from archspec.ops.shapes import Fault
from archspec.ops.size_dependent import SizeDependent, mapped, size_dependent
from archspec.ops.symbolic import SizeExpr
from archspec.ops.types import Type

_KEY = "archspec.layers"


class LayerList(NamedTuple):
    """The listed layers as a graph, and the file's digest when it was written; 0.2.0 kept none."""

    graph: Graph
    digest: str | None


def add_layer_list(model: ModelProto, graph: Graph) -> None:
    """List the layers of `graph` in its ONNX model, which doesn't hold the weights yet."""
    nodes = {node: index for index, node in enumerate(graph.eval_nodes)}
    lineages = (scope for node in nodes for scope in node.scope.lineage())
    scopes = {scope: index for index, scope in enumerate(dict.fromkeys(lineages))}
    listed = {
        "digest": model_digest(model, is_weight=lambda _: False),
        "inputs": [(node.name, *node.type) for node in graph.inputs],
        "scopes": [(x.name, scopes[x.parent], x.kind, x.label) for x in scopes if x.parent],
        "layers": [_entry(node, nodes, scopes) for node in nodes if not node.is_input],
        "outputs": [(output.name, nodes[output.node]) for output in graph.eval_outputs],
    }
    model.metadata_props.add(key=_KEY, value=json.dumps(listed, separators=(",", ":")))


def read_layer_list(model: ModelProto, name: str, inputs: Sequence[Type]) -> LayerList | None:
    """A file's list, for inputs of these stored shapes; None without one that makes sense here."""
    text = next((entry.value for entry in model.metadata_props if entry.key == _KEY), "{}")
    try:
        listed = json.loads(text)
        return LayerList(_graph(listed, name, inputs), listed.get("digest"))
    except (
        Fault,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ):
        return None


def _entry(node: Node, nodes: dict[Node, int], scopes: dict[Scope, int]) -> dict[str, Any]:
    """One layer as JSON. A size expression is written as calls, such as `{"size()": [0, 1]}`."""

    def as_json(expression: SizeExpr) -> Any:
        return expression.fold(
            lambda operand, axis: {"size()": [nodes[node.inputs[operand]], axis]},
            lambda operation, *operands: {f"{operation}()": operands},
        )

    op, inputs, following = node.op, node.inputs, {}
    if isinstance(op, SizeDependent):
        inputs, following = inputs[: op.operands], mapped(op.following, as_json)
        op = op.op
    fields = op.model_dump(mode="json", by_alias=True, exclude_unset=True) | following
    entry = {"layer": op.keyword, "name": node.name, "scope": scopes[node.scope]}
    entry |= {"from": [nodes[source] for source in inputs], "fields": fields}
    if node.owner in nodes:
        entry["owner"] = nodes[node.owner]
    return entry | {"freeze": True} if node.frozen else entry


def _graph(listed: Any, name: str, inputs: Sequence[Type]) -> Graph:
    """The graph that the parsed JSON lists. Every node goes through its type rule again."""
    builder, kinds = GraphBuilder(), operators()
    nodes, scopes = builder.nodes, [builder.root]

    def value_of(written: Any) -> Any:
        if isinstance(written, list):
            return tuple(map(value_of, written))
        if not isinstance(written, dict):
            return written
        key = next(iter(written), "")
        operands: Any = written.get(key)
        if key == "size()":
            return SizeExpr.of(nodes[operands[0]], int(operands[1]))
        if key.endswith("()"):
            return SizeExpr(key.removesuffix("()"), value_of(operands))
        return {field: value_of(each) for field, each in written.items()}

    for (own, _, dtype, layout), given in zip(listed["inputs"], inputs, strict=True):
        builder.input(str(own), Type.of_stored(given.stored, layout, dtype))
    for own, parent, kind, label in listed["scopes"]:
        scopes.append(Scope(str(own), scopes[parent], kind, str(label)))
    for entry in listed["layers"]:
        sources = [nodes[index] for index in entry["from"]]
        fields = value_of(entry["fields"])
        op, sources = size_dependent(kinds[entry["layer"]], fields, sources, lambda x: x.type)
        owner, frozen = nodes[entry["owner"]] if "owner" in entry else None, "freeze" in entry
        builder.add(
            op, sources, str(entry["name"]), scopes[entry["scope"]], owner=owner, frozen=frozen
        )
    return builder.finish(
        name, [Output(str(own), nodes[index]) for own, index in listed["outputs"]]
    )
