"""Norms, over whichever axes the source points them at."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from archspec.importers.core.arranging import along
from archspec.importers.core.materialise import reshape
from archspec.importers.core.sizes import follows
from archspec.importers.core.terms import Const, Term, shortest
from archspec.importers.core.views import CHANNELS, Atom, Value, View, plain, size_of
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import over_axis, reshaped_value
from archspec.importers.rules.reductions import reduce
from archspec.importers.rules.windows import weight
from archspec.ops.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm
from archspec.ops.shapes import MAX_AXES

_LEAST_EPS = 1e-30
"""A norm's `eps` must be above 0."""


def batch_norm(x: View, weights: Mapping[str, Value | None], eps: float, momentum: Any) -> View:
    """`weights` are by their names in a `state_dict`."""
    given = {name: weight(value) for name, value in weights.items() if value is not None}
    if "bias" in given:
        given.setdefault("weight", Const(torch.ones(x.shape[1])))
    op = BatchNorm(
        eps=_positive(eps),
        momentum="cumulative" if momentum == "cumulative" else round(momentum, 7),
        affine="weight" in given,
        bias="bias" in given or "weight" not in given,
    )
    term, back = along(x, [1])
    return back(Term(op, [term], given))


def normalised(x: View, axes: Sequence[int], eps: float) -> View:
    """To mean 0 and variance 1 over these axes. Idioms add the learned scale and shift."""
    chosen = [atom for axis in axes for atom in x.axes[axis]]
    atoms = View(x.term, [[atom for atom in x.stored if atom in chosen]]).axes[0]
    spatial = tuple(atom for atom in plain(x.term).atoms if atom.axis > CHANNELS)
    width, eps = size_of(atom for atom in atoms if atom.axis == CHANNELS), _positive(eps)
    is_groups = atoms == (*[Atom(CHANNELS, width)] * (width > 1), *spatial)
    if is_groups and len(x.term.shape) <= MAX_AXES and not follows(channels := x.term.shape[0]):
        if spatial and width == 1:
            return elementwise.apply(InstanceNorm(eps=eps), x)
        if spatial or width < channels:
            return elementwise.apply(GroupNorm(groups=channels // width, eps=eps, affine=False), x)
    if follows(size_of(chosen)):
        centred = elementwise.subtract(x, reduce("mean", x, axes, keep=True))
        return _over_root(centred, reduce("var", x, axes, keep=True), eps)
    term, back = along(x, axes)
    return back(Term(LayerNorm(eps=eps, affine=False), [term]))


def group_norm(x: View, groups: int, eps: float) -> View:
    if x.is_plain and x.rank - 1 <= MAX_AXES:
        return elementwise.apply(GroupNorm(groups=groups, eps=_positive(eps), affine=False), x)
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return reshape(normalised(grouped, range(2, grouped.rank), eps), x.shape)


def rms_norm(x: View, axes: Sequence[int], scale: Value | None, eps: float) -> View:
    if len(axes) == 1 and not follows(x.shape[axes[0]]):
        x = over_axis(RmsNorm(eps=_positive(eps), affine=False), x, axes[0])
    else:
        x = _over_root(x, reduce("mean", elementwise.power(x, 2), axes, keep=True), eps)
    return rescaled(x, scale, None, by_channel=False)


def rescaled(x: View, scale: Value | None, shift: Value | None, *, by_channel: bool) -> View:
    """A norm's last step. The weights run along the channels, or else along the last axes."""
    for step, value in (elementwise.multiply, scale), (elementwise.add, shift):
        if value is not None:
            x = step(x, per_channel(value, x) if by_channel else value)
    return x


def per_channel(vector: Value, x: View) -> Any:
    return reshaped_value(vector, (-1, *[1] * (x.rank - 2)))


def _over_root(x: View, power: View, eps: float) -> View:
    return elementwise.multiply(x, elementwise.power(elementwise.add(power, eps), -0.5))


def _positive(eps: float) -> float:
    return max(shortest(eps), _LEAST_EPS)
