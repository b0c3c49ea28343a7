"""Writing the class, or the function, that builds a group of units."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from archspec.backends.pytorch.codegen.arguments import (
    ABSENT,
    Chain,
    Loop,
    Parameters,
    construction,
    skeleton,
)
from archspec.backends.pytorch.codegen.forms import forms, outline
from archspec.backends.pytorch.codegen.forward import Forward, submodule
from archspec.backends.pytorch.codegen.modules import RUN, Member, Run, Unit, freeze
from archspec.backends.pytorch.codegen.text import (
    Group,
    Identifiers,
    Text,
    camel_case,
    flat,
    lines,
    prefixed,
)
from archspec.ops.torch_site import Module

_CLASS_NAMES = {"se": "squeeze_excite"}


class Definitions:
    """The classes and functions of one file."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.sources: list[str] = []
        self.taken = {"i", "layer", "outputs", *reserved}
        self._names = Identifiers(reserved)
        self._built: dict[Unit, Module | Chain] = {}

    def define(self, units: Sequence[Unit]) -> None:
        """Units of one kind, whose children are already defined."""
        classed = []
        for unit in units:
            if unit.is_sequential and unit.scope.kind != "block":
                self._built[unit] = self._constructor(unit.members[0])
            else:
                classed.append(unit)
        outlines = [outline(unit, [self._skeleton(m) for m in unit.members]) for unit in classed]
        for fullest, group in forms(classed, outlines):
            natural: dict[str, list[object]] = {
                "in_channels": [u.inputs[0].shape[0] for u in group]
            }
            for key in fullest.scope.arguments:
                natural[key] = [unit.scope.arguments.get(key) for unit in group]
            name = self._name(fullest, len(group) == 1)
            parameters = Parameters(natural, self.taken)
            write = self._function if fullest.is_sequential else self._class
            self.sources.append("\n".join(write(name, fullest, group, parameters)))
            for index, unit in enumerate(group):
                values = {key: column[index] for key, column in parameters.ordered().items()}
                self._built[unit] = Module(name, **values)

    def _name(self, unit: Unit, alone: bool) -> str:
        scope = unit.scope
        wish = _CLASS_NAMES.get(scope.kind, scope.label)
        if scope.kind == "repeat":
            wish = f"repeated_{wish}"
        elif alone and scope.kind in ("group", "parallel", "residual") and scope.name[0].isalpha():
            wish = scope.name
        name = self._names.new(f"make_{wish.lower()}" if unit.is_sequential else camel_case(wish))
        self.taken.add(name)
        return name

    def _function(
        self, name: str, fullest: Unit, group: Sequence[Unit], parameters: Parameters
    ) -> list[str]:
        chains = [self._constructor(unit.members[0]) for unit in group]
        body = lines(prefixed("return ", construction(chains, parameters, "block")), 1)
        return [
            *lines(Group(f"def {name}(", parameters.signature(), ") -> nn.Sequential:"), 0),
            *body,
        ]

    def _class(
        self, name: str, fullest: Unit, group: Sequence[Unit], parameters: Parameters
    ) -> list[str]:
        head, optional = self.head(name, fullest, group, parameters)
        forward = Forward(fullest, optional, self.taken)
        values = [forward.value(ref) for ref in fullest.returns]
        several = len(fullest.outputs) > 1
        returns = "tuple[Tensor, ...]" if several else "Tensor"
        signature = Group("def forward(", ["self", *forward.parameters], f") -> {returns}:")
        result = Group("(", values) if len(values) > 3 else ", ".join(values)
        return [*head, "", *lines(signature, 1), *forward.body(fullest.members, result)]

    def head(
        self, name: str, fullest: Unit, group: Sequence[Unit], parameters: Parameters
    ) -> tuple[list[str], dict[str, str]]:
        """The class line and `__init__`, and for each optional member, the one to test."""
        by_name = [{member.name: member for member in unit.members} for unit in group]

        def presence(member: Member) -> list[bool]:
            return [member.name in members for members in by_name]

        body, optional = ["        super().__init__()"], dict[str, str]()
        for present, neighbours in groupby(
            (m for m in fullest.members if m.value is not None), presence
        ):
            members, depth = list(neighbours), 2
            if not all(present):
                chief = min(members, key=lambda member: len(member.name)).name
                flag = flat(parameters.fill(present, [f"has_{chief}"]))
                optional |= {member.name: chief for member in members}
                body += [
                    *(f"        self.{member.name} = None" for member in members),
                    f"        if {flag}:",
                ]
                depth = 3
            for member in members:
                column = [each.get(member.name) for each in by_name]
                if isinstance(member.value, Run):
                    body += self._repetitions(column, parameters, len(fullest.members) > 1)
                else:
                    calls = [ABSENT if each is None else self._constructor(each) for each in column]
                    body += lines(
                        _registered(member.name, construction(calls, parameters, member.name)),
                        depth,
                    )
        signature = Group("def __init__(", ["self", *parameters.signature()], ") -> None:")
        return [
            f"class {name}(nn.Module):",
            *lines(signature, 1),
            *body,
            *_aliases(fullest),
        ], optional

    def _repetitions(
        self, column: Sequence[Any], parameters: Parameters, counted: bool
    ) -> list[str]:
        """Numbered submodules, in one loop for each stretch of like repetitions."""
        runs = [self._stretches(member.value) for member in column]
        body, offsets = [], [0] * len(runs)
        for stretches in zip(*runs, strict=True):
            start = flat(parameters.fill(offsets, ["start"]))
            loop = Loop(parameters, [len(stretch) for stretch in stretches])
            number = loop.index() if start == "0" else f"{start} + {loop.index()}"
            statements = []
            for members in zip(*(rep for stretch in stretches for rep in stretch), strict=True):
                suffix = members[0].suffix
                key = f'f"{{{number}}}_{suffix}"' if suffix else f"str({number})"
                call = construction(
                    [self._constructor(m) for m in members], loop, suffix or "block"
                )
                statements += lines(Group("self.add_module(", [key, call]), 3)
            body += [f"        {loop.header()}:", *statements]
            offsets = [
                offset + len(stretch) for offset, stretch in zip(offsets, stretches, strict=True)
            ]
        if counted:
            body.append(f"        self.{RUN} = {flat(parameters.fill(offsets, ['depth']))}")
        return body

    def _stretches(self, run: Run) -> list[list[list[Member]]]:
        def likeness(repetition: list[Member]) -> object:
            calls = [self._constructor(member) for member in repetition]
            return [(_callees(call), skeleton(call)) for call in calls]

        return [list(stretch) for _, stretch in groupby(run.repetitions, likeness)]

    def _skeleton(self, member: Member) -> object:
        if not isinstance(member.value, Run):
            return None if member.value is None else skeleton(self._constructor(member))
        return member.value.collects, *(
            tuple((m.suffix, skeleton(self._constructor(m))) for m in stretch[0])
            for stretch in self._stretches(member.value)
        )

    def _constructor(self, member: Member) -> Any:
        value = member.value
        if isinstance(value, Run):
            stretches = self._stretches(value)
            return Chain([[self._constructor(only) for (only,) in each] for each in stretches])
        assert value is not None
        call = self._built[value] if isinstance(value, Unit) else value
        return freeze(call) if member.frozen else call


def _aliases(unit: Unit) -> Iterator[str]:
    """A layer that shares a module can be reached by its own name, without being stored twice."""
    for member in unit.members:
        if member.borrows and member.borrows.slot < 0 and member.name[0].isalpha():
            yield from ("", "    @property", f"    def {member.name}(self) -> nn.Module:")
            yield f"        return {submodule(member.borrows.member)}"


def _callees(call: object) -> object:
    return (
        (call.callee, *map(_callees, call.positional.values()))
        if isinstance(call, Module)
        else None
    )


def _registered(name: str, call: Text) -> Text:
    if name[0].isalpha():
        return prefixed(f"self.{name} = ", call)
    return Group("self.add_module(", [f'"{name}"', call])
