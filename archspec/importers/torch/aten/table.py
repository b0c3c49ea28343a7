"""The table of rules, by the operator's name without its overload or its in-place mark.

    @rule("log1p")
    def _log1p(x: View) -> View:
        return apply(Log(), add(x, 1))

A rule gets every argument of the operator's schema, by position and with the defaults filled in.
`torch.ops.aten.log1p.default._schema` shows them. Tensors come as views or constants, and the rule
gives a view, or one for each result. In the place of a result that no layer gives, it can put an
`Inexpressible`, which is raised only if the source reads that result.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import nn

from archspec.importers.core.terms import Const
from archspec.importers.torch.recording.trace import RecordedCall

Rule = Callable[..., Any]
Ints = Sequence[int]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
"""These take every argument of the operator's schema, in order."""
PYTHON_RULES: dict[str, Rule] = {}
"""These take the arguments as the source wrote them."""
NEEDS_CONTEXT: set[str] = set()
"""These take their `RuleContext` first."""


class RuleContext(NamedTuple):
    """What a rule may know besides its arguments.

    `module` made the call. `stored` gives one of the source's tensors by its key. `dropout` is the
    rate that attention has here in training. `is_read` says for each result whether it is used.
    """

    call: RecordedCall
    module: nn.Module | None
    stored: Callable[[str], Const | None]
    dropout: float
    is_read: Sequence[bool] = ()


def rule(names: str, *, python: bool = False, context: bool = False) -> Callable[[_Rule], _Rule]:
    """A decorator that makes a function the rule for the operators in `names`, split at spaces.

    Use `python` where no schema has the arguments as sources write them, as with `x.view(2, -1)`.
    With `context`, the function takes a `RuleContext` first.
    """

    def register(function: _Rule) -> _Rule:
        table = PYTHON_RULES if python else RULES
        for name in names.split():
            table[name] = function
            if context:
                NEEDS_CONTEXT.add(name)
        return function

    return register


def rules(table: Mapping[str, Rule], *, python: bool = False) -> None:
    """`rule` for several short functions at once."""
    for names, function in table.items():
        rule(names, python=python)(function)


def listed(values: int | Ints | None) -> list[int]:
    """An argument that may be one number, several or none, as a list."""
    return [values] if isinstance(values, int) else list(values or ())
