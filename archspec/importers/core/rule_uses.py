"""Remembering which rule made a view, and from which operands.

The layers behind `softmax(q @ k.mT * scale)` depend on how its operands happened to be arranged.
The steps themselves don't, so attention is recognised on them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

from archspec.importers.core.views import View

Operands = ParamSpec("Operands")


class RuleUse(NamedTuple):
    """The name of a rule, what it was given and what it gave."""

    rule: str
    operands: tuple[Any, ...]
    result: View


def remembered(rule: Callable[Operands, View]) -> Callable[Operands, View]:
    """Have a rule leave its `RuleUse` on the term that it makes."""

    @wraps(rule)
    def remembering(*operands: Operands.args, **options: Operands.kwargs) -> View:
        result = rule(*operands, **options)
        is_new = all(not isinstance(x, View) or x.term is not result.term for x in operands)
        if is_new and result.term.place is None:
            result.term.made_by = RuleUse(rule.__name__, operands, result)
        return result

    return remembering


def rule_use_of(value: object) -> RuleUse | None:
    """The use of a rule that made a view, if it was remembered."""
    return value.term.made_by if isinstance(value, View) else None
