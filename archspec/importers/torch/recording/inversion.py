"""Finding the layer whose PyTorch lowering a module is.

    MedianPool(kernel=(2, 2), stride=(2, 2), ...)    medianpool: 2

An operator says how to construct its module, so that can be run backwards: its fields are varied
over the values that the module holds, until the construction holds the same. That needs no rule,
so it serves every operator in source that archspec wrote, and the operators of plug-ins anywhere.
The result is a suggestion, which `whole_layers` then tries out.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from heapq import heappop, heappush
from inspect import getsource
from itertools import islice, product
from math import inf
from string import digits
from typing import Any, Literal, get_args, get_origin

from torch import Tensor, nn

from archspec.importers.core.lowering import module_of
from archspec.ir.builder import infer
from archspec.ops.base import Op
from archspec.ops.fields import field_specs
from archspec.ops.registry import BUILT_IN, operators
from archspec.ops.shapes import compact
from archspec.ops.types import Layout, Type
from archspec.ops.wrapped import Wrapped

Facts = frozenset[tuple[str, Any]]

_LIKELIEST = 3
_LEAST_LIKENESS = 0.65
_MOST_STARTS = 200
_MOST_PARTS = 4
_PATIENCE = 5
_FAR = 1000
_LAYOUTS: tuple[Layout, ...] = "channels_first", "channels_last"


def is_generated(module: nn.Module) -> bool:
    """Whether its class stands in a file that looks like one of ours."""
    names = vars(sys.modules.get(type(module).__module__, module))
    return isinstance(names.get("INPUTS"), dict) and "Model" in names


def description(module: nn.Module) -> Facts:
    """All that tells it from another module but the values of its weights."""
    facts = set[tuple[str, Any]]()
    for path, part in module.named_modules():
        facts.add((f"{path}:class", type(part).__name__.rstrip(digits + "_")))
        code = getattr(type(part).forward, "__code__", None)
        for name in code.co_names if code else ():
            facts.add((f"{path}:uses {name.rstrip(digits)}", None))
        for constant in code.co_consts if code else ():
            facts.update(_facts(f"{path}:constant", constant))
        for name, value in vars(part).items():
            if not name.startswith("_") and name not in ("training", "inplace"):
                facts.update(_facts(f"{path}.{name}", value))
    facts.update((f"{key}:shape", tuple(each.shape)) for key, each in module.state_dict().items())
    return frozenset(facts)


def _facts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _facts(f"{name}.{key}", item)
    elif _is_plain(value) and not (isinstance(value, str) and " " in value and "->" not in value):
        yield name, _hashable(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, tuple | list) else value


def plug_ins() -> list[type[Op]]:
    """Without the layers that are registered modules, each of which would be found as itself."""
    added = (kind for keyword, kind in operators().items() if keyword not in BUILT_IN)
    return [kind for kind in added if not issubclass(kind, Wrapped)]


def built_ins_for(module: nn.Module) -> list[type[Op]]:
    """The operators that are worth trying on a module. PyTorch's own are left to the rules."""
    is_helper = is_generated(module) and len([*module.children()]) <= _MOST_PARTS
    return _likeliest(type(module).__name__) if is_helper else []


def candidates(
    module: nn.Module, inputs: Sequence[Tensor], kinds: Sequence[type[Op]]
) -> Iterator[tuple[Op, Sequence[Type]]]:
    """Layers that would be constructed just as this module was, with their inputs' types."""
    wanted = description(module) if kinds else frozenset()
    for kind, layout in product(kinds, _LAYOUTS[: 1 + (inputs[0].ndim > 2)]):
        if inputs[0].ndim > 2 and kind.storage in _LAYOUTS and kind.storage != layout:
            continue
        types = [
            Type.of_stored(tuple(x.shape[1:]), layout, "float" if x.is_floating_point() else "int")
            for x in inputs
        ]
        if op := _Search(kind, types, wanted).result():
            yield op, types


@cache
def _likeliest(class_name: str) -> list[type[Op]]:
    def likeness(kind: type[Op]) -> float:
        name, own = kind.__name__.lower(), class_name.lower()
        is_mentioned = re.search(f'(class |"){stem}', _source_of(kind.__module__)) is not None
        return SequenceMatcher(None, name, own).ratio() + (name in own) + is_mentioned / 2

    stem = re.escape(re.sub(r"(\dd)?\d*$", "", class_name))
    likely = [kind for kind in BUILT_IN.values() if likeness(kind) > _LEAST_LIKENESS]
    return sorted(likely, key=likeness, reverse=True)[:_LIKELIEST]


@cache
def _source_of(module: str) -> str:
    return getsource(sys.modules[module])


class _Search:
    """Best first: it changes one field of the nearest construction so far, until it stalls."""

    def __init__(self, kind: type[Op], types: Sequence[Type], wanted: Facts) -> None:
        self._kind, self._types, self._wanted = kind, types, wanted
        self._sizes = _sizes(wanted)
        self._naming = [each.name for each in field_specs(kind).values() if each.holds == "name"]
        held = [
            value for _, value in sorted(wanted, key=repr) if _is_plain(value) and value is not None
        ]
        items = [item for value in held if isinstance(value, tuple) for item in value]
        short = [compact(value) for value in held if isinstance(value, tuple) and value]
        numbers = [
            each for each in held if isinstance(each, tuple) and all(type(n) is int for n in each)
        ]
        # PyTorch counts axes from the batch, and lists padding from the last axis.
        axes = [tuple(n - 1 for n in each if n) for each in numbers]
        pairs = [tuple(zip(each[::2], each[1::2], strict=False))[::-1] for each in numbers]
        self._pool = [*dict.fromkeys([*short, *held, *items, *axes, *pairs, 1])]

    def result(self) -> Op | None:
        required = [name for name, each in self._kind.model_fields.items() if each.is_required()]
        rows = islice(product(*map(self._choices, required)), _MOST_STARTS)
        trials = [dict(zip(required, row, strict=True)) for row in rows]
        held = dict(self._wanted)
        namesakes = {name: held.get(f".{name}") for name in self._kind.model_fields}
        trials.append({name: value for name, value in namesakes.items() if value is not None})
        if "round" in self._kind.model_fields:  # A module's windows fit at any size.
            trials = [each | {"round": "floor"} for each in trials]
        seen, waiting = set[str](), list[tuple[float, int, int, dict[str, Any]]]()
        best, patience = inf, _PATIENCE
        while patience:
            for fields in trials:
                if (key := repr(sorted(fields.items()))) not in seen:
                    seen.add(key)
                    heappush(waiting, (self._distance(fields), len(fields), len(seen), fields))
            if not waiting:
                return None
            distance, *_, fields = heappop(waiting)
            if not distance:
                return self._kind(**fields).bound(self._types)
            best, patience = min(best, distance), _PATIENCE if distance < best else patience - 1
            trials = [
                fields | {name: value}
                for name in self._kind.model_fields
                for value in self._choices(name)
                if name not in fields or fields[name] != value
            ]
        return None

    def _choices(self, name: str) -> list[Any]:
        if name in self._naming:
            return [name]
        return [*_literals(self._kind.model_fields[name].annotation), *self._pool]

    def _distance(self, fields: dict[str, Any]) -> float:
        """How many facts differ. It is only constructed once its weights have the right shapes."""
        try:
            op, _, weights, *_ = infer(self._kind(**fields), self._types)
            low, high = op.arity
            operands = len(self._types) - len(op.named_inputs)
            layouts = tuple(each.layout for each in self._types)
            if (
                not low <= operands <= (high or operands)
                or op.operand_layouts(self._types) != layouts
            ):
                return inf
            sizes = _sizes((f"{each.name}:shape", each.shape) for each in weights)
            if misfits := len(sizes ^ self._sizes):
                return _FAR + misfits
            return len(description(module_of(op, self._types)) ^ self._wanted)
        except Exception:
            return inf


def _sizes(facts: Iterable[tuple[str, Any]]) -> set[tuple[str, int, int]]:
    """The size of each axis of each weight."""
    shapes = [(name, shape) for name, shape in facts if name.endswith(":shape")]
    return {(name, axis, size) for name, shape in shapes for axis, size in enumerate(shape)}


def _literals(annotation: Any) -> Iterator[Any]:
    if annotation is bool:
        yield from (True, False)
    elif get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for inner in get_args(annotation):
            yield from _literals(inner)
