"""Dispatch: from a recorded call to the rule that translates it.

The first that applies is taken: a rule that takes Python's arguments, one that an operator
declares in its `imports`, and one that takes the schema's arguments.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from archspec.importers.core.materialise import materialise, materialise_last, materialise_stored
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import View, plain
from archspec.importers.rules import declared, elementwise
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.pools import PoolIndices
from archspec.importers.torch.aten import arithmetic, factories, indexing, layers, layout, windows
from archspec.importers.torch.aten.table import NEEDS_CONTEXT, PYTHON_RULES, RULES, RuleContext
from archspec.importers.torch.recording.numbers import value_of
from archspec.importers.torch.recording.trace import (
    RecordedCall,
    WholeLayer,
    WriteBack,
    leaves,
    replaced_leaves,
)
from archspec.importers.torch.schemas import bound
from archspec.ops.base import Op
from archspec.ops.types import Layout, Type

FAMILIES = arithmetic, factories, indexing, layers, layout, windows
"""Each fills the table when it is imported."""

_ALSO_MOVE = "getitem", "setitem", "index_select", "gather", "embedding", "pad", "copy"
_DRAWS = re.compile("rand|normal$|uniform|bernoulli|multinomial|poisson|exponential")


def draws(call: RecordedCall) -> bool:
    """Whether a call gives random numbers."""
    return bool(_DRAWS.match(call.name)) and not isinstance(call.function, WholeLayer)


def only_moves(call: RecordedCall) -> bool:
    """Whether a call only rearranges or selects its operands' numbers."""
    found = PYTHON_RULES.get(call.name) or RULES.get(call.name)
    return found in layout.MOVES or call.name in _ALSO_MOVE


def run(call: RecordedCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Make the call again, on tensors."""
    if isinstance(call.function, WriteBack):
        view, index = call.function
        base, values = args[0].clone(), args[1]
        settings, options = replaced_leaves(value_of, (view.args[1:], view.kwargs))
        results = list(leaves(view.function(base, *settings, **options)))
        results[index].copy_(values)
        return base
    if isinstance(call.function, WholeLayer):
        return call.function.module(*args)
    result = call.function(*args, **kwargs)
    return args[0] if result is None else result


def translated(context: RuleContext, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The view or views that a call gives, from its arguments as views and constants."""
    call, name = context.call, context.call.name
    if isinstance(call.function, WriteBack):
        return indexing.written_back(args[0], args[1], *call.function)
    if isinstance(call.function, WholeLayer):
        return _whole_layer(call.function, args, context)
    if any(isinstance(each, PoolIndices) for each in args) and "unpool" not in name:
        raise Inexpressible("it reads the indices of a max pool")
    has_view = any(isinstance(each, View) for each in leaves((args, kwargs)))
    if args and not has_view:  # Rules need at least one.
        args = replaced_leaves(_lift_constant, args[0]), *args[1:]
    is_method = getattr(call.function, "__objclass__", None) is not None
    if name == "where" and is_method:  # `x.where(condition, y)` is `where(condition, x, y)`.
        args = args[1], args[0], *args[2:]
    extra = [context] if name in NEEDS_CONTEXT else []
    if name in PYTHON_RULES:
        return PYTHON_RULES[name](*extra, *args, **kwargs)
    binding = bound(name, args, kwargs)
    if binding is None:
        raise Inexpressible("archspec has no rule for this form of it" if name in RULES else "")
    (_, x), *others = binding.arguments.items()
    if isinstance(x, View):
        result = declared.translated("aten", name, x, dict(others), binding.defaults)
        if result:
            return result
    if name not in RULES:
        raise Inexpressible
    return RULES[name](*extra, *binding.arguments.values())


def _lift_constant(argument: Any) -> Any:
    return lifted(argument) if isinstance(argument, Const) else argument


def _whole_layer(layer: WholeLayer, operands: Sequence[Any], context: RuleContext) -> View:
    """The result of a module that the recorder knows to be one operator."""
    # A module without operands, as for `parameter`, is still given a value to take its batch from.
    views = [lifted(operand) for operand in operands] if layer.op.arity != (0, 0) else []
    if layer.op.training_only and len(views) == 1 and layer.op.storage == "either":
        return elementwise.apply(layer.op, views[0])
    prefix = f"{context.call.path}." if context.call.path else ""
    weights = {name: context.stored(prefix + name) for name in layer.weights}
    terms = [_operand(x, each, layer.op) for x, each in zip(views, layer.layouts, strict=False)]
    for index, term in enumerate(terms[1:], 1):
        is_turned = term.type.layout != layer.layouts[index]
        if is_turned and _takes_as_stored(layer.op, [x.type for x in terms], index):
            terms[index] = materialise_stored(views[index])
    result = plain(Term(layer.op, terms, weights))
    return result.moved([1], [-1]) if layer.result_layout == "channels_last" else result


def _takes_as_stored(op: Op, types: Sequence[Type], index: int) -> bool:
    """Whether back ends leave the axes of an operand, such as a mask, in any order that it has."""
    for stored in get_args(Layout):
        given = [*types[:index], types[index]._replace(layout=stored), *types[index + 1 :]]
        if op.operand_layouts(given)[index] != op.call_layout(given):
            return True
    return False


def _operand(x: View, layout: Layout, op: Op) -> Term:
    """The term for an operand that the module got in this layout.

    Back ends move the axes for a layer, unless it takes its inputs as they are stored.
    """
    is_last = layout == "channels_last" and x.rank > 2
    if op.storage == "raw":
        return materialise_last(x) if is_last else materialise_stored(x)
    return materialise(x.moved([-1], [1]) if is_last else x)
