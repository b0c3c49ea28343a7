"""Which plans one class can serve: those that are alike but for constants and optional layers.

    conv, norm, act                 conv, norm, act, of which the norm is optional
    conv, act

Instances that lack an optional layer hold None in its place.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from archspec.backends.pytorch.codegen.plans import Call, Plan, Ref
from archspec.ir.structure.likeness import Operation, Signature, signature, switched_off

_TRIED_GROUPS = 8


class PlanGroup(NamedTuple):
    """The `plans` that share a class, of which the `fullest` has all of its submodules."""

    fullest: Plan
    plans: list[Plan]


class _Kind(NamedTuple):
    """What two calls must have in common to be written as one."""

    name: str
    skeleton: object
    usage: object
    can_be_off: bool = False


def plan_groups(plans: Sequence[Plan], skeleton_of: Callable[[Call], object]) -> list[PlanGroup]:
    alike: dict[Signature, list[Plan]] = {}
    for plan in plans:
        alike.setdefault(_signature(plan, skeleton_of), []).append(plan)
    hosted: dict[Signature, list[Plan]] = {}
    for each in sorted(alike, key=lambda each: -len(each.steps)):
        hosts = islice(hosted, _TRIED_GROUPS)
        host = next((host for host in hosts if _is_part(each, host)), each)
        hosted.setdefault(host, []).extend(alike[each])
    groups = [PlanGroup(x[0], sorted(x, key=lambda plan: plan.last)) for x in hosted.values()]
    return sorted(groups, key=lambda group: group.plans[0].last)


def _signature(plan: Plan, skeleton_of: Callable[[Call], object]) -> Signature:
    steps = []
    for call in plan.calls:
        submodules = tuple(ref for ref in call.args if ref.slot < 0)
        usage = call.views, call.shared, submodules, call.frozen
        kind = _Kind(
            call.name, skeleton_of(call), usage, not call.shared and call.name[0].isalpha()
        )
        steps.append(
            Operation(kind, call.args, [Ref(call.name, slot) for slot in range(call.results)])
        )
    steps.append(Operation(_Kind("", None, (plan.views, plan.scope.recompute)), plan.returns, ()))
    slots = range(plan.tensor_arguments + len(plan.shared))
    return signature(steps, [Ref("", slot) for slot in slots])


def _is_part(part: Signature, whole: Signature) -> bool:
    """Whether `part` is `whole` with some layers switched off."""
    kinds = {step.kind for step in part.steps}
    return part == switched_off(whole, lambda kind: kind.can_be_off and kind not in kinds)


def in_dependency_order(root: Plan) -> Iterator[list[Plan]]:
    """The plans below the root by kind, each kind after those that it holds."""
    waiting: dict[Plan, int] = {}
    parents: dict[Plan, Plan] = {}
    ready: dict[tuple[str, str], list[Plan]] = {}
    left: dict[tuple[str, str], int] = {}

    def kind(plan: Plan) -> tuple[str, str]:
        return plan.scope.kind, plan.scope.label

    pending = [root]
    for plan in pending:
        children = plan.children
        pending += children
        parents |= dict.fromkeys(children, plan)
        waiting[plan] = len(children)
        if plan is not root:
            left[kind(plan)] = left.get(kind(plan), 0) + 1
            if not children:
                ready.setdefault(kind(plan), []).append(plan)
    while ready:
        # Kinds can hold each other, as residuals do; then whatever is ready goes first.
        whole = [key for key, plans in ready.items() if len(plans) == left[key]]
        for key in whole or [next(iter(ready))]:
            batch = sorted(ready.pop(key), key=lambda plan: plan.last)
            left[key] -= len(batch)
            yield batch
            for parent in (parents[plan] for plan in batch):
                waiting[parent] -= 1
                if not waiting[parent] and parent is not root:
                    ready.setdefault(kind(parent), []).append(parent)
