"""Paths to layers and to their values, in which an index is an expression.

With `$i` at 1:

    enc[3 - $i].skip   →   ("enc", 2, "skip")
    layer4[1:].conv2   →   ("layer4", slice(1, None), "conv2")
    heads.0            →   ("heads", 0)
"""

import re
from collections.abc import Iterator

from archspec.frontend import limits
from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.functions import shown
from archspec.frontend.parse.syntax import Scalar, Syntax
from archspec.frontend.problems import Problem, brief

Selector = str | int | slice
Path = tuple[Selector, ...]

_INDEXED = re.compile(r"[A-Za-z*][\w.*]*\[")


def has_index(syntax: Syntax) -> bool:
    """Whether this is a path with an index, rather than an expression that gives a path."""
    return isinstance(syntax, Scalar) and bool(_INDEXED.match(syntax.text))


def path_of(scalar: Scalar, bindings: Bindings) -> Path:
    """A written reference as a path, with its indices evaluated."""
    if len(scalar.text) > limits.EXPRESSION_CHARACTERS:
        what = "the name has too many characters"
        raise limits.exceeded(what, limits.EXPRESSION_CHARACTERS, scalar.span)
    pieces = _outside_brackets(scalar.text, ".[") if has_index(scalar) else scalar.text.split(".")
    first, *others = pieces
    return first, *(_selector(piece, scalar, bindings) for piece in others)


def _selector(piece: str, scalar: Scalar, bindings: Bindings) -> Selector:
    if not (piece.startswith("[") and has_index(scalar)):
        return int(piece) if re.fullmatch("[0-9]{1,9}", piece) else piece
    bounds = [
        bindings.expression(scalar.part(text)) if text.strip() else None
        for text in _outside_brackets(piece[1:-1], ":")
    ]
    if piece.endswith("]"):
        if len(bounds) == 1 and isinstance(bounds[0], int | str):
            return bounds[0] if isinstance(bounds[0], str) else int(bounds[0])
        are_whole = all(isinstance(bound, int | None) for bound in bounds)
        if len(bounds) in (2, 3) and are_whole and bounds[2:] != [0]:
            return slice(*bounds)
    found = shown(bounds[0]) if len(bounds) == 1 and piece.endswith("]") else brief(piece)
    message = f"an index is a whole number, a name, or a slice such as `[1:]`, not {found}"
    raise Problem("bad-value", message, scalar.span)


def _outside_brackets(text: str, separators: str) -> Iterator[str]:
    """The pieces between these characters. A `[` stays with the piece that it opens."""
    start = depth = 0
    for at, character in enumerate(text):
        if not depth and character in separators:
            yield text[start:at]
            start = at + (character != "[")
        depth += (character in "[(") - (character in "])")
    yield text[start:]
