"""Naming the values of a `forward`.

A value that is only passed along lives in a scratch variable, `x`, `out` or `branch`, which is
used again once that value is dead. One that is kept for later is named for its layer.
"""

import re
from collections import Counter

from archspec.backends.pytorch.codegen.modules import Member, Ref, Run, Unit
from archspec.backends.pytorch.codegen.text import Identifiers


def name_values(unit: Unit, arguments: dict[Ref, str], names: Identifiers) -> dict[Ref, str]:
    members = sorted(unit.members, key=lambda member: member.training_only)
    readers = {ref: member for member in members for ref in member.args}
    reads = Counter([*unit.returns, *(ref for member in members for ref in member.args)])
    unread, variables = reads.copy(), dict(arguments)
    scratch = [name for name in arguments.values() if name == "x"]
    busy = set(scratch)
    for member, following in zip(members, [*members[1:], None], strict=False):
        unread.subtract(member.args)
        first, result = member.args[0], Ref(member.name)
        dying = {variables[ref] for ref in member.args if ref.slot >= 0 and not unread[ref]}
        # A loop reads its further arguments again after it has assigned its result.
        reread = isinstance(member.value, Run) and first in member.args[1:]
        if variables[first] in dying and variables[first] in scratch and not reread:
            name = variables[first]
        else:
            name = next((each for each in scratch if each not in busy), "")
        reader = readers.get(result)
        if reader is None:
            passed_along = unit.returns == (result,)
        else:
            leads = reader.args[0] == result
            near = reader is following and bool(name or len(scratch) < 2)
            passed_along = reads[result] == 1 and len(reader.args) <= 2 and (leads or near)
        busy -= dying
        if passed_along and member.results == 1:
            if not name:
                scratch.append(name := names.new("out", "branch"))
            variables[result] = name
            busy.add(name)
        else:
            for slot in range(member.results):
                wish = _value_name(member, slot)
                variables[Ref(member.name, slot)] = names.new(wish, f"{wish}_out")
    return variables


def _value_name(member: Member, slot: int) -> str:
    name = re.sub(r"_(act|bn|norm)$", "", member.name).lstrip("_")
    if member.results == 1:
        return name
    if isinstance(member.value, Unit):
        return member.value.scope.ports.get(member.value.outputs[slot].path, f"{name}_{slot}")
    return f"{name}_{slot}"
