"""Giving terms their scopes and names, after the source's module tree.

    the term's modules          its operator        its path
    layer1, 0, conv1            conv                layer1.0.conv1
    layer1, 0                   add                 layer1.0.add1
    layer1, 0, relu (again)     relu                layer1.0.relu_1

A module that is one layer gives that layer its name, and any other becomes a scope. So the paths
are the source's `state_dict` keys wherever that is possible.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from archspec.importers.core.terms import ModuleCall, Term
from archspec.ir.graph import Scope
from archspec.support.names import UniqueNames


class _Member(NamedTuple):
    """A term, with the modules that still lie between it and the scope being filled."""

    term: Term
    frames: tuple[ModuleCall, ...]


def named(
    terms: Sequence[Term], root: Scope, taken: Sequence[str]
) -> Iterator[tuple[Term, Scope, str]]:
    """Each term with its scope and name, in order. `taken` are the root's other names."""
    return _fill([_Member(term, term.at.frames) for term in terms], root, taken)


def _fill(
    members: Sequence[_Member], scope: Scope, taken: Sequence[str] = ()
) -> Iterator[tuple[Term, Scope, str]]:
    """Name the members of one scope, and of the scopes below it."""
    members = _made_contiguous(members)
    submodules = {member.frames[0].name for member in members if member.frames}
    names = UniqueNames(taken, reserved=submodules)
    for module, run in groupby(members, _submodule_of):
        inside = [_Member(term, frames[1:]) for term, frames in run]
        if module is None:
            for member in inside:
                yield member.term, scope, _name_without_module(member.term, names)
            continue
        name = _source_name(module.name, names)
        if _is_one_layer(inside):
            yield inside[0].term, scope, name
            for term, _ in inside[1:]:
                suffix = "act" if term.op.family == "activation" else term.op.keyword
                yield term, scope, _source_name(f"{name}_{suffix}", names)
        else:
            yield from _fill(inside, Scope(name, scope, "block", module.label))


def _submodule_of(member: _Member) -> ModuleCall | None:
    return member.frames[0] if member.frames else None


def _source_name(name: str, names: UniqueNames) -> str:
    """Take a name from the source, even if it is reserved. A module's second call is `name_1`."""
    if name in names:
        return names.numbered(name, separator="_")
    names.add(name)
    return name


def _name_without_module(term: Term, names: UniqueNames) -> str:
    """The name of a term that `forward` makes itself: its parameter's, as in `gamma`, or `add1`."""
    if len(term.weights) == 1:
        (weight,) = term.weights.values()
        name = weight.origin.rpartition(".")[2]
        if weight.learned and name.isidentifier() and name not in term.weights:
            return _source_name(name, names)
    return names.numbered(term.op.keyword)


def _is_one_layer(members: Sequence[_Member]) -> bool:
    """Whether a module is a layer, perhaps with an activation built in, rather than a block."""
    first, *others = members
    if first.frames or (others and first.term.op.family not in ("conv", "linear", "norm")):
        return False
    return all(
        not term.weights and term.op.family in ("activation", "random") for term, _ in others
    )


def _made_contiguous(members: Sequence[_Member]) -> Sequence[_Member]:
    """The members, changed so that those of each `ModuleList` are consecutive, as a scope's are.

    Such a list is never called itself, so other work can come between its items. Weightless steps
    there move into it. Where that isn't enough, the list is inlined: `convs_0`, `bns_0`, `convs_1`.
    """
    result = list(members)
    last_index_of: dict[ModuleCall, int] = {}
    interrupted: set[ModuleCall] = set()
    last_immovable = -1
    for index, (term, frames) in enumerate(members):
        if len(frames) > 1 and not frames[0].call:
            module_list = frames[0]
            if last_index_of.get(module_list) == last_immovable:
                for between in range(last_immovable + 1, index):
                    moved = members[between]
                    result[between] = _Member(moved.term, (module_list, *moved.frames))
            elif module_list in last_index_of:
                interrupted.add(module_list)
            last_index_of[module_list] = last_immovable = index
        elif term.weights or len(frames) > 1:
            last_immovable = index
    if not interrupted:
        return result
    return _made_contiguous([_inlined(member, interrupted) for member in members])


def _inlined(member: _Member, containers: set[ModuleCall]) -> _Member:
    """The member without its outermost module, if that is one of these, whose name is a prefix."""
    if len(member.frames) < 2 or member.frames[0] not in containers:
        return member
    outer, inner, *rest = member.frames
    return _Member(member.term, (inner._replace(name=f"{outer.name}_{inner.name}"), *rest))
