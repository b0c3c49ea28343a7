"""The work that is known to follow each layer of a list, by which a vast network is refused early.

    - stage: {name: a, depth: 9}              once more as much, and 3 other layers
    - stage: {name: b, depth: 9}              3 other layers
    - relu: {repeat: 3}                       nothing

`limits.Budget` multiplies this out over all the lists that are open.
"""

from collections import Counter
from collections.abc import Sequence

from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.expand.context import Step
from archspec.frontend.limits import Ahead
from archspec.frontend.parse.document import Definition
from archspec.frontend.problems import Failure

_COSTLESS_FIELDS = {"name", "from", "share", "freeze", "repeat", "if"}
_OTHER_ARGUMENTS = 0.25
"""The share of a call's work that a later call of its block, with other arguments, is taken for."""


def ahead(steps: Sequence[Step], bindings: Bindings) -> list[Ahead]:
    """For each step, the work after it. `bindings` are those of the list."""
    later: Counter[object] = Counter()
    total, backwards = 0, []
    for step in reversed(steps):
        if not (count := _applications(step, bindings)):
            backwards.append((0.0, total))
            continue
        work = step.kind, _arguments(step)
        alike = later[work]
        unlike = later[step.kind] - alike if isinstance(step.kind, Definition) else 0
        backwards.append(((alike + unlike * _OTHER_ARGUMENTS) / count, total - alike - unlike))
        later[work] += count
        later[step.kind] += count
        total += count
    return backwards[::-1]


def _arguments(step: Step) -> object:
    if step.entry.lone:
        return step.entry.lone.span.text
    fields = step.entry.fields.items()
    return tuple(
        [(key, pair.value.span.text) for key, pair in fields if key not in _COSTLESS_FIELDS]
    )


def _applications(step: Step, bindings: Bindings) -> int:
    """How often a layer is sure to be applied. What needs `$in` or its own `$i` isn't sure."""
    if step.failure:
        return 0
    condition, repeat = step.entry.get("if"), step.entry.get("repeat")
    try:
        count = bindings.number(repeat) if repeat else 1
        if condition and not Bindings(bindings.budget, bindings.params).condition(condition, "if"):
            return 0
    except Failure:
        return 0
    return count if type(count) is int and count > 0 else 0
