"""Finding the numbered members of a unit that a loop can build and call."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from archspec.backends.pytorch.codegen.modules import RUN, Member, Ref, Run, Unit
from archspec.ops.torch_site import Module

_GAP = [Member("", Module("nn.Identity"), ())]
"""It keeps a switched-off repetition's number."""


def gather_run(unit: Unit) -> None:
    """Replace the numbered members by one `Run`, if they are a plain chain."""
    places = [index for index, member in enumerate(unit.members) if member.name[0].isdigit()]
    if not places:
        return
    first, end = places[0], places[-1] + 1
    before, chain, after = unit.members[:first], unit.members[first:end], unit.members[end:]
    if len(chain) != len(places) or not _is_chain(chain):
        return
    numbered = {number: list(group) for number, group in groupby(chain, _number)}
    repetitions = [numbered.get(number, _GAP) for number in range(max(numbered) + 1)]
    values, last = tuple(Ref(member.name) for member in chain), Ref(chain[-1].name)
    read = {*unit.returns, *(ref for member in after for ref in member.args)}
    collects = read.intersection(values) != {last}

    # One loop serves repetitions with a norm or an act, or with gaps, only in the simplest cases.
    patterns = {tuple(member.suffix for member in group) for group in numbered.values()}
    is_alone, is_bare = not before and not after, patterns == {("",)}
    has_gaps, has_extras = len(repetitions) > len(numbered), len(chain[0].args) > 1
    if len(patterns) > 1 or not (is_bare or is_alone) or (has_gaps and (has_extras or not is_bare)):
        return
    if collects and not (is_alone and is_bare and not has_gaps and unit.returns == values):
        return

    def renamed(refs: tuple[Ref, ...]) -> tuple[Ref, ...]:
        return tuple(Ref(RUN) if ref == last else ref for ref in refs)

    run = Member(RUN, Run(repetitions, collects), chain[0].args)
    unit.members = [*before, run, *(member._replace(args=renamed(member.args)) for member in after)]
    unit.returns = (Ref(RUN),) if collects else renamed(unit.returns)


def _is_chain(members: Sequence[Member]) -> bool:
    """Each has a module of its own, and reads the one before and the same further values."""
    extras = members[0].args[1:]
    return (
        all(member.value is not None and member.results == 1 for member in members)
        and all(ref.slot >= 0 for ref in extras)
        and all(b.args == (Ref(a.name), *extras) for a, b in pairwise(members))
    )


def _number(member: Member) -> int:
    return int(member.name.partition("_")[0])
