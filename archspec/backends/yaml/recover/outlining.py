"""Outlining: making calls of what recurs in a list, where no scope marks it.

    conv  residual[...] pool  residual[...] pool        conv  call[residual pool]  call[...]

Each list goes through three steps: chains that are like a residual's body become residuals,
repeated `sequences` become calls, and so do the containers that are left. The calls become blocks
in `fold`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from archspec.backends.yaml.instances import CALL, Instance, involves_sharing, use_counts, walk
from archspec.backends.yaml.recover.fingerprints import (
    deep_fingerprint,
    fingerprint,
    list_fingerprint,
)
from archspec.backends.yaml.recover.repeated_sequences import outline_sequences, outlined_call
from archspec.backends.yaml.recover.residuals import (
    changes_shape,
    could_be_body,
    residual_without_sum,
)
from archspec.ir.graph import Node

_CONTAINERS = ("residual", "parallel")
_LONGEST_BODY = 8
_SHORTEST_BODY = 3


def outline(instances: list[Instance], live_out: Sequence[Node]) -> list[Instance]:
    """The network's list with calls in the place of the containers and sequences that recur."""
    repeated = set(_repeated_containers(instances))
    return _outline_list(instances, live_out, repeated, is_in_block=False)


def _outline_list(
    instances: list[Instance],
    live_out: Sequence[Node],
    repeated: set[Hashable],
    *,
    is_in_block: bool,
) -> list[Instance]:
    """Outline one list and those below it.

    Inside a block a container stays as it is, unless it recurs there or is `repeated` anywhere.
    """
    instances = _add_residuals_without_sum(instances, live_out)
    instances = outline_sequences(instances, live_out)
    containers = {
        position: deep_fingerprint(instance)
        for position, instance in enumerate(instances)
        if instance.kind in _CONTAINERS
    }
    counts = Counter(containers.values())
    chosen = []
    for position, key in containers.items():
        if not is_in_block or counts[key] > 1 or (key in repeated and len(instances) > 1):
            chosen.append(position)
    for instance in instances:
        for number, inner in enumerate(instance.lists):
            if not inner:
                continue
            results = instance.outputs if instance.kind == CALL else (inner[-1].value,)
            instance.lists[number] = _outline_list(
                inner, results, repeated, is_in_block=instance.kind != "group"
            )
    return _outline_containers(instances, live_out, chosen)


def _repeated_containers(instances: Sequence[Instance]) -> Iterator[Hashable]:
    """The deep fingerprints of the containers that come twice in a row, at any depth."""
    for before, after in pairwise(instances):
        if before.kind in _CONTAINERS and deep_fingerprint(before) == deep_fingerprint(after):
            yield deep_fingerprint(before)
    for instance in instances:
        for inner in instance.lists:
            yield from _repeated_containers(inner)


class _Chains:
    """Which parts of a list are chains: each instance is read by the next, and by nothing else."""

    def __init__(self, instances: Sequence[Instance], live_out: Sequence[Node]) -> None:
        uses = use_counts(instances, live_out)
        self._feeds_next = [
            _is_movable(before)
            and _is_movable(after)
            and after.inputs == before.outputs
            and uses[before.value] == 1
            for before, after in pairwise(instances)
        ]

    def is_chain(self, start: int, length: int) -> bool:
        links = self._feeds_next[start : start + length - 1]
        return len(links) == length - 1 and all(links)


def _is_movable(instance: Instance) -> bool:
    return instance.is_unary and not involves_sharing(instance)


def _add_residuals_without_sum(
    instances: list[Instance], live_out: Sequence[Node]
) -> list[Instance]:
    """Make a residual of each chain that changes the shape, and is like a residual's body here."""
    bodies = {list_fingerprint(each.lists[0]) for each in instances if each.kind == "residual"}
    if not bodies:
        return instances
    chains = _Chains(instances, live_out)

    def longest_body_at(start: int) -> list[Instance]:
        for length in range(_LONGEST_BODY, _SHORTEST_BODY - 1, -1):
            body = instances[start : start + length]
            if not chains.is_chain(start, length) or list_fingerprint(body) not in bodies:
                continue
            if could_be_body(body) and changes_shape(body[0].inputs[0], body[-1].value):
                return body
        return []

    result = []
    start = 0
    while start < len(instances):
        body = longest_body_at(start)
        if body:
            result.append(residual_without_sum(body, body[0].inputs[0]))
            start += len(body)
        else:
            result.append(instances[start])
            start += 1
    return result


def _outline_containers(
    instances: list[Instance], live_out: Sequence[Node], positions: Sequence[int]
) -> list[Instance]:
    """Make a call of each of these containers.

    If the same weightless layer follows all containers of a kind, their calls include it.
    """
    positions = [position for position in positions if _is_self_contained(instances[position])]
    chains = _Chains(instances, live_out)
    successors: dict[str, set[Hashable]] = defaultdict(set)
    for position in positions:
        successor = None
        if chains.is_chain(position, 2) and not instances[position + 1].has_weights:
            successor = fingerprint(instances[position + 1])
        successors[instances[position].kind].add(successor)
    result: list[Instance] = []
    done = 0
    for position in positions:
        if position < done:
            continue
        container = instances[position]
        followed_by = successors[container.kind]
        length = 2 if len(followed_by) == 1 and None not in followed_by else 1
        result += instances[done:position]
        done = position + length
        result.append(outlined_call(instances[position:done], container.inputs))
    return result + instances[done:]


def _is_self_contained(container: Instance) -> bool:
    """Whether it shares no weights with anything outside. What it holds is never shared there."""
    owners = {value for instance in walk([container]) for value in instance.share}
    return not container.is_shared and owners <= set(container.nodes)
