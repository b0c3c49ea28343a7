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

from archspec.importers.core.operator_modules import module_of
from archspec.importers.core.terms import Const, Term, shortest
from archspec.importers.idioms.driver import Readers
from archspec.ops.activation import Gelu, LeakyRelu
from archspec.ops.arithmetic import L2Norm
from archspec.ops.base import Op, acts_as
from archspec.ops.norm import GlobalResponseNorm, InstanceNorm, LayerNorm, RmsNorm
from archspec.ops.reduction import LogSoftmax, Reduce, Softmax
from archspec.ops.registry import BUILT_IN
from archspec.ops.shapes import Fault
from archspec.ops.types import Type

_MOST_STEPS = 16
_ROUNDING = 3e-7
"""What writing a formula's constants in float32 can change."""


def recognise(term: Term, readers: Readers) -> Term | None:
    """The idiom: one layer that does what the largest subgraph that ends in this term does."""
    for source, steps in reversed(list(_single_input_subgraphs(term))):
        if source.type != term.type or source.type.dtype != "float":
            continue
        if steps == [term] and not _is_clamp(term):
            continue  # It is one layer already. Only a `clamp` may have a better name, as `relu6`.
        if all(map(_is_pointwise, steps)):
            op = _equal_activation(source, steps)
        else:
            op = _equal_norm(source, steps)
        if op:
            return Term(op, [source], _weights_of(steps), term.place)
    return None


def _is_clamp(term: Term) -> bool:
    return term.op.family == "activation" and "min" in type(term.op).model_fields


def _weights_of(steps: Sequence[Term]) -> dict[str, Const]:
    return {name: weight for step in steps for name, weight in step.weights.items()}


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


def _single_input_subgraphs(last: Term) -> Iterator[tuple[Term, list[Term]]]:
    """Each value that alone decides `last`, the nearest first, with the steps from there."""
    frontier = [last]
    steps: list[Term] = []
    while len(steps) < _MOST_STEPS:
        term = _latest(frontier)
        if not _is_step(term):
            return
        steps.insert(0, term)
        frontier = [each for each in dict.fromkeys([*frontier, *term.inputs]) if each is not term]
        if len(frontier) == 1:
            yield frontier[0], list(steps)


def _latest(terms: Sequence[Term]) -> Term:
    """The term that runs last. Among those of one operation, it is one that no other reads."""
    step = max(term.at.step for term in terms)
    tied = [term for term in terms if term.at.step == step]
    return next(term for term in tied if not any(_reads(other, term) for other in tied))


def _reads(reader: Term, term: Term) -> bool:
    """Whether one term depends on another of the same operation."""
    sources = [source for source in reader.inputs if source.at.step == term.at.step]
    return any(source is term or _reads(source, term) for source in sources)


def _computed(op: Op, inputs: Sequence[Tensor], weights: Sequence[str] = ()) -> Tensor:
    """An operator's result. Weights of one name get the same made-up values in any layer."""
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


def _equal_activation(source: Term, steps: Sequence[Term]) -> Op | None:
    """The activation that gives what the steps give, all along the number line."""
    is_affine = all(step.op.is_sum or step.op.scale_and_shift({}) for step in steps)
    if is_affine:
        return None
    probe = _number_line()
    got = _run(source, steps, probe)
    # Formulas with eˣ in them overflow far out, where the layers themselves don't.
    compared = got.isfinite() | (probe.abs() < 80)
    curves = list(_curves())
    slope = shortest(float(got[0, 0] / probe[0, 0]))
    if isfinite(slope) and slope != 1:
        leaky = LeakyRelu(slope=slope)
        curves.append((leaky, _computed(leaky, [probe])))
    for op, wanted in curves:
        is_close = (got - wanted).abs() <= _ROUNDING * wanted.abs().clamp_min(1)
        if is_close[compared].all():
            return op
    return None


@cache
def _curves() -> list[tuple[Op, Tensor]]:
    """Each activation that needs no fields, with its values on the number line."""
    ops: list[Op] = [Gelu(approximate="tanh")]
    for kind in BUILT_IN.values():
        if kind.family == "activation":
            with suppress(Fault, ValidationError):
                ops.append(kind())
    return [(op, _computed(op, [_number_line()])) for op in ops if op.elementwise]


def _equal_norm(source: Term, steps: Sequence[Term]) -> Op | None:
    """The norm that gives what the steps give, on random samples."""
    weights = _weights_of(steps)
    has_name_clash = len(weights) < sum(len(step.weights) for step in steps)
    candidates = list(_candidate_norms(steps, bool(weights)))
    if not source.shape or not candidates or has_name_clash:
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


def _candidate_norms(steps: Sequence[Term], has_weights: bool) -> Iterator[Op]:
    """The norms that these steps might be. Any small number that they add may be an epsilon."""
    has_merge = any(len(step.inputs) > 1 for step in steps)
    if not has_merge and len(steps) != 2:  # Two steps may be a softmax and a log.
        return
    if not has_weights:
        yield from (L2Norm(), Softmax(), LogSoftmax())
        yield from (L2Norm(axis=step.op.axis) for step in steps if acts_as(step.op, Reduce))
    for step in steps:
        affine = None if step.weights else step.op.scale_and_shift({})
        if not affine:
            continue
        _, eps = affine
        if isinstance(eps, float) and 0 < eps < 1:
            yield GlobalResponseNorm(eps=eps)
            if not has_weights:
                for kind in LayerNorm, InstanceNorm, RmsNorm:
                    yield kind(eps=eps, affine=False)


@cache
def _number_line() -> Tensor:
    """A probe that is dense where activations bend, and reaches far enough to show any bound."""
    far = torch.logspace(-4, 12, 65, dtype=torch.float64)
    return torch.cat([-far.flip(0), torch.linspace(-8, 8, 257, dtype=torch.float64), far])[None]
