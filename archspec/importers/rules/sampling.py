"""Reading a map at computed positions.

F.grid_sample(x, flow.permute(0, 2, 3, 1))          grid_sample: [x, flow]
deform_conv2d(x, offsets, w, mask=mask)             deform_conv: {from: [x, offsets, mask]}
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional as F

from archspec.importers.core import traced_sizes
from archspec.importers.core.materialise import materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules.axes import selected
from archspec.importers.rules.constants import as_weight, lifted
from archspec.importers.rules.joins import concat
from archspec.importers.rules.linear import linear
from archspec.importers.rules.windows import SlidingWindow, has_folded_batch
from archspec.ops.sampling import DeformConv, GridSample

_MOST_MAPS = 32


def grid_sample(x: Value, grid: Value, mode: Any, pad_mode: Any, align_corners: bool) -> View:
    """`grid` has its coordinates last."""
    x, grid = lifted(x), lifted(grid)
    if has_folded_batch(x) or has_folded_batch(grid):
        return _each_with_its_grid(x, grid, mode, pad_mode, align_corners)
    op = GridSample(mode=mode, pad_mode=pad_mode, align_corners=bool(align_corners))
    return plain(Term(op, [materialise(x), materialise(grid.moved([-1], [1]))]))


def _each_with_its_grid(x: View, grid: View, *settings: Any) -> View:
    """A layer for each of the maps that the source has folded into the batch, such as heads."""
    batch = max(x.term.batch, grid.term.batch)
    count = x.shape[0] // batch
    if traced_sizes.follows(count) or count > _MOST_MAPS:
        raise Inexpressible(f"it samples more than {_MOST_MAPS} maps of each sample")
    maps, grids = (reshape(each, (batch, count, *each.shape[1:])) for each in (x, grid))
    results = [
        grid_sample(selected(maps, 1, index), selected(grids, 1, index), *settings)
        for index in range(count)
    ]
    joined = concat(results, 1)
    return reshape(joined, (*x.shape[:2], *joined.shape[2:]))


def affine_grid(theta: View, shape: Sequence[int], align_corners: bool) -> View:
    """`F.affine_grid`: a fixed linear layer, from each row of `theta` to all the positions."""
    _, _, *size = shape
    rank, fixed = len(size), traced_sizes.fixed(size)
    identity = torch.eye(rank, rank + 1)[None]
    points = F.affine_grid(identity, [1, 1, *fixed], bool(align_corners)).view(-1, rank)
    moved = linear(theta, Const(F.pad(points, (0, 1), value=1)))
    return reshape(moved, (*theta.shape[:2], *fixed)).moved([1], [-1])


def deform_conv(
    x: View,
    filters: Value,
    bias: Value | None,
    offsets: Value,
    mask: Value | None,
    window: SlidingWindow,
    groups: int,
) -> View:
    operands = [materialise(lifted(each)) for each in (x, offsets, mask) if each is not None]
    fields: Any = traced_sizes.fixed(window.fields() | {"groups": groups})
    op = DeformConv(out=filters.shape[0], bias=bias is not None, **fields)
    return plain(Term(op, operands, {"weight": as_weight(filters), "bias": as_weight(bias)}))
