"""The import rules that operators declare on their classes, plug-ins' too."""

from collections.abc import Mapping
from typing import Any

from archspec.importers.core.materialise import materialise
from archspec.importers.core.terms import Const, Inexpressible, Term, shortest
from archspec.importers.core.views import View, plain
from archspec.importers.rules.axes import on_axis
from archspec.importers.rules.constants import scalar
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
    """The layer that an operation is, if one says so. `arguments` are those after `x`."""
    for kind, rule in import_rules(framework).get(operation, ()):
        given = {**defaults, **arguments}
        others = arguments.keys() - rule.arguments.values()
        if all(name in defaults and arguments[name] == defaults[name] for name in others):
            mapped = {ours: given[its] for ours, its in rule.arguments.items() if its in given}
            return _layer(kind, x, mapped)
    return None


def _layer(kind: type[Op], x: View, given: Mapping[str, Any]) -> View:
    fields = {name: _field(value) for name, value in given.items() if name in kind.model_fields}
    weights = {name: value for name, value in given.items() if name not in fields}
    if any(isinstance(each, View) for each in weights.values()):
        raise Inexpressible("its weights depend on the input")
    if "axis" in fields and not weights:
        return on_axis(kind, x, fields.pop("axis"), **fields)
    op = kind(**fields)
    return apply(op, x) if op.elementwise else plain(Term(op, [materialise(x)], weights))


def _field(value: Any) -> Any:
    if isinstance(value, Const | View):
        return scalar(value)
    if isinstance(value, list | tuple):
        return tuple(map(_field, value))
    return shortest(value) if isinstance(value, float) else None if value == "none" else value
