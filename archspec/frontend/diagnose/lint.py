"""Warnings about what is legal but nearly always a mistake."""

from archspec.diagnostics.codes import Code
from archspec.frontend.diagnose.problems import Problem, Reporter
from archspec.frontend.evaluate.bindings import params_read
from archspec.frontend.parse.document import Document
from archspec.ir.graph import Graph, Node


def unused_params(document: Document, reporter: Reporter) -> None:
    defaults = document.body.get("defaults")
    in_defaults = params_read(defaults) if defaults else set()
    for definition in document, *document.blocks.values():
        read = params_read(definition.body) | in_defaults if definition.params else set()
        for name, (key, _) in definition.params.items():
            if name not in read:
                message = f"nothing reads `${name}`, so setting `{name}` changes nothing"
                reporter.add(Problem("unused-param", message, key.span), severity="warning")


def idle_layers(graph: Graph, reporter: Reporter) -> None:
    code: Code
    for node in graph.layers:
        if node.op.family == "linear" and (earlier := _linear_before(node, graph)):
            code = "stacked-linear"
            message = (
                f"no activation stands between `{earlier.path}` and this layer, so the two do no "
                f"more than one; give `{earlier.name}` an `act`"
            )
        elif node.shape[0] == 1 and getattr(node.op, "over_channels", False):
            code = "constant-softmax"
            message = f"`{node.op.keyword}` over one channel is constant; one score takes `sigmoid`"
        else:
            continue
        if node.span:
            reporter.add(Problem(code, message, node.span), node.scope, node.name, "warning")


def _linear_before(node: Node, graph: Graph) -> Node | None:
    """A linear layer that feeds this one alone, through nothing that acts in eval mode."""
    source = node.inputs[0]
    while source.op.training_only:
        source = source.inputs[0]
    if source.op.family != "linear" or len(graph.readers[source]) > 1:
        return None
    return None if any(output.node is source for output in graph.outputs) else source
