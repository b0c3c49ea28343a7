"""Idioms of sequence models.

linear, three slices, attention: {project: false}, linear    attention
pad, attention: {window: 7}, slices                          attention: {window: 7}
parameter, concat                                            class_token
parameter, upsample, add                                     position
lstm, dropout, lstm                                          lstm: {layers: 2}
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from archspec.importers.core import sizes
from archspec.importers.core.materialise import channels_first
from archspec.importers.core.tables import values_of
from archspec.importers.core.terms import Const, Term
from archspec.importers.idioms.rewriting import Idiom, Readers, around, sole
from archspec.ops.attention.layer import Attention
from archspec.ops.base import acts_as
from archspec.ops.indexing import Roll
from archspec.ops.layout import ChannelShuffle, Slice
from archspec.ops.learned import ClassToken, Parameter, Position
from archspec.ops.merge import Concat
from archspec.ops.padding import Pad
from archspec.ops.recurrent import Recurrent
from archspec.ops.sequence import ChannelsLast, Relayout, Tokens, ToMap
from archspec.ops.shapes import compact, per_axis
from archspec.ops.stochastic import Dropout
from archspec.ops.upsample import Upsample


class _Projected(NamedTuple):
    """An operand of attention: these `rows` of a linear layer's result, after
    `moves` of its positions. `steps` are all the terms from the layer on."""

    layer: Term
    rows: torch.Tensor
    moves: Sequence[Term]
    steps: Sequence[Term]

    @property
    def source(self) -> tuple[object, ...]:
        return self.layer.inputs[0], *(move.op for move in self.moves)


def _moves_positions(term: Term) -> bool:
    """Whether it leaves the channels alone, so that a linear layer may as well come after it."""
    if acts_as(term.op, Roll):
        return term.op.axis != "channels"
    return any(acts_as(term.op, kind) for kind in (Tokens, ToMap, Relayout))


def _is_per_position(term: Term) -> bool:
    linear = len(term.inputs) == 1 and term.op.linear_map(term.inputs[0].type.shape)
    if not linear or linear.kind == "conv_transpose" or term.op.flattens:
        return False
    is_pointwise = all((w.kernel, w.stride) == (1, 1) for w in linear.windows)
    return is_pointwise and linear.groups == 1 and not linear.is_padded


def _replayed(moves: Sequence[Term], x: Term) -> Term:
    for move in moves:
        x = Term(move.op, [x], following=move.following)
    return x


def _typed_like(x: Term, model: Term) -> Term:
    if x.is_channels_last == model.is_channels_last:
        return x
    return Term(ChannelsLast(), [x]) if model.is_channels_last else channels_first(x)


def _projected(operand: Term) -> _Projected | None:
    steps = [operand]
    while not _is_per_position(steps[0]):
        if steps[0].weights or len(steps[0].inputs) != 1:
            return None
        steps.insert(0, steps[0].inputs[0])
    rows = torch.arange(steps[0].shape[0])
    for step in steps[1:]:
        if acts_as(op := step.op, Slice) and op.axis == "channels" and not step.following:
            rows = rows[op.start : op.end : op.step]
        elif acts_as(op, ChannelShuffle):
            rows = rows.view(op.groups, -1).T.flatten()
        elif not _moves_positions(step):
            return None
    return _Projected(steps[0], rows, [*filter(_moves_positions, steps)], steps)


def _with_projections(last: Term, readers: Readers) -> Term | None:
    """Attention takes in the linear layers before and after it."""
    if not _is_per_position(last):
        return None
    after = [last]
    while sole(after[0], readers) and _moves_positions(after[0].inputs[0]):
        after.insert(0, after[0].inputs[0])
    core = after[0].inputs[0]
    if not (acts_as(op := core.op, Attention) and readers[core] == 1) or op.project:
        return None
    parts: Any = [*map(_projected, core.inputs[:3])]
    if not all(parts) or not _are_private(parts, core, readers):
        return None
    q, k, v = parts
    roles = {"q": [q], "k": [k], "v": [v]}
    if k.source == v.source:
        roles = {"qkv": parts} if q.source == k.source else {"q": [q], "kv": [k, v]}
    weights = dict(core.weights)
    for name in "weight", "bias":
        weights |= {
            f"{role}.{name}": _rows(own, name)
            for role, own in roles.items()
            if name in q.layer.weights
        }
        weights |= {f"proj.{name}": last.weights[name]} if name in last.weights else {}
    inputs = [_replayed(own[0].moves, own[0].layer.inputs[0]) for own in roles.values()]
    key_dim, value_dim = (len(part.rows) // op.heads for part in (q, v))
    fields = {
        "project": True,
        "bias": "bias" in q.layer.weights,
        "out_bias": "bias" in last.weights,
        "key_dim": None if key_dim * op.heads == inputs[0].shape[0] else key_dim,
        "value_dim": None if value_dim == key_dim else value_dim,
        "out": None if last.shape[0] == inputs[0].shape[0] else last.shape[0],
    }
    fused = Term(op.model_copy(update=fields), [*inputs, *core.inputs[3:]], weights)
    result = _typed_like(_replayed(after[:-1], fused), last)
    result.stamp(around([last, core, *(part.layer for part in parts)]))
    return result


def _are_private(parts: Sequence[_Projected], core: Term, readers: Readers) -> bool:
    """Whether attention uses each row once, nothing else uses any, and all have a bias or none."""
    steps = {step for part in parts for step in part.steps}
    reads = Counter(source for step in (*steps, core) for source in step.inputs)
    rows = Counter((part.layer, row) for part in parts for row in part.rows.tolist())
    layers = {part.layer for part in parts}
    return (
        all(reads[step] == readers[step] for step in steps)
        and len(rows) == rows.total() == sum(layer.shape[0] for layer in layers)
        and len({len(layer.weights) for layer in layers}) == 1
    )


def _rows(parts: Sequence[_Projected], name: str) -> Const:
    held = [part.layer.weights[name] for part in parts]
    rows = torch.cat([w.tensor[part.rows] for w, part in zip(held, parts, strict=True)])
    origin = "+".join(dict.fromkeys(w.origin for w in held)) * all(w.origin for w in held)
    keys = tuple(key for w in held for key in w.source_keys)
    return Const(rows, any(w.learned for w in held), origin, any(w.is_derived for w in held), keys)


def _undone(term: Term, readers: Readers) -> Term | None:
    """Moves of the positions that bring them back to where they were."""
    shifts, source = Counter[object](), term
    while _moves_positions(source):
        if acts_as(source.op, Roll):
            shifts[source.op.axis, source.type.shape] += source.op.shift
        source = source.inputs[0]
        if sizes.same(source.shape, term.shape) and not any(shifts.values()):
            if source.type == term.type:
                return source
            if source is not term.inputs[0]:
                return _typed_like(source, term)
    return None


def _padded_windows(term: Term, readers: Readers) -> Term | None:
    """Padding to whole windows, and cutting it off again, are part of the layer."""
    core = term
    while acts_as(op := core.op, Slice) and op.axis != "channels" and (op.start, op.step) == (0, 1):
        core = core.inputs[0]
    if core is term or not (acts_as(op := core.op, Attention) and op.window and op.project):
        return None
    padded = core.inputs[0]
    if core.inputs[1:] or readers[core] > 1 or not acts_as(pad := padded.op, Pad):
        return None
    x = padded.inputs[0]
    window = per_axis(op.window, len(x.shape) - 1, "window")
    wanted = tuple((0, -size % each) for size, each in zip(x.shape[1:], window, strict=True))
    amounts = padded.following.get("padding") or pad.amounts(x.type.shape)
    is_zeros = pad.pad_mode == "zeros" and not pad.value and not any(pad.channels)
    if is_zeros and sizes.same((amounts, term.shape[1:]), (wanted, x.shape[1:])):
        return core.on(x)
    return None


def _table(term: Term) -> Const | None:
    """A parameter's values, as positions by channels."""
    while acts_as(term.op, Relayout) or acts_as(term.op, Tokens):
        term = term.inputs[0]
    if not acts_as(term.op, Parameter) or len(term.shape) < 2:
        return None
    values = values_of(term)
    return values.holding(values.tensor.flatten(1).T)


def _class_token(term: Term, readers: Readers) -> Term | None:
    if not (acts_as(term.op, Concat) and term.op.axis == "length" and term.is_channels_last):
        return None
    *prefix, x = term.inputs
    if not all(tables := [*map(_table, prefix)]) or x.is_constant or not x.is_channels_last:
        return None
    for table in reversed(tables):
        x = Term(ClassToken(count=table.shape[0]), [x], {"weight": table})  # type: ignore[union-attr]
    return x


def _position(term: Term, readers: Readers) -> Term | None:
    if not (term.op.is_sum and len(term.inputs) == 2 and len(term.shape) > 1):
        return None
    added, x = sorted(term.inputs, key=lambda each: not each.is_constant)
    if x.is_constant or not added.is_constant or x.type != term.type or len(x.shape) > 4:
        return None
    if (table := _table(added)) and 1 not in (x.shape[0], table.shape[0]):
        return Term(Position(), [x], {"weight": table})
    while acts_as(added.op, Relayout):
        added = added.inputs[0]
    if acts_as(cut := added.op, Slice) and (cut.axis, cut.start, cut.step) == ("length", 0, 1):
        if not (table := _table(added.inputs[0])):
            return None
        return Term(Position(size=table.shape[0], mode="truncate"), [x], {"weight": table})
    return _resampled(x, added)


def _resampled(x: Term, added: Term) -> Term | None:
    """A table that is resized to the map, after any rows for class tokens."""
    is_joined = acts_as(added.op, Concat) and added.op.axis == "length"
    *prefix, grid = added.inputs if is_joined else [added]
    while acts_as(grid.op, Tokens) or acts_as(grid.op, Relayout):
        grid = grid.inputs[0]
    if not (acts_as(op := grid.op, Upsample) and grid.following) or op.align_corners:
        return None
    tables: Any = [*map(_table, (*prefix, grid.inputs[0]))]
    like = x
    while like.inputs and not sizes.same(like.shape[1:], grid.shape[1:]):
        like = like.inputs[0]
    if (
        not all(tables)
        or op.mode == "nearest"
        or op.coordinates
        or like.shape[1:] != grid.shape[1:]
    ):
        return None
    position = Position(
        size=compact(grid.inputs[0].type.shape[1:]),
        mode="bicubic" if op.mode == "bicubic" else "linear",
        antialias=op.antialias,
        like=None if like is x else "like",
    )
    table = Const.computed(torch.cat([each.tensor for each in tables]), tables)
    return Term(position, [x] if like is x else [x, like], {"weight": table})


def _stacked(term: Term, readers: Readers) -> Term | None:
    before, rate = term, 0.0
    if (between := sole(term, readers)) and acts_as(between, Dropout):
        before, rate = term.inputs[0], between.p
    if not (acts_as(op := term.op, Recurrent) and type(first := sole(before, readers)) is type(op)):
        return None
    assert isinstance(first, Recurrent)
    lower = before.inputs[0]
    alike = first.model_copy(update={"layers": 1, "dropout": 0}) == op
    if not alike or (first.layers > 1 and first.dropout != rate):
        return None
    if lower.at.frames != term.at.frames:
        return None
    upper = {name.replace("_l0", f"_l{first.layers}"): w for name, w in term.weights.items()}
    stack = first.model_copy(update={"layers": first.layers + 1, "dropout": rate})
    return Term(stack, lower.inputs, lower.weights | upper, term.place)


IDIOMS: tuple[Idiom, ...] = (
    *(_with_projections, _undone, _padded_windows),
    *(_class_token, _position, _stacked),
)
