"""Params, and the evaluation of written values among them."""

import re
from collections.abc import Collection, Mapping
from copy import copy
from keyword import iskeyword
from typing import Any, NamedTuple, Protocol

from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Source, Span
from archspec.frontend import limits
from archspec.frontend.evaluate import expressions
from archspec.frontend.evaluate.functions import (
    BOOLEAN_WORDS,
    FOLLOWS_SIZE,
    ExpressionError,
    shown,
    weigh,
)
from archspec.frontend.parse.syntax import Map, Pair, Scalar, Seq, Syntax, resolve, syntax_of
from archspec.frontend.problems import Failure, Problem, brief
from archspec.frontend.suggest import add_dollars, respell
from archspec.ops.symbolic import SizeExpr

_NUMBER = r"[-+( ]*[0-9]+(?:\.[0-9]*)?(?:e-?[0-9]+)?[) ]*"
_ARITHMETIC = re.compile(rf"{_NUMBER}(?:(?:[-+*/%]|\*\*|//){_NUMBER})*")
_PARAM = re.compile(r"\$([A-Za-z]\w*)")
_NO_INDEX = (
    "`$i` needs a `repeat` or an `each` on this layer, or around it in this block; a block gets "
    "its call's as an argument, as in `index: $i`"
)
NO_OUTER_INDEX = (
    "a layer's type, `name`, `repeat` and first input are settled before it repeats, so there `$i` "
    "is that of a `repeat` around the layer; wrap it in a `group` that repeats, or use `each`"
)


class Word(str):
    """A param's text, which remembers its file: a block's name means what it means there."""

    source: Source


class Param(NamedTuple):
    """A param's value, and the `origin` at which it was first written.

    One that has no value has a `failure`, which is raised when it is read.
    """

    value: Any
    origin: Span
    failure: Failure | None = None


class Values(Protocol):
    """The network's values, as far as expressions can ask about them."""

    def channels(self) -> int:
        """`$in`."""

    def measure(self, path: tuple[str | int, ...], quantity: str, at: Scalar) -> object:
        """`$x.height` and other such sizes."""


class Enclosed(Scalar):
    """An expression that is carried into a call, and still sees the caller's params and `$i`."""

    __slots__ = ("around",)
    around: "Bindings"


class Bindings:
    """What expressions see at one place: params, `$i`, and the `values` of the network.

    `no_index` says why there is no `$i`, where `index` is None.
    """

    __slots__ = ("_evaluating", "budget", "index", "no_index", "params", "values")
    _evaluating: Scalar

    def __init__(
        self,
        budget: limits.Budget,
        params: Mapping[str, Param],
        index: int | None = None,
        values: Values | None = None,
    ) -> None:
        self.budget = budget
        self.params = params
        self.index = index
        self.values = values
        self.no_index = _NO_INDEX

    def at(self, index: int) -> "Bindings":
        """The same, with `$i` set."""
        return Bindings(self.budget, self.params, index, self.values)

    def lookup(self, name: str) -> Any:
        if param := self.params.get(name):
            if param.failure:
                raise param.failure.with_traceback(None)
            return param.value
        if name == "i":
            if self.index is None:
                raise _Unbound(name, self.no_index)
            return self.index
        if name == "in":
            return self._values("`$in`").channels()
        raise _Unbound(name)

    def holds_records(self, name: str) -> bool:
        return name in self.params and isinstance(self.lookup(name), dict | tuple)

    def measure(self, path: tuple[str | int, ...], quantity: str) -> object:
        return self._values("a value's size").measure(path, quantity, self._evaluating)

    def _values(self, what: str) -> Values:
        if self.values is None:
            raise _Unbound("", f"{what} is known only in the fields of a layer or a block")
        return self.values

    def enclosed(self, fields: Mapping[str, Pair]) -> dict[str, Pair]:
        """Copies of these fields whose expressions see these params wherever they are evaluated."""
        return {name: Pair(self._enclosed(k), self._enclosed(v)) for name, (k, v) in fields.items()}

    def _enclosed(self, syntax: Any) -> Any:
        if not isinstance(syntax, Scalar):
            syntax = copy(syntax)
            if isinstance(syntax, Seq):
                syntax.items = [self._enclosed(item) for item in syntax.items]
            else:
                syntax.pairs = self.enclosed(syntax.pairs)
        elif syntax.is_expression and not isinstance(syntax, Enclosed):
            syntax = Enclosed(*syntax.span, syntax.text, syntax.value)
            syntax.around = self
        return syntax

    def _seen_by(self, syntax: Syntax) -> "Bindings":
        if isinstance(syntax, Enclosed):
            return Bindings(self.budget, syntax.around.params, syntax.around.index, self.values)
        return self

    def spend(self, steps: int) -> None:
        self.budget.steps += steps
        if self.budget.steps > limits.LOOP_STEPS:
            raise ExpressionError("the expressions take too many steps", limits.LOOP_STEPS)

    def value(self, syntax: Syntax) -> Any:
        """Plain data, with every `$` expression evaluated and lists as tuples."""
        if isinstance(syntax, Scalar):
            return self.expression(syntax) if syntax.is_expression else syntax.value
        if isinstance(syntax, Seq):
            return tuple([self.value(item) for item in syntax.items])
        assert isinstance(syntax, Map)
        return {self._key(key): self.value(value) for key, value in syntax.pairs.values()}

    def _key(self, key: Scalar) -> str:
        return str(self.expression(key)) if key.is_expression else key.text

    def expression(self, scalar: Scalar) -> Any:
        return self._seen_by(scalar)._evaluate(scalar)

    def _evaluate(self, scalar: Scalar) -> Any:
        self._evaluating = scalar
        try:
            if len(scalar.text) > 100:
                self.spend(len(scalar.text) // 4)
            return expressions.evaluate(scalar.text, self)
        except _Unbound as unbound:
            if unbound.reason:
                raise Problem("unknown-name", unbound.reason, scalar.span) from None
            ending, fixes = respell(unbound.name, list(self.params), scalar.span, "$")
            message = f"there is no param `${unbound.name}`{ending}"
            raise Problem("unknown-name", message, scalar.span, fixes) from None
        except ExpressionError as error:
            raise self._problem(error, scalar) from None

    def _problem(self, error: ExpressionError, scalar: Scalar) -> Problem:
        message = f"{brief(scalar.text)} has no value: {error.reason}"
        if error.limit:
            return limits.exceeded(message, error.limit, scalar.span)
        if not isinstance(error, expressions.BareWord):
            return Problem("bad-expression", message, scalar.span, cause=self.cause(scalar))
        if error.word in (*self.params, "i"):
            fixes = add_dollars(scalar.span, [*self.params, error.word])
            message = f"a `$` is missing in {brief(scalar.text)}: write `${error.word}`"
        else:
            fixes = _add_quotes(scalar.span)
        return Problem("bad-expression", message, scalar.span, fixes)

    def resolved(self, syntax: Syntax) -> Syntax:
        """The syntax itself or, for an expression, its value as syntax."""
        if isinstance(syntax, Scalar) and syntax.is_expression:
            return syntax_of(self.expression(syntax), syntax.span)
        return syntax

    def param(self, syntax: Syntax) -> Param:
        """A param's default or argument. Pure arithmetic is a number."""
        if isinstance(syntax, Scalar) and not isinstance(syntax.value, str):
            return Param(syntax.value, syntax.span)
        value = self._param_value(syntax)
        try:
            self.spend(weigh(value))
        except ExpressionError as error:
            raise limits.exceeded(
                f"a value is too large: {error.reason}", error.limit or 0, syntax.span
            ) from None
        return Param(value, self.origin(syntax))

    def _param_value(self, syntax: Syntax) -> Any:
        if isinstance(syntax, Seq):
            return tuple([self._param_value(item) for item in syntax.items])
        if isinstance(syntax, Map):
            return {self._key(k): self._param_value(value) for k, value in syntax.pairs.values()}
        assert isinstance(syntax, Scalar)
        if not isinstance(syntax.value, str) or syntax.evaluated:
            return syntax.value
        if syntax.is_expression or _ARITHMETIC.fullmatch(syntax.text[:200]):
            return self.expression(syntax)
        word = Word(syntax.text)
        word.source = syntax.source
        return word

    def number(self, syntax: Syntax) -> Any:
        """A value where a number is expected, so that any text but a lone word is an expression."""
        if isinstance(syntax, Scalar) and isinstance(syntax.value, str):
            as_it_is = syntax.evaluated or syntax.text.isidentifier()
            return syntax.value if as_it_is else self.expression(syntax)
        return self.value(syntax)

    def condition(self, syntax: Syntax, field: str) -> bool:
        value = self.number(syntax)
        if isinstance(value, int | float):
            return bool(value)
        if isinstance(value, str) and value.lower() in BOOLEAN_WORDS:
            return BOOLEAN_WORDS[value.lower()]
        raise self.bad_value(field, "true, false or a number", value, syntax)

    def origin(self, syntax: Syntax) -> Span:
        """Where a value was first written: a lone `$name` stands for its param's value."""
        if isinstance(syntax, Scalar) and syntax.text[:1] == "$":
            param = self._seen_by(syntax).params.get(syntax.text[1:])
            return param.origin if param else syntax.span
        return syntax.span

    def cause(self, syntax: Syntax) -> Span | None:
        """The value behind the first param that `syntax` reads."""
        names = (name for scalar in syntax.scalars() for name in _PARAM.findall(scalar.text))
        return next((self.params[name].origin for name in names if name in self.params), None)

    def bad_value(
        self,
        field: str,
        expects: str,
        value: object,
        syntax: Syntax,
        keywords: Collection[str] = (),
    ) -> Problem:
        span = self.origin(syntax)
        message = f"`{field}` must be {expects}, not {shown(value)}"
        if isinstance(value, SizeExpr):
            message = f"`{field}` must be the same at every size, but {FOLLOWS_SIZE}"
        elif isinstance(syntax, Scalar) and syntax.is_expression:
            message += f" (from {brief(syntax.text)})"
            if isinstance(value, float) and "whole" in expects:
                message += "; `//`, `round` and `divisible` give whole numbers"
        fixes = []
        if isinstance(value, str):
            fixes = add_dollars(span, [*self.params, "in", "i"])
            if fixes:
                message += f"; to read a param, {fixes[0].title}"
            elif keywords and value not in keywords:
                ending, fixes = respell(value, sorted(keywords), span)
                message += ending if fixes else ""
        return Problem("bad-value", message, span, fixes, cause=self.cause(syntax))


class _Unbound(Exception):
    """A `$name` that has no value here, with the `reason` unless it is just an unknown param."""

    def __init__(self, name: str, reason: str | None = None) -> None:
        self.name = name
        self.reason = reason


def params_read(syntax: Syntax) -> set[str]:
    """The names that follow a `$` anywhere in a value."""
    return {name for s in syntax.scalars() if "$" in s.text for name in _PARAM.findall(s.text)}


def _add_quotes(span: Span) -> list[Fix]:
    """The fix for words that stand bare in an expression."""

    def quoted(word: re.Match[str]) -> str:
        is_word = not iskeyword(word[0]) and isinstance(resolve(word[0]), str)
        return f"'{word[0]}'" if is_word else word[0]

    text = re.sub(r"(?<![$\w'.])[A-Za-z]\w*(?![\w'(])", quoted, span.text.strip('"'))
    return (
        [Fix("quote the words", (Edit(span.start, span.end, f'"{text}"'),))] if "$" in text else []
    )
