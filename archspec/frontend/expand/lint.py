"""What is legal but nearly always a mistake."""

from collections.abc import Iterator, Sequence
from math import prod

from archspec.analysis.field_flaws import field_flaws
from archspec.analysis.flaws import Flaw, flaws_of
from archspec.frontend.evaluate.bindings import params_read
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.expand.context import Step
from archspec.frontend.expand.index import Index
from archspec.frontend.parse.document import Document
from archspec.frontend.problems import Problem, Reporter
from archspec.ir.graph import Graph, Node
from archspec.ops.base import Op, acts_as
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault, Shape

_FARTHEST = 200
_SHORTCUT_WORDS = "shortcut", "skip", "proj", "downsample", "stride"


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


def flawed_layers(
    graph: Graph, task: str | None, classes: object, index: Index, reporter: Reporter, notes: bool
) -> None:
    """Warn of what keeps a network from learning, and with `notes` tell of lesser flaws too.

    `classes` is how many the spec's labels or its param of that name stand for.
    """
    width = graph.eval_outputs[0].node.shape[:1]
    gives_classes = task not in ("regress", "restore") if task else width == (classes,) or None
    flaws = flaws_of(graph, gives_classes if width != (1,) or task else None)
    if notes:
        flaws += field_flaws(graph, restores=task == "restore")
        flaws += _switched_off_operands(graph, index)
    if flaws:
        from archspec.frontend.expand import advice  # A sound spec is spared the import.

        advice.report(flaws, index, reporter, notes=notes)


def _switched_off_operands(graph: Graph, index: Index) -> Iterator[Flaw]:
    """The sums of which a whole branch is switched off, and so stands for its own input.

    That is how a shortcut's projection is written, where a block keeps the shape.
    """
    for step, value, start in index.switched_off:
        for node in graph.readers.get(value, ()):
            if not node.op.is_sum or node.index < start:
                continue
            is_branch = len(graph.readers[value]) > 1 and index.names(node.span, step)
            if node.inputs.count(value) > 1 or (is_branch and not _is_projection(step)):
                yield Flaw("switched-off-operand", node, [value])


def _is_projection(step: Step) -> bool:
    condition = step.entry.get("if")
    words = [step.name, *(params_read(condition) if condition else ())]
    return "in" in words or any(part in word for word in words for part in _SHORTCUT_WORDS)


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
