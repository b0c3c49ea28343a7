"""Proposals for which of a source's tensors a layer's weights are.

    layer:     attention, with qkv.weight 24×8, qkv.bias 24, proj.weight 8×8
    source:    q.weight 8×8, q.bias 8, k.weight 8×8, v.weight 8×8, v.bias 8, out.weight 8×8
    proposal:  qkv.weight = q.weight + k.weight + v.weight, qkv.bias = q.bias + zeros + v.bias, ...

A proposal is only a guess from sizes, names and the order of use. Running it decides.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations, product
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.models.matching.dataflow.trace import TracedValue
from archspec.ops.base import Weight
from archspec.ops.shapes import Shape


class Piece(NamedTuple):
    """The elements from `start` to `stop` of a trace's constant, or that many zeros without one.

    With `columns`, the constant is a matrix of that many columns, and is transposed first.
    """

    step: TracedValue | None
    start: int
    stop: int
    columns: int = 0

    def of(self, constant: Tensor) -> Tensor:
        whole = constant.reshape(-1, self.columns).T if self.columns else constant
        return whole.flatten()[self.start : self.stop]

    def written_into(self, constant: Tensor, values: Tensor) -> Tensor:
        """The constant with other values for this piece: the inverse of `of`."""
        flat = self._replace(start=0, stop=constant.numel()).of(constant).clone()
        flat[self.start : self.stop] = values
        return (flat.view(self.columns, -1).T if self.columns else flat).reshape(constant.shape)


Proposal = dict[str, tuple[Piece, ...]]
"""For each of a layer's weights, by name, the pieces that make it up when laid end to end."""


class _Guess(NamedTuple):
    """One way to read the source's tensors. The plainest has every option off."""

    ignores_names: bool
    has_loose_biases: bool
    is_transposed: bool


def assembled(
    pieces: Sequence[Piece],
    shape: Shape,
    value_of: Callable[[TracedValue], Tensor] = lambda x: x.tensor,
) -> Tensor:
    """A weight from its pieces, by default with the values that they had in their trace."""
    parts = [
        piece.of(value_of(piece.step)) if piece.step else torch.zeros(piece.stop - piece.start)
        for piece in pieces
    ]
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).reshape(shape)


def proposals(
    weights: Sequence[Weight], stored: Sequence[TracedValue], computed: Sequence[TracedValue]
) -> Iterator[Proposal]:
    """The ways to make a layer's weights of a source's constants, the likeliest first.

    The constants are in their order of use: those that the source has `stored`, and those
    `computed` from them, as by weight standardisation.
    """
    seen: list[Proposal] = []
    pools = [stored, [*computed, *stored]] if computed else [stored]
    for pool, (transposed, loose, nameless) in product(pools, product([False, True], repeat=3)):
        guess = _Guess(nameless, loose, transposed)
        for order in [(), *_row_orders(weights, pool)]:
            proposal = _proposed(weights, pool, guess, order)
            if proposal and proposal not in seen:
                seen.append(proposal)
                yield proposal


def _row_orders(
    weights: Sequence[Weight], pool: Sequence[TracedValue]
) -> Iterator[Sequence[TracedValue]]:
    """The orders in which the rows of a source's matrices could follow each other.

    They matter for a layer with several matrices, which the source may have cut differently.
    """
    if sum(len(weight.shape) == 2 for weight in weights) > 1:
        matrices = [step for step in pool if step.tensor.ndim > 1]
        yield from ([*first, *matrices[3:]] for first in permutations(matrices[:3]))


def _proposed(
    weights: Sequence[Weight],
    pool: Sequence[TracedValue],
    guess: _Guess,
    rows: Sequence[TracedValue],
) -> Proposal | None:
    """The proposal that one guess leads to, if the pool has enough for it."""
    proposal: Proposal = {}
    left = dict.fromkeys(rows, 0)  # How much of each has been taken.
    for weight in sorted(weights, key=lambda each: _partner(each, weights) is not None):
        taken = {piece.step for pieces in proposal.values() for piece in pieces}
        free = [step for step in pool if step not in taken]
        partner = _partner(weight, weights)
        pieces: tuple[Piece, ...] | None = None
        if partner and not guess.has_loose_biases:
            pieces = _biases(weight, proposal[partner.name], pool)
        elif len(weight.shape) == 2 and left:
            pieces = _next_rows(weight, left)
        pieces = pieces or _whole(weight, free, guess)
        if not pieces:
            return None
        proposal[weight.name] = pieces
    return proposal


def _partner(bias: Weight, weights: Sequence[Weight]) -> Weight | None:
    """The weight that a bias goes with."""
    name = _renamed(bias.name, "bias", "weight")
    return next((each for each in weights if each.name == name != bias.name), None)


def _renamed(key: str, old: str, new: str) -> str:
    scope, dot, name = key.rpartition(".")
    return scope + dot + name.replace(old, new)


def _whole(weight: Weight, free: Sequence[TracedValue], guess: _Guess) -> tuple[Piece, ...] | None:
    """The first free constant that has as many elements as the weight."""
    count, name = prod(weight.shape), weight.name.rpartition(".")[2]
    fitting = [step for step in free if step.tensor.numel() == count]
    if not guess.ignores_names:
        fitting.sort(key=lambda step: (step.key or name).rpartition(".")[2] != name)
    if not fitting:
        return None
    axes = [size for size in weight.shape if size > 1]
    is_matrix = len(axes) == 2 or (len(axes) > 2 and name != "weight")
    return (Piece(fitting[0], 0, count, axes[0] if guess.is_transposed and is_matrix else 0),)


def _next_rows(weight: Weight, left: dict[TracedValue, int]) -> tuple[Piece, ...] | None:
    """The rows that come next in the source's matrices. `left` is advanced past them."""
    pieces, needed = [], prod(weight.shape)
    for step, start in left.items():
        count = min(needed, step.tensor.numel() - start)
        if count and prod(step.tensor.shape[1:]) == weight.shape[1]:
            pieces.append(Piece(step, start, start + count))
            needed -= count
    if needed:
        return None
    left.update({piece.step: piece.stop for piece in pieces if piece.step})
    return tuple(pieces)


def _biases(
    bias: Weight, kernels: Sequence[Piece], pool: Sequence[TracedValue]
) -> tuple[Piece, ...]:
    """The biases beside these pieces of a weight. One that the source lacks is zero."""
    per_bias = sum(piece.stop - piece.start for piece in kernels) / prod(bias.shape)
    by_key = {step.key: step for step in pool if step.key}
    pieces = []
    for kernel, start, stop, _ in kernels:
        key = kernel.key if kernel else None
        step = by_key.get(_renamed(key, "weight", "bias")) if key and "weight" in key else None
        start, stop = round(start / per_bias), round(stop / per_bias)
        fits = step and step is not kernel and step.tensor.numel() >= stop
        pieces.append(Piece(step if fits else None, start, stop))
    return tuple(pieces)
