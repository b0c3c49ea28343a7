"""Loop rerolling: finding the numbered calls of a plan that a loop can build and run.

    x = self.get_submodule("0")(x)              for layer in self.children():
    x = self.get_submodule("1")(x)                  x = layer(x)

Where nothing else is left, the module is an `nn.Sequential`. A series that is wired otherwise is
an `nn.ModuleList`, whose items its parent calls.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise

from archspec.backends.pytorch.codegen.plans import REPEATS, Call, Plan, Ref, Repeat
from archspec.ops.torch_site import Module

_GAP = [Call("", Module("nn.Identity"), ())]
"""Stands in for a switched-off repetition, so that the later ones keep their numbers."""


def reroll(plan: Plan) -> None:
    """Replace the plan's numbered calls by one `Repeat`, if a loop can do what they do."""
    places = [index for index, call in enumerate(plan.calls) if call.name[0].isdigit()]
    if not places:
        return
    first, end = places[0], places[-1] + 1
    before, numbered, after = plan.calls[:first], plan.calls[first:end], plan.calls[end:]
    if len(numbered) != len(places) or any(call.module is None for call in numbered):
        return
    if _is_chain(numbered) and not any(ref.is_module for ref in numbered[0].args):
        _reroll_chain(plan, before, numbered, after)
    elif not before and not after:
        _reroll_branches(plan)


def _reroll_chain(plan: Plan, before: list[Call], chain: list[Call], after: list[Call]) -> None:
    """One loop for calls that each read the one before."""
    read = {ref.call for ref in (*plan.returns, *(ref for call in after for ref in call.args))}
    collects = any(call.name in read for call in chain[:-1])
    if not _fits_one_loop(plan, chain, collects):
        return

    def redirected(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        """What referred to the last repetition now refers to the loop."""
        return tuple(
            Ref(REPEATS, ref.slot) if ref.call == chain[-1].name and not ref.is_module else ref
            for ref in refs
        )

    collected = tuple(int(ref.call) for ref in plan.returns) if collects else ()
    repeat = Repeat(_repetitions(chain), collected)
    loop = chain[0]._replace(name=REPEATS, module=repeat, frozen=False)
    plan.calls = [*before, loop, *(call._replace(args=redirected(call.args)) for call in after)]
    if collects:
        plan.returns, plan.views = (Ref(REPEATS),), ("",)
    else:
        plan.returns = redirected(plan.returns)


def _fits_one_loop(plan: Plan, chain: list[Call], collects: bool) -> bool:
    """Whether a loop that `forward` can write serves this chain.

    With `collects`, the values of earlier repetitions are read too, and not only the last's.
    """
    repetitions = _repetitions(chain)
    patterns = {tuple(call.suffix for call in each) for each in repetitions if each is not _GAP}
    is_whole_plan = len(chain) == len(plan.calls)
    has_gaps = any(each is _GAP for each in repetitions)
    if patterns != {("",)}:  # With norms or acts, only `for layer in self.children()` will do.
        return len(patterns) == 1 and is_whole_plan and not has_gaps and not collects
    if collects:
        returns_plainly = not any(plan.views) and plan.scope.parent is not None
        return is_whole_plan and not has_gaps and returns_plainly and chain[0].result_count == 1
    return not has_gaps or len(chain[0].args) == 1  # `nn.Identity` takes one argument.


def _reroll_branches(plan: Plan) -> None:
    """One loop for a layer that is applied, with its norm and act, to each of several values."""
    branches = _repetitions(plan.calls)
    if _GAP in branches or not plan.scope.parent or any(plan.views):
        return
    starts = tuple(branch[0].args[0] for branch in branches)
    patterns = {tuple(call.suffix for call in branch) for branch in branches}
    are_independent = all(
        branch[0].args == (start,) and not start.call and _is_chain(branch)
        for branch, start in zip(branches, starts, strict=True)
    )
    ends = tuple(Ref(branch[-1].name) for branch in branches)
    if are_independent and len(patterns) == 1 and patterns != {("",)} and plan.returns == ends:
        repeat = Repeat(branches, tuple(range(len(branches))), is_chain=False)
        views = tuple(branch[0].views[0] for branch in branches)
        plan.calls = [Call(REPEATS, repeat, starts, views)]
        plan.returns, plan.views = (Ref(REPEATS),), ("",)


def needs_module_list(plan: Plan) -> bool:
    """Whether it is a series that is no chain, whose items its parent had better call itself."""
    is_series = plan.scope.kind == "repeat" and not plan.scope.recompute
    is_bare = all(call.name.isdecimal() for call in plan.calls)
    has_gaps = is_bare and int(plan.calls[-1].name) >= len(plan.calls)
    return is_series and is_bare and (has_gaps or not _is_chain(plan.calls))


def module_list_plan(plan: Plan) -> Plan | None:
    """The plan of the list that holds a series' own submodules, if it has any."""
    owned = [call for call in plan.calls if call.module is not None]
    if not owned:
        return None
    listed = Plan(plan.scope)
    listed.calls = [Call(REPEATS, Repeat(_repetitions(owned)), (Ref(""),))]
    listed.is_list, listed.last_index = True, plan.last_index
    return listed


def _is_chain(calls: Sequence[Call]) -> bool:
    """Whether each reads all that the one before gave, and the same further values."""
    carried = calls[0].result_count
    extras, views = calls[0].args[carried:], ("",) * carried + calls[0].views[carried:]

    def after(call: Call) -> tuple[Ref, ...]:
        return (*(Ref(call.name, slot) for slot in range(carried)), *extras)

    return (
        all(call.result_count == carried for call in calls)
        and len(calls[0].args) >= carried
        and all((b.args, b.views) == (after(a), views) for a, b in pairwise(calls))
    )


def _repetitions(calls: Sequence[Call]) -> list[list[Call]]:
    """The calls by their number, so `0`, `0_bn`, `2` give `[[0, 0_bn], _GAP, [2]]`."""
    by_number = groupby(calls, lambda call: int(call.name.partition("_")[0]))
    numbered = {number: list(group) for number, group in by_number}
    return [numbered.get(number, _GAP) for number in range(max(numbered) + 1)]
