"""Arithmetic on each value, between views and with constants."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

import numpy as np
import torch

from archspec.importers.core.materialise import along, materialise, reshape
from archspec.importers.core.terms import Const, Inexpressible, Provisional, Term, shortest
from archspec.importers.core.views import Value, View, plain
from archspec.ops.activation import Elu, Gelu, Prelu, Relu
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale, Normalize
from archspec.ops.base import Op
from archspec.ops.functions import Clamp, Pow
from archspec.ops.merge import Add, Div, Maximum, Mul, Sub
from archspec.ops.shapes import compact

Operand = Value | float

_MOST_WRITTEN = 16
"""More constants than this go into the weights, as a frozen layer, instead of the spec's text."""


def apply(op: Op, x: View) -> View:
    """A function of each value, which leaves the arrangement as it is."""
    return x.carried(Term(op, [x.term]))


def add(a: Operand, b: Operand) -> View:
    if isinstance(a, View) and isinstance(b, View):
        return merge(Add, [a, b])
    return _with_constant(*_view_first(a, b), _shifted)


def subtract(a: Operand, b: Operand) -> View:
    if isinstance(a, View) and isinstance(b, View):
        return merge(Sub, [a, b])
    return add(a, negate(b))


def multiply(a: Operand, b: Operand) -> View:
    if isinstance(a, View) and isinstance(b, View):
        return merge(Mul, [a, b])
    return _with_constant(*_view_first(a, b), _scaled)


def divide(a: Operand, b: Operand) -> View:
    if not isinstance(b, View):
        return _with_constant(*_view_first(a, b), _divided)
    return merge(Div, [a, b]) if isinstance(a, View) else multiply(power(b, -1), a)


def times(x: Operand, factor: float) -> Value:
    if isinstance(x, View):
        return multiply(x, factor)
    constant = as_constant(x)
    return constant if factor == 1 else constant.holding(constant.tensor * factor)


def negate(x: Operand) -> Value:
    return times(x, -1)


def power(x: Operand, exponent: Operand) -> View:
    if not isinstance(x, View):
        raise Inexpressible("only the base may depend on the input")
    number = scalar(exponent)
    return x if number == 1 else apply(Pow(exponent=number), x)


def maximum(a: Operand, b: Operand) -> View:
    if isinstance(a, View) and isinstance(b, View):
        return merge(Maximum, [a, b])
    x, floor = _view_first(a, b)
    if floor.tensor.numel() == 1 and not floor.learned:
        return clamp(x, floor, None)
    return add(apply(Relu(), subtract(x, floor)), floor)


def minimum(a: Operand, b: Operand) -> View:
    return multiply(maximum(negate(a), negate(b)), -1)


def clamp(x: View, low: Operand | None = None, high: Operand | None = None) -> View:
    least, most = (None if b is None or abs(scalar(b)) == inf else scalar(b) for b in (low, high))
    return x if least is most is None else apply(Clamp(min=least, max=most), x)


def gelu(x: View, approximate: str) -> View:
    return apply(Gelu(approximate="tanh" if approximate == "tanh" else None), x)


def selu(x: View, alpha: float = 1.6732632, gamma: float = 1.050701) -> View:
    return multiply(apply(Elu(alpha=shortest(alpha)), x), gamma)


def prelu(x: View, slopes: Const) -> View:
    """`slopes` broadcasts against `x`."""

    def layer(term: Term, slope: Const) -> Term:
        return Term(Prelu(per_channel=slope.shape != (1,)), [term], {"weight": slope})

    return _with_constant(x, replace(slopes, learned=True), layer)


def provisional(function: Callable[..., torch.Tensor], operands: Sequence[Operand]) -> View:
    """A function of each value that can only be a step of a hand-written activation."""
    fixed = [None if isinstance(each, View) else scalar(each) for each in operands]

    def evaluate(*values: torch.Tensor) -> torch.Tensor:
        live = iter(values)
        return function(*(next(live) if n is None else values[0].new_tensor(n) for n in fixed))

    views = [each for each in operands if isinstance(each, View)]
    return _merged(views, lambda terms: Provisional(function=evaluate))


def where(condition: Operand, a: Operand, b: Operand) -> View:
    return provisional(lambda test, yes, no: torch.where(test != 0, yes, no), [condition, a, b])


def merge(kind: type[Op], views: Sequence[View]) -> View:
    def op(terms: Sequence[Term]) -> Op:
        stretches = len({term.shape for term in terms}) > 1
        return kind(broadcast=True) if stretches and issubclass(kind, Add) else kind()

    return _merged(views, op)


def scalar(value: Operand) -> float:
    if isinstance(value, View):
        raise Inexpressible("one of its settings depends on the input")
    constant = as_constant(value)
    if not constant.is_uniform:
        raise Inexpressible("it takes one number here, not one for each position")
    return shortest(float(constant.tensor.max()))


def as_constant(value: Const | float) -> Const:
    return value if isinstance(value, Const) else Const(torch.tensor(float(value)))


def _view_first(a: Operand, b: Operand) -> tuple[View, Const]:
    x, other = (a, b) if isinstance(a, View) else (b, a)
    assert isinstance(x, View) and not isinstance(other, View)
    return x, as_constant(other)


def _merged(views: Sequence[View], op: Callable[[Sequence[Term]], Op]) -> View:
    """Work in the layout of one operand's own term where possible, which takes no layout layers."""
    shape = np.broadcast_shapes(*(view.shape for view in views))
    views = [view.expanded(shape) for view in views]
    whole = [view for view in views if not view.repeats]
    if not whole:
        terms = [materialise(view.unexpanded()) for view in views]
        return plain(Term(op(terms), terms)).expanded(shape)
    lead = max(whole, key=lambda view: (view.is_plain, len(view.term.shape)))
    terms = [materialise(_laid_out_like(view, lead).unexpanded()) for view in views]
    return lead.carried(Term(op(terms), terms))


def _laid_out_like(x: View, lead: View) -> View:
    """Undo on `x` what made `lead` out of its term."""
    if lead.is_plain:
        return x
    x = reshape(x, [atom.size for atom in lead.atoms])
    x = x.permuted(map(lead.atoms.index, lead.stored))
    return reshape(x, plain(lead.term).shape)


def _with_constant(x: View, constant: Const, layer: Callable[[Term, Const], Term]) -> View:
    """`layer` gets the constant as one number, or as one for each channel of its term."""
    x = x.expanded(np.broadcast_shapes(x.shape, constant.shape))
    values = constant.tensor.reshape((1,) * (x.rank - len(constant.shape)) + constant.shape)
    for axis in range(0 if constant.learned else x.rank):
        first = values.narrow(axis, 0, 1)
        values = first if bool((values == first).all()) else values
    varying = [axis for axis, size in enumerate(values.shape) if size > 1]
    term, back = along(x, varying) if varying else (x.term, x.carried)
    return back(layer(term, constant.holding(values.flatten())))


def _written(constant: Const) -> float | tuple[float, ...] | None:
    if constant.learned or constant.shape[0] > _MOST_WRITTEN:
        return None
    return compact(tuple(map(shortest, constant.tensor.tolist())))


def _scaled(x: Term, factor: Const) -> Term:
    if (numbers := _written(factor)) is None:
        return _learned(LayerScale, x, factor)
    return x if numbers == 1 else Term(Affine(mul=numbers), [x])


def _shifted(x: Term, offset: Const) -> Term:
    if (numbers := _written(offset)) is None:
        return _learned(LayerBias, x, offset)
    return x if numbers == 0 else Term(Affine(add=numbers), [x])


def _divided(x: Term, divisor: Const) -> Term:
    numbers = _written(divisor)
    if numbers is None or numbers == 1 or not bool((divisor.tensor > 0).all()):
        return _scaled(x, divisor.holding(1 / divisor.tensor))
    return Term(Normalize(mean=0, std=numbers), [x])


def _learned(kind: type[LayerScale | LayerBias], x: Term, weight: Const) -> Term:
    op = kind(per_channel=weight.shape == x.shape[:1])
    if weight.shape[0] > 1 and weight.is_uniform:  # Still as it was initialised.
        op = op.model_copy(update={"init": scalar(weight)})
    return Term(op, [x], {op.weight_name: weight})
