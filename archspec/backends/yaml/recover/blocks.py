"""Finding the blocks that no scope marks, and the residuals that make no sum.

    conv conv conv  residual[conv conv conv]      res_block res_block, with `shortcut: if_same`

A stage's first block often has no sum. Written as a residual all the same, it joins the others.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from archspec.backends.yaml.instances import (
    CALL,
    Instance,
    Naming,
    involves_sharing,
    nodes_of,
    walk,
)
from archspec.backends.yaml.recover.containers import changes_shape, opened, residual
from archspec.backends.yaml.recover.stretches import call_of, deep_look, look, with_stretches
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, choice

_CONTAINERS = ("residual", "parallel")
_LONGEST_BODY = 8
_SHORTEST_BODY = 3


def calls_in(instances: Sequence[Instance]) -> Iterator[Instance]:
    """Every call, the innermost first."""
    for instance in walk(instances):
        if instance.kind == CALL:
            yield from calls_in(instance.lists[0])
            yield instance


def complete_residuals(instances: Sequence[Instance], naming: Naming) -> None:
    """Where some calls of a block are one residual, make the others one that has no sum."""
    by_label: dict[str, list[Instance]] = defaultdict(list)
    for call in calls_in(instances):
        by_label[call.label].append(call)
    for calls in by_label.values():
        summed = [call.lists[0][0] for call in calls if _is_one_residual(call)]
        if naming is Naming.FREE and any(each.lists[1] for each in summed):
            _list_projections(summed)
        patterns = {_looks(each.lists[0]) for each in summed}
        is_known = calls[0].label != "block"
        for call in calls if summed else ():
            (body,) = call.lists
            nests = naming is not Naming.FREE and any(instance.would_unnest for instance in body)
            is_alike = is_known or _looks(body) in patterns
            if is_alike and call.is_plain and not nests and _could_be_body(body):
                body = opened(body) if naming is Naming.FREE else body
                call.lists[0] = [_unsummed(body, call.inputs[0])]


def outlined(instances: list[Instance], exported: Sequence[Node]) -> list[Instance]:
    """The network's list with calls in the place of the containers and stretches that recur."""
    return _outlined(instances, exported, set(_looks_in_runs(instances)), is_block=False)


def _outlined(
    instances: list[Instance], exported: Sequence[Node], in_runs: set[Hashable], *, is_block: bool
) -> list[Instance]:
    """In a block a container stays as it is, unless it recurs there or is `in_runs` anywhere."""
    instances = _with_unsummed(instances, _links(instances, exported))
    instances = with_stretches(instances, exported)
    looks = {at: deep_look(x) for at, x in enumerate(instances) if x.kind in _CONTAINERS}
    counts = Counter(looks.values())
    is_whole = len(instances) == 1
    wanted = [
        at
        for at, each in looks.items()
        if not is_block or counts[each] > 1 or (each in in_runs and not is_whole)
    ]
    for instance in instances:
        for place, inner in enumerate(instance.lists):
            ends = instance.outputs if instance.kind == CALL else [x.value for x in inner[-1:]]
            instance.lists[place] = _outlined(
                inner, ends, in_runs, is_block=instance.kind != "group"
            )
    return _with_containers_wrapped(instances, _links(instances, exported), wanted)


def _looks_in_runs(instances: Sequence[Instance]) -> Iterator[Hashable]:
    """The looks of the containers that come twice in a row somewhere."""
    for before, after in pairwise(instances):
        if before.kind == after.kind in _CONTAINERS and deep_look(before) == deep_look(after):
            yield deep_look(before)
    for instance in instances:
        for inner in instance.lists:
            yield from _looks_in_runs(inner)


def _is_one_residual(call: Instance) -> bool:
    (body,) = call.lists
    return len(body) == 1 and body[0].kind == "residual" and body[0].name is None


def _list_projections(residuals: Sequence[Instance]) -> None:
    """One block can't both say `project` and list its shortcut."""
    for instance in residuals:
        if instance.projection:
            instance.lists[1] = instance.projection
            instance.fields |= dict.fromkeys(("shortcut", "norm", "init"), ABSENT)


def _could_be_body(instances: Sequence[Instance]) -> bool:
    is_summed = any(e.kind == "residual" or e.fields.get("merge") == "add" for e in instances)
    return not is_summed and not any(node.op.needs_sum for node in nodes_of(instances))


def _unsummed(body: list[Instance], x: Node) -> Instance:
    words = ["if_same", "none"] if changes_shape(x, body[-1].value) else ["none"]
    return residual(body, x, shortcut=choice(words))


def _looks(instances: Sequence[Instance]) -> tuple[object, ...]:
    return tuple(map(look, instances))


def _links(instances: Sequence[Instance], exported: Sequence[Node]) -> list[bool]:
    """For each instance, whether the next continues it and nothing else reads it."""
    reads = defaultdict[Node, int](int)
    for value in (*exported, *(x for instance in instances for x in instance.inputs)):
        reads[value] += 1
    return [
        _is_loose(instance)
        and _is_loose(after)
        and after.inputs == instance.outputs
        and reads[instance.value] == 1
        for instance, after in pairwise(instances)
    ]


def _is_loose(instance: Instance) -> bool:
    return instance.is_plain and not involves_sharing(instance)


def _is_chain(links: Sequence[bool], start: int, length: int) -> bool:
    return start + length <= len(links) + 1 and all(links[start : start + length - 1])


def _with_unsummed(instances: list[Instance], links: Sequence[bool]) -> list[Instance]:
    """A stretch that changes the shape, and is like the body of a residual here, becomes one."""
    bodies = {_looks(instance.lists[0]) for instance in instances if instance.kind == "residual"}
    result, start = [], 0
    while start < len(instances):
        instance, length = instances[start], 1
        for size in range(_LONGEST_BODY, _SHORTEST_BODY - 1, -1) if bodies else ():
            body, x = instances[start : start + size], instance.first_input
            is_like = _is_chain(links, start, size) and _looks(body) in bodies
            if x and is_like and _could_be_body(body) and changes_shape(x, body[-1].value):
                instance, length = _unsummed(body, x), size
                break
        result.append(instance)
        start += length
    return result


def _with_containers_wrapped(
    instances: list[Instance], links: Sequence[bool], wanted: Sequence[int]
) -> list[Instance]:
    """Each container becomes a call, with the layer that follows all of its kind, if one does."""
    places = [at for at in wanted if _is_closed(instances[at])]
    endings: dict[str, set[object]] = defaultdict(set)
    for at in places:
        is_trailer = _is_chain(links, at, 2) and not instances[at + 1].has_weights
        endings[instances[at].kind].add(look(instances[at + 1]) if is_trailer else None)
    result, done = [], 0
    for at in places:
        first, *others = endings[instances[at].kind]
        end = at + (1 if others or first is None else 2)
        if at >= done:
            result += [*instances[done:at], call_of(instances[at:end], instances[at].inputs)]
            done = end
    return result + instances[done:]


def _is_closed(container: Instance) -> bool:
    """It uses no weights from outside. A container never holds weights that are used outside."""
    shares = {value for instance in walk([container]) for value in instance.share}
    return not container.is_shared and shares <= set(container.nodes)
