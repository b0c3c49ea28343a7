"""Applying the import rules that operators declare on their classes, plug-ins' too.

imports = (Aten("leaky_relu", slope="negative_slope"),)
aten.leaky_relu(x, negative_slope=0.1)          leaky_relu: {slope: 0.1}
"""

from collections.abc import Mapping
from typing import Any

from archspec.importers.core.materialise import materialise
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest
from archspec.importers.core.views import View, plain
from archspec.importers.rules.axes import on_axis
from archspec.importers.rules.constants import WEIGHTS_FROM_INPUT, scalar
from archspec.importers.rules.elementwise import apply
from archspec.ops.base import Op
from archspec.ops.imports import Framework
from archspec.ops.registry import import_rules


def translated(
    framework: Framework,
    operation: str,
    x: View,
    arguments: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> View | None:
    """The result of the operator that declares this operation, or None if none does.

    `arguments` are those after `x`, by name, and `defaults` the operation's own.
    """
    given = {**defaults, **arguments}
    for kind, rule in import_rules(framework).get(operation, ()):
        unmapped = arguments.keys() - rule.arguments.values()
        if all(name in defaults and arguments[name] == defaults[name] for name in unmapped):
            mapped = {ours: given[its] for ours, its in rule.arguments.items() if its in given}
            return _layer(kind, x, mapped)
    return None


def _layer(kind: type[Op], x: View, given: Mapping[str, Any]) -> View:
    """Apply an operator. What is `given` and isn't one of its fields is one of its weights."""
    fields = {name: _field(value) for name, value in given.items() if name in kind.model_fields}
    weights = {name: value for name, value in given.items() if name not in fields}
    if any(isinstance(each, View) for each in weights.values()):
        raise Inexpressible(WEIGHTS_FROM_INPUT)
    if "axis" in fields and not weights:
        return on_axis(kind, x, fields.pop("axis"), **fields)
    op = kind(**fields)
    return apply(op, x) if op.elementwise else plain(Term(op, [materialise(x)], weights))


def _field(value: Any) -> Any:
    """An operation's argument as the value of a field."""
    if isinstance(value, Const | View):
        return scalar(value)
    if isinstance(value, list | tuple):
        return tuple(map(_field, value))
    if isinstance(value, float):
        return shortest(value)
    return None if value == "none" else value
