"""A graph's eval-mode nodes as ONNX records, with readable names."""

from typing import NamedTuple

from archspec.diagnostics.errors import SpecError
from archspec.diagnostics.record import Diagnostic
from archspec.diagnostics.source import Source, Span
from archspec.ir.graph import Graph, Node, free_as_seen, site_layouts
from archspec.ops.onnx_site import INT64, Constant, OnnxNode, OnnxSite, Unsupported, WeightUse
from archspec.ops.shapes import Free
from archspec.ops.types import Layout, in_layout
from archspec.support.names import UniqueNames

Dims = tuple[int | str, ...]


class Lowered(NamedTuple):
    """An ONNX graph in plain records. `nodes` are by name, in execution order.

    `shapes` has every input and output, and the values that layers give. Their elements are of
    the network's floating-point type, except for those in `element_types`.
    """

    inputs: list[str]
    outputs: list[str]
    nodes: dict[str, OnnxNode]
    shapes: dict[str, Dims]
    constants: list[Constant]
    weights: dict[str, WeightUse]
    element_types: dict[str, int]


def lower(graph: Graph, opset: int, dynamic: bool, real: int) -> Lowered:
    """`real` is ONNX's number for the floating-point type. `dynamic` frees the spatial axes."""
    return _Lowering(graph, opset, dynamic, real).run()


class _Lowering:
    """Transposes are made only when a reader asks for the other layout, so that a run of
    channels-first layers on tokens has one at each end."""

    def __init__(self, graph: Graph, opset: int, dynamic: bool, real: int) -> None:
        self._graph, self._opset, self._real = graph, opset, real
        fixed = {node: (False,) * len(node.shape) for node in graph.nodes}
        self._free: dict[Node, Free] = graph.free_axes if dynamic else fixed
        inputs = [node.name for node in graph.inputs]
        names = [output.name for output in graph.eval_outputs]
        taken = UniqueNames([*inputs, *names])
        outputs = [taken.unique(f"{name}_output") if name in inputs else name for name in names]
        self._lowered = Lowered(inputs, outputs, {}, {}, [], {}, {})
        self._ports = {o.node: name for o, name in zip(graph.eval_outputs, outputs, strict=True)}
        self._port_names = {*inputs, *outputs}
        self._values: dict[Node, dict[Layout, str]] = {}

    def run(self) -> Lowered:
        lowered = self._lowered
        for node in self._graph.eval_nodes:
            if node.is_input:
                self._define(node, node.type.layout, node.name)
            else:
                self._lower(node)
        for output, name in zip(self._graph.eval_outputs, lowered.outputs, strict=True):
            if (value := self._value(output.node, output.node.type.layout)) != name:
                lowered.nodes[f"{name}/output"] = OnnxNode("Identity", (value,), (name,), {}, None)
                self._describe(output.node, output.node.type.layout, name)
        return lowered

    def _lower(self, node: Node) -> None:
        sources = node.inputs or self._graph.inputs[:1]  # A learned tensor needs the batch size.
        types = [source.type for source in sources]
        wanted, told = node.op.operand_layouts(types), site_layouts(node.op, types)
        result = node.call_layout
        if node.op.elementwise or node.op.training_only:  # Any layout will do.
            result = next(iter(self._values[sources[0]]))
            wanted = told = (result, *(each.layout for each in types[1:]))
        site = OnnxSite(
            node.path,
            (node.owner or node).path,
            [self._value(*operand) for operand in zip(sources, wanted, strict=True)],
            node.op.shapes_of(types),
            free_as_seen(node.op, types, [self._free[source] for source in sources]),
            node.shape,
            self._opset,
            self._real,
            told,
            node.is_tied,
        )
        self._define(node, result, self._emit(node, site, self._name(node, result)))

    def _emit(self, node: Node, site: OnnxSite, value: str) -> str:
        """The node that gives the layer's result takes the layer's name, and the result `value`."""
        result, lowered = _nodes_of(node, site), self._lowered
        for each in site.nodes:
            name = each.outputs[0]
            if each is site.nodes[-1] and name == result:
                each = each._replace(outputs=(value, *each.outputs[1:]))
                name, result = node.path, value
            elif each.shape:
                lowered.shapes[name] = ("batch", *each.shape)
            lowered.nodes[name] = each
        read = {name for each in site.nodes for name in each.inputs}
        lowered.constants.extend(constant for constant in site.constants if constant.name in read)
        lowered.weights.update({use.name: use for use in site.weights})
        return result

    def _value(self, node: Node, layout: Layout) -> str:
        known = self._values[node]
        if layout not in known:
            (source,), axes, name = known.values(), len(node.shape), self._name(node, layout)
            last = layout == "channels_last"
            order = [0, *range(2, axes + 1), 1] if last else [0, axes, *range(1, axes)]
            transpose = OnnxNode("Transpose", (source,), (name,), {"perm": order}, None)
            self._lowered.nodes[f"{node.path}/to_{layout}"] = transpose
            self._define(node, layout, name)
        return known[layout]

    def _name(self, node: Node, layout: Layout) -> str:
        if layout != node.type.layout:
            return f"{node.path}/{layout}"
        own = f"{node.path}/out" if node.path in self._port_names else node.path
        return self._ports.get(node, own)

    def _define(self, node: Node, layout: Layout, value: str) -> None:
        self._values.setdefault(node, {})[layout] = value
        if value not in self._lowered.shapes:
            self._describe(node, layout, value)

    def _describe(self, node: Node, layout: Layout, value: str) -> None:
        is_only_input = node.is_input and len(self._graph.inputs) == 1
        stem = "" if is_only_input else f"{node.path.replace('.', '_')}_"
        axes = zip(node.type.axis_names, node.shape, self._free[node], strict=True)
        dims = tuple(stem + axis if is_free else size for axis, size, is_free in axes)
        self._lowered.shapes[value] = "batch", *in_layout(dims, layout)
        if node.type.dtype == "int":
            self._lowered.element_types[value] = INT64


def _nodes_of(node: Node, site: OnnxSite) -> str:
    """Run the operator's lowering, and turn its refusal into an error at the layer."""
    try:
        if any(site.free[0][:1]) and not node.op.takes_any_channels:
            raise Unsupported("its channel count would follow the input size")
        return node.op.to_onnx(site)
    except Unsupported as refusal:
        mode = "with free spatial axes" if any(map(any, site.free)) else f"at opset {site.opset}"
        message = f"{node.path}: it can't be exported {mode}: {refusal}"
        span = node.span or Span(Source(node.path, ""), 0, 0)
        raise SpecError([Diagnostic("unsupported", message, span, node.path)]) from None
