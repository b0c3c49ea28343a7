"""What is legal but nearly always a mistake."""

from collections.abc import Sequence
from math import prod

from archspec.diagnostics.codes import Code
from archspec.frontend.evaluate.bindings import params_read
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.parse.document import Document
from archspec.frontend.problems import Problem, Reporter
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op, acts_as
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault, Shape

_FARTHEST = 200


def unused_params(document: Document, reporter: Reporter) -> None:
    """Warn of each param that nothing reads."""
    defaults = document.body.get("defaults")
    in_defaults = params_read(defaults) if defaults else set()
    for definition in document, *document.blocks.values():
        read = params_read(definition.body) | in_defaults if definition.params else set()
        for name, (key, _) in definition.params.items():
            if name not in read:
                message = f"nothing reads `${name}`, so setting `{name}` changes nothing"
                reporter.add(Problem("unused-param", message, key.span), severity="warning")


def idle_layers(graph: Graph, reporter: Reporter) -> None:
    """Warn of layers that add nothing: a second linear in a row, or a softmax of one score."""
    code: Code
    for node in graph.layers:
        if node.op.family == "linear" and (earlier := _linear_before(node, graph)):
            code = "stacked-linear"
            message = (
                f"no activation stands between `{earlier.path}` and this layer, so the two do no "
                f"more than one; give `{earlier.name}` an `act`"
            )
        elif node.shape[:1] == (1,) and getattr(node.op, "over_channels", False):
            code = "constant-softmax"
            message = f"`{node.op.keyword}` over one channel is constant; one score takes `sigmoid`"
        else:
            continue
        if node.span:
            reporter.add(Problem(code, message, node.span), node.scope, node.name, "warning")


def refuse_flattened_sequence(op: Op, x: Node, settings: Settings) -> None:
    """A `linear` flattens a map, though after attention it is meant to act at each position."""
    if (
        prod(x.shape[1:]) == 1
        or not (origin := _sequence_behind(x))
        or not op.bound([x.type]).flattens
    ):
        return
    each, flat = x.shape[0], prod(x.shape)
    message = (
        f"it would flatten the {x.type} sequence from `{origin.path}` into {flat:,} features; "
        f"write `per_position: true` to act on the {each} channels at each position, or pool or "
        "`flatten` first"
    )
    if x.op.family == "layout" and x.op.storage == "raw":
        message += (
            f". To act on its last axis, of {x.shape[-1]}, make `{x.path}` a `rearrange` with "
            "`layout: channels_last`"
        )
    remedies = [{"per_position": True}, {"per_position": False}]
    raise settings.problem(Fault("shape-mismatch", message, remedies=remedies))


def _sequence_behind(x: Node) -> Node | None:
    """A layer that made a sequence of this value's positions, with no conv or pool since."""
    pending, seen = [x], {x}
    while pending and len(seen) < _FARTHEST:
        node = pending.pop()
        acts_by_position = node.op.family == "linear" or node.type.layout == "channels_last"
        if node.op.mixes_tokens or acts_by_position:
            return node
        if node.op.family not in ("conv", "pool"):
            alike = [y for y in node.inputs if y.shape[1:] == x.shape[1:] and y not in seen]
            seen.update(alike)
            pending += alike
    return None


def refuse_added_mask(op: Op, inputs: Sequence[Node], settings: Settings) -> None:
    """A mask of floats is added to the scores, where ones and zeros would hide nothing."""
    if getattr(op, "mask_keeps", False) is not None or "mask" not in op.named_inputs:
        return
    source = inputs[-1]
    while source.op.family == "layout" and source.inputs:
        source = source.inputs[0]
    if any(acts_as(source.op, BUILT_IN[kind]) for kind in ("compare", "to_float")):
        message = (
            f"the values of `{source.path}` would be added to the scores and hide nothing; write "
            "`mask_keeps: true` to attend only where they aren't 0"
        )
        remedies = [{"mask_keeps": True}, {"mask_keeps": False}]
        raise settings.problem(Fault("bad-value", message, field="mask", remedies=remedies))


def outreaches(op: Op, x: Shape) -> bool:
    """Whether a window is wider than a sequence is long, though not wider than its channels."""
    try:
        reach = op.reach([x], 1)
    except Fault:
        return False
    reads = reach.reads(0) if reach else ()
    return bool(reads) and x[1] < reads[-1] - reads[0] + 1 <= x[0]


def _linear_before(node: Node, graph: Graph) -> Node | None:
    """A linear layer that feeds this one alone, through nothing that acts in eval mode."""
    source = node.inputs[0]
    while source.op.training_only:
        source = source.inputs[0]
    alike = source.op.family == "linear" and (len(source.shape) > 1) == (len(node.shape) > 1)
    if not alike or len(graph.readers[source]) > 1:
        return None
    return None if any(output.node is source for output in graph.outputs) else source
