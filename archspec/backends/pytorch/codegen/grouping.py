"""Which plans one class can serve: those that are alike but for constants and optional layers.

    conv, norm, act                 conv, norm, act, of which the norm is optional
    conv, act

Instances that lack an optional layer hold None in its place.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from archspec.backends.pytorch.codegen.plans import Call, Plan, Ref
from archspec.ir.structure.likeness import Operation, Signature, signature, switched_off

_TRIED_GROUPS = 8
"""How many of the longest groups a plan is tried against, which keeps grouping linear."""


class PlanGroup(NamedTuple):
    """The `plans` that share a class. The `template` among them has all of its submodules."""

    template: Plan
    plans: list[Plan]


class _CallKey(NamedTuple):
    """What two calls must have in common to be written as one."""

    name: str
    skeleton: object
    usage: object
    can_be_optional: bool = False


def plan_groups(plans: Sequence[Plan], skeleton_of: Callable[[Call], object]) -> list[PlanGroup]:
    """The plans in groups, in the order in which they first run."""
    alike: dict[Signature, list[Plan]] = {}
    for plan in plans:
        alike.setdefault(_signature(plan, skeleton_of), []).append(plan)
    members: dict[Signature, list[Plan]] = {}  # By the signature of each group's template.
    for own in sorted(alike, key=lambda each: -len(each.steps)):
        longer = islice(members, _TRIED_GROUPS)
        template = next((other for other in longer if _is_part(own, other)), own)
        members.setdefault(template, []).extend(alike[own])
    groups = [
        PlanGroup(group[0], sorted(group, key=lambda plan: plan.last_index))
        for group in members.values()
    ]
    return sorted(groups, key=lambda group: group.plans[0].last_index)


def _signature(plan: Plan, skeleton_of: Callable[[Call], object]) -> Signature:
    """The plan's dataflow without its constants: equal for plans that one class can serve."""
    steps = []
    for call in plan.calls:
        submodules = tuple(ref for ref in call.args if ref.is_module)
        usage = call.views, call.shared, submodules, call.frozen
        can_be_optional = not call.shared and call.name[0].isalpha()
        key = _CallKey(call.name, skeleton_of(call), usage, can_be_optional)
        results = [Ref(call.name, slot) for slot in range(call.result_count)]
        steps.append(Operation(key, call.args, results))
    returning = _CallKey("", None, (plan.views, plan.scope.recompute))
    steps.append(Operation(returning, plan.returns, ()))
    slots = range(plan.tensor_arguments + len(plan.shared))
    return signature(steps, [Ref("", slot) for slot in slots])


def _is_part(part: Signature, whole: Signature) -> bool:
    """Whether `part` is `whole` with some layers switched off."""
    keys = {step.kind for step in part.steps}
    return part == switched_off(whole, lambda key: key.can_be_optional and key not in keys)


def in_dependency_order(root: Plan) -> Iterator[list[Plan]]:
    """The plans below the root, children before parents, in batches of one kind of scope.

    It is a topological sort that holds a kind back until all its plans are ready, since only the
    plans of one batch can share a class.
    """
    waiting: dict[Plan, int] = {}  # How many of its children haven't been given yet.
    parents: dict[Plan, Plan] = {}
    ready: dict[tuple[str, str], list[Plan]] = {}
    left: Counter[tuple[str, str]] = Counter()

    def kind(plan: Plan) -> tuple[str, str]:
        return plan.scope.kind, plan.scope.label

    pending = [root]
    for plan in pending:
        children = plan.children
        pending += children
        parents |= dict.fromkeys(children, plan)
        waiting[plan] = len(children)
        if plan is not root:
            left[kind(plan)] += 1
            if not children:
                ready.setdefault(kind(plan), []).append(plan)
    while ready:
        # Kinds can hold each other, as residuals do; then whatever is ready goes first.
        complete = [key for key, plans in ready.items() if len(plans) == left[key]]
        for key in complete or [next(iter(ready))]:
            batch = sorted(ready.pop(key), key=lambda plan: plan.last_index)
            left[key] -= len(batch)
            yield batch
            for parent in (parents[plan] for plan in batch):
                waiting[parent] -= 1
                if not waiting[parent] and parent is not root:
                    ready.setdefault(kind(parent), []).append(parent)
