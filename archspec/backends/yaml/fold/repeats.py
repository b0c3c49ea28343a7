"""Loop rerolling: folding neighbours of one type into a `repeat`.

    - unit: {stride: 2}
    - unit: {stride: 1}             - unit: {repeat: 3, stride: 2 if $i == 0 else 1}
    - unit: {stride: 1}

This decides which neighbours belong together; `series` makes one instance of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from archspec.backends.yaml.fold.series import as_each, as_repeat, as_split, carried
from archspec.backends.yaml.instances import Instance, use_counts
from archspec.backends.yaml.names import Naming, stem_of
from archspec.backends.yaml.values import is_rate
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant

_MOST_EXCEPTIONS = 3
"""In how many fields the first repetition may differ from the others."""
_FEWEST_NAMED = 3
"""How many layers it takes to make up for the loss of their own names."""


def fold_repeats(
    instances: list[Instance], live_out: Sequence[Node], naming: Naming
) -> list[Instance]:
    """A list with a `repeat`, an `each` or a `split` in the place of alike neighbours."""
    uses = use_counts(instances, live_out)
    numbered_counts = Counter[str | None](
        instance.name for instance in instances if instance.name and instance.index is not None
    )
    result: list[Instance] = []
    values_of_series: set[tuple[Node, ...]] = set()

    def try_append(series: Instance | None, applications: Sequence[Instance]) -> bool:
        if series is None:
            return False
        # Repetitions can share one layer's weights, or each those of its number in another series.
        if len(series.share) > 1 and series.share not in values_of_series:
            return False
        values_of_series.add(tuple(instance.value for instance in applications))
        result.append(series)
        return True

    for alike in _runs(instances, partial(_are_alike, naming=naming)):
        chains = _runs(alike, _is_chained)
        if len(chains) > 1 and try_append(_fold_unchained(alike, naming, live_out), alike):
            continue
        for chain in chains:
            with_this_name = numbered_counts[chain[0].name]
            if naming is Naming.EXACT and with_this_name > len(chain):
                result += map(_number_into_name, chain)  # No one layer gives the whole series.
                continue
            is_whole = len(chain) == (with_this_name or len(instances))
            if try_append(_fold_numbered(chain, naming, is_whole), chain):
                continue
            result += _fold_equal_parts(chain, uses) if naming is Naming.FREE else chain
    return result


def _runs(
    instances: Sequence[Instance], belong_together: Callable[[Instance, Instance], bool]
) -> list[list[Instance]]:
    """The list, cut between all neighbours that don't belong together."""
    runs: list[list[Instance]] = []
    for instance in instances:
        if runs and belong_together(runs[-1][-1], instance):
            runs[-1].append(instance)
        else:
            runs.append([instance])
    return runs


def _are_alike(before: Instance, after: Instance, naming: Naming) -> bool:
    """Whether two neighbours could be applications of one written layer."""
    if not (_can_repeat(before) and _can_repeat(after)) or before.kind != after.kind:
        return False
    if before.input_fields != after.input_fields or len(before.inputs) != len(after.inputs):
        return False
    is_in_named_series = before.name and before.index is not None
    if naming is Naming.FREE and not is_in_named_series:
        return stem_of(after.name or "") == stem_of(before.name or "")
    is_later = before.index is not None and after.index is not None and after.index > before.index
    return is_later and after.name == before.name


def _is_chained(before: Instance, after: Instance) -> bool:
    """Whether the second reads the first, and beside that only what the first read too."""
    count = len(carried(before, after))
    if count == 0 or after.inputs[count:] != before.inputs[count:]:
        return False
    return bool(after.share) == bool(before.share)


def _can_repeat(instance: Instance) -> bool:
    is_single = not (instance.lists or instance.is_multi_valued or "repeat" in instance.fields)
    return is_single and bool(instance.inputs) and not instance.size_formulas


def _fold_unchained(
    alike: list[Instance], naming: Naming, live_out: Sequence[Node]
) -> Instance | None:
    """Neighbours that are no plain chain as one series, where that keeps names or saves lines."""
    first = alike[0]
    if naming is Naming.EXACT:
        if [instance.index for instance in alike] != list(range(len(alike))):
            return None
        name = first.name
        return as_split(alike, name) or as_repeat(alike, name) or as_each(alike, name)
    split = as_split(alike, None)
    if split or naming is not Naming.FREE:
        return split
    if len(alike) < _FEWEST_NAMED or any(_differences(first, other) > 1 for other in alike):
        return None
    if any(instance.value in live_out for instance in alike):
        return None  # That value would need a name of its own.
    return as_each(alike, _common_name(alike))


def _fold_numbered(chain: list[Instance], naming: Naming, is_whole: bool) -> Instance | None:
    """A chain as one `repeat` whose repetitions keep their numbers, and so their keys.

    `is_whole` says that no other instance of the list is numbered with these.
    """
    first = chain[0]
    numbers = [instance.index for instance in chain if instance.index is not None]
    if len(numbers) < len(chain) or not _can_repeat(first):
        return None
    if naming is Naming.EXACT:
        by_number = dict(zip(numbers, chain, strict=True))
        return as_repeat([by_number.get(number) for number in range(numbers[-1] + 1)], first.name)
    if naming is Naming.FREE and len(chain) == 1 and not first.name:
        return None
    if not is_whole or numbers != list(range(len(chain))) or not first.label:
        return None
    changes_shape = any(instance.value.shape != first.value.shape for instance in chain)
    if not _is_regular(chain) or (changes_shape and len(chain) <= 2):
        return None
    return as_repeat(chain, first.name)


def _is_regular(chain: Sequence[Instance]) -> bool:
    """Whether the repetitions after the first are equal or, if there are enough, alternate."""
    later = chain[1:]
    if len(later) == 2:
        return _have_equal_fields(*later)
    return all(map(_have_equal_fields, later, later[2:]))


def _fold_equal_parts(chain: list[Instance], uses: Counter[Node]) -> Iterator[Instance]:
    """A chain with a `repeat` for each part of equal layers, whatever their names and numbers."""
    start = 0
    while start < len(chain):
        part = chain[start : _end_of_equal_part(chain, start, uses)]
        repeat = None
        if _is_worth_a_repeat(part):
            repeat = as_repeat(part, _common_name(part) if len(part) == len(chain) else None)
        if repeat:
            yield repeat
        else:
            yield from map(_number_into_name, part)
        start += len(part)


def _end_of_equal_part(chain: list[Instance], start: int, uses: Counter[Node]) -> int:
    """Where the equal layers from `start` end. The first may differ a little, as by its stride."""
    end = start + 1
    while end < len(chain) and uses[chain[end - 1].value] == 1:
        if not _have_equal_fields(chain[start + 1], chain[end]):
            break
        end += 1
    length = end - start
    if length > 1 and not _can_be_first(chain[start], chain[start + 1], length):
        return start + 1
    return end


def _can_be_first(first: Instance, second: Instance, length: int) -> bool:
    """Whether `first` is close enough to the others to be repetition 0 of `length`."""
    differences = _differences(first, second)
    if differences == 0:
        return True
    is_call = bool(first.label)
    has_same_shape = first.value.shape == second.value.shape
    return is_call and has_same_shape and differences <= min(length - 1, _MOST_EXCEPTIONS)


def _is_worth_a_repeat(part: Sequence[Instance]) -> bool:
    if not part[0].has_weights or any(instance.is_shared or instance.share for instance in part):
        return False
    has_own_names = len({instance.name for instance in part}) > 1
    if not has_own_names:
        return len(part) >= 2
    is_one_resolution = len({instance.value.shape[1:] for instance in part}) == 1
    return is_one_resolution and len(part) >= _FEWEST_NAMED


def _number_into_name(instance: Instance) -> Instance:
    """Item 2 of the series `stage` as a layer of its own, `stage_2`."""
    if instance.index is None or not instance.name:
        return instance
    return replace(instance, name=f"{instance.name}_{instance.index}", index=None)


def _common_name(alike: Sequence[Instance]) -> str | None:
    """`conv` for `conv1` and `conv2`."""
    first = alike[0].name
    if all(instance.name == first for instance in alike):
        return first
    return stem_of(first or "") or None


def _differences(a: Instance, b: Instance) -> int:
    """In how many fields two instances differ. Drop rates don't count: a schedule varies them."""
    names = [name for name in a.fields if not is_rate(name)]
    return sum(not is_constant([a.fields[name], b.fields[name]]) for name in names)


def _have_equal_fields(a: Instance, b: Instance) -> bool:
    return _differences(a, b) == 0
