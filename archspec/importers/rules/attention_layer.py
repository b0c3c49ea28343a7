"""The `attention` layer for queries, keys and values in whatever arrangement.

    q: [batch, H / 7, W / 7] [heads] [7, 7] [32]    attention: {window: 7}, on the map itself
    q: [batch, 2, 2] [heads] [H / 2, W / 2] [32]    attention: {dilation: 2}

The atoms of the leading axes say which are heads and which are groups of positions.
"""

from collections.abc import Sequence
from math import isclose
from typing import Any, NamedTuple

import numpy as np

from archspec.importers.core import traced_sizes
from archspec.importers.core.arranging import lead_operand
from archspec.importers.core.materialise import materialise, materialise_last, reshape
from archspec.importers.core.terms import Term, shortest
from archspec.importers.core.views import BATCH, CHANNELS, REPEAT, Atom, Value, View, plain, size_of
from archspec.importers.rules import attention_masks, elementwise
from archspec.importers.rules.axes import (
    expanded,
    permuted,
    reshaped_value,
    rolled,
)
from archspec.ops.attention.layer import Attention
from archspec.ops.shapes import MAX_AXES, Shape, compact, replaced


class Scores(NamedTuple):
    """`softmax(q @ k.mT * scale + biases)`, with `dropout`."""

    q: View
    k: View
    scale: float = 1
    biases: tuple[Value, ...] = ()
    dropout: float = 0


class _Arrangement:
    """How operands of (..., positions, width) become (batch, heads × width, *size), and back.

    The leading axes are cut into the atoms that they have in `lead`. Those of spatial axes are
    windows if they and the positions make up a map; otherwise they count as heads.
    """

    def __init__(self, lead: View, may_group: bool) -> None:
        self.leading = lead.shape[:-2]
        self.atoms = [atom for atoms in lead.axes[:-2] for atom in atoms]
        self.fields = _windows(lead, self.atoms) if may_group else {}
        self.groups = [a for a in self.atoms if a.axis > CHANNELS and self.fields]
        self.batch = [a for a in self.atoms if a.axis == BATCH]
        self.heads = [a for a in self.atoms if a not in self.batch + self.groups]
        self.within = [*lead.axes[-2]] if self.fields else []
        self.spatial = sorted(self.groups + self.within, key=lambda a: (a.axis, -a.step))
        self.size: Shape = _map_size(lead, self.spatial) if self.fields else ()

    def split(self, x: Value, rows: Sequence[int] = ()) -> Any:
        x = expanded(x, (*self.leading, *(1, 1, *x.shape)[-2:]))
        return reshaped_value(
            x, (*(a.size for a in self.atoms), *(rows or x.shape[-2:-1]), x.shape[-1])
        )

    def _order(self) -> list[int]:
        """The axes of a `split` operand: the batch, the heads, the width, the positions."""
        axes, width = self.atoms + self.within, len(self.atoms) + max(len(self.within), 1)
        positions = [*map(axes.index, self.spatial)] if self.fields else [width - 1]
        return [*map(axes.index, self.batch + self.heads), width, *positions]

    def operand(self, x: View, size: Shape) -> View:
        x = self.split(x, [atom.size for atom in self.within]).permuted(self._order())
        first, last = len(self.batch), len(self.batch + self.heads) + 1
        joined = sum(x.axes[:first], ()), sum(x.axes[first:last], ()), sum(x.axes[last:], ())
        view = View(x.term, joined)
        return reshape(view, (*view.shape[:2], *size))

    def result(self, x: View, rows: int, width: int) -> View:
        positions = [atom.size for atom in self.spatial] or [rows]
        x = reshape(x, (*(atom.size for atom in self.batch + self.heads), width, *positions))
        order = self._order()
        return reshape(
            x.permuted(map(order.index, range(len(order)))), (*self.leading, rows, width)
        )

    def bias(self, x: Value) -> Any:
        """As batch × groups × heads × queries × keys."""
        groups = [atom for atom in self.spatial if atom in self.groups]
        parts = self.batch, groups, self.heads
        order = [self.atoms.index(atom) for part in parts for atom in part]
        x = permuted(self.split(x), [*order, len(order), len(order) + 1])
        counts = (traced_sizes.product([atom.size for atom in part]) for part in parts)
        return reshaped_value(x, (*counts, *x.shape[-2:]))


def attention_layer(scores: Scores, v: View) -> View | None:
    """`scores @ v` as one `attention` layer, or None where that layer can't compute it."""
    (q, first), (k, second) = _unscaled(scores.q), _unscaled(scores.k)
    scores = scores._replace(scale=(scale := scores.scale * first * second))
    leading = elementwise.broadcast([View(x.term, x.axes[:-2]) for x in (q, k, v)])
    q, k, v = (x.expanded((*leading, *x.shape[-2:])) for x in (q, k, v))
    if all(x.term.is_constant for x in (q, k, v)):  # Learned queries, among themselves.
        q, k, v = (
            View(x.term, [*View(x.term, x.axes[:-2]).unexpanded().axes, *x.axes[-2:]])
            for x in (q, k, v)
        )
    lead = q if not q.term.is_constant else lead_operand([k, v])
    is_batched = lead.term.batch == 1 or lead.batch_axis in range(len(leading))
    if not is_batched or traced_sizes.follows((scale, q.shape[-1], v.shape[-1])) or scale <= 0:
        return None
    if any(x.batch_axis not in (None, *range(len(leading))) for x in (q, k, v)):
        return None
    may_group = traced_sizes.same(q.shape[-2], k.shape[-2])
    for way in _Arrangement(lead, may_group), _Arrangement(lead, False):
        if result := _arranged(q, k, v, scores, way):
            return result.expanded((*leading, *result.shape[-2:]))
    return None


def _unscaled(x: View) -> tuple[View, float]:
    """Before it was multiplied by a number, and that number."""
    op, inputs = x.term.op, x.term.inputs
    if op.elementwise and not x.term.following and (scaling := op.scale_and_shift({})):
        factor, shift = (float(np.squeeze(each)) for each in scaling)
        if factor > 0 and not shift:
            return x.carried(inputs[0]), factor
    return x, 1.0


def _arranged(q: View, k: View, v: View, scores: Scores, way: _Arrangement) -> View | None:
    heads = traced_sizes.product([atom.size for atom in way.heads])
    if traced_sizes.follows(heads):
        return None
    size = way.size or _own_size(q)
    theirs = way.size or (_own_size(k) if _own_size(k) == _own_size(v) else k.shape[-2:-1])
    biases = [way.bias(bias) for bias in scores.biases]
    for arranged, bias in zip(biases, scores.biases, strict=True):
        if isinstance(bias, View) and bias.constant:
            arranged.constant = way.bias(bias.constant)
    grid = size if len(size) > 1 else _earlier_map(q.term, size[0])
    masking = attention_masks.mask_settings(biases, q.shape[-2], k.shape[-2], grid, way.fields)
    if masking is None:
        return None
    if "relative_bias" in masking.fields and not way.fields:
        size = theirs = grid
    operands = [way.operand(x, own) for x, own in ((q, size), (k, theirs), (v, theirs))]
    sharing, operands[1:] = _shared_heads(operands[1:], (k.shape[-1], v.shape[-1]))
    shift = [*enumerate(masking.shift, 2)]
    terms = []
    for x in operands:
        is_flattened = x.rank == 3 and (len(x.term.shape) != 2 or x.term.is_constant)
        x = plain(materialise_last(x.swapped(1, 2)) if is_flattened else materialise(x))
        for axis, amount in shift:  # The source has rolled them, and the layer will again.
            x = rolled(x, axis, amount)
        terms.append(x.term)
    fields: Any = {name: compact(cell) for name, cell in way.fields.items()} | masking.fields
    if sharing > 1:
        fields["kv_heads"] = heads // sharing
    is_usual = isclose(scores.scale, q.shape[-1] ** -0.5, rel_tol=1e-6)
    scale = None if is_usual else shortest(scores.scale)
    op = Attention(heads=heads, project=False, scale=scale, dropout=scores.dropout, **fields)
    result = plain(Term(op, [*terms, *masking.inputs], masking.weights))
    for axis, amount in shift:
        result = rolled(result, axis, -amount)
    return way.result(result, q.shape[-2], v.shape[-1])


def _shared_heads(operands: Sequence[View], widths: Sequence[int]) -> tuple[int, Sequence[View]]:
    """How many neighbouring heads have the same keys and values, and those without the copies.

    k: [batch] [2 heads, 4 copies, 16] [tokens]         attention: {heads: 8, kv_heads: 2}
    """
    counts, shared = set[int](), []
    for x, width in zip(operands, widths, strict=True):
        atoms = x.axes[1]
        at = next((i for i, atom in enumerate(atoms) if atom.axis == REPEAT), None)
        if at is None or size_of(atoms[at + 1 :]) != width:
            return 1, operands
        counts.add(atoms[at].size)
        shared.append(View(x.term, replaced(x.axes, 1, atoms[:at] + atoms[at + 1 :])))
    return (counts.pop(), shared) if len(counts) == 1 else (1, operands)


def _map_size(lead: View, spatial: Sequence[Atom]) -> Shape:
    """Tokens that were cut into windows are a map whose axes each have two atoms."""
    if len(lead.term.shape) == 2 and len(spatial) == 4:
        return spatial[0].size * spatial[1].size, spatial[2].size * spatial[3].size
    return lead.term.shape[1:]


def _windows(lead: View, leading: Sequence[Atom]) -> dict[str, Any]:
    """The `window` or the `dilation` that groups the positions as this operand does."""
    within = [*lead.axes[-2]]
    spatial = [atom for atom in lead.stored if atom.axis > CHANNELS]
    groups = [atom for atom in leading if atom.axis > CHANNELS]
    if (
        not (groups and within)
        or sorted(groups + within) != sorted(spatial)
        or len(lead.term.shape) > MAX_AXES
    ):
        return {}
    if len(lead.term.shape) == 2 and len(spatial) == 4:
        axes = [spatial[:2], spatial[2:]]
    else:
        axes = [
            [a for a in spatial if a.axis == axis] for axis in range(2, len(lead.term.shape) + 1)
        ]
    if within != [atom for atom in spatial if atom in within] or max(map(len, axes)) > 2:
        return {}
    for field, inner, outer in ("window", within, groups), ("dilation", groups, within):
        cell = tuple(atoms[-1].size if atoms and atoms[-1] in inner else 1 for atoms in axes)
        fits = all(atoms[0] in outer and atoms[1] in inner for atoms in axes if atoms[1:])
        if fits and not traced_sizes.follows(cell):
            return {field: cell}
    return {}


def _own_size(x: View) -> Shape:
    """A map stays one. Any other order of positions is a sequence."""
    spatial = [atom for atom in plain(x.term).atoms if atom.axis > CHANNELS]
    is_map = [*x.axes[-2]] == spatial and 2 < len(x.term.shape) <= MAX_AXES
    return x.term.shape[1:] if is_map else x.shape[-2:-1]


def _earlier_map(term: Term, count: int) -> Shape:
    """The size of the map that these tokens were, if they were one."""
    while term.inputs and term.shape[1:] == (count,):
        term = term.inputs[0]
    is_map = len(term.shape) <= MAX_AXES and traced_sizes.product(term.shape[1:]) == count
    return term.shape[1:] if is_map and term.shape[1:] else (count,)
