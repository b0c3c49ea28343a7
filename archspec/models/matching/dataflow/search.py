"""Finding in a trace the constants that a source uses soon after a value."""

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

from archspec.models.matching.dataflow.trace import TracedValue

_HORIZON = 200
"""How many steps a search goes through."""


def constants_of(step: TracedValue) -> list[TracedValue]:
    """The float constants that a step reads, and then those from which they were computed."""
    found = [x for x in step.operands if not x.varies]
    for constant in found:
        found += [x for x in constant.operands if x not in found]
    direct = [x for x in found if x in step.operands or not x.operands]
    return [x for x in direct if x.tensor.is_floating_point()]


def first_uses(origins: Iterable[TracedValue]) -> dict[TracedValue, int]:
    """The steps with constants that can be reached from these without passing any weights, each
    with the number of operations on the way. Views don't count."""
    pending = deque((reader, 0) for step in origins for reader in step.readers)
    distances: dict[TracedValue, int] = {}
    limit = len(pending) + _HORIZON
    while pending and len(distances) < limit:
        step, distance = pending.popleft()
        if step in distances:
            continue
        distances[step] = distance
        if step.value is None:
            pending.extendleft((reader, distance) for reader in step.readers)
        elif not any(x.is_learned for x in constants_of(step)):
            pending.extend((reader, distance + 1) for reader in step.readers)
    return {step: distance for step, distance in distances.items() if constants_of(step)}


def stored_from(starts: Iterable[TracedValue]) -> Iterator[TracedValue]:
    """The stored constants that these steps and what follows from them use, in order."""
    seen = set(starts)
    pending = sorted((step.index, step) for step in seen)
    for _ in range(_HORIZON):
        if not pending:
            return
        _, step = heappop(pending)
        stored = [x for x in constants_of(step) if not x.operands and x not in seen]
        yield from stored
        for reader in {*step.readers} - seen:
            heappush(pending, (reader.index, reader))
        seen.update(stored, step.readers)
