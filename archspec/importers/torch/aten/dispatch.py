"""From a recorded call to the rule that translates it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from archspec.importers.core.materialise import materialise, materialise_last, materialise_stored
from archspec.importers.core.terms import Const, Inexpressible, Term
from archspec.importers.core.views import View, plain
from archspec.importers.rules import declared, elementwise
from archspec.importers.rules.constants import lifted
from archspec.importers.rules.windows import Maxima
from archspec.importers.torch.aten import arithmetic, factories, indexing, layers, layout, windows
from archspec.importers.torch.aten.table import NEEDS_SITE, PYTHON_RULES, RULES, RuleContext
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
from archspec.ops.types import Layout

FAMILIES = arithmetic, factories, indexing, layers, layout, windows
"""Each fills the table when it is imported."""

_ALSO_MOVE = "getitem", "setitem", "index_select", "gather", "embedding", "pad", "copy"
_DRAWS = re.compile("rand|normal$|uniform|bernoulli|multinomial|poisson|exponential")


def draws(call: RecordedCall) -> bool:
    return bool(_DRAWS.match(call.name)) and not isinstance(call.function, WholeLayer)


def only_moves(call: RecordedCall) -> bool:
    """Whether its result holds its operands' own numbers."""
    found = PYTHON_RULES.get(call.name) or RULES.get(call.name)
    return found in layout.MOVES or call.name in _ALSO_MOVE


def run(call: RecordedCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Make the call again, on tensors."""
    if isinstance(call.function, WriteBack):
        view, index = call.function
        base, values = args[0].clone(), args[1]
        settings, options = replaced_leaves(value_of, (view.args[1:], view.kwargs))
        [*leaves(view.function(base, *settings, **options))][index].copy_(values)
        return base
    if isinstance(call.function, WholeLayer):
        return call.function.module(*args)
    result = call.function(*args, **kwargs)
    return args[0] if result is None else result


def translated(site: RuleContext, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    call, name = site.call, site.call.name
    if isinstance(call.function, WriteBack):
        return indexing.written_back(args[0], args[1], *call.function)
    if isinstance(call.function, WholeLayer):
        return _whole_layer(call.function, args, site)
    if any(isinstance(each, Maxima) for each in args) and "unpool" not in name:
        raise Inexpressible("it reads the indices of a max pool")
    if not any(isinstance(each, View) for each in leaves((args, kwargs))) and args:
        first = replaced_leaves(
            lambda each: lifted(each) if isinstance(each, Const) else each, args[0]
        )
        args = first, *args[1:]
    if name == "where" and getattr(call.function, "__objclass__", None):  # The method's own order.
        args = args[1], args[0], *args[2:]
    extra = [site] * (name in NEEDS_SITE)
    if name in PYTHON_RULES:
        return PYTHON_RULES[name](*extra, *args, **kwargs)
    if not (binding := bound(name, args, kwargs)):
        raise Inexpressible("archspec has no rule for this form of it" * (name in RULES))
    (_, x), *others = binding.arguments.items()
    if isinstance(x, View) and (
        layer := declared.translated("aten", name, x, dict(others), binding.defaults)
    ):
        return layer
    if name not in RULES:
        raise Inexpressible
    return RULES[name](*extra, *binding.arguments.values())


def _whole_layer(layer: WholeLayer, operands: Sequence[Any], site: RuleContext) -> View:
    views = [*map(lifted, operands)]
    if layer.op.training_only and len(views) == 1 and layer.op.storage == "either":
        return elementwise.apply(layer.op, views[0])
    prefix = f"{site.call.path}." if site.call.path else ""
    weights = {name: site.stored(prefix + name) for name in layer.weights}
    terms = [_operand(x, each, layer.op) for x, each in zip(views, layer.layouts, strict=True)]
    for index, own in enumerate(layer.op.operand_layouts([term.type for term in terms])):
        if own != layer.layouts[index]:  # It takes this one, such as a mask, as it is stored.
            terms[index] = materialise_stored(views[index])
    result = plain(Term(layer.op, terms, weights))
    return result.moved([1], [-1]) if layer.result_layout == "channels_last" else result


def _operand(x: View, layout: Layout, op: Op) -> Term:
    """Back ends move the axes for a layer, unless it takes its inputs as they are stored."""
    is_last = layout == "channels_last" and x.rank > 2
    if op.storage == "raw":
        return materialise_last(x) if is_last else materialise_stored(x)
    return materialise(x.moved([-1], [1]) if is_last else x)
