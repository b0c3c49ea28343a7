"""Outlining: a stretch of layers that comes again and again becomes so many calls of one block.

    conv  residual  conv  residual  residual  conv  residual  linear
    └─── stage ──┘  └──────── stage ───────┘  └─── stage ──┘

Stretches are alike if their layers look alike and are wired alike; a run of like containers counts
as one, since it will be a `repeat`. The stretch that saves most lines is taken first, and so on
for as long as one saves any.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple

from archspec.backends.yaml.instances import (
    CALL,
    SWITCHES,
    Instance,
    involves_sharing,
    nodes_of,
)
from archspec.backends.yaml.values import is_rate
from archspec.ir.graph import Node
from archspec.ir.structure.columns import is_constant
from archspec.ir.structure.likeness import Operation, signature

_LONGEST = 24
_MOST_INPUTS = 2
_DEFINITION = 2
"""The lines that a block takes beside its layers and its params."""
_LABELS = {"residual": "<res_block>", "parallel": "<mixed>"}

Run = list[Instance]
"""One instance, or like containers or calls in a chain."""


class _Stretch(NamedTuple):
    """Consecutive runs from `start`, which give one value."""

    start: int
    runs: Sequence[Run]
    inputs: tuple[Node, ...]


def look(instance: Instance) -> tuple[object, ...]:
    """What a reader sees of a layer at a glance."""
    has_act = not instance.lists and instance.fields.get("act") is not None
    is_pointwise = instance.fields.get("kernel") == 1
    operands = 0 if instance.lists else len(instance.inputs)
    return instance.kind, instance.label, instance.is_depthwise, is_pointwise, has_act, operands


def deep_look(instance: Instance) -> Hashable:
    """The same with all that a container holds, however many times each comes in a row."""
    lists = () if instance.kind == CALL else instance.lists
    inner = (tuple(key for key, _ in groupby(map(deep_look, each))) for each in lists)
    return look(instance), *inner


def call_of(body: list[Instance], inputs: tuple[Node, ...]) -> Instance:
    """A call that isn't in the source. Its label, in angle brackets, will name its block."""
    outputs, label = (body[-1].value,), _label(body, inputs)
    return Instance(CALL, inputs, outputs, nodes_of(body), dict(SWITCHES), [body], label=label)


def with_stretches(instances: list[Instance], exported: Sequence[Node]) -> list[Instance]:
    while True:
        reads = Counter([*exported, *(x for instance in instances for x in instance.inputs)])
        runs = runs_of(instances, reads)
        looks = [deep_look(run[0]) for run in runs]
        counts = Counter(looks)
        options = ((_saving(x, counts), x) for x in _recurring(runs, looks, reads))
        saving, best = max(options, key=lambda option: option[0], default=(0, []))
        if saving < 1:
            return instances
        for start, inner, inputs in reversed(best):
            body = [instance for run in inner for instance in run]
            runs[start : start + len(inner)] = [[call_of(body, inputs)]]
        instances = [instance for run in runs for instance in run]


def runs_of(instances: Sequence[Instance], reads: Counter[Node]) -> list[Run]:
    runs: list[Run] = []
    for instance in instances:
        last = runs[-1][-1] if runs and instance.lists else None
        is_next = (
            last and instance.inputs == (last.value, *last.inputs[1:]) and reads[last.value] == 1
        )
        if last and is_next and deep_look(last) == deep_look(instance):
            runs[-1].append(instance)
        else:
            runs.append([instance])
    return runs


def _recurring(
    runs: Sequence[Run], looks: Sequence[Hashable], reads: Counter[Node]
) -> Iterator[list[_Stretch]]:
    """Each set of two or more alike stretches that don't overlap."""
    numbers = {each: number for number, each in enumerate(looks)}
    codes = [
        -1 - place if any(map(involves_sharing, run)) else numbers[each]
        for place, (run, each) in enumerate(zip(runs, looks, strict=True))
    ]
    starts = [at for at, run in enumerate(runs) if not _continues_a_layer(run[0])]
    is_cut = [_is_between_stages(before[0], after[0]) for before, after in pairwise(runs)]
    for length in range(2, _LONGEST + 1):
        by_looks: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for start in starts:
            if start + length <= len(runs) and not is_cut[start + length - 2]:
                by_looks[tuple(codes[start : start + length])].append(start)
        by_looks = {pattern: found for pattern, found in by_looks.items() if len(found) > 1}
        starts = sorted(start for found in by_looks.values() for start in found)
        for pattern, found in by_looks.items():
            if not _is_periodic(pattern):
                yield from _wired_alike([(at, runs[at : at + length]) for at in found], reads)


def _wired_alike(
    candidates: Sequence[tuple[int, Sequence[Run]]], reads: Counter[Node]
) -> Iterator[list[_Stretch]]:
    alike: dict[Hashable, list[_Stretch]] = defaultdict(list)
    for start, runs in candidates:
        steps = [Operation(None, run[0].inputs, run[-1].outputs) for run in runs]
        made = [value for run in runs for value in run[-1].outputs]
        inside = Counter(value for run in runs for value in run[0].inputs)
        inputs = tuple(value for value in inside if value not in made)
        if 0 < len(inputs) <= _MOST_INPUTS and all(inside[x] == reads[x] for x in made[:-1]):
            found = alike[signature(steps)]
            if not found or found[-1].start + len(runs) <= start:
                found.append(_Stretch(start, runs, inputs))
    return (found for found in alike.values() if len(found) > 1)


def _continues_a_layer(instance: Instance) -> bool:
    return all(node.op.family == "activation" for node in instance.nodes)


def _is_between_stages(before: Instance, after: Instance) -> bool:
    """A pool that changes the size ends a stage, and a conv that does so starts one."""

    def shrinks(instance: Instance, family: str) -> bool:
        if instance.lists or not instance.nodes or instance.is_depthwise:
            return False
        node = instance.nodes[0]
        return node.op.family == family and max(node.op.strides(len(node.shape) - 1), default=1) > 1

    return shrinks(before, "pool") or shrinks(after, "conv")


def _is_periodic(pattern: tuple[int, ...]) -> bool:
    """Whether it is a shorter pattern several times over."""
    shifts = range(1, len(pattern) // 2 + 1)
    return any(pattern == pattern[shift:] + pattern[:shift] for shift in shifts)


def _saving(stretches: Sequence[_Stretch], counts: Counter[Hashable]) -> float:
    """About how many lines a block for these would save. A param counts as half a line."""
    first = stretches[0]
    length, bodies = len(first.runs), [[*_samples(x[0] for x in each.runs)] for each in stretches]
    repeats = sum(
        a.start + length == b.start and a.runs[-1][-1].value.shape == b.runs[-1][-1].value.shape
        for a, b in pairwise(stretches)
    )
    params = _count_params(bodies)
    # A container that stands nowhere else would have needed a block of its own.
    absorbed = sum(
        run[0].kind in _LABELS and counts[deep_look(run[0])] == len(stretches) for run in first.runs
    )
    saved = (length - 1) * len(stretches) + repeats + _DEFINITION * absorbed
    return saved - (length + _DEFINITION + len(first.inputs[1:]) + (params + bool(params)) / 2)


def _samples(instances: Iterable[Instance]) -> Iterator[Instance]:
    """These instances and, of each run in their containers, the first."""
    for instance in instances:
        yield instance
        for inner in () if instance.kind == CALL else instance.lists:
            yield from _samples(next(run) for _, run in groupby(inner, deep_look))


def _count_params(bodies: Sequence[Sequence[Instance]]) -> int:
    """How many different ways the fields vary. Widths in proportion vary in one way."""
    ways: set[object] = set()
    for instances in zip(*bodies, strict=True):
        for name in instances[0].fields:
            column = [instance.fields.get(name) for instance in instances]
            if is_rate(name) or is_constant(column):
                continue
            if name == "out":
                column = [Fraction(x.out_channels, instances[0].out_channels) for x in instances]
            ways.add(repr(column))
    return len(ways)


def _label(body: Sequence[Instance], inputs: Sequence[Node]) -> str:
    """What people would call such a block."""
    containers = [instance.kind for instance in body if instance.lists]
    nodes = nodes_of(body)
    if CALL not in containers and any(node.op.keyword == "attention" for node in nodes):
        return "<transformer_block>" if len(containers) > 1 else "<attention_block>"
    if not any(node.tensors for node in nodes):
        return "<transform>"
    if len(inputs) > 1 and not containers:
        return "<fuse>"
    if (
        len(containers) == 1
        and body[0].kind in _LABELS
        and not any(x.has_weights for x in body[1:])
    ):
        return _LABELS[body[0].kind]
    return "<stage>" if containers else "<unit>"
