"""Naming the values of a `forward`.

    out = self.conv1(x)                 # only passed along
    skip = self.skip(out)               # kept for later

A value that is only passed along lives in a scratch variable, `x`, `out` or `branch`, which is
used again once that value is dead. One that is kept for later is named for its layer.
"""

import re
from collections import Counter
from collections.abc import Container

from archspec.backends.pytorch.codegen.plans import Call, Plan, Ref, Repeat
from archspec.backends.pytorch.codegen.text import Identifiers


def name_values(
    plan: Plan, arguments: dict[Ref, str], optional: Container[str], names: Identifiers
) -> dict[Ref, str]:
    calls = sorted(plan.invoked, key=lambda call: call.mode)
    readers = {ref: call for call in calls for ref in call.args}
    reads = Counter([*plan.returns, *(ref for call in calls for ref in call.args)])
    unread, variables = reads.copy(), dict(arguments)
    scratch = [name for name in arguments.values() if name == "x"]
    busy = set(scratch)
    for call, following in zip(calls, [*calls[1:], None], strict=False):
        unread.subtract(call.args)
        dying = [variables[ref] for ref in call.args if ref.slot >= 0 and not unread[ref]]
        reusable = [variables[ref] for ref in _reusable(call, optional) if not unread[ref]]
        free = (*reusable, *(each for each in scratch if each not in busy))
        name = next((each for each in free if each in scratch), "")
        result = Ref(call.name)
        if reader := readers.get(result):
            is_next = reader is following
            fits = reader.args[0] == result or (is_next and bool(name or len(scratch) < 2))
            is_item = "." in call.name and not is_next  # Such values read best by their number.
            passed_along = reads[result] == 1 and len(reader.args) <= 2 and fits and not is_item
        else:
            passed_along = plan.returns == (result,)
        busy.difference_update(dying)
        if passed_along and call.results == 1:
            if not name:
                scratch.append(name := names.new("out", "branch"))
            targets = [name]
        elif isinstance(call.module, Repeat) and len(reusable) == call.results > 1:
            targets = reusable
        else:
            wishes = (_value_name(call, slot) for slot in range(call.results))
            targets = [names.new(wish, f"{wish}_out") for wish in wishes]
        variables |= {Ref(call.name, slot): target for slot, target in enumerate(targets)}
        busy.update(targets)
    return variables


def layer_name(name: str) -> str:
    """`conv1` for `conv1_act`, as the value is the whole layer's."""
    return re.sub(r"_(act|bn|norm)$", "", name).lstrip("_")


def _reusable(call: Call, optional: Container[str]) -> list[Ref]:
    """The arguments whose variables could take the call's results.

    A loop or an optional layer sets its result before it reads its further arguments.
    """
    is_loop = isinstance(call.module, Repeat)
    if isinstance(call.module, Repeat) and not call.module.is_chain:
        return []
    candidates = call.args[: call.results] if is_loop or call.name in optional else call.args
    return [x for x in candidates if x.slot >= 0 and not (is_loop and call.args.count(x) > 1)]


def _value_name(call: Call, slot: int) -> str:
    if call.results == 1:
        return layer_name(call.name)
    port = call.ports[slot] if call.ports else ""
    return port + call.name.partition(".")[2] if port else f"{layer_name(call.name)}_{slot}"
