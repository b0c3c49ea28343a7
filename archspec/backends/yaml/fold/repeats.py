"""Folding neighbours of one type into a `repeat`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from archspec.backends.yaml.entries import Entry, Naming, nodes_of, stem_of
from archspec.backends.yaml.fold.ramps import is_rate, ramp_of
from archspec.backends.yaml.values import (
    ABSENT,
    Column,
    Row,
    common,
    is_constant,
    known,
    portable,
    term,
)
from archspec.frontend.diagnose import limits
from archspec.ir.graph import Node

_MOST_EXCEPTIONS = 3
"""In how many fields the first repetition may differ from the others."""
_FEWEST_NAMED = 3


def with_runs(entries: list[Entry], exported: Sequence[Node], naming: Naming) -> list[Entry]:
    reads = Counter([*exported, *(x for entry in entries for x in entry.inputs)])
    result: list[Entry] = []
    lenders: set[tuple[Node, ...]] = {()}
    for chain in _chains(entries, naming):
        run = _series(chain, naming, is_alone=len(chain) == len(entries))
        # Repetitions can share one layer's weights, or each those of its number in another repeat.
        if run and (len(run.share) == 1 or run.share in lenders):
            lenders.add(tuple(entry.value for entry in chain))
            result.append(run)
        else:
            result += _stretches(chain, reads) if naming is Naming.FREE else chain
    return result


def _chains(entries: Sequence[Entry], naming: Naming) -> Iterator[list[Entry]]:
    """The longest stretches that one `repeat` could wire."""
    chain: list[Entry] = []
    for entry in entries:
        if chain and not _continues(chain[-1], entry, naming):
            yield chain
            chain = []
        chain.append(entry)
    yield from [chain] if chain else []


def _continues(before: Entry, entry: Entry, naming: Naming) -> bool:
    if entry.kind != before.kind or not (_can_repeat(before) and _can_repeat(entry)):
        return False
    if entry.inputs != (before.value, *before.inputs[1:]) or bool(entry.share) != bool(
        before.share
    ):
        return False
    if naming is Naming.FREE:
        return stem_of(entry.name or "") == stem_of(before.name or "")
    is_next = before.index is not None and entry.index is not None and entry.index > before.index
    return is_next and entry.name == before.name


def _can_repeat(entry: Entry) -> bool:
    return not entry.lists and "repeat" not in entry.fields


def _series(chain: list[Entry], naming: Naming, *, is_alone: bool) -> Entry | None:
    """The chain as one `repeat` whose repetitions keep their numbers."""
    numbers = [entry.index for entry in chain if entry.index is not None]
    if len(numbers) < len(chain) or not _can_repeat(chain[0]):
        return None
    if naming is Naming.EXACT:
        by_number = dict(zip(numbers, chain, strict=True))
        return _run([by_number.get(number) for number in range(numbers[-1] + 1)], chain[0].name)
    if not is_alone or numbers != list(range(len(chain))) or not chain[0].label:
        return None
    is_regular = all(_agree(chain[1], entry) for entry in chain[2:])
    is_one_stage = all(entry.value.shape == chain[0].value.shape for entry in chain)
    return _run(chain, None) if is_regular and (is_one_stage or len(chain) > 2) else None


def _stretches(chain: list[Entry], reads: Counter[Node]) -> Iterator[Entry]:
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
        is_stages = is_named and len({entry.value.shape[1:] for entry in stretch}) > 1
        is_long = len(stretch) >= (_FEWEST_NAMED if is_named else 2)
        is_worth_it = is_long and stretch[0].has_weights and not is_stages
        is_private = not any(entry.lends or entry.share for entry in stretch)
        run = _run(stretch, name or None) if is_worth_it and is_private else None
        yield from [run] if run else stretch
        start = end


def _differences(a: Entry, b: Entry) -> int:
    """Rates of dropping don't count, since a schedule makes them differ everywhere."""
    fields = [field for field in a.fields if not is_rate(field)]
    return sum(not is_constant([a.fields[field], b.fields[field]]) for field in fields)


def _agree(a: Entry, b: Entry) -> bool:
    return _differences(a, b) == 0


def _leads(first: Entry, second: Entry, length: int) -> bool:
    differences = _differences(first, second)
    if not differences:
        return True
    is_call = bool(first.label)
    fits = first.value.shape == second.value.shape
    return is_call and fits and differences <= min(length - 1, _MOST_EXCEPTIONS)


def _run(repetitions: Sequence[Entry | None], name: str | None) -> Entry | None:
    """A repetition that is missing is switched off."""
    present = [entry for entry in repetitions if entry]
    first, last = present[0], present[-1]
    if any(len(entry.outputs) > 1 for entry in present[:-1]):
        return None
    columns = {
        field: [entry.fields.get(field, ABSENT) if entry else ABSENT for entry in repetitions]
        for field in first.fields
    }
    columns["if"] = [entry is not None for entry in repetitions]
    fields = {field: _across(column) for field, column in columns.items()}
    if any(isinstance(row, Row) and not _has_formula(row, field) for field, row in fields.items()):
        return None
    lenders = tuple(dict.fromkeys(value for entry in present for value in entry.share))
    if len(lenders) not in (0, 1, len(repetitions)):
        return None
    members = {str(number): entry.value for number, entry in enumerate(repetitions) if entry}
    return replace(
        first,
        outputs=(*(entry.value for entry in present[:-1]), *last.outputs),
        nodes=nodes_of(present),
        fields={"repeat": len(repetitions), **fields},
        name=name,
        index=None,
        titles={},
        members=members | last.members,
        share=lenders,
        lends=any(entry.lends for entry in present),
    )


def _across(column: Column) -> Any:
    return common(column) if is_constant(column) else Row(tuple(map(portable, column)))


def _has_formula(row: Row, field: str) -> bool:
    if ramp_of([row.values], field):
        return True
    values = known(row.values)
    listed = term(tuple(values[:2] if is_constant(row.values[1:]) else values))
    return listed is not None and len(listed) < limits.EXPRESSION_CHARACTERS // 2
