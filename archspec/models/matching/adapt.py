"""Making use of weights that were trained for another input."""

from math import ceil, prod
from typing import NamedTuple

import numpy as np

from archspec.ir.graph import Node
from archspec.models.matching.report import Loaded, Misfit
from archspec.models.matching.target import Target
from archspec.ops.attention.layer import Attention
from archspec.ops.base import acts_as
from archspec.ops.learned import Position
from archspec.ops.shapes import Shape, per_axis, show
from archspec.weights.tensors import Tensor


class _Table(NamedTuple):
    """A weight with `prefix` rows and then one for each position of a grid."""

    grid: Shape
    prefix: int = 0
    mode: str | None = None
    antialias: bool = False


def adapt(target: Target, loaded: Loaded) -> None:
    """Move the misfits that can be adapted among the tensors, each with a note."""
    for misfit in loaded.misfits[:]:
        if fitted := adapted(target, misfit):
            loaded.tensors[misfit.key], note = fitted
            loaded.notes.append(note)
            loaded.misfits.remove(misfit)


def adapted(target: Target, misfit: Misfit) -> tuple[Tensor, str] | None:
    """A misfit in the shape that is wanted, and a note on that, if it can be adapted."""
    key, given, wanted, _ = misfit
    node = target.owners[key]
    if _is_first_conv(node, target) and _has_other_channels(given.shape, wanted):
        note = f"adapted `{key}` from {given.shape[1]} input channels to {wanted[1]}"
        return _with_channels(given, wanted), note
    if (new := _table(node, key)) and (old := _given_grid(misfit, new)):
        note = f"resampled `{key}` from {show(old)} positions to {show(new.grid)}"
        return _resampled(given, old, new, wanted), note
    return None


def _is_first_conv(node: Node, target: Target) -> bool:
    """Whether a layer is an ungrouped conv with no weights between it and the input."""
    product = node.op.linear_map(node.input_shape)
    if not (product and product.kind == "conv" and product.groups == 1):
        return False
    before = node.inputs[0]
    while before not in target.entering and before.inputs and not before.weights:
        before = before.inputs[0]
    return before in target.entering


def _has_other_channels(given: Shape, wanted: Shape) -> bool:
    is_otherwise_alike = (given[:1], given[2:]) == (wanted[:1], wanted[2:]) and len(given) > 2
    return is_otherwise_alike and (wanted[1] == 1 or given[1] in (1, 3))


def _with_channels(kernel: Tensor, shape: Shape) -> Tensor:
    """A first conv's kernel for another number of input channels, adapted as timm does it.

    It is summed for a grey input, and else repeated and scaled to the same sum:

        [r, g, b] → [r + g + b]        [r, g, b] → [r, g, b, r] · 3/4
    """
    old, new = kernel.shape[1], shape[1]

    def read() -> np.ndarray:
        values = kernel.read()
        if new == 1:
            return np.asarray(values.sum(1, keepdims=True))
        repeated = np.concatenate([values] * ceil(new / old), 1)[:, :new]
        return np.asarray(repeated * np.float32(old / new))

    return Tensor(shape, read)


def _table(node: Node, key: str) -> _Table | None:
    """The layout of a weight that is a position table; None for any other."""
    op, shapes = node.op, node.input_shapes
    if acts_as(op, Position):
        grid = per_axis(op.size or 1, len(shapes[-1]) - 1, "size")
        return _Table(grid, op.prefix or 0, op.mode, op.antialias)
    if acts_as(op, Attention) and key.endswith("table"):
        return _Table(tuple(2 * size - 1 for size in op.plan(shapes).table))
    return None


def _given_grid(misfit: Misfit, new: _Table) -> Shape | None:
    """The grid of the source's table: that of its layer if that is known, and else a square."""
    *rows, channels = misfit.given.shape or (0,)
    count, rank = prod(rows) - new.prefix, len(new.grid)
    if channels != misfit.wanted[-1] or count < 1:
        return None
    known = misfit.layer and _table(misfit.layer, misfit.key)
    grid = (round(count ** (1 / rank)),) * rank
    if known and (len(known.grid) == rank or len(known.grid) > 1):  # A flat table tells no grid.
        grid = known.grid
    return grid if prod(grid) == count and len(grid) == rank else None


def _resampled(table: Tensor, old: Shape, new: _Table, shape: Shape) -> Tensor:
    """A position table on a new grid, resampled as the layer itself would at another size."""

    def read() -> np.ndarray:
        import torch

        rows = torch.tensor(table.read(), dtype=torch.float32).flatten(0, -2)
        if new.mode == "truncate" and new.grid <= old:
            return rows[: shape[0]].numpy()
        is_cubic = len(old) == 2 and new.mode != "linear"
        mode = "bicubic" if is_cubic else ("linear", "bilinear", "trilinear")[len(old) - 1]
        grid = rows[new.prefix :].T.reshape(1, -1, *old)
        grid = torch.nn.functional.interpolate(grid, new.grid, mode=mode, antialias=new.antialias)
        return torch.cat([rows[: new.prefix], grid[0].flatten(1).T]).numpy()

    return Tensor(shape, read)
