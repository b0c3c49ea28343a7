"""What a source adds to its attention scores, as the `attention` layer's own fields.

    −∞ above the diagonal                      causal: true
    −∞ between the parts of rolled windows     shift: 3
    a learned number for each offset           relative_bias: true

Each is recognised by its values. Anything else becomes the layer's `mask`.

A query whose keys are all masked gets zeros if the mask is −∞, and the mean of the values if it is
a huge finite number. Terms hold both as `LOWEST`, so the source's own steps tell which it was.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.importers.core import traced_sizes
from archspec.importers.core.constant_tables import LOWEST
from archspec.importers.core.materialise import materialise_stored
from archspec.importers.core.rule_uses import rule_use_of
from archspec.importers.core.terms import Const, Term
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules import constants, elementwise
from archspec.ops.base import acts_as
from archspec.ops.functions import Log
from archspec.ops.indexing import Compare, Where
from archspec.ops.shapes import Shape, compact

_BLOCKING = -50
"""Below this, a bias leaves a position less weight than float32 can show. Swin's is −100."""
_STANDS_FOR_INFINITY = LOWEST / 1e6
"""Below this lies `LOWEST`, even once it has been scaled like the scores."""


class MaskSettings(NamedTuple):
    """Fields, weights and further inputs for the layer. `shift` has an amount for each axis."""

    fields: dict[str, Any]
    weights: Mapping[str, Const] = {}
    inputs: Sequence[Term] = ()
    shift: Shape = ()


def causal(queries: int, keys: int) -> Const:
    return Const(torch.full((int(queries), int(keys)), -inf).triu(1))


def is_mask(bias: Const) -> bool:
    """Whether it only blocks positions."""
    return not bias.learned and bool(((bias.tensor == 0) | (bias.tensor < _BLOCKING)).all())


def is_blocking(fill: Value | float) -> bool:
    return elementwise.is_number(fill) and constants.scalar(fill) < _BLOCKING


def mask_settings(
    biases: Sequence[Value], queries: int, keys: int, size: Shape, grouping: Mapping[str, Shape]
) -> MaskSettings | None:
    """The settings with which the layer adds these biases to its scores, or None if it can't.

    Each bias is batch × groups × heads × queries × keys. `size` is that of the map, and `grouping`
    has its `window` or its `dilation`, if any.
    """
    if not biases:
        return MaskSettings({})
    tables = [table for bias in biases if (table := constants.known(bias))]
    if len(tables) == len(biases):
        total = Const.computed(reduce(torch.add, [t.tensor[:1].float() for t in tables]), tables)
        whole = total.tensor[0].expand(-1, -1, int(queries), int(keys))
        is_whole = any(t.learned and t.origin for t in tables)
        found = _recognised(total.holding(whole), traced_sizes.fixed(size), grouping)
        if found and not (found.weights and is_whole):
            return found
    views = [
        constants.lifted(constants.unrepeated(x, [0, 1]) if isinstance(x, Const) else x)
        for x in biases
    ]
    mask = reduce(elementwise.add, views).unexpanded()
    if mask.shape[1] > 1:
        return None
    fields: dict[str, Any] = {"mask": "mask"}
    is_infinite = any(map(_holds_infinity, biases))
    if kept := _kept_positions(mask):
        mask = kept
        fields |= {"mask_keeps": True, "all_masked": "zeros" if is_infinite else "mean"}
    elif is_infinite and may_block_a_row(biases):  # The logarithm of 0 is a true −∞.
        mask = elementwise.add(mask, elementwise.apply(Log(), open_keys(mask, biases)))
    axes = [*mask.axes[2:]]
    while len(axes) > 1 and not axes[0]:
        del axes[0]
    term = materialise_stored(View(mask.term, [mask.axes[0], *axes]))
    return MaskSettings(fields, inputs=[term])


def may_block_a_row(biases: Sequence[Value]) -> bool:
    """Whether their sum may be −∞ for all keys of some query."""
    tables = [constants.known(bias) for bias in biases]
    if not all(tables):
        return True
    total = sum((table.tensor for table in tables if table), start=torch.zeros(1))
    return bool((total == -inf).all(-1).any())


def open_keys(total: View, biases: Sequence[Value]) -> View:
    """1 where `total`, the sum of these biases, isn't −∞ in the source, and else 0."""
    has_stand_in = any(map(_holds_infinity, biases))
    least = _STANDS_FOR_INFINITY if has_stand_in else torch.finfo(torch.float32).min
    return elementwise.apply(Compare(op="ge", value=least), total)


def _holds_infinity(value: Value | float, depth: int = 32) -> bool:
    """Whether the source made it from a constant −∞, by choosing, adding, scaling or moving."""
    if not isinstance(value, View):
        return bool((constants.as_constant(value).tensor == -inf).any())
    if value.constant:
        return _holds_infinity(value.constant)
    step, term = rule_use_of(value), value.term
    sources: Sequence[Any] = ()
    if step and step.rule == "where":
        sources = step.operands[1:]
    elif step and step.rule in ("add", "multiply", "divide"):
        sources = step.operands
    elif term.op.family in ("layout", "merge") or term.op.is_identity:
        sources = [plain(each) for each in term.inputs]
    return depth > 0 and any(_holds_infinity(each, depth - 1) for each in sources)


def _kept_positions(bias: View) -> View | None:
    """For a bias that only chooses between 0 and `LOWEST`, a value that is 0 where it blocks."""
    op = bias.term.op
    if not (acts_as(op, Where) and {op.then, op.otherwise} == {0, LOWEST}):
        return None
    term, keeps = bias.term.inputs[0], op.then == 0
    while acts_as(test := term.op, Compare) and test.op in ("eq", "ne") and test.value == 0:
        term = term.inputs[0]
        if test.op == "eq":
            keeps = not keeps
    condition = bias.carried(term)
    return condition if keeps else elementwise.compare("eq", condition, 0)


def _recognised(bias: Const, size: Shape, grouping: Mapping[str, Shape]) -> MaskSettings | None:
    """`bias` is groups × heads × queries × keys."""
    blocked, count = bias.tensor < _BLOCKING, bias.shape[-1]
    masking, window = MaskSettings({}), grouping.get("window")
    if blocked.any():
        shifts = product(*((0, each // 2) for each in window)) if window else ()
        shift = next((s for s in shifts if (blocked == _shift_mask(size, window, s)).all()), None)
        if shift:
            masking = MaskSettings({"shift": compact(shift)}, shift=shift)
        elif (blocked == (causal(*bias.shape[-2:]).tensor < 0)).all() and bias.shape[-2] == count:
            masking = MaskSettings({"causal": True})
        else:
            return None
    rest = bias.tensor.masked_fill(blocked, 0)
    if not bias.learned:
        return None if rest.any() else masking
    steps = grouping.get("dilation", [1] * len(size))
    reach = window or tuple(whole // step for whole, step in zip(size, steps, strict=True))
    if bias.shape[-2:] != (prod(reach),) * 2 or blocked[0].any():
        return None
    offsets = _offsets(reach)
    table = rest.new_zeros(prod(2 * each - 1 for each in reach), bias.shape[1])
    table[offsets] = rest[0].permute(1, 2, 0)
    if not torch.equal(
        table[offsets].permute(2, 0, 1).expand_as(rest).masked_fill(blocked, 0), rest
    ):
        return None
    fields = masking.fields | {"relative_bias": True if window else compact(reach)}
    weights = {"relative_position_bias_table": replace(bias, tensor=table, origin="")}
    return masking._replace(fields=fields, weights=weights)


def _offsets(size: Shape) -> Tensor:
    """For each query and key, the row of their offset in the table."""
    index = torch.zeros(1, 1, dtype=torch.long)
    for count in size:
        along = torch.arange(count)[:, None] - torch.arange(count) + count - 1
        index = (
            (index[:, None, :, None] * (2 * count - 1) + along[:, None]).flatten(2).flatten(0, 1)
        )
    return index


def _shift_mask(size: Shape, window: Any, shift: Shape) -> Tensor:
    """For each window, which pairs of positions lay at opposite ends before the roll."""
    region = torch.zeros(1, 1)
    for whole, part, moved in zip(size, window, shift, strict=True):
        wrapped = (torch.arange(whole) >= whole - moved).view(-1, part)
        region = (region[:, None, :, None] * 2 + wrapped[:, None]).flatten(2).flatten(0, 1)
    return (region[:, :, None] != region[:, None])[:, None]
