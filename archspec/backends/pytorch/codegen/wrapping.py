"""Wrapping the long lines of helpers, which operators put together from pieces.

    return x + table(torch.arange(x.shape[1]), self.width).to(x.dtype)

    return x + table(
        torch.arange(x.shape[1]), self.width
    ).to(x.dtype)

Only line breaks and commas are added, inside the widest brackets that are there already.
"""

import ast
import re

from archspec.backends.pytorch.codegen.text import WIDTH, Bracketed, Text, lines

_STATEMENT = re.compile(r"((?: {4})+)([ -\"$-~]+)")  # ASCII, so offsets hold, and no comment.


def rewrapped(line: str) -> list[str]:
    """A line of a helper, broken to fit the page if it is too long and a whole statement."""
    parts = _STATEMENT.fullmatch(line) if len(line) > WIDTH else None
    if parts is None:
        return [line]
    margin, source = parts.groups()
    try:
        (statement,) = ast.parse(source).body
    except (SyntaxError, ValueError):  # It isn't one whole statement.
        return [line]
    return lines(_grouped(statement, source, 0, len(source)), len(margin) // 4)


def _grouped(tree: ast.AST, source: str, start: int, end: int) -> Text:
    """This part of the source, as a group around the items of its widest call or tuple."""
    lists = [items for node in ast.walk(tree) if (items := _items(node, source))]
    if not lists:
        return source[start:end]
    items = max(lists, key=lambda items: _end(items[-1]) - items[0].col_offset)
    opening, closing = source[start : items[0].col_offset], source[_end(items[-1]) : end]
    return Bracketed(opening, [_grouped(x, source, x.col_offset, _end(x)) for x in items], closing)


def _items(node: ast.AST, source: str) -> list[ast.expr | ast.keyword]:
    """What stands in a call's or a tuple's brackets, if that is just these items with commas."""
    items: list[ast.expr | ast.keyword]
    if isinstance(node, ast.Call):
        start, items = _end(node.func), [*node.args, *node.keywords]
    elif isinstance(node, ast.Tuple):
        start, items = node.col_offset, [*node.elts]
    else:
        return []
    listed = ", ".join(source[item.col_offset : _end(item)] for item in items)
    return items if source[start : _end(node)] == f"({listed})" else []


def _end(node: ast.expr | ast.keyword) -> int:
    return node.end_col_offset or 0
