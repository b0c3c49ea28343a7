"""Hand-written activations and norms, recognised by what they compute, however it is spelled.

    affine: {add: 3}, relu6, mul, normalize: {std: 6}    becomes    hardswish

The steps that lead from one value to a term are run on a probe, in double precision, and so is
each layer that they might be. Both run as their operators' own PyTorch lowerings.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import isfinite

import torch
from pydantic import ValidationError
from torch import Tensor

from archspec.importers.core.lowering import module_of
from archspec.importers.core.terms import Const, Term, shortest
from archspec.ops.activation import Gelu, LeakyRelu
from archspec.ops.arithmetic import L2Norm
from archspec.ops.base import Op
from archspec.ops.norm import GlobalResponseNorm, InstanceNorm, LayerNorm, RmsNorm
from archspec.ops.reduction import LogSoftmax, Softmax
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault
from archspec.ops.types import Type

_MOST_STEPS = 16
_ROUNDING = 3e-7
"""What writing a formula's constants in float32 can change."""


def recognised(term: Term) -> Term | None:
    """One layer that does what the longest run of steps up to this term does."""
    for source, steps in reversed(list(_runs(term))):
        if (
            source.type != term.type
            or source.type.dtype != "float"
            or (steps == [term] and _is_named(term))
        ):
            continue
        found = (
            _activation(source, steps) if all(map(_is_pointwise, steps)) else _norm(source, steps)
        )
        if found:
            weights = {name: w for step in steps for name, w in step.weights.items()}
            return Term(found, [source], weights, term.place)
    return None


def _is_named(term: Term) -> bool:
    """Whether it needs no better name. A `clamp` may be a `relu6`."""
    return term.op.family != "activation" or "min" not in type(term.op).model_fields


def _is_pointwise(term: Term) -> bool:
    op = term.op
    is_merge = op.family == "merge" and op.takes_scalars
    return (op.elementwise or is_merge) and not op.training_only


def _is_step(term: Term) -> bool:
    """Whether it may be part of an activation or a norm."""
    op = term.op
    if term.following or term.is_constant or term.is_input or op.training_only:
        return False
    if term.weights:
        return op.family == "math" and all(w.shape == term.shape[:1] for w in term.weights.values())
    keeps_axes = len(term.shape) == len(term.inputs[0].shape)
    is_statistic = op.bin_statistic or op.family in ("math", "norm", "activation")
    return _is_pointwise(term) or bool(keeps_axes and is_statistic and len(term.inputs) == 1)


def _runs(last: Term) -> Iterator[tuple[Term, list[Term]]]:
    """Each value that alone decides `last`, with the steps from there."""
    waiting, steps = [last], list[Term]()
    while len(steps) < _MOST_STEPS:
        # Terms of one place aren't ordered by it, so one that another still reads has to wait.
        latest = max(term.at.step for term in waiting)
        tied = [term for term in waiting if term.at.step == latest]
        term = next(each for each in tied if not any(_reads(other, each) for other in tied))
        if not _is_step(term):
            return
        steps.insert(0, term)
        waiting = [each for each in dict.fromkeys([*waiting, *term.inputs]) if each is not term]
        if len(waiting) == 1:
            yield waiting[0], steps[:]


def _reads(reader: Term, term: Term) -> bool:
    near = [source for source in reader.inputs if source.at.step == term.at.step]
    return any(source is term or _reads(source, term) for source in near)


def _computed(op: Op, inputs: Sequence[Tensor], weights: Sequence[str] = ()) -> Tensor:
    """Weights of one name get the same made-up values in any layer."""
    module = module_of(op, [Type(tuple(x.shape[1:])) for x in inputs]).double()
    with torch.no_grad():
        for name in weights:
            held = module.get_parameter(name)
            held.copy_(torch.linspace(len(name), -2, held.numel()).view_as(held))
        return module(*inputs)  # type: ignore[no-any-return]


def _run(source: Term, steps: Sequence[Term], probe: Tensor) -> Tensor:
    values = {source: probe}
    for step in steps:
        values[step] = _computed(step.op, [values[x] for x in step.inputs], [*step.weights])
    return values[steps[-1]]


def _activation(source: Term, steps: Sequence[Term]) -> Op | None:
    if all(step.op.is_sum or step.op.scale_and_shift({}) for step in steps):
        return None
    probe = _line()
    got = _run(source, steps, probe)
    # Formulas with eˣ in them overflow far out, where the layers themselves don't.
    matters = got.isfinite() | (probe.abs() < 80)
    curves = [*_curves()]
    if isfinite(slope := shortest(float(got[0, 0] / probe[0, 0]))) and slope != 1:
        curves.append((leaky := LeakyRelu(slope=slope), _computed(leaky, [probe])))
    for op, wanted in curves:
        if ((got - wanted).abs() <= _ROUNDING * wanted.abs().clamp_min(1))[matters].all():
            return op
    return None


@cache
def _curves() -> list[tuple[Op, Tensor]]:
    """Each activation that needs no fields, with its values."""
    ops: list[Op] = [Gelu(approximate="tanh")]
    for kind in BUILT_IN.values():
        with suppress(Fault, ValidationError):
            if kind.family == "activation" and (op := kind()).elementwise:
                ops.append(op)
    return [(op, _computed(op, [_line()])) for op in ops]


def _norm(source: Term, steps: Sequence[Term]) -> Op | None:
    weights: dict[str, Const] = {name: w for step in steps for name, w in step.weights.items()}
    candidates = [*_norms_like(steps, bool(weights))]
    if not (source.shape and candidates) or len(weights) < sum(len(s.weights) for s in steps):
        return None
    shape = (source.type.shape[0], *(min(size, 3) for size in source.type.shape[1:]))
    noise = torch.randn(5, *shape, generator=torch.Generator().manual_seed(0)).double()
    # Samples of very different sizes show where an epsilon stands.
    probe = noise * torch.logspace(-7, 1, 5).view(-1, *[1] * len(shape))
    got = _run(source, steps, probe)
    for op in candidates:
        with suppress(Fault):
            op.output_shape(shape)
            if {*weights} != {weight.name for weight in op.weights(shape)}:
                continue
            if torch.allclose(got, _computed(op, [probe], [*weights]), _ROUNDING, 1e-12):
                return op
    return None


def _norms_like(steps: Sequence[Term], has_weights: bool) -> Iterator[Op]:
    """The norms that these steps might be: any number that they add may be an epsilon."""
    if not any(len(step.inputs) > 1 for step in steps) and len(steps) != 2:
        return
    if not has_weights:
        yield from (L2Norm(), Softmax(), LogSoftmax())
    for step in steps:
        _, eps = (not step.weights and step.op.scale_and_shift({})) or (1, 0)
        if isinstance(eps, float) and 0 < eps < 1:
            yield GlobalResponseNorm(eps=eps)
            if not has_weights:
                yield from (
                    kind(eps=eps, affine=False) for kind in (LayerNorm, InstanceNorm, RmsNorm)
                )


@cache
def _line() -> Tensor:
    """Closely spaced where activations bend, and reaching far enough to show any bound."""
    far = torch.logspace(-4, 12, 65, dtype=torch.float64)
    return torch.cat([-far.flip(0), torch.linspace(-8, 8, 257, dtype=torch.float64), far])[None]
