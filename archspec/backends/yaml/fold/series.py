"""A series: several applications of one layer as one instance, a `repeat`, `each` or `split`.

    a = f(x);  b = f(a)                     f: {repeat: 2}
    a = f(x, p);  b = f(a, q)               f: {repeat: 2, from: [x, "['p', 'q'][$i]"]}
    a, b = f(x, y);  c, d = f(a, b)         f: {repeat: 2, from: [x, y], carry: [first, second]}
    a = f(x);  b = f(y)                     f: {each: [x, y]}
    a = x[:8];  b = x[8:]                   split: 2

A field that differs between the applications becomes a `PerRepetition`, written in terms of `$i`.
Each function here gives None where the language can't say it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from archspec.backends.yaml.instances import Instance, nodes_of
from archspec.backends.yaml.values import (
    RATE_TOLERANCE,
    PerRepetition,
    as_argument,
    expression_text,
    is_rate,
)
from archspec.frontend import limits
from archspec.ir.graph import Node
from archspec.ir.structure.columns import ABSENT, Column, common, is_constant, known
from archspec.ir.structure.ramps import ramp_of
from archspec.ops.base import acts_as
from archspec.ops.layout import Slice

_BARE_VALUE = ("",)
"""What is `carried` in a plain chain."""

_Operand = tuple[Node, ...]
"""One operand of a series: the value that all applications read there, or else each one's."""


def carried(before: Instance, after: Instance) -> tuple[str, ...]:
    """The loop-carried values: the members of `before` that are the first inputs of `after`."""
    member_of = {before.value: ""} | {value: name for name, value in before.members.items()}
    names = []
    for value in after.inputs:
        if value not in member_of:
            break
        names.append(member_of[value])
    return tuple(names)


def as_repeat(repetitions: Sequence[Instance | None], name: str | None) -> Instance | None:
    """A chain as one `repeat`. A repetition that is None is switched off."""
    present = [instance for instance in repetitions if instance]
    first, last = present[0], present[-1]
    carries = {carried(before, after) for before, after in pairwise(present)} or {_BARE_VALUE}
    carry = carries.pop()
    has_gaps = len(present) < len(repetitions)
    if carries or not carry or (has_gaps and len(first.outputs) > 1):
        return None
    initial: list[_Operand] = [(value,) for value in first.inputs[: len(carry)]]
    operands = initial + _operands(present)[len(carry) :]
    if (has_gaps or first.input_fields) and _varies(operands):
        return None
    series = _series(repetitions, operands, name)
    if series is None:
        return None
    if first.members:
        series.fields["carry"] = _carry_field(first, carry)
    series.members |= last.members
    return series


def as_each(applications: Sequence[Instance], name: str | None) -> Instance | None:
    """Applications that don't read each other as one `each`."""
    made = {value for instance in applications for value in instance.outputs}
    read = {value for instance in applications for value in instance.inputs}
    if applications[0].input_fields or made & read:
        return None
    # `each` lists the first operands, up to the last that varies, and `from` the rest.
    operands = _operands(applications)
    varying = [position for position, values in enumerate(operands) if len(values) > 1]
    for position in range(max(varying, default=0) + 1):
        operands[position] = tuple(instance.inputs[position] for instance in applications)
    series = _series(applications, operands, name)
    if series is not None:
        series.is_multi_valued = True
    return series


def as_split(slices: Sequence[Instance], name: str | None) -> Instance | None:
    """Slices that take all the channels of one value, in order, as one `split`."""
    first, start = slices[0], 0
    for instance in slices:
        op = instance.value.op
        if not acts_as(op, Slice) or instance.inputs != first.inputs:
            return None
        end = start + instance.out_channels
        shape = instance.value.input_shape
        if op.meaning(shape) != Slice(start=start, end=end).meaning(shape):
            return None
        start = end
    if start != first.in_channels or len(slices) < 2:
        return None
    widths = tuple(instance.out_channels for instance in slices)
    values = tuple(instance.value for instance in slices)
    return Instance(
        "split",
        first.inputs,
        values,
        list(values),
        fields={"parts": len(widths) if len(set(widths)) == 1 else widths},
        name=name,
        members={str(number): value for number, value in enumerate(values)},
        is_multi_valued=True,
    )


def _carry_field(call: Instance, carry: tuple[str, ...]) -> tuple[str, ...] | None:
    """The `carry` of a block with named outputs. None leaves it at its default, the last one."""
    default = (list(call.members)[-1],)
    is_ambiguous = len(call.inputs) > 1 and len(call.members) > 1
    if carry in (_BARE_VALUE, default) and not is_ambiguous:
        return None
    return carry if any(carry) else default


def _operands(applications: Sequence[Instance]) -> list[_Operand]:
    columns = zip(*(instance.inputs for instance in applications), strict=True)
    return [values[:1] if len(set(values)) == 1 else values for values in columns]


def _varies(operands: Sequence[_Operand]) -> bool:
    return any(len(values) > 1 for values in operands)


def _series(
    applications: Sequence[Instance | None], operands: Sequence[_Operand], name: str | None
) -> Instance | None:
    """What `repeat` and `each` have in common: one instance, with the applications as members."""
    present = [instance for instance in applications if instance]
    first, *later = present
    columns = {
        field: [each.fields.get(field, ABSENT) if each else ABSENT for each in applications]
        for field in first.fields
    }
    columns["if"] = [instance is not None for instance in applications]
    owners = tuple(dict.fromkeys(value for instance in present for value in instance.share))
    all_share_first = later and all(each.share == (first.value,) for each in later)
    if all_share_first and not first.share:
        columns |= {"share": [True], "freeze": [first.fields["freeze"]]}
        owners = ()
    elif owners:
        all_share = all(instance.share for instance in present)
        if not all_share or len(owners) not in (1, len(applications)):
            return None
    fields = {field: _merge_column(column) for field, column in columns.items()}
    for field, value in fields.items():
        if isinstance(value, PerRepetition) and not _has_formula(value.values, field):
            return None
    numbered = {str(number): each for number, each in enumerate(applications) if each}
    members = {number: each.value for number, each in numbered.items()}
    for number, each in numbered.items():
        members |= {f"{number}.{member}": value for member, value in each.members.items()}
    return replace(
        first,
        inputs=tuple(value for values in operands for value in values),
        operand_counts=tuple(map(len, operands)) if _varies(operands) else (),
        outputs=tuple(value for instance in present for value in instance.outputs),
        nodes=nodes_of(present),
        fields={"repeat": len(applications), **fields},
        name=name,
        index=None,
        attachment_names={},
        members=members,
        share=owners,
        is_shared=any(instance.is_shared for instance in present),
    )


def _merge_column(column: Column) -> Any:
    if is_constant(column):
        return common(column)
    return PerRepetition(tuple(map(as_argument, column)))


def _has_formula(column: Column, field: str) -> bool:
    """Whether an expression in `$i`, within the front end's limit, can give these values."""
    if ramp_of([column], RATE_TOLERANCE if is_rate(field) else 0):
        return True
    values = known(column)
    if is_constant(column[1:]):
        values = values[:2]
    listed = expression_text(tuple(values))
    return listed is not None and len(listed) < limits.EXPRESSION_CHARACTERS // 2
