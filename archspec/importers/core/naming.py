"""Scopes and names for terms, after the source's module tree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from archspec.importers.core.terms import ModuleCall, Term
from archspec.ir.graph import Scope


class _Member(NamedTuple):
    """A term, with the modules that still lie between it and the scope being filled."""

    term: Term
    frames: tuple[ModuleCall, ...]


class _Names:
    """The names given out in one scope."""

    def __init__(self, taken: Sequence[str], reserved: Sequence[str]) -> None:
        self._taken = set(taken)
        self._reserved = set(reserved)
        self._counts = Counter[str]()

    def own(self, name: str) -> str:
        """The source's own name; a module's second call is `name_1`."""
        if name in self._taken:
            return self.numbered(f"{name}_")
        self._taken.add(name)
        return name

    def numbered(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
            if name not in self._taken and name not in self._reserved:
                return self.own(name)


def named(
    terms: Sequence[Term], root: Scope, taken: Sequence[str]
) -> Iterator[tuple[Term, Scope, str]]:
    """Each term with its scope and name, in order. `taken` are the root's other names."""
    return _fill([_Member(term, term.at.frames) for term in terms], root, taken)


def _fill(
    members: Sequence[_Member], scope: Scope, taken: Sequence[str] = ()
) -> Iterator[tuple[Term, Scope, str]]:
    members = _made_contiguous(members)
    names = _Names(taken, [member.frames[0].name for member in members if member.frames])
    for heads, run in groupby(members, lambda member: member.frames[:1]):
        inside = [_Member(term, frames[1:]) for term, frames in run]
        if not heads:
            yield from ((term, scope, _loose_name(term, names)) for term, _ in inside)
            continue
        name = names.own(heads[0].name)
        if _is_one_layer(inside):
            yield inside[0].term, scope, name
            for term, _ in inside[1:]:
                suffix = "act" if term.op.family == "activation" else term.op.keyword
                yield term, scope, names.own(f"{name}_{suffix}")
        else:
            yield from _fill(inside, Scope(name, scope, "block", heads[0].label))


def _loose_name(term: Term, names: _Names) -> str:
    """A lone parameter, such as `gamma`, gives its name to its layer."""
    if len(term.weights) == 1 and (weight := next(iter(term.weights.values()))).learned:
        name = weight.origin.rpartition(".")[2]
        if name.isidentifier() and name not in term.weights:
            return names.own(name)
    keyword = term.op.keyword
    return names.numbered(f"{keyword}_" if keyword[-1].isdigit() else keyword)


def _is_one_layer(members: Sequence[_Member]) -> bool:
    """Whether a module is a layer, perhaps with an activation built in, rather than a block."""
    first, *others = members
    if first.frames or (others and first.term.op.family not in ("conv", "linear", "norm")):
        return False
    return all(not t.weights and t.op.family in ("activation", "random") for t, _ in others)


def _made_contiguous(members: Sequence[_Member]) -> Sequence[_Member]:
    """A list of modules is never called itself, so other work can come between its items.

    Weightless steps in between join it. Where that isn't enough, its items take its name as a
    prefix: `convs_0`, `bns_0`, `convs_1`.
    """
    result = list(members)
    latest: dict[ModuleCall, int] = {}
    broken: set[ModuleCall] = set()
    last_fixed = -1
    for index, (term, frames) in enumerate(members):
        if len(frames) > 1 and not (head := frames[0]).call:
            if head in latest and latest[head] != last_fixed:
                broken.add(head)
            elif head in latest:
                for between in range(last_fixed + 1, index):
                    result[between] = _Member(
                        members[between].term, (head, *members[between].frames)
                    )
            latest[head] = last_fixed = index
        elif term.weights or len(frames) > 1:
            last_fixed = index
    if not broken:
        return result
    return _made_contiguous([_dissolved(member, broken) for member in members])


def _dissolved(member: _Member, containers: set[ModuleCall]) -> _Member:
    if len(member.frames) < 2 or member.frames[0] not in containers:
        return member
    outer, inner, *rest = member.frames
    return _Member(member.term, (inner._replace(name=f"{outer.name}_{inner.name}"), *rest))
