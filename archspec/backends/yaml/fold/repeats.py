"""Folding neighbours of one type into a `repeat`.

    - unit: {stride: 2}
    - unit: {stride: 1}             - unit: {repeat: 3, stride: 2 if $i == 0 else 1}
    - unit: {stride: 1}

This decides which neighbours belong together; `series` makes one instance of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from archspec.backends.yaml.fold.series import as_each, as_repeat, as_split, carried
from archspec.backends.yaml.instances import Instance, Naming, stem_of
from archspec.backends.yaml.values import is_rate
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant

_MOST_EXCEPTIONS = 3
"""In how many fields the first repetition may differ from the others."""
_FEWEST_NAMED = 3


def with_repeats(
    instances: list[Instance], exported: Sequence[Node], naming: Naming
) -> list[Instance]:
    reads = Counter([*exported, *(x for instance in instances for x in instance.inputs)])
    sizes = Counter[str | None](x.name for x in instances if x.index is not None and x.name)
    result: list[Instance] = []
    owners: set[tuple[Node, ...]] = {()}

    def is_taken(series: Instance | None, applications: Sequence[Instance]) -> bool:
        # Repetitions can share one layer's weights, or each those of its number in another series.
        if series is None or not (len(series.share) == 1 or series.share in owners):
            return False
        owners.add(tuple(instance.value for instance in applications))
        result.append(series)
        return True

    for alike in _split_where(instances, lambda a, b: not _are_alike(a, b, naming)):
        chains = _split_where(alike, lambda a, b: not _continues(a, b))
        if len(chains) > 1 and is_taken(_branching(alike, naming, exported), alike):
            continue
        for chain in chains:
            is_whole = len(chain) == (sizes[chain[0].name] or len(instances))
            if naming is Naming.EXACT and sizes[chain[0].name] > len(chain):
                result += map(_unnumbered, chain)  # No one layer gives the whole series.
            elif not is_taken(_numbered(chain, naming, is_whole), chain):
                result += _stretches(chain, reads) if naming is Naming.FREE else chain
    return result


def _unnumbered(instance: Instance) -> Instance:
    if instance.index is None or not instance.name:
        return instance
    return replace(instance, name=f"{instance.name}_{instance.index}", index=None)


def _split_where(
    instances: Sequence[Instance], is_cut: Callable[[Instance, Instance], bool]
) -> list[list[Instance]]:
    parts: list[list[Instance]] = []
    for instance in instances:
        if not parts or is_cut(parts[-1][-1], instance):
            parts.append([])
        parts[-1].append(instance)
    return parts


def _are_alike(before: Instance, after: Instance, naming: Naming) -> bool:
    """Whether two neighbours could be applications of one written layer."""
    if not (_can_repeat(before) and _can_repeat(after)):
        return False
    if len({(each.kind, each.roles, len(each.inputs)) for each in (before, after)}) > 1:
        return False
    if naming is Naming.FREE and not (before.name and before.index is not None):
        return stem_of(after.name or "") == stem_of(before.name or "")
    is_next = before.index is not None and after.index is not None and after.index > before.index
    return is_next and after.name == before.name


def _continues(before: Instance, after: Instance) -> bool:
    """Whether it reads the one before, and further only what that one read too."""
    fed = len(carried(before, after))
    is_fed = fed > 0 and after.inputs[fed:] == before.inputs[fed:]
    return is_fed and bool(after.share) == bool(before.share)


def _can_repeat(instance: Instance) -> bool:
    is_single = not (instance.lists or instance.is_plural or "repeat" in instance.fields)
    return is_single and bool(instance.inputs) and not instance.formulas


def _branching(alike: list[Instance], naming: Naming, exported: Sequence[Node]) -> Instance | None:
    """Neighbours that are no plain chain as one series, where that keeps names or saves lines."""
    first = alike[0]
    if naming is Naming.EXACT:
        if [instance.index for instance in alike] != list(range(len(alike))):
            return None
        name = first.name
        return as_split(alike, name) or as_repeat(alike, name) or as_each(alike, name)
    is_short = len(alike) < _FEWEST_NAMED or any(_differences(first, x) > 1 for x in alike)
    is_exported = any(instance.value in exported for instance in alike)  # It would need a name.
    if (split := as_split(alike, None)) or is_short or is_exported or naming is not Naming.FREE:
        return split
    return as_each(alike, _common_name(alike))


def _numbered(chain: list[Instance], naming: Naming, is_whole: bool) -> Instance | None:
    """The chain as one `repeat` whose repetitions keep their numbers."""
    numbers = [instance.index for instance in chain if instance.index is not None]
    if len(numbers) < len(chain) or not _can_repeat(chain[0]):
        return None
    if naming is Naming.EXACT:
        by_number = dict(zip(numbers, chain, strict=True))
        return as_repeat(
            [by_number.get(number) for number in range(numbers[-1] + 1)], chain[0].name
        )
    if naming is Naming.FREE and len(chain) == 1 and not chain[0].name:
        return None
    if not is_whole or numbers != list(range(len(chain))) or not chain[0].label:
        return None
    is_regular = all(_agree(a, b) for a, b in zip(chain[1:], chain[3:], strict=False))
    is_regular &= len(chain) != 3 or _agree(chain[1], chain[2])
    is_one_stage = all(instance.value.shape == chain[0].value.shape for instance in chain)
    is_worth_it = is_regular and (is_one_stage or len(chain) > 2)
    return as_repeat(chain, chain[0].name) if is_worth_it else None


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
        is_named = len({instance.name for instance in stretch}) > 1
        name = _common_name(stretch) if len(stretch) == len(chain) else None
        is_stages = is_named and len({instance.value.shape[1:] for instance in stretch}) > 1
        is_long = len(stretch) >= (_FEWEST_NAMED if is_named else 2)
        is_worth_it = is_long and stretch[0].has_weights and not is_stages
        is_private = not any(instance.is_shared or instance.share for instance in stretch)
        run = as_repeat(stretch, name) if is_worth_it and is_private else None
        yield from [run] if run else map(_unnumbered, stretch)
        start = end


def _common_name(alike: Sequence[Instance]) -> str | None:
    """`conv` for `conv1` and `conv2`."""
    first, *others = {instance.name for instance in alike}
    return stem_of(first or "") or None if others else first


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
