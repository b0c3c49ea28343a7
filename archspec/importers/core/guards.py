"""Guards: the conditions on sizes under which a trace is what its source does.

A trace shows one path through the source. `if w > 1024` leaves the guard that this comparison
comes out as it did, as in `torch.export`. A guard's two sides are formulas over the sizes of terms
and the batch, so it can be evaluated for any input by the type rules alone, with nothing run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from archspec.importers.core import traced_sizes
from archspec.importers.core.terms import Term
from archspec.importers.core.traced_sizes import Measure, SizeFormula
from archspec.importers.results import Types
from archspec.ops.shapes import Fault
from archspec.ops.types import Type

GuardKind = Literal["branch", "piece", "conversion"]
"""A comparison that the source made; the piece of a piecewise formula, such as `min(h, 16)`, on
which a size lay; or a size that became a plain number, as in `range(h)`."""

BATCH_SIZE = object()
"""In a formula, the number of samples."""


@dataclass(eq=False)
class Guard:
    """`test(left, right)`, as the module at `path` met it on a `line` of the source.

    Its `site` is the same in a trace at any other size. `occurrences` are its numbers among
    the guards that the recorder logged.
    """

    kind: GuardKind
    test: Callable[..., bool]
    left: Any
    right: Any
    path: str = ""
    line: str = ""
    site: object = None
    occurrences: set[int] = field(default_factory=set)

    @property
    def place(self) -> str:
        """Where it stands, for a message."""
        where = f"in `{self.path}`" if self.path else "in the top module's `forward`"
        return f"{where} ({self.line})" if self.line else where


class InputSize(NamedTuple):
    """A batch size, and the type of each input."""

    batch: int
    types: tuple[Type, ...]

    def named(self, like: Types) -> Types:
        return dict(zip(like, self.types, strict=True))

    def __str__(self) -> str:
        return " and ".join(map(str, self.types))


class Guards:
    """The guards of one trace that depend on the input's size, each once.

    They are `complete` unless the source measured a value whose size has no known formula.
    """

    def __init__(self, guards: Sequence[Guard], inputs: Sequence[Term], *, complete: bool) -> None:
        self.all = guards
        self.complete = complete
        self._inputs = inputs
        self._types: dict[tuple[Type, ...], dict[Term, Type | None]] = {}

    def sides(self, guard: Guard, size: InputSize) -> tuple[Any, Any] | None:
        """The values of a guard's two sides, or None if the network doesn't get that far."""
        if size.types not in self._types:
            self._types[size.types] = dict(zip(self._inputs, size.types, strict=True))
        evaluation = _Evaluation(self._types[size.types], size.batch)
        try:
            return evaluation.value(guard.left), evaluation.value(guard.right)
        except (ArithmeticError, ValueError):
            return None

    def differ(self, guard: Guard, one: InputSize, other: InputSize) -> bool:
        """Whether a guard comes out one way at one size, and the other way at the other."""
        first, second = self.sides(guard, one), self.sides(guard, other)
        return bool(first and second and guard.test(*first) != guard.test(*second))


class _Evaluation:
    """Formulas at one input size. `types` starts with the inputs', and gains the other terms'."""

    def __init__(self, types: dict[Term, Type | None], batch: int) -> None:
        self._types, self._batch = types, batch
        self._values: dict[int, Any] = {}

    def value(self, formula: Any) -> Any:
        if formula is BATCH_SIZE:
            return self._batch
        if isinstance(formula, traced_sizes.Following):
            return self.value(formula.formula)
        if isinstance(formula, Measure):
            if (found := self._type(formula.term)) is None:
                raise ValueError("a layer refuses this size")
            return found.shape[formula.axis]
        if not isinstance(formula, SizeFormula):
            return formula
        if id(formula) not in self._values:
            self._values[id(formula)] = formula.function(*map(self.value, formula.operands))
        return self._values[id(formula)]

    def _type(self, term: Term) -> Type | None:
        pending = [term]
        while pending:  # A network may be deeper than Python's stack.
            top = pending[-1]
            if top in self._types:
                pending.pop()
            elif not top.samples:
                self._types[top] = top.type
            elif waiting := [each for each in top.inputs if each not in self._types]:
                pending += waiting
            else:
                self._types[top] = self._inferred(top, self._types)
        return self._types[term]

    def _inferred(self, term: Term, known: Mapping[Term, Any]) -> Type | None:
        types = [known[each] for each in term.inputs]
        if None in types:
            return None
        if types and term.samples is term.inputs[0].samples:
            return types[0]  # type: ignore[no-any-return]
        try:
            fields = traced_sizes.mapped(self.value, dict(term.following))
            op = term.op.model_copy(update=fields) if fields else term.op
            return op.output_type(*types)
        except Fault as fault:
            return term.type._replace(shape=fault.nearest) if fault.nearest else None
        except (ArithmeticError, ValueError):
            return None
