"""Which units one class can serve: those that are alike but for constants and optional layers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.backends.pytorch.codegen.modules import Member, Ref, Unit

_TRIED_FORMS = 8


class Outline(NamedTuple):
    """A unit's `forward`, and for each member what its constructor must look like."""

    calls: tuple[tuple[Member, object], ...]
    returns: tuple[Ref, ...]
    arguments: int


def outline(unit: Unit, skeletons: Sequence[object]) -> Outline:
    members = (member._replace(value=None) for member in unit.members)
    calls = tuple(zip(members, skeletons, strict=True))
    return Outline(calls, unit.returns, len(unit.inputs) + len(unit.loans))


def forms(units: Sequence[Unit], outlines: Sequence[Outline]) -> list[tuple[Unit, list[Unit]]]:
    """Groups that share a class, each with the unit that has all of the class's members."""
    alike: dict[Outline, list[Unit]] = {}
    for unit, each in zip(units, outlines, strict=True):
        alike.setdefault(each, []).append(unit)
    fullest: dict[Outline, list[Unit]] = {}
    recent: list[Outline] = []
    for each in sorted(alike, key=lambda each: -len(each.calls)):
        host = next((host for host in recent[:_TRIED_FORMS] if _is_part(each, host)), each)
        if host is each:
            recent.append(each)
        fullest.setdefault(host, []).extend(alike[each])
    groups = [(group[0], sorted(group, key=lambda unit: unit.last)) for group in fullest.values()]
    return sorted(groups, key=lambda group: group[1][0].last)


def _is_part(part: Outline, whole: Outline) -> bool:
    """Whether `part` is `whole` with some layers switched off, each passing its first input on."""
    present = {member.name: (member, skeleton) for member, skeleton in part.calls}
    passed: dict[Ref, Ref] = {}

    def through(refs: Sequence[Ref]) -> tuple[Ref, ...]:
        return tuple(passed.get(ref, ref) for ref in refs)

    kept = []
    for member, skeleton in whole.calls:
        if member.name in present:
            kept.append((member._replace(args=through(member.args)), skeleton))
        elif member.results == 1 and not member.borrows and member.name[0].isalpha():
            passed[Ref(member.name)] = through(member.args)[0]
        else:
            return False
    return part == Outline(tuple(kept), through(whole.returns), whole.arguments)


def in_dependency_order(root: Unit) -> Iterator[list[Unit]]:
    """The units below the root by kind, each kind after those that it holds."""
    waiting: dict[Unit, int] = {}
    parents: dict[Unit, Unit] = {}
    ready: dict[tuple[str, str], list[Unit]] = {}
    left: dict[tuple[str, str], int] = {}

    def kind(unit: Unit) -> tuple[str, str]:
        return unit.scope.kind, unit.scope.label

    pending = [root]
    for unit in pending:
        children = unit.children
        pending += children
        parents |= dict.fromkeys(children, unit)
        waiting[unit] = len(children)
        if unit is not root:
            left[kind(unit)] = left.get(kind(unit), 0) + 1
            if not children:
                ready.setdefault(kind(unit), []).append(unit)
    while ready:
        # Kinds can hold each other, as residuals do; then whatever is ready goes first.
        whole = [key for key, units in ready.items() if len(units) == left[key]]
        for key in whole or [next(iter(ready))]:
            batch = sorted(ready.pop(key), key=lambda unit: unit.last)
            left[key] -= len(batch)
            yield batch
            for parent in (parents[unit] for unit in batch):
                waiting[parent] -= 1
                if not waiting[parent] and parent is not root:
                    ready.setdefault(kind(parent), []).append(parent)
