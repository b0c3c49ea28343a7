"""The fields in which a layer names what it reads: `from`, `each`, `like` and size formulas.

the sources prev                        no field
the sources prev, stem                  from: [prev, stem]
the sources x.0, x.1, x.2               from: x.*
enc.3, enc.2, ..., one a repetition     from: enc[3 - $i]
"""

from collections.abc import Sequence
from typing import Any

from archspec.backends.yaml.fold.references import PREV
from archspec.backends.yaml.fold.slots import Reference, Slot
from archspec.backends.yaml.values import SizeFormula
from archspec.ir.structure.parameters import Formula
from archspec.ir.structure.ramps import ramp_of


def with_wiring(slot: Slot, fields: dict[str, Any]) -> dict[str, Any]:
    """A slot's other `fields`, together with those that name values."""
    sample, sources = slot.sample, list(slot.sources)
    if sample.size_formulas:
        fields = _fill_in_names(fields, [str(source) for source in sources])
    for field in reversed(sample.input_fields):
        source = sources.pop()
        if field:
            fields[field] = str(source)
    operands = _by_operand(sources, sample.operand_counts)
    if sample.is_multi_valued and fields.pop("repeat", None):
        varying = [operand for operand in operands if len(operand) > 1]
        if len(varying) == 1:
            fields["each"] = _source_list(varying[0])
        else:
            fields["each"] = [_source_list(row) for row in zip(*varying, strict=True)]
        operands = operands[len(varying) :]
    elif operands == [[PREV]]:
        operands = []
    if operands:
        fields["from"] = _source_list([_operand_source(operand) for operand in operands])
    if slot.share:
        fields["share"] = str(slot.share)
    return fields


def _by_operand(sources: list[Reference], counts: Sequence[int]) -> list[list[Reference]]:
    """For each operand its one source, or in a series its source in each application."""
    operands = []
    start = 0
    for count in counts or [1] * len(sources):
        operands.append(sources[start : start + count])
        start += count
    return operands


def _fill_in_names(value: Any, names: Sequence[str]) -> Any:
    """The value with each `SizeFormula` in it as a formula over the inputs' names."""
    if isinstance(value, dict):
        return {key: _fill_in_names(item, names) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_fill_in_names(item, names) for item in value)
    if isinstance(value, SizeFormula):
        return Formula(value.template.format(*names))
    return value


def _source_list(sources: Sequence[Reference | Formula]) -> Any:
    """One name, or a list of them, in which all the values of a series are `x.*`."""
    items: list[Any] = []
    position = 0
    while position < len(sources):
        source = sources[position]
        series = _series_starting_with(source)
        if len(series) > 1 and list(sources[position : position + len(series)]) == series:
            items.append(Formula(f"{Reference(series[0].target)}.*"))
            position += len(series)
        else:
            items.append(source if isinstance(source, Formula) else str(source))
            position += 1
    return items if len(items) > 1 else items[0]


def _series_starting_with(source: Reference | Formula) -> list[Reference]:
    """All the values of the series of which this is the first, if they are as many in each call."""
    if isinstance(source, Formula) or isinstance(source.target, str) or source.member != "0":
        return []
    slot = source.target
    numberings = {tuple(filter(str.isdecimal, instance.members)) for instance in slot.present}
    if len(numberings) > 1 or slot.fields.get("if", True) is not True:
        return []
    return [Reference(slot, number) for number in numberings.pop()]


def _operand_source(sources: Sequence[Reference]) -> Reference | Formula:
    """The one source, or a formula for each repetition's: `enc[3 - $i].skip`, or a list's item."""
    if len(sources) == 1:
        return sources[0]
    numbers, _, members = zip(*(source.member.partition(".") for source in sources), strict=True)
    targets = {source.target for source in sources}
    if len(targets) == len(set(members)) == 1 and all(map(str.isdecimal, numbers)):
        ramp = ramp_of([[int(number) for number in numbers]])
        if ramp:
            item = f"{Reference(sources[0].target)}[{ramp.text(str(ramp.starts[0]), '$i')}]"
            return Formula(f"{item}.{members[0]}" if members[0] else item)
    return Formula(f"{[str(source) for source in sources]}[$i]")
