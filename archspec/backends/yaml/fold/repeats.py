"""Folding neighbours of one type into a `repeat`.

- unit: {stride: 2}
- unit: {stride: 1}             - unit: {repeat: 3, stride: 2 if $i == 0 else 1}
- unit: {stride: 1}
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from archspec.backends.yaml.instances import Instance, Naming, nodes_of, stem_of
from archspec.backends.yaml.values import RATE_NOISE, Row, is_rate, portable, term
from archspec.frontend.diagnose import limits
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, Column, common, is_constant, known
from archspec.ir.structure.ramps import ramp_of

_MOST_EXCEPTIONS = 3
"""In how many fields the first repetition may differ from the others."""
_FEWEST_NAMED = 3


def with_repeats(
    instances: list[Instance], exported: Sequence[Node], naming: Naming
) -> list[Instance]:
    reads = Counter([*exported, *(x for instance in instances for x in instance.inputs)])
    result: list[Instance] = []
    owners: set[tuple[Node, ...]] = {()}
    for chain in _chains(instances, naming):
        run = _series(chain, naming, is_alone=len(chain) == len(instances))
        # Repetitions can share one layer's weights, or each those of its number in another repeat.
        if run and (len(run.share) == 1 or run.share in owners):
            owners.add(tuple(instance.value for instance in chain))
            result.append(run)
        else:
            result += _stretches(chain, reads) if naming is Naming.FREE else chain
    return result


def _chains(instances: Sequence[Instance], naming: Naming) -> Iterator[list[Instance]]:
    """The longest stretches that one `repeat` could wire."""
    chain: list[Instance] = []
    for instance in instances:
        if chain and not _continues(chain[-1], instance, naming):
            yield chain
            chain = []
        chain.append(instance)
    yield from [chain] if chain else []


def _continues(before: Instance, instance: Instance, naming: Naming) -> bool:
    if instance.kind != before.kind or not (_can_repeat(before) and _can_repeat(instance)):
        return False
    if instance.roles != before.roles:
        return False
    if instance.inputs != (before.value, *before.inputs[1:]) or bool(instance.share) != bool(
        before.share
    ):
        return False
    if naming is Naming.FREE:
        return stem_of(instance.name or "") == stem_of(before.name or "")
    is_next = (
        before.index is not None and instance.index is not None and instance.index > before.index
    )
    return is_next and instance.name == before.name


def _can_repeat(instance: Instance) -> bool:
    is_single = not instance.lists and "repeat" not in instance.fields
    return is_single and bool(instance.inputs) and "" not in instance.roles


def _series(chain: list[Instance], naming: Naming, *, is_alone: bool) -> Instance | None:
    """The chain as one `repeat` whose repetitions keep their numbers."""
    numbers = [instance.index for instance in chain if instance.index is not None]
    if len(numbers) < len(chain) or not _can_repeat(chain[0]):
        return None
    if naming is Naming.EXACT:
        by_number = dict(zip(numbers, chain, strict=True))
        return _run([by_number.get(number) for number in range(numbers[-1] + 1)], chain[0].name)
    if naming is Naming.FREE and len(chain) == 1:
        return None
    if not is_alone or numbers != list(range(len(chain))) or not chain[0].label:
        return None
    is_regular = all(_agree(chain[1], instance) for instance in chain[2:])
    is_one_stage = all(instance.value.shape == chain[0].value.shape for instance in chain)
    return _run(chain, None) if is_regular and (is_one_stage or len(chain) > 2) else None


def _stretches(chain: list[Instance], reads: Counter[Node]) -> Iterator[Instance]:
    """Repeats of equal layers, of which the first may differ a little, as by its stride."""
    start = 0
    while start < len(chain):
        end = start + 1
        while end < len(chain) and reads[chain[end - 1].value] == 1:
            if not _agree(chain[start + 1], chain[end]):
                break
            end += 1
        if end - start > 1 and not _leads(chain[start], chain[start + 1], end - start):
            end = start + 1
        stretch = chain[start:end]
        is_named = stretch[0].name is not None
        name = stem_of(stretch[0].name or "") if len(stretch) == len(chain) else ""
        is_stages = is_named and len({instance.value.shape[1:] for instance in stretch}) > 1
        is_long = len(stretch) >= (_FEWEST_NAMED if is_named else 2)
        is_worth_it = is_long and stretch[0].has_weights and not is_stages
        is_private = not any(instance.is_shared or instance.share for instance in stretch)
        run = _run(stretch, name or None) if is_worth_it and is_private else None
        yield from [run] if run else stretch
        start = end


def _differences(a: Instance, b: Instance) -> int:
    """Rates of dropping don't count, since a schedule makes them differ everywhere."""
    fields = [field for field in a.fields if not is_rate(field)]
    return sum(not is_constant([a.fields[field], b.fields[field]]) for field in fields)


def _agree(a: Instance, b: Instance) -> bool:
    return _differences(a, b) == 0


def _leads(first: Instance, second: Instance, length: int) -> bool:
    differences = _differences(first, second)
    if not differences:
        return True
    is_call = bool(first.label)
    fits = first.value.shape == second.value.shape
    return is_call and fits and differences <= min(length - 1, _MOST_EXCEPTIONS)


def _run(repetitions: Sequence[Instance | None], name: str | None) -> Instance | None:
    """A repetition that is missing is switched off."""
    present = [instance for instance in repetitions if instance]
    first, last = present[0], present[-1]
    if any(len(instance.outputs) > 1 for instance in present[:-1]):
        return None
    columns = {
        field: [
            instance.fields.get(field, ABSENT) if instance else ABSENT for instance in repetitions
        ]
        for field in first.fields
    }
    columns["if"] = [instance is not None for instance in repetitions]
    fields = {field: _across(column) for field, column in columns.items()}
    if any(isinstance(row, Row) and not _has_formula(row, field) for field, row in fields.items()):
        return None
    owners = tuple(dict.fromkeys(value for instance in present for value in instance.share))
    if len(owners) not in (0, 1, len(repetitions)):
        return None
    members = {
        str(number): instance.value for number, instance in enumerate(repetitions) if instance
    }
    return replace(
        first,
        outputs=(*(instance.value for instance in present[:-1]), *last.outputs),
        nodes=nodes_of(present),
        fields={"repeat": len(repetitions), **fields},
        name=name,
        index=None,
        titles={},
        members=members | last.members,
        share=owners,
        is_shared=any(instance.is_shared for instance in present),
    )


def _across(column: Column) -> Any:
    return common(column) if is_constant(column) else Row(tuple(map(portable, column)))


def _has_formula(row: Row, field: str) -> bool:
    if ramp_of([row.values], RATE_NOISE if is_rate(field) else 0):
        return True
    values = known(row.values)
    listed = term(tuple(values[:2] if is_constant(row.values[1:]) else values))
    return listed is not None and len(listed) < limits.EXPRESSION_CHARACTERS // 2
