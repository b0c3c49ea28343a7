"""Attention, however it is spelled.

    p = (q @ k.mT * scale + bias).softmax(-1)
    y = dropout(p) @ v                           attention: {heads: 8, project: false}

At the second product, `attended` walks back through the steps that made its left operand. The
arrangement of `q` then says which axes are heads and which are windows, and the values of the bias
say whether it is causal, shifted or relative. Idioms later take in the linear layers around it.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from math import inf
from typing import Any

import torch

from archspec.importers.core.constant_tables import LOWEST
from archspec.importers.core.rule_uses import RuleUse, rule_use_of
from archspec.importers.core.terms import Const
from archspec.importers.core.views import Value, View
from archspec.importers.rules import attention_masks, elementwise, reductions
from archspec.importers.rules.attention_layer import Scores, attention_layer
from archspec.importers.rules.axes import (
    expanded,
    permuted,
    reshaped_value,
    softmax,
)
from archspec.importers.rules.constants import known, lifted, scalar
from archspec.importers.rules.products import product
from archspec.ops.base import acts_as
from archspec.ops.indexing import Compare
from archspec.ops.reduction import Softmax

_MOST_STEPS = 12


def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0,
) -> View:
    """As `scaled_dot_product_attention`, with a `mask` that is added to the scores."""
    q, k, v = lifted(q), lifted(k), lifted(v)
    biases: tuple[Value, ...] = () if mask is None else (mask,)
    biases += (attention_masks.causal(q.shape[-2], k.shape[-2]),) if causal else ()
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if layer := attention_layer(Scores(q, k, scale, biases, dropout), v):
        return layer
    scores = elementwise.multiply(product(q, k.swapped(-1, -2)), scale)
    has_keys = None
    if attention_masks.may_block_a_row(biases):  # Such a query gets zeros, and not NaN.
        total = reduce(elementwise.add, map(lifted, biases))
        is_open = attention_masks.open_keys(total, biases)
        has_keys = reductions.reduce("max", is_open, [total.rank - 1], True)
        biases = (elementwise.where(has_keys, total, 0),)
    for bias in biases:
        scores = elementwise.add(scores, bias)
    result = product(elementwise.dropout(softmax(scores, -1), dropout), v)
    return elementwise.multiply(result, has_keys) if has_keys else result


def blocking(mask: Value, keeps: bool, fill: float = -inf) -> Value:
    """A mask as a bias of 0 and `fill`. It `keeps` the places of its ones, or of its zeros."""
    values = known(mask)
    bias = values and Const(torch.where((values.tensor != 0) != keeps, fill, 0.0))
    if isinstance(mask, Const):
        return bias  # type: ignore[return-value]
    view = elementwise.where(mask, *((0, fill) if keeps else (fill, 0)))
    view.constant = bias
    return view


def attended(weights: View, v: View) -> View | None:
    """`weights @ v` as attention, if that is what it is."""
    dropout = 0.0
    if (
        (step := rule_use_of(weights))
        and step.rule == "dropout"
        and (like := _like(weights, step.result))
    ):
        weights, dropout = like(step.operands[0]), step.operands[1]
    weights = _before_clearing_nans(weights)
    if not (
        (step := rule_use_of(weights)) and step.rule == "on_axis" and step.operands[0] is Softmax
    ):
        return None
    _, logits, axis = step.operands
    if step.result.axes[axis] != weights.axes[-1] or not (like := _like(weights, step.result)):
        return None
    scores = _scores(like(logits), _MOST_STEPS)
    return scores and attention_layer(scores._replace(dropout=dropout), v)


def _before_clearing_nans(weights: View) -> View:
    """`p` for `where(isnan(p), 0, p)`, in which exporters give a query without keys its zeros."""
    step = rule_use_of(weights)
    if not (step and step.rule == "where" and (like := _like(weights, step.result))):
        return weights
    condition, fill, kept = step.operands
    if not (isinstance(condition, View) and isinstance(kept, View) and elementwise.is_number(fill)):
        return weights
    test = condition.term
    is_nan = acts_as(test.op, Compare) and test.op.op == "ne" and [*test.inputs] == [kept.term] * 2
    return like(kept) if is_nan and scalar(fill) == 0 else weights


def _like(x: View, result: View) -> Callable[[Any], Any] | None:
    """What made `x` out of a step's result, to do to the step's operands. The last two axes may
    be of any size there."""
    lead = result.shape[:-2]

    def whole(value: Value) -> Value:
        return expanded(value, (*lead, *(1, 1, *value.shape)[-2:]))

    if x.atoms == result.atoms and x.shape[-2:] == result.shape[-2:]:
        return lambda value: reshaped_value(whole(value), (*x.shape[:-2], *whole(value).shape[-2:]))
    if sorted(x.axes) != sorted(result.axes):
        return None
    left = [*range(result.rank)]
    order = [left.pop([result.axes[i] for i in left].index(atoms)) for atoms in x.axes]
    if min(order[-2:]) < len(lead):
        return None
    return lambda value: permuted(whole(value), order)


def _scores(x: View, depth: int) -> Scores | None:
    """What these logits were made of, if they start with a product."""
    if not (depth and (step := rule_use_of(x)) and (like := _like(x, step.result))):
        return None
    if step.rule == "product":
        a, b = map(like, step.operands)
        is_turned = x.axes[-1] != step.result.axes[-1]
        return Scores(b, a.swapped(-1, -2)) if is_turned else Scores(a, b.swapped(-1, -2))
    for logits, rule, other in _readings(step):
        is_whole = isinstance(logits, View) and logits.shape == step.result.shape
        if is_whole and (inner := _scores(like(logits), depth - 1)):
            return _biased(inner, other, like) if rule == "add" else _scaled(inner, rule, other)
    return None


def _readings(step: RuleUse) -> Iterator[tuple[Any, str, Any]]:
    """The ways in which a step may have changed logits: those, the rule and its other operand."""
    if step.rule == "where":
        condition, *choices = step.operands
        for keeps, (kept, fill) in (True, choices), (False, choices[::-1]):
            if attention_masks.is_blocking(fill):
                # Added to a score, `LOWEST` replaces it, as a finite fill does.
                bias = -inf if scalar(fill) == -inf else LOWEST
                yield kept, "add", blocking(condition, keeps, bias)
    if step.rule in ("add", "multiply", "divide"):
        yield step.operands[0], step.rule, step.operands[1]
    if step.rule in ("add", "multiply"):
        yield step.operands[1], step.rule, step.operands[0]


def _biased(scores: Scores, bias: Value | float, like: Callable[[Any], Any]) -> Scores:
    if not isinstance(bias, View | Const):  # The same number everywhere changes no softmax.
        return scores
    arranged = like(bias)
    if isinstance(bias, View) and bias.constant:
        arranged.constant = like(bias.constant)
    return scores._replace(biases=(*scores.biases, arranged))


def _scaled(scores: Scores, rule: str, number: Value | float) -> Scores | None:
    if not elementwise.is_number(number) or scalar(number) <= 0:
        return None
    factor = scalar(number) if rule == "multiply" else 1 / scalar(number)
    biases: Any = tuple(elementwise.times(each, factor) for each in scores.biases)
    return scores._replace(scale=scores.scale * factor, biases=biases)
