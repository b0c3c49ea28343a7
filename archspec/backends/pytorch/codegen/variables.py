"""Naming the values of a `forward`.

A value that is only passed along lives in a scratch variable, `x`, `out` or `branch`, which is
used again once that value is dead. One that is kept for later is named for its layer.
"""

import re
from collections import Counter

from archspec.backends.pytorch.codegen.plans import Call, Plan, Ref, Repeat
from archspec.backends.pytorch.codegen.text import Identifiers


def name_values(plan: Plan, arguments: dict[Ref, str], names: Identifiers) -> dict[Ref, str]:
    calls = sorted(plan.invoked, key=lambda call: call.mode)
    readers = {ref: call for call in calls for ref in call.args}
    reads = Counter([*plan.returns, *(ref for call in calls for ref in call.args)])
    unread, variables = reads.copy(), dict(arguments)
    scratch = [name for name in arguments.values() if name == "x"]
    busy = set(scratch)
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        unread.subtract(call.args)
        first, result = call.args[0], Ref(call.name)
        dying = {variables[ref] for ref in call.args if ref.slot >= 0 and not unread[ref]}
        # A loop reads its further arguments again after it has assigned its result.
        reread = isinstance(call.module, Repeat) and first in call.args[1:]
        if variables[first] in dying and variables[first] in scratch and not reread:
            name = variables[first]
        else:
            name = next((each for each in scratch if each not in busy), "")
        reader = readers.get(result)
        if reader is None:
            passed_along = plan.returns == (result,)
        else:
            leads = reader.args[0] == result
            near = reader is following and bool(name or len(scratch) < 2)
            passed_along = reads[result] == 1 and len(reader.args) <= 2 and (leads or near)
            passed_along &= (
                reader is following or "." not in call.name
            )  # Items read best by number.
        busy -= dying
        if passed_along and call.results == 1:
            if not name:
                scratch.append(name := names.new("out", "branch"))
            variables[result] = name
            busy.add(name)
        else:
            for slot in range(call.results):
                wish = _value_name(call, slot)
                variables[Ref(call.name, slot)] = names.new(wish, f"{wish}_out")
    return variables


def _value_name(call: Call, slot: int) -> str:
    name = re.sub(r"_(act|bn|norm)$", "", call.name).lstrip("_")
    if call.results == 1:
        return name
    port = call.ports[slot] if call.ports else ""
    return port + call.name.partition(".")[2] if port else f"{name}_{slot}"
