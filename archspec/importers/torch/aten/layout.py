"""PyTorch's operators that rearrange values, or change their type. Most only change the view."""

from itertools import pairwise
from typing import Any

import torch

from archspec.importers.core.arranging import apply_layer
from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Inexpressible
from archspec.importers.core.views import Value, View
from archspec.importers.rules import axes, elementwise, joins
from archspec.importers.rules.constants import lifted, scalar
from archspec.importers.torch.aten.arithmetic import truncated
from archspec.importers.torch.aten.factories import sizes_in
from archspec.importers.torch.aten.table import (
    PYTHON_RULES,
    RULES,
    Ints,
    RuleContext,
    listed,
    rule,
    rules,
)
from archspec.ops.layout import ChannelShuffle, PixelShuffle, PixelUnshuffle

_RULES_OF_OTHER_FILES = {*PYTHON_RULES.values(), *RULES.values()}


@rule(
    "to type type_as _to_copy float double half bfloat16 bool long int byte",
    python=True,
    context=True,
)
def _cast(context: RuleContext, x: Value, *_: Any, **__: Any) -> View:
    """A change of type. A spec holds masks and whole numbers as floats, so this only rounds."""
    x = lifted(x)
    old, new = context.call.args[0].dtype, context.call.results.dtype
    if new in (torch.float16, torch.bfloat16) or new.is_complex:
        raise Inexpressible(f"its result is of type {new}")
    if new == torch.bool and old != torch.bool:
        return elementwise.compare("ne", x, 0)
    return truncated(x) if old.is_floating_point and not new.is_floating_point else x


@rule("flatten")
def _flatten(x: View, start: int, end: int) -> View:
    start, end = (axis % max(x.rank, 1) for axis in (start, end))
    return x.flattened(start, end + 1)


@rule("unflatten")
def _unflatten(x: View, axis: int, sizes: Ints) -> View:
    axis %= x.rank
    return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def _expand(x: View, *sizes: Any, **options: Any) -> View:
    return x.expanded(sizes_in(sizes, options))


@rule("roll")
def _roll(x: View, shifts: Ints, dims: Ints) -> View:
    if not listed(dims):
        raise Inexpressible("it rolls across the batch")
    for shift, axis in zip(listed(shifts), listed(dims), strict=True):
        x = axes.rolled(x, axis, shift)
    return x


@rule("flip")
def _flip(x: View, dims: Ints) -> View:
    for axis in dims:
        x = axes.flipped(x, axis)
    return x


@rule("repeat_interleave")
def _repeat_interleave(x: View, count: Any, axis: int | None, *_: Any) -> View:
    if axis is None:
        x, axis = _flatten(x, 0, -1), 0
    count = count if isinstance(count, int) else int(scalar(count))
    counts = [count if each == axis % x.rank else 1 for each in range(x.rank)]
    return axes.tiled(x, counts, interleave=True)


@rule("tensor_split")
def _tensor_split(x: View, cuts: int | Ints, axis: int) -> list[View]:
    if isinstance(cuts, int):
        size, longer = x.shape[axis] // cuts, x.shape[axis] % cuts
        return axes.split(x, axis, [size + 1 if part < longer else size for part in range(cuts)])
    return [axes.sliced(x, axis, start, end) for start, end in pairwise([0, *cuts, None])]


@rule("meshgrid", python=True)
def _meshgrid(*vectors: Any, indexing: str = "ij") -> list[Value]:
    given = vectors[0] if isinstance(vectors[0], tuple | list) else vectors
    lines = [lifted(vector) for vector in given]
    order = list(range(len(lines)))  # For each axis of the grid, the vector that runs along it.
    if indexing == "xy":
        order[:2] = reversed(order[:2])
    shape = [lines[index].shape[0] for index in order]
    grids: list[Value] = []
    for own, line in enumerate(lines):
        grid_axes = [line.axes[0] if index == own else () for index in order]
        grids.append(View(line.term, grid_axes).expanded(shape))
    return grids


@rule("unfold")
def _unfold(x: View, axis: int, size: int, step: int) -> View:
    """Windows along one axis, laid out along a new last one."""
    axis %= x.rank
    if size == step:
        count = x.shape[axis] // size
        whole = axes.sliced(x, axis, 0, count * size)
        return _unflatten(whole, axis, (count, size)).moved([axis + 1], [-1])
    parts = [axes.sliced(x, axis, at, at - size + 1 or None, step) for at in range(size)]
    return joins.stack(parts, -1)


rules(
    {
        "alias clone contiguous cpu data lift_fresh_copy": lambda x, *_, **__: x,
        "view reshape _unsafe_view": lambda x, *sizes, **more: reshape(x, sizes_in(sizes, more)),
        "view_as reshape_as": lambda x, other: reshape(lifted(x), other.shape),
        "expand broadcast_to": _expand,
        "expand_as": lambda x, other: lifted(x).expanded(other.shape),
        "T": lambda x: x.permuted(reversed(range(x.rank))),
        "mT t": lambda x: x.swapped(-1, -2) if x.rank > 1 else x,
    },
    python=True,
)
rules(
    {
        "cat concat concatenate": joins.concat,
        "channel_shuffle": lambda x, groups: axes.over_axis(ChannelShuffle(groups=groups), x, 1),
        "chunk": lambda x, count, axis: axes.split(x, axis, (x.shape[axis] + count - 1) // count),
        "movedim moveaxis": lambda x, source, target: x.moved(listed(source), listed(target)),
        "narrow": lambda x, axis, start, count: axes.sliced(x, axis, start, count + start or None),
        "permute": lambda x, order: x.permuted(order),
        "pixel_shuffle": lambda x, factor: apply_layer(PixelShuffle(factor=factor), x),
        "pixel_unshuffle": lambda x, factor: apply_layer(PixelUnshuffle(factor=factor), x),
        "repeat tile": axes.tiled,
        "rot90": axes.rotated,
        "select": axes.selected,
        "slice": axes.sliced,
        "split split_with_sizes": lambda x, sizes, axis: axes.split(x, axis, sizes),
        "squeeze": lambda x, dims=None: axes.without(
            x, range(x.rank) if dims is None else listed(dims)
        ),
        "stack": joins.stack,
        "transpose swapaxes swapdims": View.swapped,
        "unbind": lambda x, axis: [axes.selected(x, axis, index) for index in range(x.shape[axis])],
        "unsqueeze": axes.unsqueezed,
    }
)

MOVES = {*PYTHON_RULES.values(), *RULES.values()} - _RULES_OF_OTHER_FILES
"""The rules of this file, which only move numbers: a weight keeps its origin through them."""
