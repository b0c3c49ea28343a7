"""YAML values that remember where they were written."""

import json
import re
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

from archspec.diagnostics.source import Source, Span
from archspec.ops.shapes import axis_names
from archspec.ops.symbolic import SizeExpr

Atom = str | int | float | bool | None


class Syntax:
    """A YAML value, with its place in a file."""

    __slots__ = ("end", "source", "start")
    source: Source
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    def scalars(self) -> Iterator["Scalar"]:
        """Every scalar in it, keys included."""
        pending = [self]
        while pending:
            match pending.pop():
                case Scalar() as scalar:
                    yield scalar
                case Seq(items=items):
                    pending += items
                case Map(pairs=pairs):
                    pending += [part for pair in pairs.values() for part in pair]


class Scalar(Syntax):
    """A word, a number or an expression.

    `text` is as written, less any quotes. One that is `evaluated` holds a result, not a formula.
    """

    __slots__ = ("evaluated", "text", "value")

    def __init__(
        self,
        source: Source,
        start: int,
        end: int,
        text: str,
        value: Atom | SizeExpr,
        evaluated: bool = False,
    ) -> None:
        self.source, self.start, self.end = source, start, end
        self.text = text
        self.value = value
        self.evaluated = evaluated

    @property
    def is_expression(self) -> bool:
        return "$" in self.text and not self.evaluated

    def part(self, text: str) -> Self:
        """A piece of it, as if that were written in its place."""
        piece = copy(self)
        piece.text, piece.value, piece.evaluated = text, resolve(text), False
        return piece


class Seq(Syntax):
    """A list. One in `flow` style is written in brackets."""

    __slots__ = ("flow", "items")

    def __init__(self, source: Source, start: int, end: int, flow: bool = True) -> None:
        self.source, self.start, self.end = source, start, end
        self.flow = flow
        self.items: list[Syntax] = []


class Pair(NamedTuple):
    """One item of a mapping."""

    key: Scalar
    value: Syntax


class Map(Syntax):
    """A mapping, by the text of its keys. One in `flow` style is written in braces."""

    __slots__ = ("flow", "pairs")

    def __init__(self, source: Source, start: int, end: int, flow: bool = True) -> None:
        self.source, self.start, self.end = source, start, end
        self.flow = flow
        self.pairs: dict[str, Pair] = {}

    def get(self, key: str) -> Syntax | None:
        pair = self.pairs.get(key)
        return pair.value if pair else None


_WORDS: dict[str, Atom] = {"true": True, "false": False, **dict.fromkeys(["none", "null", "~", ""])}
_PLAIN_TEXT = re.compile(r"[\w$][\w$ .*/+-]*")
_INTEGER = re.compile(r"[-+]?[0-9](?:_?[0-9]){0,30}")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def resolve(text: str) -> Atom:
    """A scalar as people mean it, where YAML 1.1 has `1e-5` text, `no` false and `010` 8."""
    if len(text) > 64:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text):
        return whole(float(text))
    return _WORDS.get(text.lower(), text)


def whole(number: float) -> float:
    """`8.0` is the integer 8."""
    return int(number) if abs(number) < 2**53 and number == int(number) else number


def is_none(syntax: Syntax | None) -> bool:
    return syntax is None or (isinstance(syntax, Scalar) and syntax.value is None)


def is_switched_off(syntax: Syntax) -> bool:
    """Whether it is `none` or `false`, where a layer could stand."""
    return isinstance(syntax, Scalar) and (syntax.value is None or syntax.value is False)


def syntax_of(value: object, span: Span) -> Syntax:
    """A computed value as if it were written at `span`. Syntax inside it stays as it is."""
    if isinstance(value, Syntax):
        return value
    if isinstance(value, tuple | list):
        sequence = Seq(*span)
        sequence.items = [syntax_of(item, span) for item in value]
        return sequence
    if isinstance(value, dict):
        mapping = Map(*span)
        for key, item in value.items():
            mapping.pairs[key] = Pair(Scalar(*span, key, key, True), syntax_of(item, span))
        return mapping
    assert isinstance(value, Atom | SizeExpr)
    return Scalar(*span, flow_text(value), value, True)


def flow_text(value: object, *, quoting: bool = False) -> str:
    """A value as a spec writes it. For a message, text needs no `quoting`."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(flow_text(item, quoting=quoting) for item in value)}]"
    if isinstance(value, dict):
        pairs = (f"{key}: {flow_text(item, quoting=quoting)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if quoting and isinstance(value, str) and not _PLAIN_TEXT.fullmatch(value):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, SizeExpr):
        return value.text(lambda node, axis: f"${node.path}.{axis_names(node.shape)[axis]}")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
