"""What a source adds to its attention scores, as the `attention` layer's own fields.

    −∞ above the diagonal                      causal: true
    −∞ between the parts of rolled windows     shift: 3
    a learned number for each offset           relative_bias: true

Each is recognised by its values. Anything else becomes the layer's `mask`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.importers.core import sizes
from archspec.importers.core.materialise import materialise_stored
from archspec.importers.core.tables import LOWEST
from archspec.importers.core.terms import Const, Term
from archspec.importers.core.views import Value, View
from archspec.importers.rules import constants, elementwise
from archspec.ops.base import acts_as
from archspec.ops.indexing import Compare, Where
from archspec.ops.shapes import Shape, compact

_BLOCKING = -50
"""Below this, a bias leaves a position less weight than float32 can show. Swin's is −100."""


class MaskSettings(NamedTuple):
    """Fields, weights and further inputs for the layer. `shift` has an amount for each axis."""

    fields: dict[str, Any]
    weights: Mapping[str, Const] = {}
    inputs: Sequence[Term] = ()
    shift: Shape = ()


def causal(queries: int, keys: int) -> Const:
    return Const(torch.full((int(queries), int(keys)), LOWEST).triu(1))


def is_mask(bias: Const) -> bool:
    """Whether it only blocks positions."""
    return not bias.learned and bool(((bias.tensor == 0) | (bias.tensor < _BLOCKING)).all())


def is_blocking(fill: Value | float) -> bool:
    return elementwise.is_number(fill) and constants.scalar(fill) < _BLOCKING


def explained(
    biases: Sequence[Value], queries: int, keys: int, size: Shape, grouping: Mapping[str, Shape]
) -> MaskSettings | None:
    """Each bias is batch × groups × heads × queries × keys. `size` is that of the map, and
    `grouping` has its `window` or its `dilation`, if any."""
    if not biases:
        return MaskSettings({})
    tables = [table for bias in biases if (table := constants.known(bias))]
    if len(tables) == len(biases):
        total = Const.computed(reduce(torch.add, [t.tensor[:1].float() for t in tables]), tables)
        whole = total.tensor[0].expand(-1, -1, int(queries), int(keys))
        is_whole = any(t.learned and t.origin for t in tables)
        found = _recognised(total.holding(whole), sizes.fixed(size), grouping)
        if found and not (found.weights and is_whole):
            return found
    views = [
        constants.lifted(constants.unrepeated(x, [0, 1]) if isinstance(x, Const) else x)
        for x in biases
    ]
    mask = reduce(elementwise.add, views).unexpanded()
    if mask.shape[1] > 1:
        return None
    op = mask.term.op
    keeps = acts_as(op, Where) and (op.then, op.otherwise) == (0, LOWEST)
    while keeps and _says_the_same(mask.term):
        mask = mask.carried(mask.term.inputs[0])
    axes = [*mask.axes[2:]]
    while len(axes) > 1 and not axes[0]:
        del axes[0]
    term = materialise_stored(View(mask.term, [mask.axes[0], *axes]))
    return MaskSettings({"mask": "mask", "mask_keeps": keeps or None}, inputs=[term])


def _says_the_same(term: Term) -> bool:
    """Whether the zeros of its input tell where not to attend."""
    op = term.op
    if acts_as(op, Where):
        return (op.then, op.otherwise) == (0, LOWEST)
    return acts_as(op, Compare) and (op.op, op.value) == ("ne", 0)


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
