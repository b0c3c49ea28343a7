"""Fields that follow the input's size, in the plainest form that the language has for them.

    F.interpolate(x, (2 * h, 2 * w))      upsample: 2
    F.interpolate(x, skip.shape[2:])      upsample: {like: skip}
    F.interpolate(x, (h // 4, w // 4))    upsample: {size: [$prev.height // 4, $prev.width // 4]}

A source measures whichever tensor it has at hand, and that one may not become a layer. Any earlier
layer that always has the same size will do in its place.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from archspec.importers.core import traced_sizes
from archspec.importers.core.terms import Term
from archspec.importers.core.traced_sizes import Measure
from archspec.ops.base import Op
from archspec.ops.shapes import compact
from archspec.ops.size_dependent import size_dependent
from archspec.ops.symbolic import SizeExpr

_CALLS: dict[Callable[..., Any], str] = {
    traced_sizes.minimum: "min",
    traced_sizes.maximum: "max",
    traced_sizes.sqrt: "sqrt",
    traced_sizes.log: "log",
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "floor",
}


class Measurable:
    """The terms that have become layers so far, which later layers may measure."""

    def __init__(self) -> None:
        self._terms: dict[Term, None] = {}
        self._by_size: dict[tuple[int, ...], list[Measure]] = {}

    def add(self, term: Term) -> None:
        self._terms[term] = None
        for axis, size in enumerate(term.shape):
            if traced_sizes.follows(size):
                self._by_size.setdefault(_key(size), []).append(Measure(term, axis))

    def bound(self, term: Term) -> tuple[Op, Sequence[Term]]:
        """A term's operator with its size expressions, and its inputs with those it measures.

        A field that the language can't let follow keeps its value at the imported size.
        """
        op, inputs = term.op, term.inputs
        if len(inputs) < op.arity[0]:
            inputs = (self._batch_for(term),)
        if not term.following:
            return op, inputs
        if (size := term.following.get("size")) and (plain := self._resized(term, size)):
            return plain
        fields = {name: getattr(op, name) for name in op.model_fields_set}
        for name in term.following.keys() & op.size_fields:
            fields[name] = traced_sizes.mapped(
                lambda n: self._expression(n, term), term.following[name]
            )
        return size_dependent(type(op), fields, inputs, lambda each: each.type)

    def _batch_for(self, term: Term) -> Term:
        """A value from which a `fill` takes its batch: one that it measures, or the latest."""
        free = filter(traced_sizes.follows, traced_sizes.numbers_in([*term.following.values()]))
        measured = [each.term for size in free for each in self._candidates(size)]
        known = (*measured, *reversed(self._terms))
        return next(x for x in known if x.type.dtype == "float" and not x.is_constant)

    def _resized(self, term: Term, size: Sequence[int]) -> tuple[Op, Sequence[Term]] | None:
        """A resize to `size` as one by a `scale`, or `like` another value, if it comes to that."""
        op, has = term.op, type(term.op).model_fields
        own = term.inputs[0].shape[1:] if term.inputs else ()
        if "scale" in op.exclusive and len(own) == len(size):
            factors = tuple(new / old for old, new in zip(own, size, strict=True))
            if not traced_sizes.follows(factors) and all(factor.is_integer() for factor in factors):
                scale = compact(tuple(map(int, factors)))
                return op.model_copy(update={"size": None, "scale": scale}), term.inputs
        if "like" in has:
            for other in self._candidates(next(filter(traced_sizes.follows, size))):
                if traced_sizes.same(other.term.shape[1:], tuple(size)):
                    resize = op.model_copy(update={"size": None, "like": "like"})
                    return resize, [*term.inputs, other.term]
        return None

    def _candidates(self, size: Any) -> Iterator[Measure]:
        """The axes that have this size: the one that the source measured, then the latest."""
        equal = self._by_size.get(_key(size), [])
        if isinstance(size.formula, Measure):
            measured = size.formula.term
            while measured.successor:
                measured = measured.successor
            yield from (each for each in equal if each.term is measured)
        yield from reversed(equal)

    def _expression(self, number: Any, reader: Term) -> Any:
        """A number as a size expression over earlier layers, for a field of `reader`."""
        if not traced_sizes.follows(number):
            return number
        equal = [*self._candidates(number)] if isinstance(number, int) else []
        near = [each for each in equal if each.term in reader.inputs]
        if isinstance(number.formula, Measure) or near:
            found = next((m for m in (*near, *equal) if len(m.term.shape) <= 4), None)
            return SizeExpr.of(*found) if found else traced_sizes.fixed(number)
        function, operands = number.formula
        return _applied(function, [self._expression(each, reader) for each in operands])


def _applied(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    if not any(isinstance(each, SizeExpr) for each in operands):
        return function(*operands)
    if function in _CALLS:
        return SizeExpr.call(_CALLS[function], *operands)
    if function is round:
        return SizeExpr.call("floor", operands[0] + 0.5)
    if function is operator.mul and operands[1] == 1:
        return operands[0]
    return function(*operands)


def _key(size: Any) -> tuple[int, ...]:
    return size.real, *size.samples
