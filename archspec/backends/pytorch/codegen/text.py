"""Python source text: the one printer of literals, identifiers and wrapped calls."""

import builtins
import keyword
import math
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from archspec.ir.structure.columns import ABSENT
from archspec.ir.structure.parameters import Formula

WIDTH = 88
_WORD = re.compile(r"[A-Za-z0-9_.]*")
_GLOBALS = {
    *keyword.kwlist,
    *dir(builtins),
    "self",
    "torch",
    "nn",
    "F",
    "math",
    "Tensor",
    "l",
    "O",
    "I",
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
    """A supply of names that clash neither with each other nor with the `outer` ones."""

    def __init__(self, outer: Container[str] = (), *, builtins_too: bool = True) -> None:
        self._outer = outer
        self._reserved = _GLOBALS if builtins_too else ()
        self.taken: set[str] = set()
        self._next: dict[str, int] = {}

    def new(self, *wishes: str) -> str:
        legal = [re.sub(r"\W", "_", wish, flags=re.ASCII) for wish in wishes]
        legal = [wish if wish[:1].isalpha() else f"x{wish}" for wish in legal]
        name = next(filter(self._is_free, legal), None)
        while name is None or not self._is_free(name):
            number = self._next[legal[-1]] = self._next.get(legal[-1], 1) + 1
            name = f"{legal[-1]}{'_' if legal[-1][-1].isdigit() else ''}{number}"
        self.taken.add(name)
        return name

    def _is_free(self, name: str) -> bool:
        return not (name in self.taken or name in self._outer or name in self._reserved)
