"""The guards that the recorder logged, as formulas over the sizes of terms and the batch."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from archspec.importers.core import traced_sizes
from archspec.importers.core.guards import BATCH_SIZE, Guard, Guards
from archspec.importers.core.terms import Term
from archspec.importers.core.traced_sizes import SizeFormula
from archspec.importers.core.views import View
from archspec.importers.torch.recording.numbers import is_traced
from archspec.importers.torch.recording.trace import TensorRef


def guards_over_terms(
    logged: Iterable[tuple[int, Guard]],
    view_of: Callable[[TensorRef], object],
    inputs: Sequence[Term],
    *,
    complete: bool,
) -> Guards:
    """`logged` are guards with their numbers. Equal ones become one, and constant ones none."""
    formulas = _Formulas(view_of)
    distinct: dict[object, Guard] = {}
    for number, guard in logged:
        left, right = formulas.of(guard.left), formulas.of(guard.right)
        if left is not right and not (_is_constant(left) and _is_constant(right)):
            key = guard.kind, guard.test, _key(left), _key(right)
            if key not in distinct:
                distinct[key] = replace(guard, left=left, right=right, occurrences=set())
            distinct[key].occurrences.add(number)
    return Guards([*distinct.values()], inputs, complete=complete and formulas.are_complete)


class _Formulas:
    """Traced numbers as formulas, where equal formulas are one object. Unlike the sizes that the
    rules get, they aren't simplified: `w // 1024` is not taken for 0."""

    def __init__(self, view_of: Callable[[TensorRef], object]) -> None:
        self.are_complete = True
        self._view_of = view_of
        self._by_number: dict[int, Any] = {}
        self._by_key: dict[object, Any] = {}

    def of(self, number: Any) -> Any:
        if not is_traced(number):
            return number
        if id(number) not in self._by_number:
            if number.function:
                formula = self._applied(number.function, *map(self.of, number.operands))
            else:
                formula = self._measured(*number.operands)
            self._by_number[id(number)] = formula
        return self._by_number[id(number)]

    def _applied(self, function: Callable[..., Any], *operands: Any) -> Any:
        if all(map(_is_constant, operands)):
            return function(*operands)
        key = function, *map(_key, operands)
        return self._by_key.setdefault(key, SizeFormula(function, operands))

    def _measured(self, ref: TensorRef, axis: int) -> Any:
        view = self._view_of(ref)
        if not isinstance(view, View):
            self.are_complete &= not ref.is_live
            return ref.shape[axis]
        size: Any = view.shape[axis]
        if traced_sizes.follows(size):
            size = self._by_key.setdefault((size.real, size.samples), size)
        if axis != view.batch_axis:
            return size
        per_sample = self._applied(operator.floordiv, size, view.term.batch)
        return self._applied(operator.mul, BATCH_SIZE, per_sample)


def _is_constant(formula: object) -> bool:
    is_variable = formula is BATCH_SIZE or isinstance(formula, SizeFormula | traced_sizes.Following)
    return not is_variable


def _key(formula: Any) -> object:
    return (type(formula), formula) if _is_constant(formula) else id(formula)
