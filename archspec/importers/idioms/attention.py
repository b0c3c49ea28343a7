"""The idioms around attention, which the rules find without its linear layers.

A *move* here is a layer that changes only where positions lie, such as `tokens` or a `roll`. It
commutes with a linear layer, which works at each position.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.materialise import channels_first
from archspec.importers.core.terms import Const, Term
from archspec.importers.idioms.driver import Readers, common_place, single_use_input
from archspec.ops.attention.layer import Attention
from archspec.ops.base import acts_as
from archspec.ops.indexing import Roll
from archspec.ops.layout import ChannelShuffle, Slice
from archspec.ops.padding import Pad
from archspec.ops.sequence import ChannelsLast, Relayout, Tokens, ToMap
from archspec.ops.shapes import per_axis


class _Projection(NamedTuple):
    """The queries, keys or values: these `rows` of a linear `layer`, after some `moves`.

    `steps` are all the terms from that layer to attention's operand.
    """

    layer: Term
    rows: torch.Tensor
    moves: Sequence[Term]
    steps: Sequence[Term]

    @property
    def source(self) -> tuple[object, ...]:
        """A key that is equal for projections of one value."""
        return self.layer.inputs[0], *(move.op for move in self.moves)


def fuse_projections(last: Term, readers: Readers) -> Term | None:
    """Attention takes in the linear layers before and after it.

    linear, three slices, attention: {project: false}, linear           attention
    """
    if not _is_per_position(last):
        return None
    moves_after: list[Term] = []
    reader = last
    while single_use_input(reader, readers) and _is_move(reader.inputs[0]):
        reader = reader.inputs[0]
        moves_after.insert(0, reader)
    core = reader.inputs[0]
    op = core.op
    if not acts_as(op, Attention) or op.project or readers[core] != 1:
        return None
    found = [_projection_of(operand) for operand in core.inputs[:3]]
    parts = [part for part in found if part]
    if len(parts) < len(found) or not _can_fuse(parts, core, readers):
        return None
    q, k, v = parts
    if q.source == k.source == v.source:
        layers = {"qkv": [q, k, v]}
    elif k.source == v.source:
        layers = {"q": [q], "kv": [k, v]}
    else:
        layers = {"q": [q], "k": [k], "v": [v]}
    weights = dict(core.weights)
    for name in "weight", "bias":
        if name in q.layer.weights:
            weights |= {f"{role}.{name}": _joined_rows(own, name) for role, own in layers.items()}
        if name in last.weights:
            weights[f"proj.{name}"] = last.weights[name]
    inputs = [_replayed(own[0].moves, own[0].layer.inputs[0]) for own in layers.values()]
    channels = inputs[0].shape[0]
    key_dim, value_dim = len(q.rows) // op.heads, len(v.rows) // (op.kv_heads or op.heads)
    fields = {
        "project": True,
        "bias": "bias" in q.layer.weights,
        "out_bias": "bias" in last.weights,
        "key_dim": None if key_dim * op.heads == channels else key_dim,
        "value_dim": None if value_dim == key_dim else value_dim,
        "out": None if last.shape[0] == channels else last.shape[0],
    }
    fused = Term(op.model_copy(update=fields), [*inputs, *core.inputs[3:]], weights)
    result = _with_layout_of(_replayed(moves_after, fused), last)
    result.stamp(common_place([last, core, *(part.layer for part in parts)]))
    return result


def cancel_moves(term: Term, readers: Readers) -> Term | None:
    """Moves that bring the positions back to where they were are dropped.

    roll: -3, tokens, to_map, roll: 3           nothing
    """
    shifts = Counter[object]()
    source = term
    while _is_move(source):
        if acts_as(source.op, Roll):
            shifts[source.op.axis, source.type.shape] += source.op.shift
        source = source.inputs[0]
        if traced_sizes.same(source.shape, term.shape) and not any(shifts.values()):
            if source.type == term.type:
                return source
            if source is not term.inputs[0]:
                return _with_layout_of(source, term)
    return None


def fuse_window_padding(term: Term, readers: Readers) -> Term | None:
    """Padding to whole windows, and cutting it off again, are part of the layer.

    pad, attention: {window: 7}, slices         attention: {window: 7}
    """
    core = term
    while _cuts_off_an_end(core):
        core = core.inputs[0]
    op = core.op
    if core is term or not (acts_as(op, Attention) and op.window and op.project):
        return None
    padded = core.inputs[0]
    pad = padded.op
    if len(core.inputs) > 1 or readers[core] > 1 or not acts_as(pad, Pad):
        return None
    x = padded.inputs[0]
    window = per_axis(op.window, len(x.shape) - 1, "window")
    wanted = tuple((0, -size % each) for size, each in zip(x.shape[1:], window, strict=True))
    amounts = padded.following.get("padding") or pad.amounts(x.type.shape)
    is_zeros = pad.pad_mode == "zeros" and not pad.value and not any(pad.channels)
    if (
        is_zeros
        and traced_sizes.same(amounts, wanted)
        and traced_sizes.same(term.shape[1:], x.shape[1:])
    ):
        return core.on(x)
    return None


def _is_move(term: Term) -> bool:
    if acts_as(term.op, Roll):
        return term.op.axis != "channels"
    return any(acts_as(term.op, kind) for kind in (Tokens, ToMap, Relayout))


def _is_per_position(term: Term) -> bool:
    """Whether it is a linear layer at each position, or the 1×1 conv that does the same."""
    linear = len(term.inputs) == 1 and term.op.linear_map(term.inputs[0].type.shape)
    if not linear or linear.kind == "conv_transpose" or term.op.flattens:
        return False
    is_pointwise = all((window.kernel, window.stride) == (1, 1) for window in linear.windows)
    return is_pointwise and linear.groups == 1 and not linear.is_padded


def _cuts_off_an_end(term: Term) -> bool:
    op = term.op
    return acts_as(op, Slice) and op.axis != "channels" and (op.start, op.step) == (0, 1)


def _replayed(moves: Sequence[Term], x: Term) -> Term:
    """The same moves, applied to another term."""
    for move in moves:
        x = Term(move.op, [x], following=move.following)
    return x


def _with_layout_of(x: Term, other: Term) -> Term:
    if x.is_channels_last == other.is_channels_last:
        return x
    return Term(ChannelsLast(), [x]) if other.is_channels_last else channels_first(x)


def _projection_of(operand: Term) -> _Projection | None:
    """Trace an operand back to a linear layer, through moves and selections of channels."""
    steps = [operand]
    while not _is_per_position(steps[0]):
        if steps[0].weights or len(steps[0].inputs) != 1:
            return None
        steps.insert(0, steps[0].inputs[0])
    layer, *later = steps
    rows = torch.arange(layer.shape[0])
    for step in later:
        op = step.op
        if acts_as(op, Slice) and op.axis == "channels" and not step.following:
            rows = rows[op.start : op.end : op.step]
        elif acts_as(op, ChannelShuffle):
            rows = rows.view(op.groups, -1).T.flatten()
        elif not _is_move(step):
            return None
    return _Projection(layer, rows, [step for step in later if _is_move(step)], steps)


def _can_fuse(parts: Sequence[_Projection], core: Term, readers: Readers) -> bool:
    steps = {step for part in parts for step in part.steps}
    layers = {part.layer for part in parts}
    inner_reads = Counter(source for step in (*steps, core) for source in step.inputs)
    rows = Counter((part.layer, row) for part in parts for row in part.rows.tolist())
    serve_only_attention = all(inner_reads[step] == readers[step] for step in steps)
    use_each_row_once = len(rows) == rows.total() == sum(layer.shape[0] for layer in layers)
    all_or_none_have_bias = len({len(layer.weights) for layer in layers}) == 1
    return serve_only_attention and use_each_row_once and all_or_none_have_bias


def _joined_rows(parts: Sequence[_Projection], name: str) -> Const:
    """The rows of these projections' `weight` or `bias`, one after another."""
    weights = [part.layer.weights[name] for part in parts]
    rows = [weight.tensor[part.rows] for weight, part in zip(weights, parts, strict=True)]
    origins = dict.fromkeys(weight.origin for weight in weights)
    return Const(
        torch.cat(rows),
        learned=any(weight.learned for weight in weights),
        origin="+".join(origins) if all(origins) else "",
        is_derived=any(weight.is_derived for weight in weights),
        parts=tuple(key for weight in weights for key in weight.source_keys),
    )
