"""Writing the class that serves a group of plans, or a function if `nn.Sequential` will do.

    class Unit(nn.Module):                          def make_stage(depth: int) -> nn.Sequential:
        def __init__(self, width: int) -> None:         return nn.Sequential(*(... for _ in ...))
        def forward(self, x: Tensor) -> Tensor:

Each plan then has its constructor call, such as `Unit(width=64)`, for its parent's class to use.
"""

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
        self._constructors: dict[Plan, Module | Chain] = {}

    @property
    def taken(self) -> set[str]:
        """The names that no argument or variable may hide."""
        return {*_LOCALS, *self._helpers.identifiers.taken}

    def define(self, plans: Sequence[Plan]) -> None:
        """Write the classes for plans of one kind, whose children are already defined."""
        needing_a_definition = []
        for plan in plans:
            if plan.is_sequential and plan.scope.kind != "block":
                self._constructors[plan] = self._chain(plan)
            else:
                needing_a_definition.append(plan)
        for group in plan_groups(needing_a_definition, self._skeleton):
            name = self._name(group)
            arguments = Arguments(_declared(group), self.taken)
            write = self._function if group.template.is_sequential else self._class
            self.sources.append("\n".join(write(name, group, arguments)))
            columns = arguments.ordered()
            for index, plan in enumerate(group.plans):
                self._constructors[plan] = Module(
                    name, **{key: x[index] for key, x in columns.items()}
                )

    def _name(self, group: PlanGroup) -> str:
        """`BasicBlock` for a class, or `make_stage` for a function."""
        stem = _stem(group)
        name = f"make_{stem.lower()}" if group.template.is_sequential else camel_case(stem)
        return self._helpers.identifiers.new(name)

    def _function(self, name: str, group: PlanGroup, arguments: Arguments) -> list[str]:
        chains = [self._chain(plan) for plan in group.plans]
        body = lines(prefixed("return ", construction(chains, arguments, "block")), 1)
        return [
            *lines(Bracketed(f"def {name}(", arguments.signature(), ") -> nn.Sequential:"), 0),
            *body,
        ]

    def _class(self, name: str, group: PlanGroup, arguments: Arguments) -> list[str]:
        plan = group.template
        head, optional = self.head(name, group, arguments)
        decorators = [f"    @{self._helpers.name_of(RECOMPUTED)}"] if plan.scope.recompute else []
        forward = Forward(plan, optional, self.taken)
        signature = forward.signature("tuple[Tensor, ...]" if plan.outputs[1:] else "Tensor")
        result: Text = ", ".join(forward.results)
        if len(f"        return {result}") > WIDTH:
            result = Bracketed("(", forward.results)
        return [*head, "", *decorators, *signature, *forward.body(plan.invoked, result)]

    def head(
        self, name: str, group: PlanGroup, arguments: Arguments
    ) -> tuple[list[str], dict[str, str]]:
        """A class's lines before `forward`, and for each optional submodule, the one to test."""
        body, optional = self._init_body(group, arguments)
        parameters = ["self", *arguments.signature()]  # Writing the body has found them.
        signature = lines(Bracketed("def __init__(", parameters, ") -> None:"), 1)
        return [f"class {name}(nn.Module):", *signature, *body, *_aliases(group.template)], optional

    def _init_body(
        self, group: PlanGroup, arguments: Arguments
    ) -> tuple[list[str], dict[str, str]]:
        """Builds each submodule. Neighbours that the same instances lack share an `if`."""
        instances = [{call.name: call for call in plan.calls} for plan in group.plans]

        def presence(call: Call) -> list[bool]:
            return [call.name in calls for calls in instances]

        def registration(call: Call) -> Text:
            column = [
                self._constructor(calls[call.name]) if call.name in calls else ABSENT
                for calls in instances
            ]
            return _registered(call.name, construction(column, arguments, call.name))

        def required(call: Call) -> list[str]:
            if not isinstance(call.module, Repeat):
                return lines(registration(call), 2)
            repeats = [calls[call.name].module for calls in instances]
            return self._repetitions(repeats, arguments, counted=len(group.template.calls) > 1)

        body = ["        super().__init__()"]
        optional: dict[str, str] = {}
        owned = (call for call in group.template.calls if call.module is not None)
        for present, neighbours in groupby(owned, presence):
            calls = list(neighbours)
            if all(present):
                body += [line for call in calls for line in required(call)]
                continue
            guard = min((call.name for call in calls), key=len)
            optional |= {call.name: guard for call in calls}
            statements = [registration(call) for call in calls]
            body += [f"        self.{call.name} = None" for call in calls]
            body.append(f"        if {arguments.flag(present, guard, statements)}:")
            body += [line for statement in statements for line in lines(statement, 3)]
        return body, optional

    def _repetitions(self, repeats: Column, arguments: Arguments, counted: bool) -> list[str]:
        """The statements that add numbered submodules: a loop for each run of like repetitions.

        With `counted`, the module also keeps their number, for the loop in `forward`.
        """
        body, offsets = [], [0] * len(repeats)
        for runs in zip(*map(self._runs, repeats), strict=True):
            start = flat(arguments.fill(offsets, ["offset"]))
            loop = Loop(arguments, [len(run) for run in runs])
            number = loop.index() if start == "0" else f"{start} + {loop.index()}"
            statements = []
            for calls in zip(*(each for run in runs for each in run), strict=True):
                suffix = calls[0].suffix
                key = numbered_key(number, suffix)
                module = construction([*map(self._constructor, calls)], loop, suffix or "block")
                statements += lines(Bracketed("self.add_module(", [key, module]), 3)
            body += [f"        {loop.header()}:", *statements]
            offsets = [a + len(run) for a, run in zip(offsets, runs, strict=True)]
        if counted:
            body.append(f"        self.{REPEATS} = {flat(arguments.fill(offsets, ['depth']))}")
        return body

    def _runs(self, repeat: Repeat) -> list[list[list[Call]]]:
        """The repetitions, in runs of neighbours that differ only in constants."""

        def structure(repetition: list[Call]) -> object:
            return [(_callees(x), skeleton(x)) for x in map(self._constructor, repetition)]

        return [list(run) for _, run in groupby(repeat.repetitions, structure)]

    def _skeleton(self, call: Call) -> object:
        """How a call's submodule is built, without the constants."""
        if not isinstance(call.module, Repeat):
            return None if call.module is None else skeleton(self._constructor(call))
        return (
            call.module.result,
            call.module.is_chain,
            *(
                tuple((each.suffix, skeleton(self._constructor(each))) for each in run[0])
                for run in self._runs(call.module)
            ),
        )

    def _chain(self, plan: Plan) -> Chain:
        """The container that stands for a plan which `is_sequential`."""
        repeat = plan.calls[0].module
        assert isinstance(repeat, Repeat)
        runs = [[self._constructor(only) for (only,) in x] for x in self._runs(repeat)]
        if plan.is_list and not plan.children and len(repeat.repetitions) <= _FEW:
            runs = [[module] for run in runs for module in run]
        if plan.scope.recompute:
            return Chain(runs, self._helpers.name_of(RECOMPUTED_SEQUENTIAL))
        return Chain(runs, LIST if plan.is_list else "nn.Sequential")

    def _constructor(self, call: Call) -> Any:
        """The `Module` or `Chain` that builds a call's submodule."""
        module = self._constructors[call.module] if isinstance(call.module, Plan) else call.module
        return Module(self._helpers.name_of(FROZEN), {"module": module}) if call.frozen else module


def _stem(group: PlanGroup) -> str:
    """A group's name in snake case: its block's, its instances' own, or its few layers'."""
    scope = group.template.scope
    label = _CLASS_NAMES.get(scope.kind, scope.label)
    if scope.kind == "repeat":
        return f"repeated_{label}"
    is_container = scope.kind in ("group", "parallel", "residual")
    is_named = scope.name[0].isalpha() and scope.name.rstrip("0123456789") != scope.kind
    if is_container and is_named and all(plan.scope.name == scope.name for plan in group.plans):
        return scope.name
    layers = [call.name.rstrip("0123456789") or "layer" for call in group.template.calls]
    if scope.kind == "group" and not group.template.children and len(layers) <= _FEW:
        return "_".join(layers)
    return label


def _declared(group: PlanGroup) -> dict[str, Column]:
    """The channels that enter, and the block's own params, in each instance."""
    plans = group.plans
    entering = [plan.inputs[0].shape[:1] if plan.inputs else () for plan in plans]
    declared: dict[str, Column] = {"in_channels": [next(iter(x), None) for x in entering]}
    for key in group.template.scope.arguments:
        declared[key] = [plan.scope.arguments.get(key) for plan in plans]
    return declared


def _aliases(plan: Plan) -> Iterator[str]:
    """A layer that shares a module can be reached by its own name, without being stored twice."""
    for call in plan.calls:
        if call.shared and call.shared.is_module and call.name.isidentifier():
            yield from ("", "    @property", f"    def {call.name}(self) -> nn.Module:")
            yield f"        return {submodule(call.shared.call, plan)}"


def _callees(value: object) -> object:
    """The classes that a constructor call names, its nested ones too."""
    if not isinstance(value, Module):
        return None
    return (value.callee, *map(_callees, value.positional.values()))


def _registered(name: str, constructor: Text) -> Text:
    """The statement that makes a constructor's result the submodule `name`."""
    if name[0].isalpha():
        return prefixed(f"self.{name} = ", constructor)
    return Bracketed("self.add_module(", [f'"{name}"', constructor])
