"""Several applications of one layer as one instance: a `repeat`, an `each` or a `split`.

    a = f(x);  b = f(a)                     f: {repeat: 2}
    a = f(x, p);  b = f(a, q)               f: {repeat: 2, from: [x, "['p', 'q'][$i]"]}
    a, b = f(x, y);  c, d = f(a, b)         f: {repeat: 2, from: [x, y], carry: [first, second]}
    a = f(x);  b = f(y)                     f: {each: [x, y]}
    a = x[:8];  b = x[8:]                   split: 2

Fields that differ between the applications become rows, which are written in terms of `$i`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from archspec.backends.yaml.instances import Instance, nodes_of
from archspec.backends.yaml.values import RATE_NOISE, Row, is_rate, portable, term
from archspec.frontend import limits
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, Column, common, is_constant, known
from archspec.ir.structure.ramps import ramp_of
from archspec.ops.base import acts_as
from archspec.ops.layout import Slice


def carried(before: Instance, after: Instance) -> tuple[str, ...]:
    """The outputs of one application that are the next one's first inputs, by name."""
    names = {before.value: ""} | {value: name for name, value in before.members.items()}
    count = next((at for at, x in enumerate(after.inputs) if x not in names), len(after.inputs))
    return tuple(names[value] for value in after.inputs[:count])


def as_repeat(repetitions: Sequence[Instance | None], name: str | None) -> Instance | None:
    """The chain as one `repeat`, if it can be. A repetition that is missing is switched off."""
    present = [instance for instance in repetitions if instance]
    first, last = present[0], present[-1]
    carry, *others = {carried(*pair) for pair in pairwise(present)} or [("",)]
    has_gaps = len(present) < len(repetitions)
    if others or not carry or (has_gaps and len(first.outputs) > 1):
        return None
    operands = [(x,) for x in first.inputs[: len(carry)]] + _operands(present)[len(carry) :]
    if (has_gaps or first.roles) and any(len(each) > 1 for each in operands):
        return None
    series = _series(repetitions, operands, name)
    if series is None:
        return None
    if first.members:
        is_doubtful = len(first.inputs) > 1 and len(first.members) > 1
        is_plain = carry in (("",), (list(first.members)[-1],))
        names = carry if any(carry) else (list(first.members)[-1],)
        series.fields["carry"] = None if is_plain and not is_doubtful else names
    series.members |= last.members
    return series


def as_each(applications: Sequence[Instance], name: str | None) -> Instance | None:
    """Applications that don't read each other as one `each`, if they can be."""
    made = {value for instance in applications for value in instance.outputs}
    first = applications[0]
    if first.roles or any(x in made for instance in applications for x in instance.inputs):
        return None
    operands = _operands(applications)
    width = max((at + 1 for at, values in enumerate(operands) if len(values) > 1), default=1)
    operands[:width] = zip(*(instance.inputs[:width] for instance in applications), strict=True)
    series = _series(applications, operands, name)
    return series and replace(series, is_plural=True)


def as_split(slices: Sequence[Instance], name: str | None) -> Instance | None:
    """Slices that take all the channels of one value, in order, as one `split`."""
    first, start = slices[0], 0
    for instance in slices:
        op = instance.value.op
        if not acts_as(op, Slice) or instance.inputs != first.inputs:
            return None
        end = start + instance.out_channels
        x = instance.value.input_shape
        if op.meaning(x) != Slice(start=start, end=end).meaning(x):
            return None
        start = end
    if start != first.in_channels or len(slices) < 2:
        return None
    widths = tuple(instance.out_channels for instance in slices)
    values = tuple(instance.value for instance in slices)
    fields = {"parts": len(widths) if len(set(widths)) == 1 else widths}
    members = {str(number): value for number, value in enumerate(values)}
    split = Instance("split", first.inputs, values, [*values], fields, name=name, members=members)
    return replace(split, is_plural=True)


def _operands(applications: Sequence[Instance]) -> list[tuple[Node, ...]]:
    """For each place among the inputs, the one value that all read there, or else each one's."""
    columns = zip(*(instance.inputs for instance in applications), strict=True)
    return [values[:1] if len(set(values)) == 1 else values for values in columns]


def _series(
    applications: Sequence[Instance | None], operands: Sequence[tuple[Node, ...]], name: str | None
) -> Instance | None:
    present = [instance for instance in applications if instance]
    first, *later = present
    columns = {
        field: [each.fields.get(field, ABSENT) if each else ABSENT for each in applications]
        for field in first.fields
    }
    columns["if"] = [instance is not None for instance in applications]
    owners = tuple(dict.fromkeys(value for instance in present for value in instance.share))
    if later and not first.share and all(each.share == (first.value,) for each in later):
        columns |= {"share": [True], "freeze": [first.fields["freeze"]]}
        owners = ()
    elif len(owners) not in (0, 1, len(applications)) or len({not x.share for x in present}) > 1:
        return None
    fields = {field: _across(column) for field, column in columns.items()}
    if any(isinstance(row, Row) and not _has_formula(row, field) for field, row in fields.items()):
        return None
    numbered = {str(number): each for number, each in enumerate(applications) if each}
    inner = {f"{n}.{key}": x for n, each in numbered.items() for key, x in each.members.items()}
    return replace(
        first,
        inputs=tuple(value for values in operands for value in values),
        operands=tuple(map(len, operands)) if any(values[1:] for values in operands) else (),
        outputs=tuple(value for instance in present for value in instance.outputs),
        nodes=nodes_of(present),
        fields={"repeat": len(applications), **fields},
        name=name,
        index=None,
        titles={},
        members={number: each.value for number, each in numbered.items()} | inner,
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
