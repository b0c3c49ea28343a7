"""Outlining repeated sequences: layers that come again and again become calls of one block.

    conv  residual  conv  residual  residual  conv  residual  linear
    └─── stage ──┘  └──────── stage ───────┘  └─── stage ──┘

Sequences are alike if their layers have the same fingerprints and wiring. A run of alike containers
counts as one, since it will be a `repeat`. The search is greedy: it takes the sequence that saves
most lines, and goes on for as long as one saves any.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple

from archspec.backends.yaml.instances import (
    CALL,
    INHERITED_FLAGS,
    Instance,
    involves_sharing,
    nodes_of,
    use_counts,
)
from archspec.backends.yaml.recover.fingerprints import deep_fingerprint
from archspec.backends.yaml.values import is_rate
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant
from archspec.ir.structure.likeness import Operation, signature

_LONGEST_SEQUENCE = 24
_MOST_INPUTS = 2
_HEADER_LINES = 2
"""The lines that a block takes beside its layers and its params."""
_CONTAINER_LABELS = {"residual": "<res_block>", "parallel": "<mixed>"}

_Run = list[Instance]
"""One layer, or a chain of alike containers or calls."""


class _Occurrence(NamedTuple):
    """One place where a sequence stands: consecutive runs from `start`, which give one value."""

    start: int
    runs: Sequence[_Run]
    inputs: tuple[Node, ...]

    @property
    def end(self) -> int:
        return self.start + len(self.runs)

    @property
    def value(self) -> Node:
        return self.runs[-1][-1].value


def outline_sequences(instances: list[Instance], live_out: Sequence[Node]) -> list[Instance]:
    """The list with a call in the place of each occurrence of a sequence that is worth a block."""
    while True:
        uses = use_counts(instances, live_out)
        runs = _runs(instances, uses)
        occurrences = _best_sequence(runs, uses)
        if not occurrences:
            return instances
        for each in reversed(occurrences):
            body = [instance for run in each.runs for instance in run]
            runs[each.start : each.end] = [[outlined_call(body, each.inputs)]]
        instances = [instance for run in runs for instance in run]


def outlined_call(body: list[Instance], inputs: tuple[Node, ...]) -> Instance:
    """A call that isn't in the source. Its label, in angle brackets, will name its block."""
    flags, label = dict(INHERITED_FLAGS), _label(body, inputs)
    return Instance(CALL, inputs, (body[-1].value,), nodes_of(body), flags, [body], label=label)


def _runs(instances: Sequence[Instance], uses: Counter[Node]) -> list[_Run]:
    runs: list[_Run] = []
    for instance in instances:
        if runs and _continues_run(runs[-1][-1], instance, uses):
            runs[-1].append(instance)
        else:
            runs.append([instance])
    return runs


def _continues_run(last: Instance, instance: Instance, uses: Counter[Node]) -> bool:
    if not instance.lists or uses[last.value] != 1:
        return False
    is_chained = instance.inputs == (last.value, *last.inputs[1:])
    return is_chained and deep_fingerprint(last) == deep_fingerprint(instance)


def _best_sequence(runs: Sequence[_Run], uses: Counter[Node]) -> list[_Occurrence]:
    """The occurrences of the sequence that saves most lines. Empty if none saves a whole one."""
    keys = [deep_fingerprint(run[0]) for run in runs]
    counts = Counter(keys)
    best: list[_Occurrence] = []
    most_saved = 0.0
    for occurrences in _repeated_sequences(runs, keys, uses):
        saved = _lines_saved(occurrences, counts)
        if saved >= 1 and saved > most_saved:
            best, most_saved = occurrences, saved
    return best


# Finding candidates


def _repeated_sequences(
    runs: Sequence[_Run], keys: Sequence[Hashable], uses: Counter[Node]
) -> Iterator[list[_Occurrence]]:
    """For each sequence that recurs, its occurrences, of which none overlap.

    Sequences grow by one run at a time, and only those that still recur grow further.
    """
    code_of = {key: code for code, key in enumerate(keys)}
    codes = []
    for position, run in enumerate(runs):
        if any(map(involves_sharing, run)):
            codes.append(-1 - position)  # It matches nothing.
        else:
            codes.append(code_of[keys[position]])
    starts = [position for position, run in enumerate(runs) if not _is_activation(run[0])]
    ends_stage = [_is_stage_boundary(before[0], after[0]) for before, after in pairwise(runs)]
    for length in range(2, _LONGEST_SEQUENCE + 1):
        starts_of: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for start in starts:
            if start + length <= len(runs) and not ends_stage[start + length - 2]:
                starts_of[tuple(codes[start : start + length])].append(start)
        starts = []
        for pattern, found in starts_of.items():
            if len(found) > 1:
                starts += found
                if not _is_periodic(pattern):
                    yield from _group_by_wiring(runs, found, length, uses)
        starts.sort()


def _group_by_wiring(
    runs: Sequence[_Run], starts: Sequence[int], length: int, uses: Counter[Node]
) -> list[list[_Occurrence]]:
    """Sets of two or more of these candidates that are wired alike, and could be calls."""
    by_signature: dict[Hashable, list[_Occurrence]] = defaultdict(list)
    for start in starts:
        part = runs[start : start + length]
        made = [value for run in part for value in run[-1].outputs]
        inner_uses = Counter(value for run in part for value in run[0].inputs)
        inputs = tuple(value for value in inner_uses if value not in made)
        only_last_escapes = all(inner_uses[value] == uses[value] for value in made[:-1])
        if 0 < len(inputs) <= _MOST_INPUTS and only_last_escapes:
            steps = [Operation(None, run[0].inputs, run[-1].outputs) for run in part]
            alike = by_signature[signature(steps)]
            if not alike or alike[-1].end <= start:
                alike.append(_Occurrence(start, part, inputs))
    return [alike for alike in by_signature.values() if len(alike) > 1]


def _is_activation(instance: Instance) -> bool:
    """Whether it is only activations, which belong with what comes before and start no block."""
    return all(node.op.family == "activation" for node in instance.nodes)


def _is_stage_boundary(before: Instance, after: Instance) -> bool:
    """Whether a stage ends between two neighbours: after a strided pool, or before such a conv."""
    return _is_strided(before, "pool") or _is_strided(after, "conv")


def _is_strided(instance: Instance, family: str) -> bool:
    if instance.lists or not instance.nodes or instance.is_depthwise:
        return False
    node = instance.nodes[0]
    return node.op.family == family and max(node.op.strides(len(node.shape) - 1), default=1) > 1


def _is_periodic(pattern: tuple[int, ...]) -> bool:
    """Whether it is a shorter pattern several times over."""
    shifts = range(1, len(pattern) // 2 + 1)
    return any(pattern == pattern[shift:] + pattern[:shift] for shift in shifts)


# The cost model


def _lines_saved(occurrences: Sequence[_Occurrence], counts: Counter[Hashable]) -> float:
    """About how many lines a block would save. `counts` has each fingerprint's runs in the list."""
    first = occurrences[0]
    length = len(first.runs)
    saved = (length - 1) * len(occurrences)
    for before, after in pairwise(occurrences):
        if before.end == after.start and before.value.shape == after.value.shape:
            saved += 1  # The two calls will be one `repeat`.
    for head, *_ in first.runs:
        if head.kind in _CONTAINER_LABELS and counts[deep_fingerprint(head)] == len(occurrences):
            saved += _HEADER_LINES  # It stands nowhere else, and would have needed its own block.
    cost: float = _HEADER_LINES + length + len(first.inputs) - 1
    params = _count_params(occurrences)
    if params:
        cost += (params + 1) / 2  # Half a line for each, and for the key `params`.
    return saved - cost


def _count_params(occurrences: Sequence[_Occurrence]) -> int:
    """In how many different ways the fields vary. Widths in proportion vary in one way."""
    bodies = [list(_representatives(run[0] for run in each.runs)) for each in occurrences]
    ways: set[str] = set()
    for instances in zip(*bodies, strict=True):
        first = instances[0]
        for name in first.fields:
            column = [instance.fields.get(name) for instance in instances]
            if is_rate(name) or is_constant(column):
                continue
            if name == "out":
                column = [Fraction(each.out_channels, first.out_channels) for each in instances]
            ways.add(repr(column))
    return len(ways)


def _representatives(instances: Iterable[Instance]) -> Iterator[Instance]:
    """These instances and, of each run in their containers, the first."""
    for instance in instances:
        yield instance
        if instance.kind != CALL:
            for inner in instance.lists:
                yield from _representatives(
                    next(run) for _, run in groupby(inner, deep_fingerprint)
                )


def _label(body: Sequence[Instance], inputs: Sequence[Node]) -> str:
    """What people would call such a block."""
    containers = [instance.kind for instance in body if instance.lists]
    nodes = nodes_of(body)
    if CALL not in containers and any(node.op.keyword == "attention" for node in nodes):
        return "<transformer_block>" if len(containers) > 1 else "<attention_block>"
    if not any(node.tensors for node in nodes):
        return "<transform>"
    if not containers:
        return "<fuse>" if len(inputs) > 1 else "<unit>"
    first, *rest = body
    is_one_container = len(containers) == 1 and not any(each.has_weights for each in rest)
    if is_one_container and first.kind in _CONTAINER_LABELS:
        return _CONTAINER_LABELS[first.kind]
    return "<stage>"
