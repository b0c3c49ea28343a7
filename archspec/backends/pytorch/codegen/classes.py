"""Writing the class, or the function, that builds a group of plans."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from archspec.backends.pytorch.codegen.arguments import Arguments
from archspec.backends.pytorch.codegen.constructors import LIST, Chain, Loop, construction, skeleton
from archspec.backends.pytorch.codegen.forward import Forward, numbered_key, submodule
from archspec.backends.pytorch.codegen.grouping import PlanGroup, plan_groups
from archspec.backends.pytorch.codegen.helpers import (
    FROZEN,
    RECOMPUTED,
    RECOMPUTED_SEQUENTIAL,
    Helpers,
)
from archspec.backends.pytorch.codegen.plans import REPEATS, Call, Plan, Repeat
from archspec.backends.pytorch.codegen.text import (
    WIDTH,
    Bracketed,
    Text,
    camel_case,
    flat,
    lines,
    prefixed,
)
from archspec.ir.structure.columns import ABSENT, Column
from archspec.ops.torch_site import Module

_CLASS_NAMES = {"se": "squeeze_excite"}
_FEW = 4
"""So few plain layers are best just listed."""
_LOCALS = ("i", "layer", "outputs")


class Definitions:
    """The classes and functions that one file has for its scopes."""

    def __init__(self, helpers: Helpers) -> None:
        self.sources: list[str] = []
        self._helpers = helpers
        self._built: dict[Plan, Module | Chain] = {}

    @property
    def taken(self) -> set[str]:
        """The names that no argument or variable may hide."""
        return {*_LOCALS, *self._helpers.identifiers.taken}

    def define(self, plans: Sequence[Plan]) -> None:
        """Write the classes for plans of one kind, whose children are already defined."""
        classed = []
        for plan in plans:
            if plan.is_sequential and plan.scope.kind != "block":
                self._built[plan] = self._chain(plan)
            else:
                classed.append(plan)
        for group in plan_groups(classed, self._skeleton):
            name = self._name(group)
            arguments = Arguments(_declared(group), self.taken)
            write = self._function if group.fullest.is_sequential else self._class
            self.sources.append("\n".join(write(name, group, arguments)))
            columns = arguments.ordered()
            for index, plan in enumerate(group.plans):
                self._built[plan] = Module(name, **{key: x[index] for key, x in columns.items()})

    def _name(self, group: PlanGroup) -> str:
        scope = group.fullest.scope
        wish = _CLASS_NAMES.get(scope.kind, scope.label)
        is_container = scope.kind in ("group", "parallel", "residual")
        names = [call.name.rstrip("0123456789") or "layer" for call in group.fullest.calls]
        is_named = scope.name[0].isalpha() and scope.name.rstrip("0123456789") != scope.kind
        if scope.kind == "repeat":
            wish = f"repeated_{wish}"
        elif is_container and is_named and {x.scope.name for x in group.plans} == {scope.name}:
            wish = scope.name
        elif scope.kind == "group" and not group.fullest.children and len(names) <= _FEW:
            wish = "_".join(names)
        wish = f"make_{wish.lower()}" if group.fullest.is_sequential else camel_case(wish)
        return self._helpers.identifiers.new(wish)

    def _function(self, name: str, group: PlanGroup, arguments: Arguments) -> list[str]:
        chains = [self._chain(plan) for plan in group.plans]
        body = lines(prefixed("return ", construction(chains, arguments, "block")), 1)
        return [
            *lines(Bracketed(f"def {name}(", arguments.signature(), ") -> nn.Sequential:"), 0),
            *body,
        ]

    def _class(self, name: str, group: PlanGroup, arguments: Arguments) -> list[str]:
        plan = group.fullest
        head, optional = self.head(name, group, arguments)
        decorators = [f"    @{self._helpers.name_of(RECOMPUTED)}"] if plan.scope.recompute else []
        forward = Forward(plan, optional, self.taken)
        signature = forward.signature("tuple[Tensor, ...]" if plan.outputs[1:] else "Tensor")
        bare = ", ".join(forward.results)
        result = bare if len(f"        return {bare}") <= WIDTH else Bracketed("(", forward.results)
        return [*head, "", *decorators, *signature, *forward.body(plan.invoked, result)]

    def head(
        self, name: str, group: PlanGroup, arguments: Arguments
    ) -> tuple[list[str], dict[str, str]]:
        """The class line and `__init__`, and for each optional submodule, the one to test."""
        by_name = [{call.name: call for call in plan.calls} for plan in group.plans]

        def presence(call: Call) -> list[bool]:
            return [call.name in calls for calls in by_name]

        def registration(call: Call) -> Text:
            column = [
                self._constructor(x[call.name]) if call.name in x else ABSENT for x in by_name
            ]
            return _registered(call.name, construction(column, arguments, call.name))

        body, optional = ["        super().__init__()"], dict[str, str]()
        owned = (call for call in group.fullest.calls if call.module is not None)
        for present, neighbours in groupby(owned, presence):
            calls = list(neighbours)
            if all(present):
                for call in calls:
                    if isinstance(call.module, Repeat):
                        repeats = [each[call.name].module for each in by_name]
                        body += self._repetitions(repeats, arguments, len(group.fullest.calls) > 1)
                    else:
                        body += lines(registration(call), 2)
                continue
            chief = min((call.name for call in calls), key=len)
            optional |= {call.name: chief for call in calls}
            statements = [registration(call) for call in calls]
            body += [f"        self.{call.name} = None" for call in calls]
            body.append(f"        if {arguments.flag(present, chief, statements)}:")
            body += [line for statement in statements for line in lines(statement, 3)]
        signature = lines(
            Bracketed("def __init__(", ["self", *arguments.signature()], ") -> None:"), 1
        )
        return [f"class {name}(nn.Module):", *signature, *body, *_aliases(group.fullest)], optional

    def _repetitions(self, repeats: Column, arguments: Arguments, counted: bool) -> list[str]:
        """Numbered submodules, in one loop for each stretch of like repetitions."""
        body, offsets = [], [0] * len(repeats)
        for stretches in zip(*map(self._stretches, repeats), strict=True):
            start = flat(arguments.fill(offsets, ["offset"]))
            loop = Loop(arguments, [len(stretch) for stretch in stretches])
            number = loop.index() if start == "0" else f"{start} + {loop.index()}"
            statements = []
            for calls in zip(*(each for stretch in stretches for each in stretch), strict=True):
                suffix = calls[0].suffix
                key = numbered_key(number, suffix)
                module = construction([*map(self._constructor, calls)], loop, suffix or "block")
                statements += lines(Bracketed("self.add_module(", [key, module]), 3)
            body += [f"        {loop.header()}:", *statements]
            offsets = [a + len(stretch) for a, stretch in zip(offsets, stretches, strict=True)]
        if counted:
            body.append(f"        self.{REPEATS} = {flat(arguments.fill(offsets, ['depth']))}")
        return body

    def _stretches(self, repeat: Repeat) -> list[list[list[Call]]]:
        def likeness(repetition: list[Call]) -> object:
            return [(_callees(x), skeleton(x)) for x in map(self._constructor, repetition)]

        return [list(stretch) for _, stretch in groupby(repeat.repetitions, likeness)]

    def _skeleton(self, call: Call) -> object:
        if not isinstance(call.module, Repeat):
            return None if call.module is None else skeleton(self._constructor(call))
        return (
            call.module.result,
            call.module.is_chain,
            *(
                tuple((each.suffix, skeleton(self._constructor(each))) for each in stretch[0])
                for stretch in self._stretches(call.module)
            ),
        )

    def _chain(self, plan: Plan) -> Chain:
        repeat = plan.calls[0].module
        assert isinstance(repeat, Repeat)
        stretches = [[self._constructor(only) for (only,) in x] for x in self._stretches(repeat)]
        if plan.is_list and not plan.children and len(repeat.repetitions) <= _FEW:
            stretches = [[module] for stretch in stretches for module in stretch]
        if plan.scope.recompute:
            return Chain(stretches, self._helpers.name_of(RECOMPUTED_SEQUENTIAL))
        return Chain(stretches, LIST if plan.is_list else "nn.Sequential")

    def _constructor(self, call: Call) -> Any:
        module = self._built[call.module] if isinstance(call.module, Plan) else call.module
        return Module(self._helpers.name_of(FROZEN), {"module": module}) if call.frozen else module


def _declared(group: PlanGroup) -> dict[str, Column]:
    """The channels that enter, and the block's own params, in each instance."""
    plans = group.plans
    entering = [plan.inputs[0].shape[:1] if plan.inputs else () for plan in plans]
    declared: dict[str, Column] = {"in_channels": [next(iter(x), None) for x in entering]}
    for key in group.fullest.scope.arguments:
        declared[key] = [plan.scope.arguments.get(key) for plan in plans]
    return declared


def _aliases(plan: Plan) -> Iterator[str]:
    """A layer that shares a module can be reached by its own name, without being stored twice."""
    for call in plan.calls:
        if call.shared and call.shared.slot < 0 and call.name.isidentifier():
            yield from ("", "    @property", f"    def {call.name}(self) -> nn.Module:")
            yield f"        return {submodule(call.shared.call, plan)}"


def _callees(value: object) -> object:
    if not isinstance(value, Module):
        return None
    return (value.callee, *map(_callees, value.positional.values()))


def _registered(name: str, constructor: Text) -> Text:
    if name[0].isalpha():
        return prefixed(f"self.{name} = ", constructor)
    return Bracketed("self.add_module(", [f'"{name}"', constructor])
