"""Finding the numbered calls of a plan that a loop can build and run.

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
"""What keeps a switched-off repetition's number."""


def roll_up(plan: Plan) -> None:
    """Replace the numbered calls by one `Repeat`, if they are a plain chain."""
    places = [index for index, call in enumerate(plan.calls) if call.name[0].isdigit()]
    if not places:
        return
    first, end = places[0], places[-1] + 1
    before, chain, after = plan.calls[:first], plan.calls[first:end], plan.calls[end:]
    if len(chain) != len(places) or any(call.module is None for call in chain):
        return
    if not _is_chain(chain) or any(ref.slot < 0 for ref in chain[0].args):
        if not before and not after:
            _roll_up_branches(plan)
        return
    repetitions, last = _repetitions(chain), chain[-1].name
    numbered = [each for each in repetitions if each is not _GAP]
    read = {ref.call for ref in (*plan.returns, *(ref for call in after for ref in call.args))}
    collects = any(call.name in read for call in chain[:-1])

    # One loop serves repetitions with a norm or an act, or with gaps, only in the simplest cases.
    patterns = {tuple(call.suffix for call in group) for group in numbered}
    is_alone, is_bare = not before and not after, patterns == {("",)}
    has_gaps, has_extras = len(repetitions) > len(numbered), len(chain[0].args) > 1
    if len(patterns) > 1 or not (is_bare or is_alone) or (has_gaps and (has_extras or not is_bare)):
        return
    are_plain = not any(plan.views) and chain[0].results == 1 and plan.scope.parent
    if collects and not (is_alone and is_bare and not has_gaps and are_plain):
        return

    def renamed(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        return tuple(
            Ref(REPEATS, ref.slot) if ref.call == last and ref.slot >= 0 else ref for ref in refs
        )

    collected = tuple(int(ref.call) for ref in plan.returns) if collects else ()
    loop = chain[0]._replace(name=REPEATS, module=Repeat(repetitions, collected), frozen=False)
    plan.calls = [*before, loop, *(call._replace(args=renamed(call.args)) for call in after)]
    plan.returns = renamed(plan.returns)
    if collects:
        plan.returns, plan.views = (Ref(REPEATS),), ("",)


def _roll_up_branches(plan: Plan) -> None:
    """One loop for a layer that is applied, with its norm and act, to each of several values."""
    branches = _repetitions(plan.calls)
    if _GAP in branches or not plan.scope.parent or any(plan.views):
        return
    starts = tuple(branch[0].args[0] for branch in branches)
    patterns = {tuple(call.suffix for call in branch) for branch in branches}
    are_apart = all(
        branch[0].args == (start,) and not start.call and _is_chain(branch)
        for branch, start in zip(branches, starts, strict=True)
    )
    ends = tuple(Ref(branch[-1].name) for branch in branches)
    if are_apart and len(patterns) == 1 and patterns != {("",)} and plan.returns == ends:
        repeat = Repeat(branches, tuple(range(len(branches))), is_chain=False)
        views = tuple(branch[0].views[0] for branch in branches)
        plan.calls = [Call(REPEATS, repeat, starts, views)]
        plan.returns, plan.views = (Ref(REPEATS),), ("",)


def is_better_listed(plan: Plan) -> bool:
    """Whether it is a series of whole submodules that is no chain, and so no module of its own."""
    is_series = plan.scope.kind == "repeat" and not plan.scope.recompute
    is_bare = all(call.name.isdecimal() for call in plan.calls)
    has_gaps = is_bare and int(plan.calls[-1].name) >= len(plan.calls)
    return is_series and is_bare and (has_gaps or not _is_chain(plan.calls))


def as_list(plan: Plan) -> Plan | None:
    """The plan of the list that holds a series' own submodules, if it has any."""
    owned = [call for call in plan.calls if call.module is not None]
    if not owned:
        return None
    listed = Plan(plan.scope)
    listed.calls = [Call(REPEATS, Repeat(_repetitions(owned)), (Ref(""),))]
    listed.is_list, listed.last = True, plan.last
    return listed


def _is_chain(calls: Sequence[Call]) -> bool:
    """Each reads all that the one before gave, and the same further values."""
    fed = calls[0].results
    extras, views = calls[0].args[fed:], ("",) * fed + calls[0].views[fed:]

    def after(call: Call) -> tuple[Ref, ...]:
        return (*(Ref(call.name, slot) for slot in range(fed)), *extras)

    return (
        all(call.results == fed for call in calls)
        and len(calls[0].args) >= fed
        and all((b.args, b.views) == (after(a), views) for a, b in pairwise(calls))
    )


def _repetitions(calls: Sequence[Call]) -> list[list[Call]]:
    by_number = groupby(calls, lambda call: int(call.name.partition("_")[0]))
    numbered = {number: list(group) for number, group in by_number}
    return [numbered.get(number, _GAP) for number in range(max(numbered) + 1)]
