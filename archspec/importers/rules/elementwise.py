"""Elementwise arithmetic, between views and with constants.

Which layer an operation becomes depends on its other operand:

    x * 2                           affine: {mul: 2}
    x * gamma.view(-1, 1, 1)        layer_scale
    x * table                       parameter, mul
    x * y                           mul

At least one operand must be a view. The readers fold operations on constants alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf, log
from typing import Any

from archspec.importers.core.arranging import BatchFirst, along, lead_operand
from archspec.importers.core.constant_tables import LOWEST, table
from archspec.importers.core.materialise import materialise, materialise_like, reshape
from archspec.importers.core.rule_uses import remembered
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest, sized
from archspec.importers.core.traced_sizes import follows, same
from archspec.importers.core.views import Value, View, plain
from archspec.importers.rules.constants import (
    as_constant,
    in_layout_of,
    lifted,
    scalar,
    unrepeated,
)
from archspec.ops.activation import Prelu
from archspec.ops.arithmetic import Affine, LayerBias, LayerScale, Normalize
from archspec.ops.base import Op, acts_as
from archspec.ops.functions import Clamp, Exp, Log, Pow, Sqrt
from archspec.ops.indexing import Compare, Fill, Relation, Where
from archspec.ops.merge import Add, Div, Maximum, Minimum, Mul, Sub
from archspec.ops.shapes import Shape, compact
from archspec.ops.stochastic import Dropout

Operand = Value | float
MergeMaker = Callable[[Sequence[Term]], Op]
"""Gives the operator that merges these terms."""
_ConstantLayer = Callable[[Term, Const], Term]
"""Applies one number, or one for each channel, to a term."""

_MOST_WRITTEN = 16
"""More constants than this go into the weights, as a frozen layer, instead of the spec's text."""
_MIRRORED: dict[Relation, Relation] = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}


def apply(op: Op, x: View) -> View:
    """Apply an operator that keeps the shape to a view's term. The arrangement stays as it is."""
    return x.carried(Term(op, [x.term]))


@remembered
def add(a: Operand, b: Operand) -> View:
    return _commutative(Add, a, b, _shifted, "add")


@remembered
def subtract(a: Operand, b: Operand) -> View:
    if isinstance(b, View) and not is_number(a):
        return merge(Sub, [a, b])
    if isinstance(b, Const) and b.learned and isinstance(a, View):
        return merge(Sub, [a, b])
    return add(a, negate(b))


@remembered
def multiply(a: Operand, b: Operand) -> View:
    return _commutative(Mul, a, b, _scaled, "mul")


@remembered
def divide(a: Operand, b: Operand) -> View:
    if isinstance(b, View):
        return multiply(power(b, -1), a) if is_number(a) else merge(Div, [a, b])
    assert isinstance(a, View)
    if isinstance(b, Const) and b.learned:
        return merge(Div, [a, b])
    if not isinstance(b, Const) and follows(b):
        return multiply(a, 1 / b)
    return _with_constant(Div, a, as_constant(b), _divided)


def times(x: Operand, factor: float) -> Operand:
    """Any operand times a number. Unlike `multiply`, this folds constants."""
    if same(factor, 1):
        return x
    if isinstance(x, View):
        return multiply(x, factor)
    if isinstance(x, Const):
        return Const.computed(x.tensor * factor, [x], derived=True)
    return x * factor


def negate(x: Operand) -> Operand:
    return times(x, -1)


def power(x: Operand, exponent: Operand) -> View:
    """`x ** exponent`: a `pow` for one fixed exponent, and otherwise `exp(exponent * log(x))`."""
    is_learned = isinstance(exponent, Const) and exponent.learned
    if is_learned and isinstance(x, View) and _is_positive(x.term):  # As in GeM pooling.
        return apply(Exp(), multiply(apply(Log(), x), exponent))
    if isinstance(exponent, View) or not as_constant(exponent).is_uniform:
        if isinstance(exponent, Const) and (exponent.tensor == exponent.tensor.round()).any():
            raise Inexpressible("its exponents differ, and its base may be negative")
        log_base = apply(Log(), x) if isinstance(x, View) else log(scalar(x))
        return apply(Exp(), multiply(log_base, exponent))
    assert isinstance(x, View)
    number = scalar(exponent)
    if number == 1:
        return x
    return apply(Sqrt() if number == 0.5 else Pow(exponent=number), x)


def _is_positive(term: Term) -> bool:
    """Whether all its values are above zero, whatever the input."""
    while term.op.only_reshapes or term.op.value_rule == "averages":
        term = term.inputs[0]
    return acts_as(term.op, Exp) or (acts_as(term.op, Clamp) and (term.op.min or 0) > 0)


def maximum(a: Operand, b: Operand) -> View:
    x, other = _view_first(a, b)
    return clamp(x, other, None) if is_number(other) else merge(Maximum, [a, b])


def minimum(a: Operand, b: Operand) -> View:
    x, other = _view_first(a, b)
    return clamp(x, None, other) if is_number(other) else merge(Minimum, [a, b])


def clamp(x: View, low: Operand | None = None, high: Operand | None = None) -> View:
    """A `clamp` for bounds that are numbers, and `maximum` or `minimum` for tensors."""
    if low is not None and not is_number(low):
        return clamp(maximum(x, low), None, high)
    if high is not None and not is_number(high):
        return minimum(clamp(x, low), high)
    least, most = _finite_bound(low), _finite_bound(high)
    if least is None and most is None:
        return x
    return apply(Clamp(min=least, max=most), x)


def _finite_bound(bound: Operand | None) -> float | None:
    if bound is None or abs(scalar(bound)) == inf:
        return None
    return scalar(bound)


@remembered
def dropout(x: View, p: float) -> View:
    return apply(Dropout(p=p), x) if p else x


def prelu(x: View, slopes: Const) -> View:
    """PReLU, with `slopes` that broadcast against `x`."""
    varying = _varying_axes(slopes, x)
    term, back = along(x, varying) if varying else (x.term, x.carried)
    weight = replace(slopes, tensor=slopes.tensor.flatten(), learned=True)
    return back(Term(Prelu(per_channel=bool(varying)), [term], {"weight": weight}))


def compare(relation: Relation, a: Operand, b: Operand) -> View:
    """A comparison, as a mask of ones and zeros."""
    if is_number(a):
        a, b, relation = b, a, _MIRRORED.get(relation, relation)
    if is_number(b) and isinstance(a, View):
        return apply(Compare(op=relation, value=_finite(b)), a)
    return merged([a, b], lambda _: Compare(op=relation))


@remembered
def where(condition: Operand, a: Operand, b: Operand) -> View:
    choices = {"then": a, "otherwise": b}
    numbers = {name: _finite(x) for name, x in choices.items() if is_number(x)}
    values = [x for name, x in choices.items() if name not in numbers]
    result = merged([condition, *values], lambda _: Where(**numbers))
    return result.expanded(broadcast([x for x in (condition, a, b) if isinstance(x, Const | View)]))


def merge(kind: type[Op], operands: Sequence[Operand]) -> View:
    """A merge layer of this type, such as `add`, on operands that broadcast."""
    return merged(operands, partial(_merge_op, kind))


def merged(operands: Sequence[Operand], make_op: MergeMaker) -> View:
    """An elementwise layer with several operands, which broadcast.

    It works in the arrangement of one operand's own term if it can, which takes no layout layers.
    """
    values = [_as_value(x) for x in operands]
    shape = broadcast(values)
    values = [x.expanded(shape) if isinstance(x, View) else x for x in values]
    views = [x for x in values if isinstance(x, View)]
    if all(x.term.is_constant for x in views):  # Compute one copy, and expand the result.
        views = [lifted(x).expanded(shape).unexpanded() for x in values]
        smallest = broadcast(views)
        if smallest != shape:
            return merged([x.expanded(smallest) for x in views], make_op).expanded(shape)
        views = [x.expanded(shape) for x in views]
        values = list(views)
    lead = lead_operand([x for x in views if not x.repeats] or views)
    if not lead.repeats:
        arranged = [_laid_out_like(x, lead) for x in values]
        terms = [term for term in arranged if term]
        if len(terms) == len(values):
            return lead.carried(Term(make_op(terms), terms))
    batch_first = BatchFirst(lead)
    views = [lifted(x).expanded(shape) for x in values]
    terms = [materialise(batch_first(x).unexpanded()) for x in views]
    result = plain(Term(make_op(terms), terms)).expanded(batch_first(lead).shape)
    return batch_first.restore(result)


def broadcast(values: Sequence[Value]) -> Shape:
    """The shape that these values broadcast to. Of equal sizes, it has the one with a formula."""
    rank = max(x.rank for x in values)
    padded = [(1,) * (rank - x.rank) + x.shape for x in values]
    columns = zip(*padded, strict=True)
    return tuple(max(column, key=lambda size: (size, follows(size))) for column in columns)


def _merge_op(kind: type[Op], terms: Sequence[Term]) -> Op:
    shapes_differ = len({term.type.shape for term in terms}) > 1
    if shapes_differ and "broadcast" in kind.model_fields:
        return kind.model_validate({"broadcast": True})
    return kind()


def is_number(value: Operand) -> bool:
    """Whether it is one fixed number throughout, which a field can hold."""
    if isinstance(value, Const):
        return not value.learned and value.is_uniform
    return not isinstance(value, View) and not follows(value)


def _finite(value: Operand) -> float:
    return min(max(scalar(value), LOWEST), -LOWEST)


def _as_value(operand: Operand) -> Value:
    if isinstance(operand, View | Const):
        return operand
    if follows(operand):  # A size becomes a tensor as 0 + size.
        return add(lifted(as_constant(0)), operand)
    return as_constant(operand)


def _view_first(a: Operand, b: Operand) -> tuple[View, Operand]:
    """The operands of a commutative operation, with a view first. One is lifted if need be."""
    if isinstance(a, View):
        return a, b
    if isinstance(b, View):
        return b, a
    if isinstance(a, Const):
        return lifted(a), b
    return lifted(_as_value(b)), a


def _varying_axes(constant: Const, x: View) -> list[int]:
    """The axes of a view along which a constant that broadcasts against it has several values."""
    return [axis for axis, size in enumerate(constant.shape, x.rank - constant.rank) if size > 1]


def _laid_out_like(x: Value, lead: View) -> Term | None:
    """`x` as a term that lines up with `lead`'s term, or None if that would take copies of `x`."""
    if isinstance(x, Const):
        values = in_layout_of(lead, x)
        return table(values, lead.term.type.layout) if values else None
    if not lead.is_plain:  # Undo on `x` what made `lead` out of its term.
        x = reshape(x, [atom.size for atom in lead.atoms])
        x = reshape(x.permuted(map(lead.atoms.index, lead.stored)), plain(lead.term).shape)
    x = x.unexpanded()
    has_batch = x.term.is_constant and x.shape[0] > 1
    if has_batch or x.repeats:
        return None
    return materialise_like(x, lead.term)


def _commutative(kind: type[Op], a: Operand, b: Operand, layer: _ConstantLayer, field: str) -> View:
    """A sum or a product: the merge `kind`, `layer` for a constant, or this field of `affine`."""
    x, other = _view_first(a, b)
    if isinstance(other, View):
        for view, filled in (x, other), (other, x):
            if acts_as(filled.term.op, Fill):
                result = _with_constant(kind, view, as_constant(filled.term.op.value), layer)
                return result.expanded(broadcast([x, other]))
        return merge(kind, [x, other] if x is a else [other, x])
    if follows(other):
        return x.carried(sized(Affine, [x.term], None, **{field: other}))
    return _with_constant(kind, x, as_constant(other), layer)


def _with_constant(kind: type[Op], x: View, constant: Const, layer: _ConstantLayer) -> View:
    """Apply a constant with `layer` if it varies along one axis at most, and else with a merge."""
    x = x.expanded(broadcast([x, constant]))
    values = in_layout_of(x, constant)
    if values:
        is_per_channel = values.tensor.numel() in (1, *values.shape[:1])
        if is_per_channel and values.tensor.isfinite().all():
            return x.carried(layer(x.term, values.holding(values.tensor.flatten().float())))
        return merge(kind, [x, constant])
    distinct = unrepeated(constant)
    varying = _varying_axes(distinct, x)
    is_vector = len(varying) == 1 and not follows(x.shape[varying[0]]) and not x.repeats
    if is_vector and varying != [x.batch_axis]:
        term, back = along(x, varying)
        return back(layer(term, distinct.holding(distinct.tensor.flatten())))
    return merge(kind, [x, constant])


def _as_field(constant: Const) -> Any:
    """A vector as numbers for the spec's text, or None if it has to be a weight."""
    if constant.learned or constant.shape[0] > _MOST_WRITTEN:
        return None
    return compact(tuple(map(shortest, constant.tensor.clamp(LOWEST, -LOWEST).tolist())))


def _scaled(x: Term, factor: Const) -> Term:
    numbers = _as_field(factor)
    if numbers is None:
        return _with_weight(LayerScale, x, factor)
    return x if numbers == 1 else Term(Affine(mul=numbers), [x])


def _shifted(x: Term, offset: Const) -> Term:
    numbers = _as_field(offset)
    if numbers is None:
        return _with_weight(LayerBias, x, offset)
    return x if numbers == 0 else Term(Affine(add=numbers), [x])


def _divided(x: Term, divisor: Const) -> Term:
    if not divisor.tensor.all():
        raise Inexpressible("it divides by zero")
    numbers = _as_field(divisor)
    if numbers is None or numbers == 1 or not bool((divisor.tensor > 0).all()):
        return _scaled(x, divisor.holding(1 / divisor.tensor))
    return Term(Normalize(mean=0, std=numbers), [x])


def _with_weight(kind: type[LayerScale | LayerBias], x: Term, weight: Const) -> Term:
    return Term(kind(per_channel=weight.shape == x.shape[:1]), [x], {kind.weight_name: weight})
