"""A graph's eval-mode nodes as ONNX records, with readable names."""

import json
from typing import NamedTuple

from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph, Node
from archspec.ops.onnx_site import Constant, OnnxNode, OnnxSite, Unsupported, WeightUse
from archspec.ops.shapes import Free, axis_names

Dims = tuple[int | str, ...]


class Lowered(NamedTuple):
    """`nodes` are by name. `shapes` has every input and output, and the values that layers give."""

    inputs: list[str]
    outputs: list[str]
    nodes: dict[str, OnnxNode]
    shapes: dict[str, Dims]
    constants: list[Constant]
    weights: dict[str, WeightUse]


def lower(graph: Graph, opset: int, dynamic: bool, real: int) -> Lowered:
    fixed = {node: (False,) * len(node.shape) for node in graph.nodes}
    free = graph.free_axes if dynamic else fixed
    lowered = Lowered([node.name for node in graph.inputs], [], {}, {}, [], {})
    lowered.outputs.extend(
        f"{name}_output" if name in lowered.inputs else name for name, _, _ in graph.eval_outputs
    )
    ports = {
        output.node: name for output, name in zip(graph.eval_outputs, lowered.outputs, strict=True)
    }
    taken = {*lowered.inputs, *lowered.outputs}
    values: dict[Node, str] = {}
    for node in graph.eval_nodes:
        if node.inputs:
            value = ports.get(node, f"{node.path}/out" if node.path in taken else node.path)
            site = _site(node, values, free, opset, real)
            values[node] = _emit(node, site, value, lowered)
        else:
            values[node] = node.name
        lowered.shapes.setdefault(values[node], _dims(node, free[node], len(graph.inputs) == 1))
    for output, name in zip(graph.eval_outputs, lowered.outputs, strict=True):
        if (value := values[output.node]) != name:
            lowered.nodes[f"{name}/output"] = OnnxNode("Identity", (value,), (name,), {}, None)
            lowered.shapes[name] = lowered.shapes[value]
    return lowered


def _site(
    node: Node, values: dict[Node, str], free: dict[Node, Free], opset: int, real: int
) -> OnnxSite:
    return OnnxSite(
        node.path,
        (node.owner or node).path,
        [values[source] for source in node.inputs],
        node.input_shapes,
        [free[source] for source in node.inputs],
        node.shape,
        opset,
        real,
    )


def _emit(node: Node, site: OnnxSite, value: str, lowered: Lowered) -> str:
    """The node that gives the layer's result takes the layer's name, and the result `value`."""
    try:
        if site.free[0][0] and node.op.family not in ("activation", "random", "merge", "linear"):
            raise Unsupported("its channel count would follow the input size")
        result = node.op.to_onnx(site)
    except Unsupported as refusal:
        mode = "with free spatial axes" if any(map(any, site.free)) else f"at opset {site.opset}"
        message = f"{node.path}: it can't be exported {mode}: {refusal}"
        span = node.span or Span(Source(node.path, ""), 0, 0)
        raise SpecError([Diagnostic("unsupported", message, span, node.path)]) from None
    for each in site.nodes:
        name = each.outputs[0]
        if each is site.nodes[-1] and name == result:
            each, name, result = each._replace(outputs=(value, *each.outputs[1:])), node.path, value
            if len(site.nodes) > 1 and not node.typing.weights:
                each.attributes["doc_string"] = _identity_card(node, site)
        elif each.shape:
            lowered.shapes[name] = ("batch", *each.shape)
        lowered.nodes[name] = each
    read = {name for each in site.nodes for name in each.inputs}
    lowered.constants.extend(constant for constant in site.constants if constant.name in read)
    lowered.weights.update({use.name: use for use in site.weights})
    return result


def _identity_card(node: Node, site: OnnxSite) -> str:
    """What a layer of several nodes is, for people who view the file and for the importer."""
    fields = node.op.model_dump(mode="json", exclude_unset=True)
    return json.dumps({"layer": node.op.keyword, "fields": fields, "from": list(site.inputs)})


def _dims(node: Node, free: Free, only_input: bool) -> Dims:
    stem = "" if only_input and not node.inputs else f"{node.path.replace('.', '_')}_"
    axes = zip(axis_names(node.shape), node.shape, free, strict=True)
    return "batch", *(stem + axis if is_free else size for axis, size, is_free in axes)
