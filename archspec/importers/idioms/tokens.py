"""The idioms of sequence models, other than attention's. Each one's docstring has an example."""

from collections.abc import Iterable, Mapping

import torch

from archspec.importers.core import traced_sizes
from archspec.importers.core.constant_tables import values_of
from archspec.importers.core.terms import Const, Term, in_order
from archspec.importers.idioms.driver import Readers, single_use_input
from archspec.ops.arithmetic import LayerBias
from archspec.ops.base import acts_as
from archspec.ops.layout import Slice
from archspec.ops.learned import ClassToken, Embedding, Parameter, Position
from archspec.ops.linear import Linear
from archspec.ops.merge import Concat
from archspec.ops.recurrent import Recurrent
from archspec.ops.sequence import Relayout, Tokens
from archspec.ops.shapes import MAX_AXES, compact
from archspec.ops.stochastic import Dropout
from archspec.ops.upsample import Upsample


def class_token(term: Term, readers: Readers) -> Term | None:
    """Learned tokens that are put in front of a sequence.

    parameter, concat           class_token
    """
    if not (_joins_tokens(term) and term.is_channels_last):
        return None
    *prefix, x = term.inputs
    tables = _tables_of(prefix)
    if tables is None or x.is_constant or not x.is_channels_last:
        return None
    for table in reversed(tables):
        x = Term(ClassToken(count=table.shape[0]), [x], {"weight": table})
    return x


def position_table(term: Term, readers: Readers) -> Term | None:
    """A learned table that is added to the positions: whole, cut to their number, or resized.

    parameter, upsample, add            position
    """
    if not (term.op.is_sum and len(term.inputs) == 2 and len(term.shape) > 1):
        return None
    added, x = sorted(term.inputs, key=lambda each: not each.is_constant)
    if x.is_constant or not added.is_constant or x.type != term.type or len(x.shape) > MAX_AXES:
        return None
    table = _table_of(added)
    if table and 1 not in (x.shape[0], table.shape[0]):
        return Term(Position(), [x], {"weight": table})
    while acts_as(added.op, Relayout):
        added = added.inputs[0]
    cut = added.op
    if not (acts_as(cut, Slice) and (cut.axis, cut.start, cut.step) == ("length", 0, 1)):
        return _resized_position(x, added)
    table = _table_of(added.inputs[0])
    if table is None:
        return None
    return Term(Position(size=table.shape[0], mode="truncate"), [x], {"weight": table})


def _resized_position(x: Term, added: Term) -> Term | None:
    """A `position` for a table that is resized to the map, after any rows for class tokens."""
    *prefix, last = added.inputs if _joins_tokens(added) else [added]
    resized = _before_relayout(last)
    op = resized.op
    if not (acts_as(op, Upsample) and resized.following):
        return None
    if op.align_corners or op.mode == "nearest" or op.coordinates:
        return None
    tables = _tables_of([*prefix, resized.inputs[0]])
    like = x  # The map whose size the table takes: `x`, or the one that became its tokens.
    while like.inputs and not traced_sizes.same(like.shape[1:], resized.shape[1:]):
        like = like.inputs[0]
    if tables is None or like.shape[1:] != resized.shape[1:]:
        return None
    position = Position(
        size=compact(resized.inputs[0].type.shape[1:]),
        mode="bicubic" if op.mode == "bicubic" else "linear",
        antialias=op.antialias,
        like=None if like is x else "like",
    )
    table = Const.computed(torch.cat([each.tensor for each in tables]), tables)
    return Term(position, [x] if like is x else [x, like], {"weight": table})


def stack_recurrent(term: Term, readers: Readers) -> Term | None:
    """Recurrent layers of one module, which the rule made one by one, become one again.

    lstm, dropout, lstm         lstm: {layers: 2}
    """
    if not acts_as(term.op, Recurrent) or not term.op.is_plain:
        return None
    reader, rate = term, 0.0
    between = single_use_input(term, readers)
    if between and acts_as(between, Dropout):
        reader, rate = term.inputs[0], between.p
    below = single_use_input(reader, readers)
    if not isinstance(below, Recurrent) or type(below) is not type(term.op):
        return None
    lower = reader.inputs[0]
    is_alike = below.model_copy(update={"layers": 1, "dropout": 0}) == term.op
    has_other_rate = below.layers > 1 and below.dropout != rate
    if not is_alike or has_other_rate or lower.at.frames != term.at.frames:
        return None
    weights = dict(lower.weights)
    for name, weight in term.weights.items():
        weights[name.replace("_l0", f"_l{below.layers}")] = weight
    stack = below.model_copy(update={"layers": below.layers + 1, "dropout": rate})
    return Term(stack, lower.inputs, weights, term.place)


def tables_in(results: Iterable[Term]) -> dict[str, Term]:
    """The first `embedding` of each of the source's tables, by the table's key."""
    embeddings = [term for term in in_order(results) if acts_as(term.op, Embedding)]
    return {term.weights["weight"].origin: term for term in reversed(embeddings)}


def tied_table(tables: Mapping[str, Term], term: Term) -> Term | None:
    """Of these embeddings, the one whose table is a `linear`'s weight, if there is one."""
    if not acts_as(term.op, Linear):
        return None
    weight = term.weights["weight"]
    table = tables.get(weight.origin) if weight.origin else None
    return table if table and torch.equal(table.weights["weight"].tensor, weight.tensor) else None


def part_tied_bias(tables: Mapping[str, Term], term: Term, readers: Readers) -> Term | None:
    """A linear layer that shares a table has no weights of its own, so its bias becomes a layer.

    linear          linear: {bias: false}, layer_bias
    """
    if "bias" not in term.weights or not tied_table(tables, term):
        return None
    op, weights = term.op.model_copy(update={"bias": False}), dict(term.weights)
    bias = {"bias": weights.pop("bias")}
    return Term(LayerBias(), [Term(op, term.inputs, weights)], bias)


def _joins_tokens(term: Term) -> bool:
    return acts_as(term.op, Concat) and term.op.axis == "length"


def _before_relayout(term: Term) -> Term:
    """The term without the changes of layout, and from map to tokens, that end it."""
    while acts_as(term.op, Relayout) or acts_as(term.op, Tokens):
        term = term.inputs[0]
    return term


def _table_of(term: Term) -> Const | None:
    """A `parameter`'s values as positions by channels, or None for any other term."""
    term = _before_relayout(term)
    if not acts_as(term.op, Parameter) or len(term.shape) < 2:
        return None
    values = values_of(term)
    return values.holding(values.tensor.flatten(1).T)


def _tables_of(terms: list[Term]) -> list[Const] | None:
    tables = [table for table in map(_table_of, terms) if table]
    return tables if len(tables) == len(terms) else None
