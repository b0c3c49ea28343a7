"""Hand-written activations and norms, recognised by what they compute, however it is spelled.

The weightless steps that lead from one value to a term are run on a probe, in double precision.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from math import isfinite
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from archspec.importers.core.terms import Provisional, Term, shortest
from archspec.ops import activation as act
from archspec.ops.adaptive import GlobalAvgPool
from archspec.ops.arithmetic import Affine, L2Norm, Normalize, Reduce
from archspec.ops.base import Op
from archspec.ops.functions import Clamp, Exp, Pow
from archspec.ops.merge import Add, Div, Maximum, Mul, Sub
from archspec.ops.norm import InstanceNorm, LayerNorm
from archspec.ops.shapes import axis_index

_MOST_STEPS = 16
_ROUNDING = 3e-7
"""What writing a formula's constants in float32 can change."""

Function = Callable[..., Tensor]
_OF_EACH_VALUE: dict[type[Op], Function] = {
    act.Abs: lambda op, x: x.abs(),
    act.Elu: lambda op, x: F.elu(x, op.alpha),
    act.Gelu: lambda op, x: F.gelu(x, approximate=op.approximate or "none"),
    act.HardSigmoid: lambda op, x: F.hardsigmoid(x),
    act.HardSwish: lambda op, x: F.hardswish(x),
    act.LeakyRelu: lambda op, x: F.leaky_relu(x, op.slope),
    act.Mish: lambda op, x: F.mish(x),
    act.Relu: lambda op, x: x.relu(),
    act.Relu6: lambda op, x: F.relu6(x),
    act.Sigmoid: lambda op, x: x.sigmoid(),
    act.Silu: lambda op, x: F.silu(x),
    act.Softplus: lambda op, x: F.softplus(x),
    act.Tanh: lambda op, x: x.tanh(),
    Add: lambda op, *xs: reduce(operator.add, xs),
    Affine: lambda op, x: x * op.mul + op.add,
    Clamp: lambda op, x: x.clamp(op.min, op.max),
    Div: lambda op, a, b: a / b,
    Exp: lambda op, x: x.exp(),
    Maximum: lambda op, *xs: reduce(torch.maximum, xs),
    Mul: lambda op, *xs: reduce(operator.mul, xs),
    Normalize: lambda op, x: (x - op.mean) / op.std,
    Pow: lambda op, x: x**op.exponent,
    Provisional: lambda op, *xs: op.function(*xs).double(),
    Sub: lambda op, a, b: a - b,
}
_OF_SEVERAL: dict[type[Op], Function] = {
    GlobalAvgPool: lambda op, x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    InstanceNorm: lambda op, x: F.instance_norm(x, eps=op.eps),
    L2Norm: lambda op, x: F.normalize(x),
    LayerNorm: lambda op, x: F.layer_norm(x.movedim(1, -1), x.shape[1:2], eps=op.eps).movedim(
        -1, 1
    ),
    Reduce: lambda op, x: getattr(x, op.op.replace("max", "amax"))(_dim(op, x), keepdim=True),
    act.LogSoftmax: lambda op, x: x.log_softmax(1),
    act.Softmax: lambda op, x: x.softmax(1),
}
_FUNCTIONS = _OF_EACH_VALUE | _OF_SEVERAL
_ACTIVATIONS: tuple[Op, ...] = (
    *(act.Relu(), act.Relu6(), act.Silu(), act.HardSwish(), act.HardSigmoid(), act.Mish()),
    *(act.Gelu(), act.Gelu(approximate="tanh"), act.Sigmoid(), act.Tanh(), act.Softplus()),
    *(act.Elu(), act.Abs()),
)


def recognised(term: Term) -> Term | None:
    """One layer that does what the longest run of steps up to this term does."""
    if term.op.family == "activation" and not isinstance(term.op, Clamp):
        return None
    for source, steps in reversed(list(_runs(term))):
        is_curve = all(type(step.op) in _OF_EACH_VALUE for step in steps)
        if source.shape == term.shape and (
            op := (_activation if is_curve else _norm)(source, steps)
        ):
            return Term(op, [source], place=term.place)
    return None


def _runs(last: Term) -> Iterator[tuple[Term, list[Term]]]:
    """Each value that alone decides `last`, with the steps from there."""
    waiting, steps = [last], list[Term]()
    while len(steps) < _MOST_STEPS:
        # Terms of one place aren't ordered by it, so one that another still reads has to wait.
        latest = max(term.at.step for term in waiting)
        tied = [term for term in waiting if term.at.step == latest]
        term = next(each for each in tied if not any(_reads(other, each) for other in tied))
        if type(term.op) not in _FUNCTIONS or term.weights or _has_list(term.op):
            return
        steps.insert(0, term)
        waiting = [each for each in dict.fromkeys([*waiting, *term.inputs]) if each is not term]
        if len(waiting) == 1:
            yield waiting[0], steps[:]


def _reads(reader: Term, term: Term) -> bool:
    near = [source for source in reader.inputs if source.at.step == term.at.step]
    return any(source is term or _reads(source, term) for source in near)


def _has_list(op: Op) -> bool:
    return any(isinstance(value, tuple) for _, value in op)


def _run(source: Term, steps: Sequence[Term], probe: Tensor) -> Tensor:
    values = {source: probe}
    for step in steps:
        values[step] = _FUNCTIONS[type(step.op)](step.op, *(values[x] for x in step.inputs))
    return values[steps[-1]]


def _activation(source: Term, steps: Sequence[Term]) -> Op | None:
    if all(isinstance(step.op, Affine | Normalize | Add) for step in steps):
        return None
    probe = _line()
    got = _run(source, steps, probe)
    # Formulas with eˣ in them overflow far out, where the layers themselves don't.
    matters = got.isfinite() | (probe.abs() < 80)
    slope = shortest(float(got[0] / probe[0]))
    leaky = [act.LeakyRelu(slope=slope)] if isfinite(slope) and slope != 1 else []
    for op in (*_ACTIVATIONS, *leaky):
        wanted = _FUNCTIONS[type(op)](op, probe)
        if ((got - wanted).abs() <= _ROUNDING * wanted.abs().clamp_min(1))[matters].all():
            return op
    return None


def _norm(source: Term, steps: Sequence[Term]) -> Op | None:
    if not isinstance(steps[-1].op, Mul | Provisional):
        return None
    shape = (source.shape[0], *(min(size, 3) for size in source.shape[1:]))
    noise = torch.randn(5, *shape, generator=torch.Generator().manual_seed(0)).double()
    # Samples of very different sizes show where an epsilon stands.
    probe = noise * torch.logspace(-7, 1, 5).view(-1, *[1] * len(shape))
    got = _run(source, steps, probe)
    candidates: list[Op] = [L2Norm(), act.Softmax(), act.LogSoftmax()]
    for step in steps:
        if isinstance(step.op, Affine) and isinstance(eps := step.op.add, float) and eps > 0:
            candidates.append(LayerNorm(eps=eps, affine=False))
            candidates += [InstanceNorm(eps=eps)] if probe[0, 0].numel() > 1 else []
    for op in candidates:
        if torch.allclose(got, _FUNCTIONS[type(op)](op, probe), _ROUNDING, 1e-12):
            return op
    return None


@cache
def _line() -> Tensor:
    """Closely spaced where activations bend, and reaching far enough to show any bound."""
    far = torch.logspace(-4, 12, 65, dtype=torch.float64)
    return torch.cat([-far.flip(0), torch.linspace(-8, 8, 257, dtype=torch.float64), far])


def _dim(op: Any, x: Tensor) -> int:
    return axis_index(op.axis, tuple(x.shape[1:])) + 1
