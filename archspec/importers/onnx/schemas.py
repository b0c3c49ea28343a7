"""What ONNX says of its operators: their arguments, and for some a definition by others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx
from onnx import FunctionProto, NodeProto, TypeProto

from archspec.importers.onnx.protos import attributes_of, subgraphs


class FunctionBody(NamedTuple):
    """Nodes that give a node's outputs from its inputs, and the opsets that they are in."""

    nodes: list[NodeProto]
    opsets: dict[str, int]


def arguments_of(node: NodeProto, opset: int) -> tuple[list[str], dict[str, Any]]:
    """The names of an operator's inputs, and the defaults of its attributes."""
    if not onnx.defs.has(node.op_type, opset):
        return [], {}
    schema = onnx.defs.get_schema(node.op_type, opset)
    defaults = [
        each.default_value for each in schema.attributes.values() if each.default_value.type
    ]
    return [each.name for each in schema.inputs], attributes_of(NodeProto(attribute=defaults))


def expansion_of(node: NodeProto, opset: int, types: Sequence[TypeProto]) -> FunctionBody | None:
    """The nodes by which ONNX defines this one, if it does. Some depend on the inputs' `types`."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        body = FunctionProto.FromString(_definition(schema, node, opset, types))
    except (onnx.defs.SchemaError, ValueError, RuntimeError):
        return None
    if any(map(subgraphs, body.node)):
        return None
    outer = dict(zip(body.input, [*node.input, *[""] * len(body.input)], strict=False))
    outer |= {own: name for own, name in zip(body.output, node.output, strict=False) if name}
    given = {name: each.default_value for name, each in schema.attributes.items()}
    given |= {each.name: each for each in node.attribute}
    for inner in body.node:
        for names in inner.input, inner.output:
            names[:] = [x and outer.get(x, f"{node.output[0]}/{x}") for x in names]
        for each in [each for each in inner.attribute if each.ref_attr_name]:
            name, value = each.name, given[each.ref_attr_name]
            each.CopyFrom(value)
            each.name = name
            if not value.type:
                inner.attribute.remove(each)
    opsets = {entry.domain: entry.version for entry in body.opset_import}
    return FunctionBody([*body.node], opsets) if body.node else None


def _definition(schema: Any, node: NodeProto, opset: int, types: Sequence[TypeProto]) -> Any:
    """An operator's function, serialised. One that was written for a later opset serves too."""
    if not schema.has_context_dependent_function:
        version = max(opset, min(schema.function_opset_versions))
        return schema.get_function_with_opset_version(version)
    version = max(opset, min(schema.context_dependent_function_opset_versions))
    serialised = node.SerializeToString(), [each.SerializeToString() for each in types]
    return schema.get_context_dependent_function_with_opset_version(version, *serialised)
