"""Explaining operands that don't match: what each is, and where their sizes parted."""

import re
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush

from archspec.diagnostics.record import Basis, Edit, Fix, Note
from archspec.diagnostics.source import Span
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.parse.document import Document
from archspec.frontend.parse.edits import set_fields, set_section
from archspec.frontend.parse.syntax import flow_text
from archspec.frontend.problems import Problem
from archspec.ir.graph import Node
from archspec.ops.fields import either, field_specs
from archspec.ops.shapes import Fault, axis_names
from archspec.ops.types import Type

_SHOWN_OPERANDS = 6
_SHOWN_CHANGES = 4


def explain(
    problem: Problem, node: Node, names: Sequence[str], resizers: Mapping[Node, Settings]
) -> Problem:
    """`names` are the operands as the spec calls them, where it does."""
    names = [*names, *[""] * len(node.inputs)]
    is_mixed = len({source.type.layout for source in node.inputs if source.shape[1:]}) > 1
    operands = dict.fromkeys(
        f"{_label(name, source)} is {source.type}" + (_channels_end(source) if is_mixed else "")
        for name, source in zip(names, node.inputs[:_SHOWN_OPERANDS], strict=False)
    )
    problem.message += f": {either(list(operands), 'and')}"
    first = node.inputs[0]
    other, axis = _disagreement(node)
    if unmarked := _unmarked_tokens(node):
        problem.message += f". If `{unmarked.path}` holds tokens, give it `layout: channels_last`"
    elif first is not other and (fork := _fork(first, other)):
        problem.message += f". They parted at `{fork.path}` ({fork.type})"
        if axis is not None:
            trails = filter(None, (_trail(fork, end, axis) for end in (first, other)))
            problem.message += "".join(f"; {trail}" for trail in trails)
        if fork.span and fork.span != problem.span:
            problem.notes += (Note(f"they parted at `{fork.path}`", fork.span),)
    if axis:
        problem.fixes += tuple(_match_sizes(node, names, resizers, problem.span))
    return problem


def _label(name: str, source: Node) -> str:
    if " " in name:
        return f"{name} (`{source.path}`)"
    return f"`{source.path if name in ('', 'prev') else name}`"


def _channels_end(source: Node) -> str:
    return f" ({source.type.layout.replace('_', ' ')})" if source.shape[1:] else ""


def _unmarked_tokens(node: Node) -> Node | None:
    """An operand that can choose its layout, and whose last axis is another operand's channels."""
    widths = {x.shape[0] for x in node.inputs if x.type.layout == "channels_last"}
    for x in node.inputs:
        can_choose = x.type.layout == "channels_first" and "layout" in field_specs(type(x.op))
        if can_choose and x.shape[1:] and x.shape[-1] in widths and x.shape[0] not in widths:
            return x
    return None


def _disagreement(node: Node) -> tuple[Node, int | None]:
    """An operand that differs from the first, and along which axis."""
    first, axes = node.inputs[0], range(len(node.inputs[0].shape))
    joined = getattr(node.op, "axis", None)
    for other in node.inputs[1:]:
        if len(other.shape) != len(first.shape):
            return other, None
    for axis in axes:
        for other in node.inputs[1:]:
            ignored = axis_names(first.shape)[axis] == joined or (not axis and node.op.named_inputs)
            if first.shape[axis] != other.shape[axis] and not ignored:
                return other, axis
    return node.inputs[1], None


def _fork(a: Node, b: Node) -> Node | None:
    """The latest node on which both depend."""
    sides = {a: 1}
    sides[b] = sides.get(b, 0) | 2
    pending = sorted((-node.index, node) for node in sides)
    while pending:
        _, node = heappop(pending)
        if sides[node] == 3:
            return node
        for source in node.inputs:
            if source not in sides:
                heappush(pending, (-source.index, source))
            sides[source] = sides.get(source, 0) | sides[node]
    return None


def _trail(fork: Node, end: Node, axis: int) -> str:
    """The layers that changed the axis on the way from the fork."""
    changes, node = [], end
    while node.inputs and node.index > fork.index and len(node.shape) == len(end.shape):
        source = max(node.inputs, key=lambda each: each.index)
        if source.shape[axis : axis + 1] != node.shape[axis : axis + 1]:
            changes.append(f"{node.shape[axis]} at `{node.path}`")
        node = source
    changes.reverse()
    if len(changes) > _SHOWN_CHANGES:
        changes[_SHOWN_CHANGES - 2 : -1] = ["..."]
    if not changes or len(fork.shape) != len(end.shape):
        return ""
    return f"{fork.shape[axis]} became {', then '.join(changes)}"


def _match_sizes(
    node: Node, names: Sequence[str], resizers: Mapping[Node, Settings], at: Span
) -> Iterator[Fix]:
    """Have the upsampling before one operand take its size from another."""
    for operand in node.inputs:
        source = operand
        while (
            source not in resizers
            and source.inputs
            and source.shape[1:] == source.inputs[0].shape[1:]
        ):
            source = source.inputs[0]
        settings = resizers.get(source)
        if settings is None or settings.entry.span.source is not at.source:
            continue
        entry = settings.entry
        for name, other in zip(names, node.inputs, strict=False):
            if other.shape[1:] != operand.shape[1:] and other.index < source.index:
                like = name if name and name != "prev" and " " not in name else other.name
                replaced = [key for key in settings.layer.exclusive if key in entry.fields]
                if replaced:
                    key, value = entry.fields[replaced[0]]
                    edits = [Edit(key.start, value.end, f"like: {like}")]
                else:
                    edits = set_fields(entry, "like", {"like": like})
                yield Fix(f"write `{settings.layer.keyword}: {{like: {like}}}`", tuple(edits))


def integer_input(node: Node, at: Span) -> tuple[Fix, ...]:
    """Make the network's input integers, for a layer that reads it and takes nothing else."""
    x = node.inputs[0] if node.inputs else node
    is_listed = x.span and x.span.source is at.source and re.fullmatch(r"\[[0-9, ]*\]", x.span.text)
    if not (x.span and is_listed and x.is_input and "float" not in node.op.dtypes):
        return ()
    text = flow_text(Type(x.shape, "int").named_sizes() | {"dtype": "int"})
    return (Fix(f"make the input `{text}`", (Edit(x.span.start, x.span.end, text),), "spelling"),)


def rounding_first(
    fault: Fault, problem: Problem, document: Document, basis: Basis
) -> tuple[Fix, ...]:
    """A misfit's fixes, led by rounding down, which is what PyTorch and Keras do.

    That is done in the whole file where one misfit would only lead to the next. The problem has a
    fix for each of the fault's remedies, or none.
    """
    precedent = ", as PyTorch and Keras do"
    leading, others = [], []
    for remedy, fix in zip(fault.remedies, problem.fixes, strict=False):
        if remedy == {"round": "floor"}:
            leading.append(Fix(fix.title + precedent, fix.edits, basis))
        else:
            others.append(fix)
    if "round" not in document.body.pairs and problem.span.source is document.source:
        edit = set_section(document.body, "round", "floor")
        title = f"set `round: floor` for the whole file{precedent}"
        leading.append(Fix(title, (edit,), basis, fallback=True))
    return *leading, *others
