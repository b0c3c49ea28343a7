"""Finding the blocks that no scope marks, and the residuals that make no sum."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from archspec.backends.yaml.instances import (
    CALL,
    SWITCHES,
    Instance,
    Naming,
    nodes_of,
    involves_sharing,
    walk,
)
from archspec.backends.yaml.recover.containers import changes_shape, opened, residual
from archspec.ir.structure.columns import ABSENT, choice
from archspec.ir.graph import Node

OUTLINED = {"residual": "<res_block>", "parallel": "<mixed>"}
"""The label of a call that isn't in the source, by the container that it holds."""

_LONGEST_PERIOD = 8
_FEWEST_PERIODS = 3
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


def outlined(
    instances: list[Instance], exported: Sequence[Node], *, is_block: bool
) -> list[Instance]:
    """The list with each stretch that looks like others wrapped in a call."""
    for instance in instances:
        if instance.kind in (CALL, "group"):
            instance.lists[0] = outlined(
                instance.lists[0], instance.outputs, is_block=instance.kind == CALL
            )
        elif instance.lists and _count_containers(instance.lists[0]) > 2:
            instance.lists[0] = outlined(
                instance.lists[0], [instance.lists[0][-1].value], is_block=False
            )
    instances = _with_unsummed(instances, _links(instances, exported))
    instances = _with_periods(instances, _links(instances, exported))
    if is_block and _count_containers(instances) < 2:
        return instances
    return _with_containers_wrapped(instances, _links(instances, exported))


def _is_one_residual(call: Instance) -> bool:
    (body,) = call.lists
    return len(body) == 1 and body[0].kind == "residual" and body[0].name is None


def _list_projections(residuals: Sequence[Instance]) -> None:
    """One block can't both say `project` and list its shortcut."""
    for instance in residuals:
        if instance.projection:
            instance.lists[1] = instance.projection
            instance.fields |= {"shortcut": ABSENT, "norm": ABSENT}


def _could_be_body(instances: Sequence[Instance]) -> bool:
    is_summed = any(e.kind == "residual" or e.fields.get("merge") == "add" for e in instances)
    return not is_summed and not any(node.op.needs_sum for node in nodes_of(instances))


def _unsummed(body: list[Instance], x: Node) -> Instance:
    words = ["if_same", "none"] if changes_shape(x, body[-1].value) else ["none"]
    return residual(body, x, shortcut=choice(words))


def _look(instance: Instance) -> tuple[object, ...]:
    """What a reader sees of a layer at a glance."""
    has_act = not instance.lists and instance.fields.get("act") is not None
    return (
        instance.kind,
        instance.label,
        instance.is_depthwise,
        instance.fields.get("kernel") == 1,
        has_act,
    )


def _looks(instances: Sequence[Instance]) -> tuple[object, ...]:
    return tuple(map(_look, instances))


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
        for size in range(_LONGEST_PERIOD, _SHORTEST_BODY - 1, -1) if bodies else ():
            body, x = instances[start : start + size], instance.first_input
            is_like = _is_chain(links, start, size) and _looks(body) in bodies
            if x and is_like and _could_be_body(body) and changes_shape(x, body[-1].value):
                instance, length = _unsummed(body, x), size
                break
        result.append(instance)
        start += length
    return result


def _with_periods(instances: list[Instance], links: Sequence[bool]) -> list[Instance]:
    """A stretch of unlike layers that comes again and again becomes so many calls."""
    looks = [_look(instance) for instance in instances]
    result, start = [], 0
    while start < len(instances):
        for period in range(2, _LONGEST_PERIOD + 1):
            pattern, end = looks[start : start + period], start
            while len(set(pattern)) > 1 and looks[end : end + period] == pattern:
                if not _is_chain(links, end, period):
                    break
                end += period
            stretch = instances[start : start + period]
            pools_inside = any(instance.value.op.family == "pool" for instance in stretch[:-1])
            is_simple = not pools_inside and not any(instance.lists for instance in stretch)
            if end - start >= period * _FEWEST_PERIODS and is_simple:
                result += [_call(instances[at : at + period]) for at in range(start, end, period)]
                start = end
                break
        else:
            result.append(instances[start])
            start += 1
    return result


def _count_containers(instances: Sequence[Instance]) -> int:
    return sum(instance.kind in OUTLINED for instance in instances)


def _with_containers_wrapped(instances: list[Instance], links: Sequence[bool]) -> list[Instance]:
    """Each container becomes a call, with the layer that follows all of its kind, if one does."""
    places = [
        at
        for at, instance in enumerate(instances)
        if instance.kind in OUTLINED and _is_closed(instance)
    ]
    endings: dict[str, set[object]] = defaultdict(set)
    for at in places:
        is_trailer = _is_chain(links, at, 2) and not instances[at + 1].has_weights
        endings[instances[at].kind].add(_look(instances[at + 1]) if is_trailer else None)
    result, done = [], 0
    for at in places:
        first, *others = endings[instances[at].kind]
        end = at + (1 if others or first is None else 2)
        if at >= done:
            result += [*instances[done:at], _call(instances[at:end])]
            done = end
    return result + instances[done:]


def _is_closed(container: Instance) -> bool:
    """It uses no weights from outside. A container never holds weights that are used outside."""
    shares = {value for instance in walk([container]) for value in instance.share}
    return not container.is_shared and shares <= set(container.nodes)


def _call(body: list[Instance]) -> Instance:
    label = OUTLINED.get(body[0].kind, "<unit>")
    inputs, outputs = body[0].inputs, body[-1].outputs
    return Instance(CALL, inputs, outputs, nodes_of(body), dict(SWITCHES), [body], label=label)
