"""A small pretty-printer for Python: literals, identifiers, and calls that wrap.

A `Text` is a string or a `Bracketed` list of texts. `flat` prints it on one line, and `lines`
breaks it at its brackets to fit the page. All that a spec says reaches generated source through
`literal` or `Identifiers`, so none of it can become code.
"""

import builtins
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archspec.ir.structure.columns import ABSENT
from archspec.ir.structure.parameters import Formula
from archspec.support.names import UniqueNames

WIDTH = 88
_WORD = re.compile(r"[A-Za-z0-9_.]*")
_GLOBALS = {
    *keyword.kwlist,
    *dir(builtins),
    *("self", "torch", "nn", "F", "math", "Tensor"),
    *("l", "O", "I"),  # Linters object to these.
}


class Symbol(NamedTuple):
    """A class or a function, as a value."""

    name: str


class Bracketed(NamedTuple):
    """Bracketed items. If one line is too short, each gets its own, or they are `packed`."""

    opening: str
    items: Sequence["Text"]
    closing: str = ")"
    separator: str = ","
    packed: bool = False


Text = str | Bracketed


def literal(value: object) -> Text:
    """Source that evaluates to `value`. Raises `TypeError` for a kind that has none."""
    match value:
        case Symbol(text) | Formula(text):
            return text
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case None | bool() | int() | float():
            return repr(value)
        case str() if _WORD.fullmatch(value):
            return f'"{value}"'
        case str():
            return ascii(value)
        case tuple() | list():
            items = [literal(item) for item in value]
            return Bracketed("(", items, ",)" if len(value) == 1 else ")", packed=True)
        case dict():
            items = [prefixed(f"{flat(literal(key))}: ", literal(value[key])) for key in value]
            return Bracketed("{", items, "}")
    if value is ABSENT:
        return "None"
    raise TypeError(f"a `{type(value).__name__}` can't be an argument in generated source")


def flat(text: Text) -> str:
    """The text on one line."""
    if isinstance(text, str):
        return text
    return text.opening + f"{text.separator} ".join(map(flat, text.items)) + text.closing


def prefixed(prefix: str, text: Text) -> Text:
    return prefix + text if isinstance(text, str) else text._replace(opening=prefix + text.opening)


def lines(text: Text, depth: int, ending: str = "") -> list[str]:
    """The text at an indentation of `depth` levels, wrapped as formatters wrap it."""
    margin, whole = "    " * depth, flat(text) + ending
    if isinstance(text, str) or len(margin + whole) <= WIDTH:
        return [margin + whole]
    inside = [f"{margin}    {flat(text._replace(opening='', closing=''))}"]
    closing = text.closing.removeprefix(",")
    if len(inside[0]) > WIDTH or closing != text.closing:
        inside = [line for item in text.items for line in lines(item, depth + 1, text.separator)]
        if text.packed and len(inside) == len(text.items):
            inside = _packed(inside)
    return [margin + text.opening, *inside, margin + closing + ending]


def _packed(single: Sequence[str]) -> list[str]:
    """Lines of one item each, as few full lines."""
    full = [single[0]]
    for line in single[1:]:
        if len(joined := f"{full[-1]} {line.lstrip()}") <= WIDTH:
            full[-1] = joined
        else:
            full.append(line)
    return full


def camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


class Identifiers:
    """A supply of legal Python names that clash neither with each other nor with the `outer` ones.

    With `builtins_too`, they also hide no keyword, builtin or import of the generated file.
    """

    def __init__(self, outer: Iterable[str] = (), *, builtins_too: bool = True) -> None:
        self.taken = UniqueNames(reserved={*outer, *_GLOBALS} if builtins_too else {*outer})

    def new(self, *candidates: str) -> str:
        """The first candidate that is free, or else the last with a number."""
        words = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in candidates]
        return self.taken.unique(*(word if word[:1].isalpha() else f"x{word}" for word in words))
