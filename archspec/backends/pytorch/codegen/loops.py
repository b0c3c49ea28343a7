"""Finding the numbered calls of a plan that a loop can build and run.

    x = self.get_submodule("0")(x)              for layer in self.children():
    x = self.get_submodule("1")(x)                  x = layer(x)

Where nothing else is left, the module is an `nn.Sequential`.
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
    if len(chain) != len(places) or not _is_chain(chain):
        return
    numbered = {number: list(group) for number, group in groupby(chain, _number)}
    repetitions = [numbered.get(number, _GAP) for number in range(max(numbered) + 1)]
    values, last = tuple(Ref(call.name) for call in chain), Ref(chain[-1].name)
    read = {*plan.returns, *(ref for call in after for ref in call.args)}
    collects = read.intersection(values) != {last}

    # One loop serves repetitions with a norm or an act, or with gaps, only in the simplest cases.
    patterns = {tuple(call.suffix for call in group) for group in numbered.values()}
    is_alone, is_bare = not before and not after, patterns == {("",)}
    has_gaps, has_extras = len(repetitions) > len(numbered), len(chain[0].args) > 1
    if len(patterns) > 1 or not (is_bare or is_alone) or (has_gaps and (has_extras or not is_bare)):
        return
    returns_all = plan.returns == values and not any(plan.views)
    if collects and not (is_alone and is_bare and not has_gaps and returns_all):
        return

    def renamed(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        return tuple(Ref(REPEATS) if ref == last else ref for ref in refs)

    loop = chain[0]._replace(name=REPEATS, module=Repeat(repetitions, collects), frozen=False)
    plan.calls = [*before, loop, *(call._replace(args=renamed(call.args)) for call in after)]
    plan.returns = renamed(plan.returns)
    if collects:
        plan.returns, plan.views = (Ref(REPEATS),), ("",)


def _is_chain(calls: Sequence[Call]) -> bool:
    """Each has a module of its own, and reads the one before and the same further values."""
    extras, views = calls[0].args[1:], ("", *calls[0].views[1:])
    return (
        all(call.module is not None and call.results == 1 for call in calls)
        and all(ref.slot >= 0 for ref in extras)
        and all((b.args, b.views) == ((Ref(a.name), *extras), views) for a, b in pairwise(calls))
    )


def _number(call: Call) -> int:
    return int(call.name.partition("_")[0])
