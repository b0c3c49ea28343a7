"""The body of a `forward`."""

from collections.abc import Collection, Mapping, Sequence

from archspec.backends.pytorch.codegen.modules import RUN, Member, Ref, Run, Unit
from archspec.backends.pytorch.codegen.text import Group, Identifiers, Text, lines, prefixed
from archspec.backends.pytorch.codegen.variables import name_values
from archspec.ir.graph import Node


def submodule(path: str) -> str:
    named = all(part[0].isalpha() for part in path.split("."))
    return f"self.{path}" if named else f'self.get_submodule("{path}")'


class Forward:
    """`optional` maps each member that some instances lack to the one whose presence tells."""

    def __init__(self, unit: Unit, optional: Mapping[str, str], taken: Collection[str]) -> None:
        self._unit = unit
        self._optional = optional
        self._names = Identifiers(taken)
        self._variables: dict[Ref, str] = {}
        self.parameters = [f"{self._argument(i, x)}: Tensor" for i, x in enumerate(unit.inputs)]
        for slot, lender in enumerate(unit.loans, len(unit.inputs)):
            name = self._variables[Ref("", slot)] = self._names.new(f"shared_{lender.name}")
            self.parameters.append(f"{name}: nn.Module")
        self._variables = name_values(unit, self._variables, self._names)

    def _argument(self, slot: int, node: Node) -> str:
        scope = self._unit.scope
        name = scope.ports.get(node.path, node.name if slot or not scope.parent else "x")
        name = self._variables[Ref("", slot)] = self._names.new("x" if name == "input" else name)
        return name

    def value(self, ref: Ref) -> str:
        return submodule(ref.member) if ref.slot < 0 else self._variables[ref]

    def body(self, members: Sequence[Member], result: Text) -> list[str]:
        """The calls of `members`, then the return of `result`."""
        body = self.calls(members)
        last = members[-1] if members else None
        plain = last and last.name not in self._optional and not isinstance(last.value, Run)
        if last and plain and last.results == 1 and result == self.value(Ref(last.name)):
            body = self.calls(members[:-1])
            result = self._call(last)
        if last and isinstance(last.value, Run) and last.value.collects:
            result = "tuple(outputs)"
        return [*body, *lines(prefixed("return ", result), 2)]

    def calls(self, members: Sequence[Member]) -> list[str]:
        body: list[str] = []
        guard = None
        for member in members:
            targets = [self.value(Ref(member.name, slot)) for slot in range(member.results)]
            flag, source = self._optional.get(member.name), self.value(member.args[0])
            if (flag or isinstance(member.value, Run)) and targets[0] != source:
                body.append(f"        {targets[0]} = {source}")
                guard = None
            if isinstance(member.value, Run):
                body += self._loop(member, member.value, targets[0])
            else:
                if flag and flag != guard:
                    body.append(f"        if self.{flag} is not None:")
                call = prefixed(f"{', '.join(targets)} = ", self._call(member))
                body += lines(call, 3 if flag else 2)
            guard = flag
        return body

    def _call(self, member: Member) -> Group:
        callee = self.value(member.borrows) if member.borrows else submodule(member.name)
        first, *others = map(self.value, member.args)
        return Group(f"{callee}(", [first + (".flatten(1)" if member.flattens else ""), *others])

    def _loop(self, member: Member, run: Run, target: str) -> list[str]:
        arguments = ", ".join([target, *map(self.value, member.args[1:])])
        if len(self._unit.members) > 1:
            loop = [
                f"for i in range(self.{RUN}):",
                f"    {target} = getattr(self, str(i))({arguments})",
            ]
        else:
            loop = ["for layer in self.children():", f"    {target} = layer({arguments})"]
        if run.collects:
            loop = ["outputs = []", *loop, f"    outputs.append({target})"]
        return [f"        {line}" for line in loop]
