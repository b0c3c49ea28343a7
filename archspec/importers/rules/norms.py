"""Norms, over whichever axes the source points them at.

Which layer it is follows from the values that are normalised together, not from the call:

    F.layer_norm(x.permute(0, 2, 3, 1), [C])        layernorm
    F.layer_norm(x, [H, W])                         instancenorm
    F.instance_norm(x.view(B, 4, -1))               groupnorm: 4
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from archspec.importers.core.arranging import along
from archspec.importers.core.materialise import reshape
from archspec.importers.core.terms import Const, Term, shortest
from archspec.importers.core.traced_sizes import follows
from archspec.importers.core.views import CHANNELS, Atom, Value, View, plain, size_of
from archspec.importers.rules import elementwise
from archspec.importers.rules.axes import over_axis, reshaped_value
from archspec.importers.rules.constants import as_weight
from archspec.importers.rules.reductions import reduce
from archspec.ops.base import Op
from archspec.ops.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm
from archspec.ops.shapes import MAX_AXES

_LEAST_EPS = 1e-30
"""A norm's `eps` must be above 0."""


def batch_norm(x: View, weights: Mapping[str, Value | None], eps: float, momentum: Any) -> View:
    """Batch norm over axis 1. `weights` are by their names in a `state_dict`."""
    given = {name: as_weight(value) for name, value in weights.items() if value is not None}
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
    """Normalise to mean 0 and variance 1 over these axes. Idioms add the scale and the shift."""
    chosen = [atom for axis in axes for atom in x.axes[axis]]
    eps = _positive(eps)
    op = _group_or_instance_norm(x, chosen, eps)
    if op:
        return elementwise.apply(op, x)
    if follows(size_of(chosen)):  # A layer's channels can't follow the size.
        centred = elementwise.subtract(x, reduce("mean", x, axes, keep=True))
        return _over_root(centred, reduce("var", x, axes, keep=True), eps)
    term, back = along(x, axes)
    return back(Term(LayerNorm(eps=eps, affine=False), [term]))


def _group_or_instance_norm(x: View, chosen: Sequence[Atom], eps: float) -> Op | None:
    """The norm of the view's term, if the atoms are consecutive channels at all its positions."""
    (atoms,) = View(x.term, [[atom for atom in x.stored if atom in chosen]]).axes
    spatial = [atom for atom in plain(x.term).atoms if atom.axis > CHANNELS]
    width = size_of(atom for atom in atoms if atom.axis == CHANNELS)
    one_group = [Atom(CHANNELS, width), *spatial] if width > 1 else spatial
    if list(atoms) != one_group or len(x.term.shape) > MAX_AXES:
        return None
    channels = x.term.shape[0]
    if follows(channels):
        return None
    if spatial and width == 1:
        return InstanceNorm(eps=eps)
    if spatial or width < channels:
        return GroupNorm(groups=channels // width, eps=eps, affine=False)
    return None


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
    """A norm's last step, `x * scale + shift`. The weights run along axis 1, or the last axes."""
    for step, value in (elementwise.multiply, scale), (elementwise.add, shift):
        if value is not None:
            x = step(x, per_channel(value, x) if by_channel else value)
    return x


def per_channel(vector: Value, x: View) -> Any:
    """A vector in the shape in which it broadcasts along axis 1 of `x`."""
    return reshaped_value(vector, (-1, *[1] * (x.rank - 2)))


def _over_root(x: View, power: View, eps: float) -> View:
    """`x / sqrt(power + eps)`."""
    return elementwise.multiply(x, elementwise.power(elementwise.add(power, eps), -0.5))


def _positive(eps: float) -> float:
    return max(shortest(eps), _LEAST_EPS)
