"""The table of rules, by the operator's name without its overload or its in-place mark."""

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
NEEDS_SITE: set[str] = set()
"""These take their `RuleContext` first."""


class RuleContext(NamedTuple):
    """What a rule may know besides its arguments.

    `module` made the call. `stored` gives one of the source's tensors by its key. `dropout` is the
    rate that attention has here in training.
    """

    call: RecordedCall
    module: nn.Module | None
    stored: Callable[[str], Const | None]
    dropout: float


def rule(names: str, *, python: bool = False, site: bool = False) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        (PYTHON_RULES if python else RULES).update(dict.fromkeys(names.split(), function))
        NEEDS_SITE.update(names.split() if site else ())
        return function

    return register


def rules(table: Mapping[str, Rule], *, python: bool = False) -> None:
    for names, function in table.items():
        rule(names, python=python)(function)


def listed(values: int | Ints | None) -> list[int]:
    return [values] if isinstance(values, int) else list(values or ())
