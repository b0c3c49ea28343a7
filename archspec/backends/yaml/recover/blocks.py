"""Finding the blocks that no scope marks, and the residuals that make no sum."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from archspec.backends.yaml.entries import CALL, Entry, Naming, nodes_of, shares, walk
from archspec.backends.yaml.recover.containers import changes_shape, opened, residual
from archspec.backends.yaml.values import ABSENT, choice
from archspec.ir.graph import Node

CARVED = {"residual": "<res_block>", "parallel": "<mixed>"}
"""The label of a call that isn't in the source, by the container that it holds."""

_LONGEST_PERIOD = 8
_FEWEST_PERIODS = 3
_SHORTEST_BODY = 3


def calls_in(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Every call, the innermost first."""
    for entry in walk(entries):
        if entry.kind == CALL:
            yield from calls_in(entry.lists[0])
            yield entry


def complete_residuals(entries: Sequence[Entry], naming: Naming) -> None:
    """Where some calls of a block are one residual, make the others one that has no sum."""
    by_label: dict[str, list[Entry]] = defaultdict(list)
    for call in calls_in(entries):
        by_label[call.label].append(call)
    for calls in by_label.values():
        summed = [call.lists[0][0] for call in calls if _is_one_residual(call)]
        if naming is Naming.FREE and any(each.lists[1] for each in summed):
            _list_projections(summed)
        patterns = {_looks(each.lists[0]) for each in summed}
        is_known = calls[0].label != "block"
        for call in calls if summed else ():
            (body,) = call.lists
            nests = naming is not Naming.FREE and any(entry.would_unnest for entry in body)
            is_alike = is_known or _looks(body) in patterns
            if is_alike and call.is_plain and not nests and _could_be_body(body):
                body = opened(body) if naming is Naming.FREE else body
                call.lists[0] = [_unsummed(body, call.inputs[0])]


def carved(entries: list[Entry], exported: Sequence[Node], *, is_block: bool) -> list[Entry]:
    """The list with each stretch that looks like others wrapped in a call."""
    for entry in entries:
        if entry.kind in (CALL, "group"):
            entry.lists[0] = carved(entry.lists[0], entry.outputs, is_block=entry.kind == CALL)
        elif entry.lists and _count_containers(entry.lists[0]) > 2:
            entry.lists[0] = carved(entry.lists[0], [entry.lists[0][-1].value], is_block=False)
    entries = _with_unsummed(entries, _links(entries, exported))
    entries = _with_periods(entries, _links(entries, exported))
    if is_block and _count_containers(entries) < 2:
        return entries
    return _with_containers_wrapped(entries, _links(entries, exported))


def _is_one_residual(call: Entry) -> bool:
    (body,) = call.lists
    return len(body) == 1 and body[0].kind == "residual" and body[0].name is None


def _list_projections(residuals: Sequence[Entry]) -> None:
    """One block can't both say `project` and list its shortcut."""
    for entry in residuals:
        if entry.projection:
            entry.lists[1] = entry.projection
            entry.fields |= {"shortcut": ABSENT, "norm": ABSENT}


def _could_be_body(entries: Sequence[Entry]) -> bool:
    is_summed = any(e.kind == "residual" or e.fields.get("merge") == "add" for e in entries)
    return not is_summed and not any(node.op.needs_sum for node in nodes_of(entries))


def _unsummed(body: list[Entry], x: Node) -> Entry:
    words = ["if_same", "none"] if changes_shape(x, body[-1].value) else ["none"]
    return residual(body, x, shortcut=choice(words))


def _look(entry: Entry) -> tuple[object, ...]:
    """What a reader sees of a layer at a glance."""
    has_act = not entry.lists and entry.fields.get("act") is not None
    return entry.kind, entry.label, entry.is_depthwise, entry.fields.get("kernel") == 1, has_act


def _looks(entries: Sequence[Entry]) -> tuple[object, ...]:
    return tuple(map(_look, entries))


def _links(entries: Sequence[Entry], exported: Sequence[Node]) -> list[bool]:
    """For each entry, whether the next continues it and nothing else reads it."""
    reads = defaultdict[Node, int](int)
    for value in (*exported, *(x for entry in entries for x in entry.inputs)):
        reads[value] += 1
    return [
        _is_loose(entry)
        and _is_loose(after)
        and after.inputs == entry.outputs
        and reads[entry.value] == 1
        for entry, after in pairwise(entries)
    ]


def _is_loose(entry: Entry) -> bool:
    return entry.is_plain and not shares(entry)


def _is_chain(links: Sequence[bool], start: int, length: int) -> bool:
    return start + length <= len(links) + 1 and all(links[start : start + length - 1])


def _with_unsummed(entries: list[Entry], links: Sequence[bool]) -> list[Entry]:
    """A stretch that changes the shape, and is like the body of a residual here, becomes one."""
    bodies = {_looks(entry.lists[0]) for entry in entries if entry.kind == "residual"}
    result, start = [], 0
    while start < len(entries):
        entry, length = entries[start], 1
        for size in range(_LONGEST_PERIOD, _SHORTEST_BODY - 1, -1) if bodies else ():
            body, x = entries[start : start + size], entry.inputs[0]
            is_like = _is_chain(links, start, size) and _looks(body) in bodies
            if is_like and _could_be_body(body) and changes_shape(x, body[-1].value):
                entry, length = _unsummed(body, x), size
                break
        result.append(entry)
        start += length
    return result


def _with_periods(entries: list[Entry], links: Sequence[bool]) -> list[Entry]:
    """A stretch of unlike layers that comes again and again becomes so many calls."""
    looks = [_look(entry) for entry in entries]
    result, start = [], 0
    while start < len(entries):
        for period in range(2, _LONGEST_PERIOD + 1):
            pattern, end = looks[start : start + period], start
            while len(set(pattern)) > 1 and looks[end : end + period] == pattern:
                if not _is_chain(links, end, period):
                    break
                end += period
            stretch = entries[start : start + period]
            pools_inside = any(entry.value.op.family == "pool" for entry in stretch[:-1])
            is_simple = not pools_inside and not any(entry.lists for entry in stretch)
            if end - start >= period * _FEWEST_PERIODS and is_simple:
                result += [_call(entries[at : at + period]) for at in range(start, end, period)]
                start = end
                break
        else:
            result.append(entries[start])
            start += 1
    return result


def _count_containers(entries: Sequence[Entry]) -> int:
    return sum(entry.kind in CARVED for entry in entries)


def _with_containers_wrapped(entries: list[Entry], links: Sequence[bool]) -> list[Entry]:
    """Each container becomes a call, with the layer that follows all of its kind, if one does."""
    places = [at for at, entry in enumerate(entries) if entry.kind in CARVED and _is_closed(entry)]
    endings: dict[str, set[object]] = defaultdict(set)
    for at in places:
        is_trailer = _is_chain(links, at, 2) and not entries[at + 1].has_weights
        endings[entries[at].kind].add(_look(entries[at + 1]) if is_trailer else None)
    result, done = [], 0
    for at in places:
        first, *others = endings[entries[at].kind]
        end = at + (1 if others or first is None else 2)
        if at >= done:
            result += [*entries[done:at], _call(entries[at:end])]
            done = end
    return result + entries[done:]


def _is_closed(container: Entry) -> bool:
    """It uses no weights from outside. A container never holds weights that are used outside."""
    loans = {value for entry in walk([container]) for value in entry.share}
    return not container.lends and loans <= set(container.nodes)


def _call(body: list[Entry]) -> Entry:
    label = CARVED.get(body[0].kind, "<unit>")
    inputs, outputs = body[0].inputs, body[-1].outputs
    return Entry(CALL, inputs, outputs, nodes_of(body), {"freeze": False}, [body], label=label)
