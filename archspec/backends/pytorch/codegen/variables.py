"""Naming the values of a `forward`, much as a register allocator would.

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
    """The variable of each value, given those of the `arguments` of `forward`.

    `optional` are the submodules that some instances lack. New variables come from `names`.
    """
    calls = sorted(plan.invoked, key=lambda call: call.mode)  # As they are written.
    allocator = _Allocator(plan, calls, arguments, optional, names)
    for call, next_call in zip(calls, [*calls[1:], None], strict=False):
        allocator.assign(call, next_call)
    return allocator.variables


def layer_name(name: str) -> str:
    """`conv1` for `conv1_act`, as the value is the whole layer's."""
    return re.sub(r"_(act|bn|norm)$", "", name).lstrip("_")


class _Allocator:
    """Goes through the calls in order, and knows which variables hold live values."""

    def __init__(
        self,
        plan: Plan,
        calls: list[Call],
        arguments: dict[Ref, str],
        optional: Container[str],
        names: Identifiers,
    ) -> None:
        self.variables = dict(arguments)
        self._returns, self._optional, self._names = plan.returns, optional, names
        self._last_reader = {ref: call for call in calls for ref in call.args}
        self._uses = Counter([*plan.returns, *(ref for call in calls for ref in call.args)])
        self._uses_left = self._uses.copy()
        self._scratch = ["x"] if "x" in arguments.values() else []
        self._live = set(self._scratch)

    def assign(self, call: Call, next_call: Call | None) -> None:
        """Choose the variables for a call's results."""
        self._uses_left.subtract(call.args)
        reusable = self._dead(_overwritable(call, self._optional))
        free = self._free_scratch(reusable)
        if call.result_count == 1 and self._is_passed_along(call, next_call, free):
            targets = [free or self._new_scratch()]
        elif isinstance(call.module, Repeat) and len(reusable) == call.result_count > 1:
            targets = reusable  # A loop carries its values in the variables that it got them in.
        else:
            names = [_value_name(call, slot) for slot in range(call.result_count)]
            targets = [self._names.new(name, f"{name}_out") for name in names]
        self._live.difference_update(self._dead([x for x in call.args if not x.is_module]))
        self._live.update(targets)
        for slot, target in enumerate(targets):
            self.variables[Ref(call.name, slot)] = target

    def _dead(self, refs: list[Ref]) -> list[str]:
        """The variables of those values that nothing reads any more."""
        return [self.variables[ref] for ref in refs if not self._uses_left[ref]]

    def _free_scratch(self, reusable: list[str]) -> str | None:
        """A scratch variable that can be written, if possible one of the `reusable` arguments."""
        for name in reusable:
            if name in self._scratch:
                return name
        return next((name for name in self._scratch if name not in self._live), None)

    def _new_scratch(self) -> str:
        self._scratch.append(self._names.new("out", "branch"))
        return self._scratch[-1]

    def _is_passed_along(self, call: Call, next_call: Call | None, free: str | None) -> bool:
        """Whether the call's result is read once, and so plainly that it needs no name."""
        result = Ref(call.name)
        reader = self._last_reader.get(result)
        if reader is None:
            return self._returns == (result,)
        if self._uses[result] > 1 or len(reader.args) > 2:
            return False
        is_first_operand = reader.args[0] == result
        if reader is next_call:
            return is_first_operand or free is not None or len(self._scratch) < 2
        is_list_item = "." in call.name  # Such values read best by their number.
        return is_first_operand and not is_list_item


def _overwritable(call: Call, optional: Container[str]) -> list[Ref]:
    """The arguments whose variables could take the call's results.

    A loop or an optional layer sets its result before it reads its further arguments.
    """
    if isinstance(call.module, Repeat):
        carried = call.args[: call.result_count] if call.module.is_chain else ()
        return [ref for ref in carried if not ref.is_module and call.args.count(ref) == 1]
    candidates = call.args[: call.result_count] if call.name in optional else call.args
    return [ref for ref in candidates if not ref.is_module]


def _value_name(call: Call, slot: int) -> str:
    """A name for one result of a call: its layer's, or the one that the block gave it."""
    if call.result_count == 1:
        return layer_name(call.name)
    port = call.ports[slot] if call.ports else ""
    return port + call.name.partition(".")[2] if port else f"{layer_name(call.name)}_{slot}"
