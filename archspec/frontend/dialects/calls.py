"""A written layer as a constructor call. These three are the same call:

Conv2D(32, 3)        Conv2D: [32, 3]        Conv2D: {filters: 32, kernel_size: 3}
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from archspec.frontend.dialects.rules import Fields
from archspec.frontend.parse.edits import data_of
from archspec.frontend.parse.entries import Entry

_LONGEST_CALL = 500
_CALL = re.compile(r"([A-Za-z][\w.]*)\(.*\),?")
_INTEGER_ARITHMETIC = re.compile(r"[0-9(][0-9+*/() -]*")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class Call(NamedTuple):
    """A class's name as it is written, and its arguments by position and by name."""

    word: str
    positional: list[Any]
    named: Fields


class Code:
    """An argument that is Python code, such as a variable. No rule takes one."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def class_word(text: str) -> str:
    """`nn.ReLU` of `nn.ReLU(True)`."""
    found = _CALL.fullmatch(text)
    return found[1] if found else text


def calls_of(entry: Entry) -> list[Call]:
    """The calls that a layer may stand for: a lone list is all the arguments, or the first."""
    word = entry.type.text
    if _CALL.fullmatch(word):
        call = _argument(_parsed(word.rstrip(","))) if entry.body is None else None
        return [call] if isinstance(call, Call) else []
    if entry.lone is None:
        return [Call(word, [], {k: _folded(data_of(p.value)) for k, p in entry.fields.items()})]
    lone = _folded(data_of(entry.lone))
    if isinstance(lone, list):
        return [Call(word, [lone], {}), Call(word, lone, {})]
    return [Call(word, [lone], {})]


def _parsed(text: str) -> ast.expr | None:
    if len(text) > _LONGEST_CALL:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None


def _argument(node: ast.expr | None) -> Any:
    """Python source as data. Nothing is run."""
    match node:
        case None:
            return None
        case ast.Constant(value=str() | int() | float() | None as value):
            return int(value) if isinstance(value, float) and value in range(1000) else value
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return [_argument(item) for item in items]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.BinOp():
            return _folded(ast.unparse(node))
        case ast.Call(func=ast.Name() | ast.Attribute()):
            named = {each.arg or "**": _argument(each.value) for each in node.keywords}
            return Call(ast.unparse(node.func), [_argument(each) for each in node.args], named)
    return Code(ast.unparse(node))


def _folded(value: Any) -> Any:
    """A value with arithmetic on whole numbers worked out, so that `64 * 7 * 7` can be checked."""
    if isinstance(value, list):
        return [_folded(item) for item in value]
    if isinstance(value, str) and _INTEGER_ARITHMETIC.fullmatch(value):
        number = _integer(_parsed(value))
        return value if number is None else number
    return value


def _integer(node: ast.expr | None) -> int | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        return None
    left, right = _integer(node.left), _integer(node.right)
    return _OPERATORS[type(node.op)](left, right) if left is not None and right else None
